"""Renders a check's report as Markdown, for a pull request or a step summary.

Users' text appears only in code spans and fences, where GitHub makes no link, mention or HTML.
"""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Sequence

from crewtrace.model.case_results import SuiteReport
from crewtrace.model.results import Report, RuleResult
from crewtrace.report import cases, changes, phrases, terminal
from crewtrace.text import count, one_line

MOST_BYTES = 60_000  # GitHub takes a comment of 65,536 characters
_MOST_ROWS = 50
_WIDTH = 100
_MARKS = {"pass": "✅", "fail": "❌", "undecided": "❓", "untriggered": "⚪", "warn": "⚠️"}


def render(report: Report, store: str | None) -> str:
    kept, room, left_out = [], MOST_BYTES, 0
    for section in _sections(report, store):
        if (size := len(section.encode()) + 2) <= room:
            kept.append(section)
            room -= size
        else:
            left_out += 1
    if left_out:
        kept.append(f"And {count(left_out, 'more section')}; `--format json` lists all.")
    return "\n\n".join(kept) + "\n"


def _sections(report: Report, store: str | None) -> Iterator[str]:
    yield f"## {_MARKS[report.verdict]} crewtrace: {report.verdict}"
    against = f" Baseline: {_code(report.baseline)}." if report.baseline else ""
    if isinstance(report, SuiteReport):
        yield f"{cases.summary(report)}.{against}"
        yield _fenced(terminal.plain(cases.lines(report, _WIDTH))[: MOST_BYTES // 8], "text")
        report = cases.without_own_rules(report)
    else:
        yield f"{phrases.summary(report)}.{against}"
    if report.messages:
        yield _fenced("\n".join(one_line(message, 1000) for message in report.messages), "text")
    if not (report.runs and report.rules):
        return
    results = phrases.worst_first(report)
    yield _table(results)
    if report.changes and (changed := terminal.plain(changes.lines(report.changes, _WIDTH))):
        yield f"### What changed\n\n{_fenced(changed, 'diff')}"
    for result in results:
        details = terminal.details(result, store, _WIDTH, terminal.MOST_RUNS_SHOWN)
        if text := textwrap.dedent(terminal.plain(details)):
            mark = _MARKS[phrases.shown_verdict(result)]
            yield f"### {mark} {_code(result.name)}\n\n{_fenced(text, 'text')}"


def _table(results: Sequence[RuleResult]) -> str:
    rows = ["| Verdict | Rule | Runs |", "| --- | --- | --- |"]
    for result in results[:_MOST_ROWS]:
        verdict = phrases.shown_verdict(result)
        # A bar ends a cell even inside a code span, and parsers disagree on how to escape one.
        name = _code(result.name.replace("|", "¦"))
        rows.append(f"| {_MARKS[verdict]} {verdict} | {name} | {phrases.extent(result)} |")
    if len(results) > _MOST_ROWS:
        rows.append(f"| | and {count(len(results) - _MOST_ROWS, 'more rule')} | |")
    return "\n".join(rows)


def _code(text: str) -> str:
    text = one_line(text, 120)
    ticks = _more_backticks_than(text)
    return f"{ticks} {text} {ticks}" if "`" in text or not text else f"`{text}`"


def _fenced(text: str, language: str) -> str:
    fence = _more_backticks_than(text).ljust(3, "`")
    return f"{fence}{language}\n{text}\n{fence}"


def _more_backticks_than(text: str) -> str:
    return max(re.findall("`+", text), key=len, default="") + "`"
