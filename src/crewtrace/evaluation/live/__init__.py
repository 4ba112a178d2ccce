"""Evaluates assertions on one run that is still going, for the guard."""
