"""Candidate runs against a baseline."""
