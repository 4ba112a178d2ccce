"""Serves the pages for a browser: a list of runs, and each run."""
