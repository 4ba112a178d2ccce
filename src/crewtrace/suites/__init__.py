"""Loads golden sets, runs their cases, and checks them."""
