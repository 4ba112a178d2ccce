"""Sends the running process's spans to the spool and to exporters. It knows nothing of CrewAI."""
