"""Holds an underwriting crew that runs offline, and the prompt edit that breaks it."""
