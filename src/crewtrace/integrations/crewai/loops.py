"""Tells `steps` when an agent's loop asks its model, and when the loop is over."""

from __future__ import annotations

from typing import Any

from crewtrace.integrations import steps
from crewtrace.integrations.call_scopes import CallScope


class _Asking(CallScope):
    """The step is current while the model is asked, and stays open for the tools it names."""

    def __init__(self, loop: steps.Loop) -> None:
        self._loop = loop
        self.context = loop.next_step().context()

    def close(self, result: Any, error: BaseException | None) -> None:
        if error is not None:
            self._loop.end_step(error)


class _Looping(CallScope):
    def __init__(self, loop: steps.Loop) -> None:
        self._loop = loop
        self.context = loop.context()

    def close(self, result: Any, error: BaseException | None) -> None:
        self._loop.end_step(error)


def turn(*_: Any, **__: Any) -> CallScope | None:
    running = steps.current_loop()
    return _Asking(running) if running else None


def loop(*_: Any, **__: Any) -> CallScope | None:
    running = steps.current_loop()
    return _Looping(running) if running else None


def part_of_plan(*_: Any, **__: Any) -> CallScope | None:
    """Open a loop for one part of an agent's plan. Parts may run side by side."""
    main = steps.current_loop()
    if main is None:
        return None
    main.end_step()
    return _Looping(steps.Loop(main.agent, calls_model_directly=True))
