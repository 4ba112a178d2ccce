"""Golden sets: cases that are run, and then checked."""
