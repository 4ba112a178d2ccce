"""Applies the rules while a crew runs: it blocks tool calls, and stops runs over budget."""
