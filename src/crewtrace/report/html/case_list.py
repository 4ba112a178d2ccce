"""Gathers every case, with its runs and their findings, for assets/case_list.js to search."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from crewtrace.model.case_results import CaseResult, SuiteReport
from crewtrace.model.overview import NO_CASE, CaseSide, Overview
from crewtrace.model.results import Report, RuleResult, Verdict, Violation, shown_verdict, worst
from crewtrace.model.violation_text import show_command
from crewtrace.report.html import answers, side_by_side
from crewtrace.report.html.answers import Answer
from crewtrace.report.html.direction import joined, line
from crewtrace.report.html.failing_runs import Drawn
from crewtrace.report.html.side_by_side import FigureRow, Path, figure
from crewtrace.report.html.standings import HISTORIES, TOLERATED, Outcome, Standings, Tag
from crewtrace.text import RUN_ID_DIGITS, short_id

_NO_RUNS = CaseSide((), {})
_VERDICTS = ("fail", "undecided", "skipped", "warn", "pass", "untriggered")  # worst first


class Finding(NamedTuple):
    rule: int  # its number in the report's list
    verdict: str
    message: str
    place: str
    anchor: str | None  # of its step, if the run is drawn
    command: str  # without the store


class RunEntry(NamedTuple):
    id: str
    figures: str
    findings: tuple[Finding, ...]
    anchor: str | None  # of its waterfall
    command: str  # for a run with no finding to give one


class RuleRow(NamedTuple):
    rule: int
    verdict: Verdict
    before: Outcome
    now: Outcome
    tags: tuple[Tag, ...]


class CaseEntry(NamedTuple):
    name: str
    verdict: str
    tags: tuple[Tag, ...]
    notes: tuple[str, ...]
    is_paired: bool  # whether the baseline has runs of it
    rules: tuple[RuleRow, ...]
    figures: tuple[FigureRow, ...]
    paths: tuple[tuple[Path, ...], ...]  # the baseline's, then the candidate's
    runs: tuple[RunEntry, ...]  # those with findings first
    answers: tuple[Answer, ...] = ()  # in the same order as the paths


class CaseList(NamedTuple):
    rules: tuple[str, ...]
    cases: tuple[CaseEntry, ...]
    store_flag: str  # ends each command
    id_digits: int = RUN_ID_DIGITS


def case_list(
    report: Report,
    rules: Sequence[RuleResult],
    overview: Overview,
    standings: Standings,
    drawn: Drawn,
    store: str | None,
) -> tuple[CaseList, dict[str, int]]:
    """List the cases, worst first, and give each one's number in that list by its name."""
    decided = {case.name: case for case in report.cases} if isinstance(report, SuiteReport) else {}
    findings = _findings(rules, drawn)
    rows: dict[str, list[RuleRow]] = defaultdict(list)
    for number, rule in enumerate(rules, start=1):
        for case, each in standings[rule.name].items():
            rows[case].append(RuleRow(number, each.cell.verdict, each.before, each.now, each.tags))
    entries = {}
    for name in sorted({*overview.candidate_runs, *decided, *rows}, key=natural):
        now, before = overview.candidate_runs.get(name, _NO_RUNS), overview.baseline_runs.get(name)
        before = before if now.run_ids else None
        runs = _runs(now, findings, drawn)
        entries[name] = CaseEntry(
            name=line(name, 1_000) if name else "(no case)",
            verdict=decided[name].verdict if name in decided else _verdict(rows[name], rules),
            tags=_tags(rows[name]),
            notes=_notes(decided.get(name), runs, bool(report.baseline and not before)),
            is_paired=bool(before),
            rules=tuple(rows[name]),
            figures=side_by_side.figures(before, now),
            paths=side_by_side.paths(before, now),
            runs=runs,
        )
    entries = dict(sorted(entries.items(), key=lambda item: _rank(item[1])))
    entries |= _with_answers(entries, overview, store)
    names = tuple(line(rule.name, 300) for rule in rules)
    numbers = {name: number for number, name in enumerate(entries, start=1)}
    store_flag = _command("0", store).removeprefix(_command("0", None))
    return CaseList(names, tuple(entries.values()), store_flag), numbers


def natural(case: str) -> tuple[str, str]:
    """Give a sort key that puts day-2 before day-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), case.casefold()), case


def place(violation: Violation) -> str:
    """Say where in its run a violation is. Each name keeps its own direction."""
    parts = {
        "turn": violation.turn,
        "task": violation.task,
        "agent": violation.agent,
        "step": violation.step,
    }
    return joined(", ", (joined(" ", [noun, line(str(n), 200)]) for noun, n in parts.items() if n))


def _findings(rules: Sequence[RuleResult], drawn: Drawn) -> dict[str, list[Finding]]:
    by_run = defaultdict(list)
    for verdict in ("fail", "undecided"):
        for number, rule in enumerate(rules, start=1):
            for each in rule.violations if verdict == "fail" else rule.doubts:
                anchor = drawn.anchors.get((each.run_id, each.span_id)) if each.span_id else None
                message, command = line(each.message, 600), show_command(each, None)
                by_run[each.run_id].append(
                    Finding(number, verdict, message, place(each), anchor, command)
                )
    return by_run


def _runs(
    side: CaseSide, findings: Mapping[str, Sequence[Finding]], drawn: Drawn
) -> tuple[RunEntry, ...]:
    runs = []
    for number, run_id in enumerate(side.run_ids):
        tokens, duration = (side.figures[key][number] for key in ("tokens", "duration"))
        spent = [f"{figure('tokens', tokens)} tokens"] if tokens is not None else []
        spent += [figure("duration", duration)] if duration is not None else []
        own = tuple(findings.get(run_id, ()))
        anchor, command = drawn.run_anchors.get(run_id), "" if own else _command(run_id, None)
        runs.append(RunEntry(run_id, ", ".join(spent), own, anchor, command))
    return tuple(sorted(runs, key=lambda run: (not run.anchor, not _broke(run), not run.findings)))


def _broke(run: RunEntry) -> bool:
    return any(finding.verdict == "fail" for finding in run.findings)


def _verdict(rows: Sequence[RuleRow], rules: Sequence[RuleResult]) -> str:
    """Give the worst of a case's results. As in a suite, a rule that only warns comes second."""
    binding = worst(r.verdict for r in rows if rules[r.rule - 1].severity == "error")
    if binding != "untriggered":
        return binding
    return shown_verdict("warn", worst(row.verdict for row in rows))


def _tags(rows: Iterable[RuleRow]) -> tuple[Tag, ...]:
    """Gather the rows' tags. A case is tolerated only if none of its failures blocks."""
    rows = [row for row in rows if row.tags or row.verdict == "fail"]
    found = {tag for row in rows for tag in row.tags}
    excuses = found.difference(HISTORIES)
    is_blocking = any(r.verdict == "fail" and excuses.isdisjoint(r.tags) for r in rows)
    return (*(tag for tag in HISTORIES if tag in found), *(() if is_blocking else sorted(excuses)))


def _notes(decided: CaseResult | None, runs: Sequence[RunEntry], is_new: bool) -> tuple[str, ...]:
    is_explained = any(run.findings for run in runs)
    notes = [line(text, 600) for text in decided.reasons] if decided and not is_explained else []
    return (*notes, *(["The baseline has no run of this case."] if is_new and runs else []))


def _rank(entry: CaseEntry) -> tuple[int, bool, int, bool]:
    kinds = {tag.kind for tag in entry.tags}
    history = 0 if "worse" in kinds else 2 if "known" in kinds else 1
    return _VERDICTS.index(entry.verdict), TOLERATED in entry.tags, history, not kinds


def _with_answers(
    entries: Mapping[str, CaseEntry], overview: Overview, store: str | None
) -> dict[str, CaseEntry]:
    """Add answers to the worst cases. Those of passing cases stay out of a file that is shared."""
    pairs: dict[str, tuple[str | None, str]] = {}
    for name, entry in entries.items():
        broken = next(filter(_broke, entry.runs), None)
        if broken and entry.is_paired and name != NO_CASE:
            pairs[name] = (overview.baseline_runs[name].best_run, broken.id)
    chosen = dict(list(pairs.items())[: answers.MOST_CASES])
    found = answers.answers([run for pair in chosen.values() for run in pair if run], store)

    def answer(run_id: str | None, is_read: bool) -> Answer:
        run = short_id(run_id or "")
        missing = (
            f"Run {run} is not in this store."
            if is_read
            else f"No room for it. `{_command(run, store)}` shows it."
        )
        return found.get(run_id or "", Answer("", missing))

    return {
        name: entries[name]._replace(answers=tuple(answer(run, name in chosen) for run in pair))
        for name, pair in pairs.items()
    }


def _command(run_id: str, store: str | None) -> str:
    whole = Violation(run_id=run_id, trace_id="", span_id=None, case=None, message="")
    return show_command(whole, store)
