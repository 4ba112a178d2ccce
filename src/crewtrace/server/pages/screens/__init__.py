"""Reads what each screen shows. A screen never writes, and never asks a judge."""
