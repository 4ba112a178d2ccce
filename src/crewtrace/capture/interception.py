"""Where a test puts something else in the place of a model, a tool's body or memory.

This holds for the whole process: a thread that carries no context must not reach the real thing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from crewtrace.capture.patches import Function, Wrap

if TYPE_CHECKING:
    from crewtrace.capture.tools.call import ToolCall

# Each is given the real function, and returns the one to call: the same, a wrapper or a stand-in.
models: list[Wrap] = []
tools: list[Callable[[ToolCall, Function], Function]] = []  # the last one has the first word
memories: list[Wrap] = []


def model_method(method: Function) -> Function:
    for intercept in models:
        method = intercept(method)
    return method


def memory_method(method: Function) -> Function:
    for intercept in memories:
        method = intercept(method)
    return method


def tool_body(call: ToolCall, body: Function) -> Function:
    for intercept in tools:
        body = intercept(call, body)
    return body


@contextmanager
def intercepting(
    model: Wrap, tool: Callable[[ToolCall, Function], Function], memory: Wrap
) -> Iterator[None]:
    """Next to the real thing, so that a mock answers first whichever block was entered first."""
    models.insert(0, model)
    tools.insert(0, tool)
    memories.insert(0, memory)
    try:
        yield
    finally:
        models.remove(model)
        tools.remove(tool)
        memories.remove(memory)
