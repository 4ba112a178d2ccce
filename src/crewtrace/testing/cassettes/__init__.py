"""What models and tools answered, saved to a file and answered again from it."""
