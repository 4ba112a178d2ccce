"""Renders the reports of experiments. Each becomes one outline, which every format lays out."""
