"""Spans from the running process to the spool and to exporters. Knows nothing of CrewAI."""
