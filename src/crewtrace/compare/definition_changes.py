"""Finds edits to prompts, tools and settings, by comparing definitions field by field."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from crewtrace.compare.text_diff import line_diff
from crewtrace.evaluation.profile import Definition, Profile
from crewtrace.model.results import TextChange
from crewtrace.model.variant import Kind

_PARTS: dict[str, Kind] = {"tasks": "task", "agents": "agent", "tools": "tool"}
_PROMPTS = ("description", "expected_output", "goal", "backstory")
_MOST_NAMESAKES = 10


class Counterpart(NamedTuple):
    """A task, agent or tool, or a crew's own settings, as each side has it."""

    kind: Kind
    name: str  # today's, unless it was removed
    position: int
    old: Any  # None if it was added
    new: Any
    old_name: str


def edits(before: Profile, after: Profile, shared: Sequence[str]) -> tuple[TextChange, ...]:
    """List an edit for each field, prompts first. A prompt that varies by case is shown for one."""
    found: dict[tuple[str, str], TextChange] = {}
    for earlier, later in pairs(before, after, shared):
        for edit in _edits(earlier, later):
            found.setdefault((edit.subject, edit.field), edit)
    return tuple(sorted(found.values(), key=lambda edit: edit.field not in _PROMPTS))


def pairs(
    before: Profile, after: Profile, shared: Sequence[str]
) -> Iterator[tuple[Definition, Definition]]:
    """Pair each edited definition with the one that it was: case by case, if any are shared."""
    if shared:
        sides = [(before.cases[c].definitions, after.cases[c].definitions) for c in shared]
    else:
        sides = [(_commonest_first(before), _commonest_first(after))]
    for old_places, new_places in dict.fromkeys(sides):
        old = [before.definitions[place] for place in old_places]
        yield from _paired(old, [after.definitions[place] for place in new_places])


def counterparts(old: Definition, new: Definition) -> Iterator[Counterpart]:
    for key, kind in _PARTS.items():
        earlier, later = _mapping(old, key), _mapping(new, key)
        gone = {name: own for name, own in earlier.items() if name not in later}
        for position, (name, own) in enumerate(later.items()):
            # An unnamed task is known by its opening words, so editing those renames it.
            renamed = (n for n in gone if _is_renamed(n, gone[n], name, own))
            was = name if name in earlier else next(renamed, name)
            gone.pop(was, None)
            yield Counterpart(kind, name, position, earlier.get(was), own, was)
        yield from (Counterpart(kind, name, -1, own, None, name) for name, own in gone.items())
    name = new.get("name") or ""
    yield Counterpart("crew", name, 0, _own_fields(old, new), _own_fields(new, old), name)


def models_asked_for(profile: Profile) -> set[str]:
    return {
        str(value)
        for place in _commonest_first(profile)
        for field, value in flat(profile.definitions[place]).items()
        if field.endswith("llm.model")
    }


def _commonest_first(profile: Profile) -> tuple[int, ...]:
    uses = Counter(place for case in profile.cases.values() for place in case.definitions)
    return tuple(place for place, _uses in uses.most_common())


def _paired(
    old: Sequence[Definition], new: Sequence[Definition]
) -> Iterator[tuple[Definition, Definition]]:
    """Pair definitions by name, or as a renamed crew. One that only one side ran is left out."""
    old_titles, new_titles = set(map(_title, old)), set(map(_title, new))
    gone = [each for each in old if _title(each) not in new_titles]
    come = [each for each in new if _title(each) not in old_titles]
    if len(gone) == len(come) == 1 and (
        len(old) == len(new) == 1
        or _mapping(gone[0], "tasks").keys() & _mapping(come[0], "tasks").keys()
    ):
        yield gone[0], come[0]
    for title in sorted(old_titles & new_titles):
        earlier = [each for each in old if _title(each) == title]
        later = [each for each in new if _title(each) == title]
        left = [each for each in earlier if each not in later] or earlier
        # A Flow's crews may all be unnamed, and are then told apart by their agents.
        edited = {_roles(each): each for each in reversed(later) if each not in earlier}
        for roles, each in list(reversed(edited.items()))[:_MOST_NAMESAKES]:
            yield max(left, key=lambda own: len(_roles(own) & roles)), each


def _roles(definition: Definition) -> frozenset[str]:
    return frozenset(_mapping(definition, "agents"))


def _edits(old: Definition, new: Definition) -> Iterator[TextChange]:
    for each in counterparts(old, new):
        subject = _title(new) if each.kind == "crew" else f"{each.kind} {each.name}"
        if each.new is None:
            yield _whole(subject, "removed", "-", each.old)
        elif each.old is None:
            yield _whole(subject, "added", "+", each.new)
        else:
            yield from _fields(subject, each.old, each.new)
            yield from _fields(subject, {"name": each.old_name}, {"name": each.name})


def _is_renamed(old_name: str, old: Any, new_name: str, new: Any) -> bool:
    earlier, later = flat(old), flat(new)
    is_unnamed = _is_opening(old_name, earlier) and _is_opening(new_name, later)
    same = (*_PROMPTS, "agent") if is_unnamed else _PROMPTS
    return any(earlier.get(field) and earlier[field] == later.get(field) for field in same)


def _is_opening(name: str, fields: Mapping[str, Any]) -> bool:
    return " ".join(as_text(fields.get("description")).split()).startswith(name.rstrip("…"))


def _own_fields(definition: Definition, other: Definition) -> Definition:
    own = {key: value for key, value in definition.items() if key not in (*_PARTS, "settings")}
    order = [name for name in _mapping(definition, "tasks") if name in _mapping(other, "tasks")]
    return {**own, **_mapping(definition, "settings"), "task order": order}


def _fields(subject: str, old: Any, new: Any) -> Iterator[TextChange]:
    earlier, later = flat(old), flat(new)
    for field in {**earlier, **later}:
        was, now = earlier.get(field), later.get(field)
        if was != now and (lines := line_diff(as_text(was), as_text(now))):
            yield TextChange(subject=subject, field=field, lines=lines)


def _whole(subject: str, event: str, sign: str, part: Any) -> TextChange:
    fields = flat(part)
    prompt = next((as_text(fields[field]) for field in _PROMPTS if fields.get(field)), "")
    lines = tuple(sign + line[1:] for line in line_diff("", prompt))
    return TextChange(subject=subject, field=event, lines=lines)


def flat(value: Any, path: Iterable[str] = ()) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        return {".".join(path): value}
    return {f: v for key, inner in value.items() for f, v in flat(inner, [*path, key]).items()}


def as_text(value: Any) -> str:
    if isinstance(value, list):
        return "\n".join(map(as_text, value))
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)


def _title(definition: Definition) -> str:
    return f"{definition.get('kind', 'crew')} {definition.get('name') or ''}".strip()


def _mapping(definition: Definition, key: str) -> Mapping[str, Any]:
    value = definition.get(key)
    return value if isinstance(value, Mapping) else {}
