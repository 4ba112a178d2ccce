"""Reads and restores the OpenTelemetry context."""

from __future__ import annotations

from contextvars import Token
from typing import Any

from opentelemetry import context, trace
from opentelemetry.context import Context

[SPAN_KEY] = trace.set_span_in_context(trace.INVALID_SPAN, Context())

present, attach = context.get_current, context.attach


def reset(token: Token[Any]) -> None:
    """Restore a context, without the error that `detach` logs for a coroutine closed elsewhere."""
    try:
        token.var.reset(token)
    except ValueError:
        pass
    except AttributeError:  # the token of another keeper
        context.detach(token)
