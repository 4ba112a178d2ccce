"""Traces model calls: one span for each request that a provider may have billed."""
