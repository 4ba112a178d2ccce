"""Turns what CrewAI and LLM clients do into spans. It is the only package that patches them."""
