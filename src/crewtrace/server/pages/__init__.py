"""The pages for a browser: a list of runs, and each run."""

from crewtrace.server.pages.routes import ROUTES

__all__ = ["ROUTES"]
