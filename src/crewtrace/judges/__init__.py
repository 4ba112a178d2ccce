"""Asking a model, or people, how good an output is."""
