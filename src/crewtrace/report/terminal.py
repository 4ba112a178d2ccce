"""A check's report for people."""

from __future__ import annotations

import shlex
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from rich.text import Text

from crewtrace.rules.results import Report, RuleResult, Violation
from crewtrace.text import count, one_line, printable, short_id

MOST_RUNS_SHOWN = 3
_INDENT = "      "
_LABELS = {
    "pass": ("PASS", "green"),
    "fail": ("FAIL", "bold red"),
    "undecided": ("UNDECIDED", "bold yellow"),
    "untriggered": ("UNTRIGGERED", "dim"),
    "warn": ("WARN", "yellow"),
}


def lines(report: Report, store: str | None, width: int) -> Iterator[Text]:
    """`store` is as the user gave it, so that printed commands work as they stand."""
    if report.runs:
        for result in report.rules:
            details = list(_details(result, store, width))
            yield _heading(result)
            yield from details
            if details and result is not report.rules[-1]:
                yield Text()
        yield Text()
    for message in report.messages:
        yield from _wrapped(message, width, "")
    yield _summary(report)


def whereabouts(violation: Violation) -> str:
    """`case P-1, task assess, agent Underwriter, step 3`."""
    parts = {
        "case": violation.case,
        "task": violation.task,
        "agent": violation.agent,
        "step": violation.step,
    }
    return ", ".join(f"{noun} {one_line(str(name), 40)}" for noun, name in parts.items() if name)


def show_command(violation: Violation, store: str | None) -> str:
    words = ["crewtrace", "show", short_id(violation.run_id)]
    words += ["--span", violation.span_id[:8]] if violation.span_id else []
    return printable(shlex.join(words + (["--store", store] if store else [])))


def _heading(result: RuleResult) -> Text:
    is_warning = result.severity == "warn" and result.verdict in ("fail", "undecided")
    label, style = _LABELS["warn" if is_warning else result.verdict]
    runs = count(result.applied, "run")
    if result.violated:
        runs = f"broken in {result.violated:,} of {runs}"
    elif result.undecided:
        runs = f"undecided in {result.undecided:,} of {runs}"
    return Text.assemble((label, style), "  ", printable(result.name), (f"  ({runs})", "dim"))


def _details(result: RuleResult, store: str | None, width: int) -> Iterator[Text]:
    for message in (*result.messages, *(each.message for each in result.comparisons)):
        yield from _wrapped(message, width, _INDENT)
    if result.verdict == "pass":
        return
    yield from _runs(result.violations, store, width)
    by_reason: dict[str, list[Violation]] = defaultdict(list)
    for doubt in result.doubts:
        by_reason[doubt.message].append(doubt)
    for reason, doubts in list(by_reason.items())[:MOST_RUNS_SHOWN]:
        yield from _wrapped(f"{count(len(doubts), 'run')} undecided: {reason}", width, _INDENT)
        yield Text(f"{_INDENT}  {show_command(doubts[0], store)}", "cyan")
    if (unshown := len(by_reason) - MOST_RUNS_SHOWN) > 0:
        yield Text(f"{_INDENT}and {count(unshown, 'more reason')}", "dim")


def _runs(violations: Sequence[Violation], store: str | None, width: int) -> Iterator[Text]:
    by_run: dict[str, list[Violation]] = defaultdict(list)
    for violation in violations:
        by_run[violation.run_id].append(violation)
    for own in list(by_run.values())[:MOST_RUNS_SHOWN]:
        first = own[0]
        place = ", ".join(filter(None, [f"run {short_id(first.run_id)}", whereabouts(first)]))
        yield from _wrapped(place, width, _INDENT, "bold")
        for violation in own[:2]:
            yield from _wrapped(violation.message, width, _INDENT + "  ")
        if len(own) > 2:
            yield Text(f"{_INDENT}  and {len(own) - 2:,} more in this run", "dim")
        yield Text(f"{_INDENT}  {show_command(first, store)}", "cyan")
    if (unshown := len(by_run) - MOST_RUNS_SHOWN) > 0:
        yield Text(f"{_INDENT}and {count(unshown, 'more run')}; --format json lists all", "dim")


def _summary(report: Report) -> Text:
    tally = Counter(
        "warned"
        if result.severity == "warn" and result.verdict in ("fail", "undecided")
        else result.verdict
        for result in report.rules
    )
    words = {
        "fail": "failed",
        "undecided": "undecided",
        "warned": "warned",
        "untriggered": "untriggered",
        "pass": "passed",
    }
    counts = ", ".join(f"{tally[key]:,} {word}" for key, word in words.items() if tally[key])
    label, style = _LABELS[report.verdict]
    return Text.assemble(
        (label, style),
        f": {count(len(report.rules), 'rule')} on {count(report.runs, 'run')}: {counts}",
    )


def _wrapped(message: str, width: int, indent: str, style: str = "") -> Iterator[Text]:
    for line in textwrap.wrap(
        printable(message),
        width,
        initial_indent=indent,
        subsequent_indent=indent,
        break_on_hyphens=False,
        break_long_words=False,
    ):
        yield Text(line, style)
