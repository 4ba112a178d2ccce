"""Lists the edits between a baseline's definitions and today's, each with the way to undo it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from crewtrace.compare import definition_changes, prompt_parts
from crewtrace.compare.definition_changes import Counterpart, as_text, flat
from crewtrace.evaluation.profile import Definition, Profile
from crewtrace.experiments.places import Places, crew_of, has_several_crews, where
from crewtrace.model.experiment_results import Edit
from crewtrace.model.variant import PROMPTS, Change
from crewtrace.redaction.marks import MARKS

# CrewAI reads these as it runs. It has acted on the others by the time a crew is kicked off.
_SETTINGS = {
    *("role", "allow_delegation", "max_iter", "max_retry_limit", "inject_date"),
    *("markdown", "guardrail_max_retries", "async_execution"),
}
_OPTIONAL = {"max_execution_time", *PROMPTS["agent"]}
_DELEGATION = {"delegate_work_to_coworker", "ask_question_to_coworker"}


class Undoable(NamedTuple):
    edit: Edit
    changes: tuple[Change, ...]  # several where cases or agents have their own copies of the part


class _Found(NamedTuple):
    field: str
    before: str
    after: str
    undoing: Sequence[tuple[str, Any]] = ()  # fields and values; none if it cannot be undone
    # One edit for all that have the same: agents share an LLM, and a task takes its agent's tools.
    is_shared: bool = False
    nth: int = 0


def between(
    before: Profile, after: Profile, cases: Sequence[str]
) -> tuple[list[Undoable], list[Edit]]:
    """Return the edits that a variant can undo in these cases, and the other differences."""
    pairs = [(c, *pair) for c in cases for pair in definition_changes.pairs(before, after, [c])]
    is_several, known = has_several_crews(after.definitions), Places()
    found: dict[object, _Found] = {}
    places: dict[object, dict[object, str]] = defaultdict(dict)
    changes: dict[object, dict[Change, None]] = defaultdict(dict)
    for case, old, new in pairs:
        crew = crew_of(new)
        for member in definition_changes.counterparts(old, new):
            place = known.of(case, crew, member.kind, member.position, member.name)
            for each in _of_member(member, new):
                key = (None if each.is_shared else place, *each[:3], each.nth)
                found.setdefault(key, each)
                title = where(member.kind, member.name, crew if is_several else None)
                places[key].setdefault(place, title)
                for field, value in each.undoing:
                    changes[key][Change(member.kind, member.name, field, value, crew)] = None
    edits = {
        key: Edit(
            where=f"{', '.join(places[key].values())}: {each.field}",
            before=each.before,
            after=each.after,
        )
        for key, each in found.items()
    }
    undoable = [Undoable(edit, tuple(changes[key])) for key, edit in edits.items() if changes[key]]
    return undoable, [edit for key, edit in edits.items() if not changes[key]]


def _of_member(member: Counterpart, definition: Definition) -> Iterator[_Found]:
    if member.old is None or member.new is None:
        name = member.name
        yield _Found("added", "", name) if member.old is None else _Found("removed", name, "")
        return
    old, new = flat(member.old), flat(member.new)
    for field in {**new, **old}:
        was, now = old.get(field), new.get(field)
        holder, _, setting = field.rpartition(".")
        if field == "tools":
            yield from _of_tools(was or [], now or [], definition.get("tools") or {})
        elif holder.endswith("llm"):
            yield from _of_llm(holder, setting, old, new)
        elif was == now:
            continue
        elif (
            field in PROMPTS.get(member.kind, ()) and isinstance(was, str) and isinstance(now, str)
        ):
            yield from _of_prompt(field, was, now)
        elif field != "agent" or was in (definition.get("agents") or ()):  # or it was only renamed
            can_be_set = field in _OPTIONAL or (field in _SETTINGS and was is not None)
            yield _Found(field, as_text(was), as_text(now), [(field, was)] * can_be_set)


def _of_prompt(field: str, was: str, now: str) -> Iterator[_Found]:
    rewordings = prompt_parts.rewordings(now, was)
    if not rewordings:  # only its spaces changed
        yield _Found(field, was, now, [] if MARKS.search(was) else [(field, was)])
    for each in rewordings:
        undoing = [] if MARKS.search(each.put) else [(field, each)]  # a secret is not stored
        yield _Found(
            field, each.put, each.find, undoing, nth=each.nth if each.find else each.put_nth
        )


def _of_tools(was: Sequence[str], now: Sequence[str], known: Mapping[str, Any]) -> Iterator[_Found]:
    for tool in (each for each in now if each not in was and each not in _DELEGATION):
        yield _Found("tools", "", tool, [(f"tools.{tool}", False)], is_shared=True)
    for tool in (each for each in was if each not in now and each not in _DELEGATION):
        undoing = [(f"tools.{tool}", True)] * (tool in known)
        yield _Found("tools", tool, "", undoing, is_shared=True)


def _of_llm(
    holder: str, setting: str, old: Mapping[str, Any], new: Mapping[str, Any]
) -> Iterator[_Found]:
    model, provider, field = f"{holder}.model", f"{holder}.provider", f"{holder}.{setting}"
    is_on_both_sides = model in old and model in new
    if setting == "model" and any(old.get(each) != new.get(each) for each in (model, provider)):
        is_moved = is_on_both_sides and old.get(provider) != new.get(provider)
        was, now = (
            f"{side.get(provider)}/{side[model]}" if is_moved else as_text(side.get(model))
            for side in (old, new)
        )
        undoing = [(each, old.get(each)) for each in (model, provider)]
        yield _Found(field, was, now, undoing * is_on_both_sides, is_shared=True)
    elif is_on_both_sides and field not in (model, provider) and old.get(field) != new.get(field):
        was, now = as_text(old.get(field)), as_text(new.get(field))
        yield _Found(field, was, now, [(field, old.get(field))], is_shared=True)
