"""Keeps spans and runs: the spool, two engines and typed queries. It imports none of them."""
