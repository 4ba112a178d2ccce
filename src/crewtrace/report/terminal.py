"""Renders a check's report for a terminal. What blocks, and what changed, come first."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate

from rich.text import Text

from crewtrace.model.case_results import SuiteReport
from crewtrace.model.results import Report, RuleResult, Violation
from crewtrace.model.violation_text import describe_place, show_command
from crewtrace.report import cases, changes, phrases
from crewtrace.report.line_wrap import inline, wrapped
from crewtrace.text import count, one_line, short_id

MOST_RUNS_SHOWN = 3
_SCREEN = 23  # and one line on standard error
_ROOM_BEFORE_CHANGES = 14
_INDENT = "      "


def lines(report: Report, store: str | None, width: int) -> Iterator[Text]:
    body: list[Text] = []
    tally = phrases.summary(report)
    if isinstance(report, SuiteReport):
        tally = cases.summary(report)
        report = cases.without_own_rules(report)
    blocks = _blocks(report, store, width) if report.runs else []
    for block in blocks:
        body += [*block, Text()] if len(block) > 1 or block is blocks[-1] else block
    if isinstance(report, SuiteReport):
        body += [*cases.lines(report, width), Text()]
    for message in report.messages:
        body += wrapped(inline(message), width)
    verdict = Text.assemble(_label(report.verdict), f": {tally}")
    summary = list(wrapped(verdict, width))
    if not report.passed and len(body) + len(summary) > _SCREEN:
        yield from summary
    yield from body
    yield from summary


def details(result: RuleResult, store: str | None, width: int, most_runs: int) -> Iterator[Text]:
    for note in phrases.notes(result):
        yield from wrapped(inline(note), width, _INDENT)
    if result.verdict != "pass":
        yield from _violations(result, store, width, most_runs)
        yield from _doubts(result, store, width, most_runs)


def plain(text: Iterable[Text]) -> str:
    return "\n".join(line.plain for line in text)


def _blocks(report: Report, store: str | None, width: int) -> list[list[Text]]:
    """Build a block for each rule, and one for what changed, which stays on the first screen."""
    changed = list(changes.lines(report.changes, width)) if report.changes else []
    results = phrases.worst_first(report)
    most_runs = 1 if changed else MOST_RUNS_SHOWN
    blocks = [[*_heading(each, width), *details(each, store, width, most_runs)] for each in results]
    if changed:
        blocking = sum(phrases.shown_verdict(each) in ("fail", "undecided") for each in results)
        ends = accumulate(len(block) + 1 for block in blocks[:blocking])
        place = max(sum(end <= _ROOM_BEFORE_CHANGES for end in ends), 1)
        title = Text(f"What changed since {one_line(report.baseline or 'the baseline')}", "bold")
        blocks.insert(place, [*wrapped(title, width), *changed])
    return blocks


def _label(verdict: str) -> tuple[str, str]:
    return verdict.upper(), phrases.STYLES[verdict]


def _heading(result: RuleResult, width: int) -> Iterator[Text]:
    label = _label(phrases.shown_verdict(result))
    rest = Text.assemble(inline(result.name), (f"  ({phrases.extent(result)})", "dim"))
    for number, line in enumerate(wrapped(rest, width, " " * (len(label[0]) + 2), "")):
        yield line if number else Text.assemble(label, "  ", line)


def _violations(result: RuleResult, store: str | None, width: int, most: int) -> Iterator[Text]:
    by_run: dict[str, list[Violation]] = defaultdict(list)
    for violation in result.violations:
        by_run[violation.run_id].append(violation)
    # A case that failed in the baseline too says little about this change.
    broken = set(result.broken_cases)
    broken |= {each.case or "" for c in result.comparisons for each in c.cases if each.outlier}
    for own in sorted(by_run.values(), key=lambda own: own[0].case not in broken)[:most]:
        first = own[0]
        place = ", ".join(filter(None, [f"run {short_id(first.run_id)}", describe_place(first)]))
        yield from wrapped(inline(place, "bold"), width, _INDENT)
        for violation in own[:2]:
            yield from wrapped(inline(violation.message), width, _INDENT + "  ")
        if len(own) > 2:
            yield Text(f"{_INDENT}  and {len(own) - 2:,} more in this run", "dim")
        yield _command(first, store)
    if (unshown := len(by_run) - most) > 0:
        yield Text(f"{_INDENT}and {count(unshown, 'more run')}; --format json lists all", "dim")


def _doubts(result: RuleResult, store: str | None, width: int, most: int) -> Iterator[Text]:
    by_reason: dict[str, list[Violation]] = defaultdict(list)
    for doubt in result.doubts:
        by_reason[doubt.message].append(doubt)
    for reason, doubts in list(by_reason.items())[:most]:
        text = inline(f"{count(len(doubts), 'run')} undecided: {reason}")
        yield from wrapped(text, width, _INDENT)
        yield _command(doubts[0], store)
    if (unshown := len(by_reason) - most) > 0:
        yield Text(f"{_INDENT}and {count(unshown, 'more reason')}", "dim")


def _command(violation: Violation, store: str | None) -> Text:
    """Format the `show` command, unwrapped so that it can be copied."""
    return Text(f"{_INDENT}  {show_command(violation, store)}", "cyan")
