"""Evaluates rules on runs, and turns the results into verdicts."""
