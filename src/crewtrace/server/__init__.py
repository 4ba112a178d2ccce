"""Implements `crewtrace serve`: takes OTLP, checks rules live, and answers queries and scrapes."""
