"""Tells a call that cannot have been billed from one whose bill is unknown."""

from __future__ import annotations

from crewtrace.integrations.llm_clients.answers import get

# By name, since the libraries that define them may not be installed.
_NEVER_SENT = frozenset(
    {
        "ConnectError",
        "ConnectTimeout",
        "ConnectTimeoutError",
        "ConnectionRefusedError",
        "ClientConnectorError",
        "EndpointConnectionError",
        "gaierror",
        "MissingAPIKeyError",
        "NoCredentialsError",
        "LLMCallBlockedError",
        "HookAborted",
    }
)
_BLOCKED_IN_OLD_CREWAI = "LLM call blocked by before_llm_call hook"
_MOST_CAUSES = 16


def is_refusal(error: BaseException, earlier: BaseException | None) -> bool:
    """Tell whether an error proves that nothing was billed.

    `earlier` was being handled when the call began, so it says nothing about this call.
    """
    cause: BaseException | None = error
    for _ in range(_MOST_CAUSES):
        if cause is None or cause is earlier:
            break
        kinds = {kind.__name__ for kind in type(cause).__mro__}
        if kinds & _NEVER_SENT or cause.args[:1] == (_BLOCKED_IN_OLD_CREWAI,):
            return True
        if _has_error_status(cause):
            return True
        # Clients wrap a connect timeout in their own timeout class; the innermost one decides.
        if "ReadTimeout" in kinds or "TimeoutError" in kinds:
            break
        cause = cause.__cause__ or cause.__context__
    return False


def _has_error_status(error: BaseException) -> bool:
    if type(error).__module__.startswith("litellm"):
        return False  # it makes up a status for timeouts and broken streams too
    status = (
        get(error, "response", "status_code")
        or get(error, "response", "status")
        or get(error, "response", "ResponseMetadata", "HTTPStatusCode")
        or get(error, "status")
    )
    return isinstance(status, int) and status >= 400
