"""Runs a suite on variants of its crew, to answer a question by experiment."""
