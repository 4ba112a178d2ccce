"""Loads rule files, and compiles their rules to SQL."""
