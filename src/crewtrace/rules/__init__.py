"""Rule files, and their verdicts on stored runs."""
