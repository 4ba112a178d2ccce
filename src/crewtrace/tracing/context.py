"""The OpenTelemetry context, by the shortest way: a kickoff asks for it hundreds of times."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar, Token
from typing import Any

from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.context.contextvars_context import ContextVarsRuntimeContext

[SPAN_KEY] = trace.set_span_in_context(trace.INVALID_SPAN, Context())

present: Callable[[], Context] = context.get_current
attach: Callable[[Context], Token[Any]] = context.attach
_keeper = getattr(context, "_RUNTIME_CONTEXT", None)  # OTEL_PYTHON_CONTEXT may have chosen it
_variable = getattr(_keeper, "_current_context", None)
if type(_keeper) is ContextVarsRuntimeContext and isinstance(_variable, ContextVar):
    present, attach = _variable.get, _variable.set


def reset(token: Token[Any]) -> None:
    """`context.detach` would log an error for a coroutine that is closed from another context."""
    try:
        token.var.reset(token)
    except ValueError:
        pass
    except AttributeError:  # the token of another keeper
        context.detach(token)
