"""Lets a test put something else in the place of a model, a tool's body or memory.

This holds for the whole process: a thread that carries no context must not reach the real thing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from crewtrace.integrations.crewai.tools.call import LiveToolCall, body_interceptors
from crewtrace.integrations.patches import Function, Wrap

# Each is given the real function, and returns the one to call: the same, a wrapper or a stand-in.
models: list[Wrap] = []
memories: list[Wrap] = []


def model_method(method: Function) -> Function:
    for intercept in models:
        method = intercept(method)
    return method


def memory_method(method: Function) -> Function:
    for intercept in memories:
        method = intercept(method)
    return method


@contextmanager
def intercepting(
    model: Wrap, tool: Callable[[LiveToolCall, Function], Function], memory: Wrap
) -> Iterator[None]:
    """Add interceptors innermost, so that a mock answers first whichever block came first."""
    models.insert(0, model)
    body_interceptors.insert(0, tool)
    memories.insert(0, memory)
    try:
        yield
    finally:
        models.remove(model)
        body_interceptors.remove(tool)
        memories.remove(memory)
