"""Suggests rules that stored runs already obey. Miners propose them, and the engine decides."""
