"""Gives the guard the last word among CrewAI's before-tool hooks.

By then the arguments are final, and CrewAI neither runs, caches nor retries a call that a hook
refuses. No hook is registered, because the application may clear those or add later ones.
"""

from __future__ import annotations

from typing import Any

from crewtrace.integrations.crewai.tools.call import LiveToolCall
from crewtrace.integrations.patches import Function
from crewtrace.tracing.hooks import makers


def _guarded_call() -> LiveToolCall | None:
    call = LiveToolCall.current() if makers else None
    return call if call and not call.in_body else None


def after_the_hooks(run_hooks: Function) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        is_blocked = run_hooks(*args, **kwargs)
        return is_blocked or bool((call := _guarded_call()) and call.ask_guard())

    return wrapper


def around_the_hooks(get_hooks: Function) -> Function:
    def wrapper() -> Any:
        hooks = get_hooks()
        if (call := _guarded_call()) is None:
            return hooks

        def as_one(context: Any) -> bool:
            try:
                return all(hook(context) is not False for hook in hooks) and not call.ask_guard()
            except Exception:  # CrewAI would skip the remaining hooks, and run the tool
                if call.ask_guard():
                    return False
                raise

        return [as_one]

    return wrapper


def unless_blocked(handle_failure: Function) -> Function:
    """Keep CrewAI's failure policy from a call that was blocked at its body, by an exception."""

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        call = _guarded_call()
        return None if call and call.objection else handle_failure(*args, **kwargs)

    return wrapper
