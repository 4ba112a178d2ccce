"""Guesses from its name whether a tool changes anything. Traces do not say."""

from __future__ import annotations

from typing import Literal

from crewtrace.rules.names import normalise

Effect = Literal["reads", "changes", "unknown"]

_VERBS: dict[Effect, str] = {
    "reads": """browse calculate check count describe details download fetch find get history info
        inspect list load look lookup query read retrieve scrape search show status think validate
        verify view""",
    "changes": """add apply approve archive assign book buy cancel change charge close commit create
        delete deploy disable drop edit enable escalate exchange execute grant insert issue merge
        modify move notify pay place post publish purchase push put refund register reject remove
        rename reply reserve reset restart return revoke save schedule sell send set ship submit
        transfer update upload withdraw write writer""",
}
_EFFECTS = {verb: effect for effect, verbs in _VERBS.items() for verb in verbs.split()}


def effect_of(tool: str) -> Effect:
    """Classify a tool by its first known verb, as in `get_refund`. `refund_lookup` reads."""
    words = normalise(tool).split("_")
    if words[-1] in ("lookup", "search"):
        return "reads"
    return next((_EFFECTS[word] for word in words if word in _EFFECTS), "unknown")
