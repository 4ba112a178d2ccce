"""Defines the scope and the vocabulary that assertions are compiled with for a live run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from crewtrace.evaluation.live.runner import EARLIER_INPUTS, JUDGED, TOP, RowsRunner, RunSoFar
from crewtrace.rules import names
from crewtrace.rules.content import Content
from crewtrace.rules.field_names import Keys, Path
from crewtrace.rules.plan import Plan, RunSet
from crewtrace.rules.scope import NameCheck, Scope
from crewtrace.rules.vocabulary import Lineage, Noun, Vocabulary

Asked = tuple[tuple[str, ...], tuple[Noun, ...]]  # patterns, and what they may be the names of


class FieldsAsked(NamedTuple):
    paths: tuple[Path, ...]
    tools: tuple[str, ...]
    noun: Literal["argument", "result field"]


class LiveVocabulary(Vocabulary):
    """The names that the run has declared or used so far."""

    def __init__(self) -> None:
        self._definitions: list[dict[str, Any]] = []
        self._aliases: frozenset[tuple[str, str]] = frozenset()
        self._used: dict[str, set[str]] = defaultdict(set)

    def declare(self, definition: dict[str, Any]) -> None:
        if definition not in self._definitions:
            self._definitions.append(definition)

    def use(self, kind: str, name: str) -> None:
        self._used["crew" if kind == "flow" else kind].add(name)

    def use_alias(self, tool: str, alias: str) -> None:
        self._aliases = self.aliases() | {(tool, alias)}

    @property
    def definitions(self) -> Sequence[dict[str, Any]]:
        return self._definitions

    @property
    def lineages(self) -> Mapping[str, Lineage]:
        return {}  # a live scope is given only its own spans

    def used(self, noun: Noun) -> set[str]:
        return self._used[noun].copy()

    def aliases(self) -> frozenset[tuple[str, str]]:
        return self._aliases

    def keys(self, content: Content, declared: Collection[str] = ()) -> Keys:
        return _only(declared)

    def argument_keys(self, tools: Collection[str]) -> Keys:
        return _only(self.declared_arguments(tools))

    def result_keys(self, tools: Collection[str]) -> Keys:
        return _only(())


def _only(declared: Collection[str]) -> Keys:
    """Know only the declared keys. The guard looks into the calls themselves, as they come."""
    return lambda at, enough=(): () if at else declared


class _LivePlan(Plan):
    def kickoffs(self, *, with_earlier_parts: bool = False) -> str:
        if not with_earlier_parts:
            return super().kickoffs()
        shape = """'[{"inputs": "VARCHAR", "inputs_cut": "BOOLEAN"}]'"""
        earlier = f"unnest(from_json({EARLIER_INPUTS}, {shape}), recursive := true)"
        each = "SELECT run_id, root_span_id, start_ns, {} FROM stored_runs".format
        return f"({each('inputs, inputs_cut')} UNION ALL {each(earlier)})"


class LiveScope(Scope):
    """The scope of a live run.

    It is given only the spans within it, so its SQL suits every crew.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        name_check: NameCheck | None = None,
        *,
        judges_one_call: bool = False,
    ) -> None:
        self.asked: dict[Asked, None] = {}
        self.fields_asked: list[FieldsAsked] = []
        self.judged_call = JUDGED if judges_one_call else None
        plan = _LivePlan(RowsRunner(RunSoFar()), RunSet())
        super().__init__(plan, vocabulary, name_check or _Unchecked(()), {})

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
        """Do nothing: misspellings are looked for once for each crew, not at each call."""
