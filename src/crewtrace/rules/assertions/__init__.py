"""The assertions, one module a family."""
