"""The engine's plan, scope and vocabulary, for a single run that is still going."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any, Literal, NamedTuple

from crewtrace.guard.scratch import JUDGED, TOP
from crewtrace.rules import names
from crewtrace.rules.content import Content
from crewtrace.rules.field_names import Keys, Path
from crewtrace.rules.plan import Plan, Row, Runs, as_named
from crewtrace.rules.scope import NameCheck, Scope
from crewtrace.rules.vocabulary import Noun, Vocabulary
from crewtrace.store.sql_text import words_in

Asked = tuple[tuple[str, ...], tuple[Noun, ...]]  # patterns, and what they may be the names of


class FieldsAsked(NamedTuple):
    paths: tuple[Path, ...]
    tools: tuple[str, ...]
    noun: Literal["argument", "result field"]


class Undecided(Exception):
    """A value that the assertion reads is not all there, or cannot be compared."""

    def __init__(self, doubt: str = "") -> None:
        """Keep the engine's reason, without its last sentence: that is advice about stored runs."""
        super().__init__(doubt.rpartition(". ")[0] or doubt)
        self.doubt = doubt


class LivePlan(Plan):
    """It runs nothing. With one run there is nothing to join on, and joins are most of the cost."""

    def __init__(self) -> None:
        self.runs, self.selected = "stored_runs", "TRUE"
        self._tallies = defaultdict(dict)
        self._columns = {}

    def totals(self) -> list[str] | None:
        """Name the tallies that its columns read, if all are sums, to which more rows only add."""
        read = words_in(" ".join(self._columns))
        tallies = {
            name: aggregate
            for aggregates in self._tallies.values()
            for aggregate, name in aggregates.items()
            if name in read
        }
        are_sums = all(each.startswith(("count(", "sum(")) for each in tallies.values())
        return list(tallies) if are_sums else None

    def query(self, carried: Sequence[str] = ()) -> str:
        """Give the run's row with all its columns. The `carried` tallies start from a total."""
        tallies = "".join(
            f", (SELECT {as_named(aggregates)} FROM {source}) t{number}"
            for number, ((source, _), aggregates) in enumerate(self._tallies.items())
        )
        source = f"{self.runs} r{tallies}"
        if carried:
            sums = (
                f"coalesce({name}, 0) + coalesce(CAST(carried ->> {place} AS DOUBLE), 0) AS {name}"
                for place, name in enumerate(carried)
            )
            source = f"(SELECT * REPLACE ({', '.join(sums)}) FROM {source}) r"
        columns = "".join(f", {sql} AS {name}" for sql, name in self._columns.items())
        return f"(SELECT *{columns} FROM {source})"


class OneRun(Runs):
    @property
    def membership(self) -> str:
        return "TRUE"


class OneCall(OneRun):
    """For an explanation that lists the calls at fault. It is then the verdict too."""

    def rows_in(
        self, source: str, columns: str, condition: str = "TRUE", order: str = ""
    ) -> list[Row]:
        rows = self.db.dicts(
            f"SELECT run_id, span_id, {columns}, {condition} AS is_at_fault FROM {source}"
        )
        if any(row["is_at_fault"] is None for row in rows):
            raise Undecided
        return [row for row in rows if row["is_at_fault"]]


class LiveVocabulary(Vocabulary):
    """The names that the run has declared or used so far."""

    def __init__(self) -> None:
        self._plan = LivePlan()
        self._definitions = []
        self._aliases = frozenset()
        self._used: dict[str, set[str]] = defaultdict(set)

    def declare(self, definition: dict[str, Any]) -> None:
        if definition not in self._definitions:
            self._definitions.append(definition)

    def use(self, kind: str, name: str) -> None:
        self._used["crew" if kind == "flow" else kind].add(name)

    def use_alias(self, tool: str, alias: str) -> None:
        self._aliases = self.aliases() | {(tool, alias)}

    def used(self, noun: Noun) -> set[str]:
        return self._used[noun].copy()

    def keys(self, content: Content, declared: Collection[str] = ()) -> Keys:
        """Give only what is declared. `FieldSpelling` looks into the calls themselves."""
        return lambda at, enough=(): () if at else declared


class LiveScope(Scope):
    """It is given only the spans within the rule's scope, so its SQL suits every crew."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        name_check: NameCheck | None = None,
        *,
        judges_one_call: bool = False,
    ) -> None:
        self.live_plan = LivePlan()
        self.asked: dict[Asked, None] = {}
        self.fields_asked: list[FieldsAsked] = []
        self.judged_call = JUDGED if judges_one_call else None
        super().__init__(self.live_plan, vocabulary, name_check or _Unchecked(()), {})

    def named(self, patterns: Iterable[str], *nouns: Noun) -> set[str]:
        patterns = tuple(patterns)
        self.asked[patterns, nouns] = None
        found = super().named(patterns, *nouns)
        if nouns == ("tool",):  # as CrewAI will spell them, so that SQL is ready before any run
            found |= {names.normalise(each) for each in patterns if not names.is_glob(each)}
        return found

    def check_arguments(self, paths: Iterable[Path], tools: Iterable[str]) -> None:
        self.fields_asked.append(asked := FieldsAsked(tuple(paths), tuple(tools), "argument"))
        super().check_arguments(asked.paths, asked.tools)

    def check_results(self, paths: Iterable[Path], tools: Iterable[str]) -> None:
        self.fields_asked.append(FieldsAsked(tuple(paths), tuple(tools), "result field"))

    @property
    def is_whole_run(self) -> bool:
        return False

    @property
    def tool_calls(self) -> str:
        return self.spans(self.judged_call) if self.judged_call else super().tool_calls

    @property
    def tops(self) -> str:
        return self.spans(TOP)


class _Unchecked(NameCheck):
    def unknown(self, *_: object) -> None:
        """Misspellings are looked for once for each crew, and not at each call."""
