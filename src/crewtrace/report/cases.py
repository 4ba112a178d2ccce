"""Describes a suite's cases, for every format that people read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from rich.text import Text

from crewtrace.model.case_results import RUNS_TO_ITS_END, CaseResult, CaseVerdict, SuiteReport
from crewtrace.report import phrases
from crewtrace.report.line_wrap import inline, wrapped
from crewtrace.text import count, one_line, printable

_MOST_EXPLAINED = 20
_MOST_NAMED = 50
_MOST_PASSES_NAMED = 10
_MOST_ECHOES = 3
_INDENT = "      "
_WORDS: dict[CaseVerdict, str] = {
    "fail": "failed",
    "undecided": "undecided",
    "skipped": "skipped",
    "pass": "passed",
}


def summary(report: SuiteReport) -> str:
    return f"{_of_cases(report)}; {phrases.summary(report)}"


def _of_cases(report: SuiteReport) -> str:
    tally = Counter(
        "tolerated" if each.tolerated else _WORDS[each.verdict] for each in report.cases
    )
    words = (*_WORDS.values(), "tolerated")
    counts = ", ".join(f"{tally[word]:,} {word}" for word in words if tally[word])
    return f"{count(len(report.cases), 'case')}: {counts}"


def lines(report: SuiteReport, width: int) -> Iterator[Text]:
    """Yield what was reused, the cases that passed, the others, then the branches not taken."""
    if report.reuse:
        yield from wrapped(inline(str(report.reuse)), width)
    passed = [case for case in report.cases if case.verdict == "pass"]
    echoes = _echoes(report)
    others = sorted(
        (case for case in report.cases if case.verdict != "pass" and case.name not in echoes),
        key=lambda case: list(_WORDS).index(case.verdict),
    )
    if len(passed) <= _MOST_PASSES_NAMED:
        yield from map(_heading, passed)
    else:
        yield Text.assemble(_label("pass"), f"  {count(len(passed), 'case')}")
    if echoes:
        names = phrases.case_names(list(echoes), _MOST_ECHOES)
        rest = inline(f"  {count(len(echoes), 'case')} that broke the suite's rules: {names}")
        yield from wrapped(Text.assemble(_label("fail"), rest), width, _INDENT, "")
    for number, case in enumerate(others[:_MOST_NAMED]):
        yield _heading(case)
        if number < _MOST_EXPLAINED:
            yield from reasons(case, width)
    if len(others) > _MOST_NAMED:
        yield Text(f"and {count(len(others) - _MOST_NAMED, 'more case')}; --format json lists all")
    for each in (*_warnings(report), *report.untaken):
        yield from wrapped(inline(str(each), "yellow"), width)


def reasons(case: CaseResult, width: int) -> Iterator[Text]:
    for reason in case.reasons:
        first, *rest = reason.split("\n")
        yield from wrapped(inline(first), width, _INDENT)
        for line in rest:  # a diff or a command, which wrapping would spoil
            style = {"+": "green", "-": "red"}.get(line.lstrip()[:1], "cyan")
            yield Text(f"{_INDENT}{printable(line)}", style)


def _echoes(report: SuiteReport) -> dict[str, CaseResult]:
    """Find the cases that only repeat a failed rule, if so many that they would bury it."""
    failed = (rule for rule in without_own_rules(report).rules if rule.verdict == "fail")
    titles = tuple(f"{rule.name}: " for rule in failed)
    found = {
        case.name: case
        for case in report.cases
        if case.verdict == "fail" and all(reason.startswith(titles) for reason in case.reasons)
    }
    return found if len(found) > _MOST_ECHOES else {}


def _label(verdict: CaseVerdict) -> tuple[str, str]:
    return verdict.upper(), phrases.STYLES.get(verdict, "yellow")


def _heading(case: CaseResult) -> Text:
    note = "  (within what its rules allow)" if case.tolerated else ""
    return Text.assemble(_label(case.verdict), f"  case {one_line(case.name, 200)}", (note, "dim"))


def without_own_rules(report: SuiteReport) -> SuiteReport:
    """Leave out the rules that the list of cases tells of: their `expect`, and their crashes.

    A warning stays, since no case's verdict shows it.
    """
    own = {name for case in report.cases for name in case.rules} | {RUNS_TO_ITS_END}
    kept = (r for r in report.rules if r.name not in own or phrases.shown_verdict(r) == "warn")
    return replace(report, rules=tuple(kept))


def remarks(report: SuiteReport) -> list[str]:
    """Say how much was reused, what cases warn of, and which branches no case took."""
    return [str(each) for each in (report.reuse, *_warnings(report), *report.untaken) if each]


def _warnings(report: SuiteReport) -> list[str]:
    found = [f"Case {one_line(c.name)}: {text}." for c in report.cases for text in c.warnings]
    more = len(found) - _MOST_EXPLAINED
    rest = [f"And {count(more, 'more warning')}; --format json lists all."] if more > 0 else []
    return [*found[:_MOST_EXPLAINED], *rest]


def notes(report: SuiteReport) -> list[str]:
    """Say what only the list of cases would show, for a format that has no such list."""
    unrun = (
        f"case {c.name} was skipped: {c.message}" for c in report.cases if c.verdict == "skipped"
    )
    return [_of_cases(report), *remarks(report), *list(unrun)[:_MOST_EXPLAINED]]
