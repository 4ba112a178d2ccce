"""Defines the assertions, one module a family."""
