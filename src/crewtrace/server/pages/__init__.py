"""Serves the web app. Each module of `screens` reads what its template shows."""
