"""The pages for a browser: a list of runs, and each run."""

from crewtrace.sidecar.pages.routes import ROUTES

__all__ = ["ROUTES"]
