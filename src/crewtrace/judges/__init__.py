"""Asks a model how good an output is, and records the scores that people give."""
