"""Words the sidecar's notifications. Only `content` quotes anything that a run said."""

from __future__ import annotations

from crewtrace.model.failures import FailureGroup
from crewtrace.model.results import RuleResult
from crewtrace.report.failures import distinction_text, title
from crewtrace.text import count, listing, one_line
from crewtrace.triage.alerts import Change

_OF_PEOPLE = ("metadata", "user")


def of_group(change: Change, group: FailureGroup, runs: int, window: str) -> str:
    news = "More than usual" if change.event == "rose" else "New failure"
    lines = [
        f"{news}: {title(group)}, in {group.runs:,} of {count(runs, 'run')} in the last {window}."
    ]
    if group.kind != "rule" and group.rules:
        lines.append(f"It broke: {listing([one_line(rule) for rule in group.rules])}.")
    return "\n".join([*lines, *_ties(group, of_people=False)])


def content(group: FailureGroup) -> str:
    return "\n".join([one_line(group.example.message, 500), *_ties(group, of_people=True)])


def of_rule(result: RuleResult, window: str) -> str:
    word = "Failing" if result.severity == "error" else "Warning"
    lines = [f"{word}: rule '{one_line(result.name)}', over the last {window}."]
    # The messages of the result may name cases, and a case may be named after its inputs.
    for each in result.comparisons:
        if each.verdict == "fail" and each.baseline is not None and each.candidate is not None:
            now, before = (
                f"{n:,.0f}" if n >= 100 else f"{n:.3g}" for n in (each.candidate, each.baseline)
            )
            lines.append(
                f"{one_line(each.measure)}: {now} a run, against {before} in the baseline."
            )
    if len(lines) == 1:
        lines.append(f"It broke in {result.violated:,} of {count(result.applied, result.per)}.")
    return "\n".join(lines)


def of_recovery(change: Change) -> str:
    if change.kind in ("window", "rule"):
        return f"Recovered: rule '{one_line(change.subject)}' holds again."
    name = " ".join(filter(None, [change.kind, one_line(change.subject)]))
    state = "is rare again" if change.event == "fell" else "has stopped"
    return f"Recovered: the {name} error {change.key} {state}."


def slack_message(*parts: str) -> dict[str, str]:
    """Give the JSON for a Slack webhook. With these three escaped, no text can mention anyone."""
    text = "\n".join(filter(None, parts))
    return {"text": text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")}


def _ties(group: FailureGroup, *, of_people: bool) -> list[str]:
    own = (each for each in group.distinctions if (each.trait.kind in _OF_PEOPLE) == of_people)
    return [f"Tied to {distinction_text(each)}." for each in own]
