"""Saves what models and tools answered to a file, and answers from it again."""
