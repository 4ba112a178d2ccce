"""CrewAI to spans. The only package that patches CrewAI."""
