"""Says what the report of each experiment shows, whatever its format."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from crewtrace.model.experiment_results import (
    BisectReport,
    CoverageReport,
    Edit,
    ExperimentReport,
    Mutant,
    MutateReport,
    Rate,
    VariantResult,
    VariantsReport,
)
from crewtrace.model.results import Verdict
from crewtrace.model.violation_text import show_command_for
from crewtrace.report.phrases import case_names
from crewtrace.text import count, dollars, listing, one_line, seconds

_MOST_OF_A_KIND = 10
_TONES: dict[str, Verdict] = {
    **dict.fromkeys(("pass", "caught", "covered"), "pass"),
    **dict.fromkeys(("fail", "found", "culprit", "elsewhere", "survived"), "fail"),
}


def tone(label: str) -> Verdict:
    return _TONES.get(label, "undecided")


class Item(NamedTuple):
    label: str
    title: str
    diff: Sequence[str] = ()  # each line starts with "-" or "+"
    notes: Sequence[str] = ()
    code: str = ""  # to be copied as it is


class Table(NamedTuple):
    titles: Sequence[str]
    rows: Sequence[Sequence[str]]  # the first cell names the row, and the others are figures


@dataclass(frozen=True)
class Outline:
    command: str
    report: ExperimentReport
    items: Sequence[Item]
    tables: Sequence[Table] = ()
    remarks: Sequence[str] = ()

    @property
    def notes(self) -> list[str]:
        report = self.report
        made = f"Made {count(report.runs, 'run')}, as experiment {one_line(report.experiment)}"
        made += "." if isinstance(report, CoverageReport) else " and its variants."
        if report.unmocked_tools:
            made += f" Not mocked: {listing(list(map(one_line, report.unmocked_tools)), 20)}."
        return [*self.remarks, *report.messages, made]


def of(report: ExperimentReport, store: str | None) -> Outline:
    if isinstance(report, BisectReport):
        return _bisect(report)
    if isinstance(report, MutateReport):
        order = ("survived", "undecided", "caught")
        mutants = sorted(report.mutants, key=lambda each: order.index(each.verdict))
        return Outline("mutate", report, list(map(_mutant, mutants)))
    if isinstance(report, VariantsReport):
        items = list(map(_variant, report.variants))
        return Outline("test", report, items, list(_figures(report.variants)))
    assert isinstance(report, CoverageReport)
    return _coverage(report, store)


def _diff(edit: Edit) -> list[str]:
    sides = (("-", edit.before), ("+", edit.after))
    return [sign + line.strip() for sign, text in sides for line in text.splitlines()]


def _bisect(report: BisectReport) -> Outline:
    sizes, items = Counter(each.group for each in report.culprits), []
    for each in report.culprits:
        notes = [
            f"fresh runs of {case_names(each.cases, 3)} passed {each.kept.passed:,} of "
            f"{each.kept.runs:,} with this edit, and {each.undone.passed:,} of "
            f"{each.undone.runs:,} with it undone"
        ]
        if sizes[each.group] > 1:
            others = (o for o in report.culprits if o.group == each.group and o is not each)
            named = " and ".join(f"'{one_line(o.after or o.before, 50)}'" for o in others)
            notes.append(f"it breaks only together with the edit of {named}: undo any one")
        items.append(Item("culprit", each.where, _diff(each), notes))
    items += [Item("suspect", e.where, _diff(e), ["not confirmed"]) for e in report.suspects]
    remarks = []
    if report.broken_cases:
        rules = listing([f"'{one_line(rule)}'" for rule in report.broken_rules], 3)
        remarks.append(
            f"Broke since {report.baseline}: {rules}, in {case_names(report.broken_cases, 5)}."
        )
    if report.not_undone and (report.unexplained_cases or report.verdict != "found"):
        apart = (f"{each.where} ({' '.join(_diff(each))})" for each in report.not_undone)
        named = listing([one_line(each, 120) for each in apart], _MOST_OF_A_KIND)
        remarks.append(f"These differ too, and could not be undone: {named}.")
    return Outline("bisect", report, items, remarks=remarks)


def _mutant(mutant: Mutant) -> Item:
    notes = [mutant.reason]
    if mutant.kind != "drop_instruction":
        item = Item(mutant.verdict, f"{mutant.where} {mutant.after or 'is taken away'}")
    else:
        item = Item(mutant.verdict, mutant.where, _diff(mutant))
        if mutant.behaviour_changed is False:
            notes.append("the line may be idle, or need a case of its own")
    notes += ["this rule would catch it:"] if mutant.suggested_rule else []
    return item._replace(notes=notes, code=mutant.suggested_rule or "")


def _variant(variant: VariantResult) -> Item:
    notes = [*variant.reasons[:3]]
    if {*variant.models} - {variant.name, variant.name.partition("/")[2]}:
        notes.append(f"called {listing(list(map(one_line, variant.models)))}")
    return Item(variant.verdict, variant.name, notes=notes)


def rate_text(rate: Rate | None) -> str:
    if rate is None or rate.rate is None or rate.interval is None:
        return "-"
    return f"{rate.rate:.0%} ({100 * rate.interval[0]:.0f}-{100 * rate.interval[1]:.0f})"


def _figures(variants: Sequence[VariantResult]) -> Iterator[Table]:
    def shown(value: float | None, form: Callable[[float], str]) -> str:
        return "unknown" if value is None else form(value)

    rates = [{rate.name: rate for rate in (*each.rules, each.quality)} for each in variants]
    rules = dict.fromkeys(rate.name for each in variants for rate in each.rules)
    rules |= {variants[0].quality.name: None}
    yield Table(
        ["held (95% interval)", *(each.name for each in variants)],
        [[rule, *(rate_text(own.get(rule)) for own in rates)] for rule in rules],
    )
    yield Table(
        ["variant", "runs", "cost a run", "tokens", "latency", "95th percentile"],
        [
            [
                each.name,
                f"{each.runs:,}",
                shown(each.cost_usd, dollars),
                shown(each.tokens, "{:,.0f}".format),
                shown(each.duration_s, seconds),
                shown(each.duration_p95_s, seconds),
            ]
            for each in variants
        ],
    )


def _coverage(report: CoverageReport, store: str | None) -> Outline:
    seen, items = Counter[str](), []
    for gap in report.gaps:
        seen[gap.kind] += 1
        if seen[gap.kind] <= _MOST_OF_A_KIND:
            share = f"{gap.share:.1%} of traffic, {count(gap.runs, 'run')}"
            code = show_command_for(gap.example, None, store)
            items.append(Item(gap.kind, gap.name, notes=[share], code=code))
    remarks = [
        f"And {count(total - _MOST_OF_A_KIND, f'more {kind} gap')}; --format json lists all."
        for kind, total in seen.items()
        if total > _MOST_OF_A_KIND
    ]
    if report.added:
        remarks.append(
            f"Added {count(len(report.added), 'case')}: {listing(report.added, 20)}. Edit each "
            "`expect` to say what should happen."
        )
    elif report.gaps:
        remarks.append("--add N adds the runs that close most of this to the suite.")
    return Outline("coverage", report, items, remarks=remarks)
