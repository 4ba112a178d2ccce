"""Compares candidate runs against a baseline."""
