"""Defines a rule's scope: the part of each run that the rule is about, and the names in it."""

from __future__ import annotations

import copy
import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from crewtrace.conventions import KINDS, Kind
from crewtrace.rules import missing_data, names
from crewtrace.rules.content import Content
from crewtrace.rules.field_names import Keys, Path, unknown_fields
from crewtrace.rules.lookups import Lookup
from crewtrace.rules.plan import Plan, Runs
from crewtrace.rules.vocabulary import Noun, Vocabulary
from crewtrace.store.selection import metadata_value
from crewtrace.store.sql_text import is_in
from crewtrace.text import one_line

SUCCEEDED = "outcome IN ('ok', 'cached')"  # NULL for a call that never ended
_KINDS_NAMED: dict[Noun, Kind] = {
    "task": "task",
    "agent": "agent",
    "method": "method",
    "label": "method",
}


@dataclass
class NameCheck:
    """Names in one rule that no selected run declared or used."""

    intended: Collection[str]
    typos: dict[str, str] = field(default_factory=dict)  # name -> message
    notes: dict[str, str] = field(default_factory=dict)

    def unknown(self, name: str, noun: str, known: Collection[str], above: str = "") -> None:
        """Report a name. `above` is the path to a nested field, with its last dot."""
        whole = above + name
        if any(names.matches(each, own) for each in self.intended for own in (name, whole)):
            return
        shown = one_line(whole)
        if nearest := names.closest_name(name, known):
            advice = f"did you mean '{one_line(above + nearest)}'?"
            self.typos[whole] = self.worded(shown, noun, advice)
        elif names.is_list_of(name, known):
            self.typos[whole] = self.worded(shown, noun, 'write several names as ["a", "b"].')
        else:
            self.notes[whole] = _absent(shown, noun)

    def fields(self, paths: Iterable[Path], noun: str, keys: Keys) -> None:
        for above, name, known in unknown_fields(paths, keys):
            self.unknown(name, noun, known, above)

    def worded(self, shown: str, noun: str, advice: str) -> str:
        return (
            f"{_absent(shown, noun)}: {advice} "
            f"If the name is right, add `{as_intended(shown)}` to the rule"
        )


def as_intended(name: str) -> str:
    return f"intended: [{json.dumps(name, ensure_ascii=False) if ',' in name else name}]"


def _absent(shown: str, noun: str) -> str:
    return f"no selected run declared or used the {noun} '{shown}'"


def is_task_and_agent(tasks: Iterable[str]) -> str:
    """Give SQL for OpenInference's one span for a task and its agent, stored as the agent's."""
    is_both = (
        "kind = 'agent' AND (ends_with(name, '._execute_core') OR ends_with(name, '.execute'))"
    )
    return f"({is_both} AND {is_in('task', tasks)})"


class Scope:
    judged_call: str | None = None  # the guard's: SQL for the one call, of one run, to judge
    # A value that cannot be compared fails a requirement. Under a ban that would be a pass, so
    # there it matches where it plainly does, and is otherwise in doubt.
    is_banning = False

    def __init__(
        self,
        plan: Plan,
        vocabulary: Vocabulary,
        name_check: NameCheck,
        parts: dict[Noun, Sequence[str]],
    ) -> None:
        """Resolve a scope.

        `parts` has the patterns of `crew`, `task` and `agent`, in that order.
        """
        self.plan = plan
        self.vocabulary = vocabulary
        self.name_check = name_check
        self.needs: set[Kind] = {"crew", "flow"}  # the kinds of span that the rule relies on
        self._parts = {noun: self.named(patterns, noun) for noun, patterns in parts.items()}
        self.trigger = "TRUE"  # SQL for whether the rule applies, as far as is known yet
        self.lookups: list[Lookup] = []  # each way in which a call is held against other calls
        self._within = self._inside_all()

    @property
    def is_whole_run(self) -> bool:
        return not self._parts

    def over(self, plan: Plan, name_check: NameCheck) -> Scope:
        """Give the same part of each of another plan's runs, which are among this one's."""
        other = copy.copy(self)
        other.plan, other.name_check, other.trigger = plan, name_check, "TRUE"
        other._within = other._inside_all()
        return other

    def candidates(self) -> Runs:
        """Select the runs that the rule may apply to, for work too costly to do on every run."""
        if self.trigger == "TRUE":
            return Runs(self.plan.db, self.plan.runs, "TRUE")
        may_apply = self.plan.column(f"coalesce({self.trigger}, TRUE)")
        return self.plan.execute().where(may_apply)

    def named(self, patterns: Iterable[str], *nouns: Noun) -> set[str]:
        """Resolve patterns to known names. One that stands for none is reported."""
        used = {name for noun in nouns for name in self.vocabulary.used(noun)}
        declared = {name for noun in nouns for name in self.vocabulary.declared(noun)}
        aliases = self.vocabulary.aliases() if "tool" in nouns else ()
        self.needs.update(_KINDS_NAMED[noun] for noun in nouns if noun in _KINDS_NAMED)
        found: set[str] = set()
        for pattern in patterns:
            own = {name for name in used | declared if names.matches(pattern, name)}
            globs = [names.template_glob(name) for name in own & declared if "{" in name]
            own |= {name for name in used for glob in globs if names.matches(glob, name)}
            own |= {tool for tool, alias in aliases if names.matches(pattern, alias)}
            if not own:
                known = used | declared | {alias for _, alias in aliases}
                self.name_check.unknown(pattern, nouns[0] if len(nouns) == 1 else "name", known)
            found |= own
        return found

    @property
    def tool_key(self) -> str:
        """SQL for which tool a call is of. Only their aliases tell two servers' namesakes apart."""
        return "(subject || ' ' || coalesce(alias, ''))" if self.vocabulary.aliases() else "subject"

    def tool_keys(self, patterns: Iterable[str]) -> set[str]:
        """Return the values of `tool_key` that the patterns stand for."""
        patterns, aliases = tuple(patterns), self.vocabulary.aliases()
        tools = self.named(patterns, "tool")
        if not aliases:
            return tools
        return {
            f"{tool} {alias}"
            for tool, alias in (*aliases, *((tool, "") for tool in tools))
            if names.matches_any(patterns, (tool, alias) if alias else (tool,))
        }

    def is_tool(self, patterns: Iterable[str]) -> str:
        return is_in(self.tool_key, self.tool_keys(patterns))

    def need_every_kind(self) -> None:
        """Note that the rule may read any span, as one that runs the user's code or SQL may."""
        self.needs.update(kind for kind in KINDS if kind not in missing_data.CHECKED_SEPARATELY)

    def check_arguments(self, paths: Iterable[Path], tools: Iterable[str]) -> None:
        keys = self.vocabulary.argument_keys(self.named(tools, "tool"))
        self.name_check.fields(paths, "argument", keys)

    def check_results(self, paths: Iterable[Path], tools: Iterable[str]) -> None:
        keys = self.vocabulary.result_keys(self.named(tools, "tool"))
        self.name_check.fields(paths, "result field", keys)

    def check_fields(self, paths: Iterable[Path], noun: str, content: Content) -> None:
        self.name_check.fields(paths, noun, self.vocabulary.keys(content))

    @contextmanager
    def negated(self) -> Iterator[None]:
        """Compile, within this block, what lets a rule pass by being false."""
        self.is_banning = not self.is_banning
        try:
            yield
        finally:
            self.is_banning = not self.is_banning

    def spans(self, condition: str = "TRUE") -> str:
        """Give a subquery for those spans within the scope."""
        return self.plan.spans(f"{self._within} AND ({condition})")

    @property
    def tool_calls(self) -> str:
        return self.spans("kind = 'tool'")

    def count_calls(self, condition: str) -> str:
        return self.plan.count(self.tool_calls, condition)

    @property
    def with_unended_call(self) -> missing_data.MissingData:
        return missing_data.MissingData(
            f"{self.count_calls('outcome IS NULL')} > 0", missing_data.UNENDED_CALL
        )

    @property
    def tops(self) -> str:
        """A subquery for the spans of the named agent, or else task, or else crew or run."""
        is_root = f"span_id IN ({self.plan.roots})"
        if not self._parts:
            return self.spans(is_root)
        noun, subjects = list(self._parts.items())[-1]
        is_kind = (
            f"(kind IN ('crew', 'flow') OR {is_root})" if noun == "crew" else f"kind = '{noun}'"
        )
        is_named = f"{is_kind} AND {is_in('subject', subjects)}"
        if noun == "task":
            is_named = f"({is_named} OR {is_task_and_agent(subjects)})"
        return self.spans(f"{is_named} AND status != 'skipped'")

    @property
    def final_tops(self) -> str:
        """The `tops`, less any that a pause or a crash cut short and a later run finished."""
        if not self.plan.is_grouped:
            return self.tops
        newest = f"PARTITION BY {self.plan.turn_id}, subject ORDER BY start_ns DESC, span_id"
        counts = f"member_is_end OR output IS NOT NULL OR row_number() OVER ({newest}) = 1"
        return f"(SELECT * FROM {self.tops} QUALIFY {counts})"

    @property
    def without_top(self) -> missing_data.MissingData:
        return missing_data.MissingData(
            "FALSE" if self.is_whole_run else f"{self.plan.count(self.tops)} = 0",
            "the agent did not work directly on that task or in that crew. Drop one of the scopes",
        )

    @property
    def applies(self) -> str:
        """SQL for whether a run has the part at all."""
        if not self._parts:
            return "TRUE"
        may_come = missing_data.UNFINISHED.present
        if "crew" in self._parts:  # another crew's killed run is none of this rule's business
            may_come += f" AND (r.name IS NULL OR {is_in('r.name', self._parts['crew'])})"
        seen = self.plan.count(self.spans("status != 'skipped'"))
        return f"CASE WHEN {seen} > 0 THEN TRUE WHEN NOT ({may_come}) THEN FALSE END"

    def has_metadata(self, wanted: Mapping[str, Sequence[str]]) -> str:
        """Give SQL for whether a run is labelled so. A session is if any of its turns is."""
        kickoffs = self.plan.kickoffs(with_earlier_parts=True)
        for key, values in wanted.items():
            self._check_metadata(key, values, kickoffs)
        tests = " AND ".join(is_in(metadata_value(key), values) for key, values in wanted.items())
        found = self.plan.count(kickoffs, tests)
        unread = missing_data.any_of(
            [missing_data.NO_ROOT, missing_data.OF_GROUPS[missing_data.LOST]]
        )
        return f"CASE WHEN {found} > 0 THEN TRUE WHEN NOT ({unread}) THEN FALSE END"

    def _check_metadata(self, key: str, values: Sequence[str], kickoffs: str) -> None:
        def distinct(column: str) -> set[str]:
            query = f"SELECT DISTINCT {column} FROM {kickoffs} WHERE metadata IS NOT NULL"
            return {value for (value,) in self.plan.db.rows(query)} - {None}

        if not (known := distinct(metadata_value(key))):
            self.name_check.unknown(key, "metadata key", distinct("unnest(json_keys(metadata))"))
        # Values such as tenant-1 and tenant-2 are alike on purpose, so only their case is doubted.
        for value in {*values} - known:
            if alike := {each for each in known if each.casefold() == value.casefold()}:
                self.name_check.unknown(value, one_line(key), alike)

    def _inside_all(self) -> str:
        return " AND ".join(map(self._inside, self._parts)) or "TRUE"

    def _inside(self, noun: Noun) -> str:
        subjects = self._parts[noun]
        kinds = ("crew", "flow") if noun == "crew" else (noun,)
        lineages = (
            text
            for text, lineage in self.vocabulary.lineages.items()
            if any(kind in kinds and name in subjects for kind, name in lineage)
        )
        inside = is_in("lineage", lineages)
        if noun != "crew":
            return inside
        return f"({inside} OR {self.plan.in_run_named(subjects)})"
