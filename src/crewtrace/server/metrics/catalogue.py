"""Declares every counter and histogram. Names are public: dashboards and alerts use them."""

from __future__ import annotations

from dataclasses import dataclass, field

_SECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 30, 60, 120, 300, 600, 1800, 3600)


@dataclass(frozen=True, eq=False)
class Family:
    name: str
    help: str
    labels: tuple[str, ...] = ()
    # The values of a further, last label. They appear together, so a first error rises from 0.
    kinds: tuple[str, ...] = ()
    kind_label: str = ""
    buckets: tuple[float, ...] = field(default=(), kw_only=True)


RUNS = Family("runs", "Runs that ended.", ("crew",), ("ok", "error"), "status")
STALLED = Family("stalled_runs", "Runs that fell silent without ending.", ("crew",))
RUN_SECONDS = Family("run_duration_seconds", "Durations of runs.", ("crew",), buckets=_SECONDS)
TOKENS = Family(
    "tokens",
    "Tokens billed. Input includes cached, and output includes reasoning.",
    ("agent", "model"),
    ("input", "output"),
    "type",
)
CACHED_TOKENS = Family("cached_tokens", "Input tokens read from a cache.", ("agent", "model"))
COST = Family("cost_usd", "Dollars spent on calls whose price is known.", ("agent", "model"))
LLM_CALLS = Family("llm_calls", "Model calls.", ("agent", "model"), ("ok", "error"), "status")
UNPRICED = Family("unpriced_llm_calls", "Model calls whose cost is unknown.", ("model",))
LLM_SECONDS = Family(
    "llm_duration_seconds", "Durations of model calls.", ("model",), buckets=_SECONDS
)
TOOL_CALLS = Family(
    "tool_calls", "Tool calls.", ("tool",), ("ok", "cached", "error", "blocked"), "outcome"
)
TOOL_SECONDS = Family(
    "tool_duration_seconds", "Durations of tool calls.", ("tool",), buckets=(0.01, *_SECONDS)
)
VERDICTS = Family(
    "rule_verdicts",
    "Verdicts of the live check. A run counts once for each verdict that it has had.",
    ("rule", "severity"),
    ("pass", "fail", "undecided"),
    "verdict",
)

ACCEPTED = Family("sidecar_accepted_spans", "Spans written to the spool, repeats included.")
REJECTED = Family("sidecar_rejected_spans", "Invalid spans in accepted requests.", ("reason",))
REFUSED = Family("sidecar_refused_requests", "Requests that were refused.", ("reason",))
NOT_FORWARDED = Family("sidecar_forward_dropped_spans", "Spans never forwarded.", ("reason",))
RELOAD_FAILURES = Family("sidecar_rule_reload_failures", "Changes to the rules that were invalid.")

FAMILIES = [each for each in globals().values() if isinstance(each, Family)]
