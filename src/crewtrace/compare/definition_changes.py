"""Finds edits to prompts, tools and settings, by comparing definitions field by field."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from crewtrace.compare.text_diff import line_diff
from crewtrace.evaluation.profile import Definition, Profile
from crewtrace.model.results import TextChange

_PARTS = {"tasks": "task", "agents": "agent", "tools": "tool"}
_PROMPTS = ("description", "expected_output", "goal", "backstory")


def edits(before: Profile, after: Profile, shared: Sequence[str]) -> tuple[TextChange, ...]:
    """List an edit for each field, prompts first. A prompt that varies by case is shown for one."""
    if shared:
        pairs = [(before.cases[c].definitions, after.cases[c].definitions) for c in shared]
    else:
        pairs = [(_commonest_first(before), _commonest_first(after))]
    found: dict[tuple[str, str], TextChange] = {}
    for old_places, new_places in dict.fromkeys(pairs):
        old = [before.definitions[place] for place in old_places]
        new = [after.definitions[place] for place in new_places]
        for earlier, later in _counterparts(old, new):
            for edit in _edits(earlier, later):
                found.setdefault((edit.subject, edit.field), edit)
    return tuple(sorted(found.values(), key=lambda edit: edit.field not in _PROMPTS))


def models_asked_for(profile: Profile) -> set[str]:
    return {
        str(value)
        for place in _commonest_first(profile)
        for field, value in _flat(profile.definitions[place]).items()
        if field.endswith("llm.model")
    }


def _commonest_first(profile: Profile) -> tuple[int, ...]:
    uses = Counter(place for case in profile.cases.values() for place in case.definitions)
    return tuple(place for place, _uses in uses.most_common())


def _counterparts(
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
        if edited := [each for each in later if each not in earlier]:
            yield next((each for each in earlier if each not in later), earlier[0]), edited[0]


def _edits(old: Definition, new: Definition) -> Iterator[TextChange]:
    for key, noun in _PARTS.items():
        earlier, later = _mapping(old, key), _mapping(new, key)
        gone = [name for name in earlier if name not in later]
        come = [name for name in later if name not in earlier]
        for name in later:
            if name in earlier:
                yield from _fields(f"{noun} {name}", earlier[name], later[name])
        # An unnamed task is known by its opening words, so editing those renames it.
        if len(gone) == len(come) == 1 and _is_renamed(earlier[gone[0]], later[come[0]]):
            yield from _fields(f"{noun} {come[0]}", earlier[gone[0]], later[come[0]])
            yield from _fields(f"{noun} {come[0]}", {"name": gone[0]}, {"name": come[0]})
            continue
        for name in gone:
            yield _whole(f"{noun} {name}", "removed", "-", earlier[name])
        for name in come:
            yield _whole(f"{noun} {name}", "added", "+", later[name])
    yield from _fields(_title(new), _own_fields(old, new), _own_fields(new, old))


def _is_renamed(old: Any, new: Any) -> bool:
    earlier, later = _flat(old), _flat(new)
    return any(earlier.get(field) and earlier[field] == later.get(field) for field in _PROMPTS)


def _own_fields(definition: Definition, other: Definition) -> Definition:
    own = {key: value for key, value in definition.items() if key not in (*_PARTS, "settings")}
    order = [name for name in _mapping(definition, "tasks") if name in _mapping(other, "tasks")]
    return {**own, **_mapping(definition, "settings"), "task order": order}


def _fields(subject: str, old: Any, new: Any) -> Iterator[TextChange]:
    earlier, later = _flat(old), _flat(new)
    for field in {**earlier, **later}:
        was, now = earlier.get(field), later.get(field)
        if was != now and (lines := line_diff(_text(was), _text(now))):
            yield TextChange(subject=subject, field=field, lines=lines)


def _whole(subject: str, event: str, sign: str, part: Any) -> TextChange:
    fields = _flat(part)
    prompt = next((_text(fields[field]) for field in _PROMPTS if fields.get(field)), "")
    lines = tuple(sign + line[1:] for line in line_diff("", prompt))
    return TextChange(subject=subject, field=event, lines=lines)


def _flat(value: Any, path: Iterable[str] = ()) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        return {".".join(path): value}
    return {f: v for key, inner in value.items() for f, v in _flat(inner, [*path, key]).items()}


def _text(value: Any) -> str:
    if isinstance(value, list):
        return "\n".join(map(_text, value))
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)


def _title(definition: Definition) -> str:
    return f"{definition.get('kind', 'crew')} {definition.get('name') or ''}".strip()


def _mapping(definition: Definition, key: str) -> Mapping[str, Any]:
    value = definition.get(key)
    return value if isinstance(value, Mapping) else {}
