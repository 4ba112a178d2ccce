"""Defines the assertions on which sources the searches of knowledge and memory drew on."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from crewtrace.rules import missing_data, retrieval
from crewtrace.rules.assertions.base import Assertion, Check, Finding
from crewtrace.rules.assertions.combinators import all_hold
from crewtrace.rules.content import CUT, exact_pattern, redacted
from crewtrace.rules.fields import Names
from crewtrace.rules.missing_data import OF_RUN, MissingData
from crewtrace.rules.plan import Runs
from crewtrace.rules.scope import Scope
from crewtrace.store.sql_text import literal
from crewtrace.text import listing, one_line

_IS_NAMED = f"(source IS NOT NULL AND NOT contains(source, {CUT}) AND NOT {redacted('source')})"
_WILDCARDS = {"*": ".*", "?": ".", "/": r"[/\\]", "\\": r"[/\\]"}
_UNNAMED = (
    "the source of a retrieved passage is not known. Another tool must record it in the "
    "document's metadata. In a crew, the passage may be left from a source that is gone or has "
    "changed: run `crewai reset-memories --knowledge`"
)
_NO_SEARCH = (
    "the trace records no search, and the tool that made it may leave searches out. "
    "Capture the crew with crewtrace, or have that tool record retriever spans"
)


class Retrieves(Assertion):
    """Searches of knowledge or memory found a passage from each of these sources.

    A source is a file's path or a part of it between slashes, in any letter case, with `*` and `?`
    as wildcards. Whatever was recalled from memory has the source `memory`. See
    [sources](reference/judges.md#retrieved-passages).

    ```yaml
    retrieves: [refund_policy.pdf, "prices/*.csv"]
    ```
    """

    family = "retrieval"
    retrieves: Names

    def compile(self, scope: Scope) -> Check:
        _check_names(scope, self.retrieves)
        return all_hold([self._found(scope, pattern) for pattern in self.retrieves], scope)

    @staticmethod
    def _found(scope: Scope, pattern: str) -> Check:
        passages, (unsure, doubt) = retrieval.passages(scope), _gaps(scope)

        def explain(runs: Runs) -> Iterator[Finding]:
            found = runs.grouped(passages, "source")
            searched = runs.grouped(retrieval.searches(scope), "kind")
            for run_id in (run["run_id"] for run in runs.rows()):
                others = sorted({one_line(row["source"]) for row in found[run_id]})
                last = searched[run_id][-1]["span_id"] if searched[run_id] else None
                instead = f"It retrieved from {listing(others, 8)}" if others else None
                instead = instead or ("Its searches found nothing" if last else "It made no search")
                yield Finding(
                    run_id, last, f"retrieved nothing from {one_line(pattern)}. {instead}"
                )

        times = scope.plan.count(passages, _is_from([pattern]))
        holds = f"CASE WHEN {times} > 0 THEN TRUE WHEN NOT {unsure} THEN FALSE END"
        return Check(holds, doubt, explain)


class NeverRetrieves(Assertion):
    """No search found a passage from any of these sources.

    ```yaml
    never_retrieves: [drafts, "*_2023.pdf"]
    ```
    """

    family = "retrieval"
    never_retrieves: Names

    def compile(self, scope: Scope) -> Check:
        _check_names(scope, self.never_retrieves)
        return _no_passage(scope, _is_from(self.never_retrieves), "")


class OnlyRetrieves(Assertion):
    """Every passage that was found is from one of these sources. Finding none meets this.

    ```yaml
    only_retrieves: [handbook, memory]
    ```
    """

    family = "retrieval"
    only_retrieves: Names

    def compile(self, scope: Scope) -> Check:
        _check_names(scope, self.only_retrieves)
        allowed = listing([one_line(each) for each in self.only_retrieves], 8)
        is_other = f"{_IS_NAMED} AND NOT {_is_from(self.only_retrieves)}"
        return _no_passage(scope, is_other, f"; expected only {allowed}")


def _no_passage(scope: Scope, is_banned: str, expected: str) -> Check:
    passages, (unsure, doubt) = retrieval.passages(scope), _gaps(scope)

    def explain(runs: Runs) -> Iterator[Finding]:
        order = "start_ns, span_id, number, source"
        best: dict[tuple[str, str, str | None], str | None] = {}
        for row in runs.rows_in(passages, "source, left(text, 200) AS opening", is_banned, order):
            best.setdefault((row["run_id"], row["span_id"], row["source"]), row["opening"])
        for (run_id, span_id, source), opening in best.items():
            quoted = f'"{one_line(opening, 60)}"' if opening else "a passage"
            origin = one_line(source or "a source with no name")
            yield Finding(run_id, span_id, f"retrieved {quoted} from {origin}{expected}")

    times = scope.plan.count(passages, is_banned)
    return Check(
        f"CASE WHEN {times} > 0 THEN FALSE WHEN NOT {unsure} THEN TRUE END", doubt, explain
    )


def _gaps(scope: Scope) -> tuple[str, str]:
    """Give SQL for whether a run may have drawn on a source that is not known, and for why."""
    plan, searches = scope.plan, retrieval.searches(scope)
    scope.needs.update(retrieval.KINDS)
    gap = plan.tally(searches, "min(gap)", "NULL")
    # Only crewtrace's capture records steps, and only it is known to record every search.
    unseen = MissingData(
        f"({missing_data.NO_STEPS.present} AND {plan.count(searches)} = 0)", _NO_SEARCH
    )
    unnamed = plan.count(retrieval.passages(scope), f"NOT {_IS_NAMED}")
    missing = [*OF_RUN, unseen]
    return (
        f"({missing_data.any_of(missing)} OR {gap} IS NOT NULL OR {unnamed} > 0)",
        missing_data.first_message(missing, f"coalesce({gap}, {literal(_UNNAMED)})"),
    )


def _is_from(patterns: Sequence[str]) -> str:
    """Give SQL for whether `source` matches. One that is not known matches `*` alone."""
    globs = "|".join(
        "".join(_WILDCARDS.get(each) or exact_pattern(each) for each in trimmed)
        for trimmed in (re.sub(r"^(\.?[/\\])+|[/\\]+$", "", pattern) for pattern in patterns)
    )
    between_slashes = literal(rf"(?is)(^|[/\\])({globs})([/\\]|$)")
    return f"regexp_matches(coalesce(source, ''), {between_slashes})"


def _check_names(scope: Scope, patterns: Sequence[str]) -> None:
    """Report each pattern that matches no source that the selected runs had or retrieved."""
    sources = scope.plan.table(
        f"SELECT DISTINCT source FROM (SELECT source FROM {retrieval.passages(scope)} "
        f"UNION ALL SELECT source FROM {retrieval.declared_sources(scope)} "
        "UNION ALL SELECT 'memory' AS source) WHERE source IS NOT NULL"
    )
    for pattern in patterns:
        rows = scope.plan.db.rows(f"SELECT source, {_is_from([pattern])} FROM {sources}")
        if not any(is_match for _, is_match in rows):
            known = {name for source, _ in rows for name in (source, *re.split(r"[/\\]", source))}
            # policy_2023.pdf is no misspelling of policy_2024.pdf.
            alike = {name for name in known if _digits(name) == _digits(pattern)}
            scope.name_check.unknown(pattern, "source", alike - {""})


def _digits(name: str) -> list[str]:
    return re.findall(r"\d+", name)
