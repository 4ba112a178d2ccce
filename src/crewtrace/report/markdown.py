"""Renders a check's report as Markdown, for a pull request or a step summary.

Users' text appears only in code spans and fences, where GitHub makes no link, mention or HTML.
"""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from crewtrace.model.case_results import SuiteReport
from crewtrace.model.results import Report, RuleResult
from crewtrace.report import cases, changes, phrases, terminal
from crewtrace.text import count, one_line

MOST_BYTES = 60_000  # GitHub takes a comment of 65,536 characters
_MOST_ROWS = 50
_WIDTH = 100
MARKS = {"pass": "✅", "fail": "❌", "undecided": "❓", "untriggered": "⚪", "warn": "⚠️"}


def render(report: Report, store: str | None) -> str:
    return within_the_limit(_sections(report, store))


def within_the_limit(sections: Iterable[str]) -> str:
    kept, room, left_out = [], MOST_BYTES, 0
    for section in sections:
        if (size := len(section.encode()) + 2) <= room:
            kept.append(section)
            room -= size
        else:
            left_out += 1
    if left_out:
        kept.append(f"And {count(left_out, 'more section')}; `--format json` lists all.")
    return "\n\n".join(kept) + "\n"


def _sections(report: Report, store: str | None) -> Iterator[str]:
    yield f"## {MARKS[report.verdict]} crewtrace: {report.verdict}"
    against = f" Baseline: {code(report.baseline)}." if report.baseline else ""
    if isinstance(report, SuiteReport):
        yield f"{cases.summary(report)}.{against}"
        yield fenced(terminal.plain(cases.lines(report, _WIDTH))[: MOST_BYTES // 8], "text")
        report = cases.without_own_rules(report)
    else:
        yield f"{phrases.summary(report)}.{against}"
    if report.messages:
        yield fenced("\n".join(one_line(message, 1000) for message in report.messages), "text")
    if not (report.runs and report.rules):
        return
    results = phrases.worst_first(report)
    yield _table(results)
    if report.changes and (changed := terminal.plain(changes.lines(report.changes, _WIDTH))):
        yield f"### What changed\n\n{fenced(changed, 'diff')}"
    for result in results:
        details = terminal.details(result, store, _WIDTH, terminal.MOST_RUNS_SHOWN)
        if text := textwrap.dedent(terminal.plain(details)):
            mark = MARKS[phrases.shown_verdict(result)]
            yield f"### {mark} {code(result.name)}\n\n{fenced(text, 'text')}"


def _table(results: Sequence[RuleResult]) -> str:
    rows = ["| Verdict | Rule | Runs |", "| --- | --- | --- |"]
    for result in results[:_MOST_ROWS]:
        verdict = phrases.shown_verdict(result)
        name = _cell(result.name)
        rows.append(f"| {MARKS[verdict]} {verdict} | {name} | {phrases.extent(result)} |")
    if len(results) > _MOST_ROWS:
        rows.append(f"| | and {count(len(results) - _MOST_ROWS, 'more rule')} | |")
    return "\n".join(rows)


def table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Lay out rows of a name and its figures. The titles may be users' text too."""
    cells = [list(map(_cell, titles)), ["---"] + ["--:"] * (len(titles) - 1)]
    cells += [[_cell(name), *figures] for name, *figures in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def _cell(text: str) -> str:
    # A bar ends a cell even inside a code span, and parsers disagree on how to escape one.
    return code(text.replace("|", "¦"))


def code(text: str) -> str:
    text = one_line(text, 120)
    ticks = _more_backticks_than(text)
    return f"{ticks} {text} {ticks}" if "`" in text or not text else f"`{text}`"


def fenced(text: str, language: str) -> str:
    fence = _more_backticks_than(text).ljust(3, "`")
    return f"{fence}{language}\n{text}\n{fence}"


def _more_backticks_than(text: str) -> str:
    return max(re.findall("`+", text), key=len, default="") + "`"
