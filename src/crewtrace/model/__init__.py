"""Defines the records that the other packages pass around. Nothing here does I/O."""
