"""Keeps a replay from reaching a model by a way that is not recorded."""

from __future__ import annotations

import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from crewtrace.capture.llm import dialects
from crewtrace.capture.patches import Function, Patches
from crewtrace.capture.tools.following import shaped_like
from crewtrace.testing.mishaps import Mishaps
from crewtrace.text import one_line

_SENDERS = {
    "httpx": ("Client", "AsyncClient"),
    "httpx2": ("Client", "AsyncClient"),
    "requests": ("Session",),
    "botocore.httpsession": ("URLLib3Session",),
}


@contextmanager
def no_model_requests(mishaps: Mishaps) -> Iterator[None]:
    def refusing(send: Function) -> Function:
        def wrapper(client: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
            url = str(request.url).partition("?")[0]
            is_model = dialects.spoken_at(url) or "embed" in url.lower() or "/invoke" in url
            if request.method == "POST" and is_model:
                mishaps.raise_(
                    f"the replay tried to reach {one_line(url.rpartition('@')[2], 120)}. "
                    "Embeddings, and requests sent with no LLM class outside a tool, are not "
                    "recorded. Use a local embedder, or move the request into a tool."
                )
            return send(client, request, *args, **kwargs)

        return shaped_like(send, wrapper)

    patches = Patches()
    try:
        for module, classes in _SENDERS.items():
            if importlib.util.find_spec(module.partition(".")[0]):
                for name in classes:
                    patches.wrap(getattr(importlib.import_module(module), name), "send", refusing)
        yield
    finally:
        patches.undo()
