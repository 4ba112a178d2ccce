"""Reads YAML 1.2 files into plain values, and remembers the line and column of each."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from crewtrace.errors import CrewtraceError
from crewtrace.text import one_line

MOST_BYTES = 1_000_000
MOST_VALUES = 100_000  # counted with aliases expanded
MOST_DEPTH = 30

Location = tuple[str | int, ...]


class WrittenFloat(float):
    """A number that remembers its spelling, so that 1.50 is still "1.50" where text is meant."""

    written = ""

    def __str__(self) -> str:
        return self.written


def normalise_key(key: object) -> str:
    """Normalise a key, so that `Never calls` and `never-calls` are `never_calls`."""
    return re.sub(r"[\s_-]+", "_", str(key).strip().lower())


class YamlFile:
    """A parsed file that collects its problems, so that a user sees all of them at once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.data: Any = None
        self._problems: list[tuple[int, int, str]] = []
        self._places: dict[Location, tuple[int, int]] = {}
        self._values_left = MOST_VALUES
        try:
            if path.stat().st_size > MOST_BYTES:
                raise CrewtraceError(f"{path} is over {MOST_BYTES:,} bytes. Split it.")
            parser = YAML(typ="safe", pure=True)
            parser.max_depth = MOST_DEPTH * 2
            root = parser.compose(path.read_bytes())
            self.data = None if root is None else self._value(root, ())
        except OSError as error:
            raise CrewtraceError(f"cannot read {path}: {error.strerror}.") from None
        except MarkedYAMLError as error:
            raise CrewtraceError(self._syntax_error(error)) from None
        except YAMLError as error:
            reason = one_line(str(error).splitlines()[0])
            raise CrewtraceError(f"{path} is not text ({reason}). Save it as UTF-8.") from None
        except RecursionError:
            raise self._too_deep() from None

    def complain(self, location: Location, message: str) -> None:
        self._problems.append((*self._place(location), message))

    def line(self, location: Location) -> int:
        return self._place(location)[0]

    @property
    def problems(self) -> list[str]:
        ordered = sorted(set(self._problems))
        return [f"{self.path}:{line}:{column}: {message}" for line, column, message in ordered]

    def _place(self, location: Location) -> tuple[int, int]:
        """Return a location's line and column, skipping steps that shorthand left out."""
        found: Location = ()
        for step in location:
            for spelling in (step, normalise_key(step)):
                if (*found, spelling) in self._places:
                    found = (*found, spelling)
                    break
        return self._places.get(found, (1, 1))

    def _value(self, node: Node, location: Location) -> Any:
        self._values_left -= 1
        if self._values_left < 0:
            raise CrewtraceError(f"{self.path} holds over {MOST_VALUES:,} values. Split it.")
        if len(location) > MOST_DEPTH:
            raise self._too_deep()
        if isinstance(node, MappingNode):
            return self._mapping(node, location)
        if isinstance(node, SequenceNode):
            for index, item in enumerate(node.value):
                self._places[(*location, index)] = _start(item)
            return [self._value(item, (*location, n)) for n, item in enumerate(node.value)]
        self._mend_surrogates(node)
        if not _is_quoted(node) and re.match(r"\w+:\xa0", node.value):
            self._problems.append((*_start(node), "a no-break space follows the colon. Retype it."))
        if not str(node.tag).startswith("tag:yaml.org,2002:") or "python/" in str(node.tag):
            self._problems.append((*_start(node), "a value that starts with ! needs quotes."))
        return _scalar(node)

    def _mend_surrogates(self, node: Node) -> None:
        r"""Join the two \u escapes in which JSON writes an emoji, and complain of a lone one."""
        if isinstance(node, ScalarNode):
            halves = node.value.encode("utf-16", "surrogatepass")
            try:
                node.value = halves.decode("utf-16")
            except UnicodeDecodeError:
                node.value = halves.decode("utf-16", "replace")
                self._problems.append((*_start(node), "a \\u escape here is half a character."))

    def _mapping(self, node: MappingNode, location: Location) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            self._mend_surrogates(key_node)
            key, place = key_node.value, _start(key_node)
            if not isinstance(key_node, ScalarNode):
                self._problems.append((*place, "a value that starts with { or [ needs quotes."))
            elif str(key_node.tag).endswith(":merge"):
                sources = self._value(value_node, (*location, key))
                for source in sources if isinstance(sources, list) else [sources]:
                    if isinstance(source, dict):
                        merged = source | merged
                    else:
                        self._problems.append((*place, "<< takes the alias of a mapping."))
            elif node.flow_style and value_node.value == "" and not _is_quoted(value_node):
                self._problems.append((*place, _split_at_comma(key)))
            elif key in own:
                first = self._places[(*location, key)][0]
                problem = f"'{one_line(key)}' is given twice, first on line {first}. Keep one."
                self._problems.append((*place, problem))
            else:
                self._places[(*location, key)] = place
                own[key] = self._value(value_node, (*location, key))
        return merged | own

    def _too_deep(self) -> CrewtraceError:
        return CrewtraceError(f"{self.path} is nested over {MOST_DEPTH} deep. Flatten it.")

    def _syntax_error(self, error: MarkedYAMLError) -> str:
        mark = error.problem_mark or error.context_mark
        problem = one_line(str(error.problem), 200)
        if "depth" in problem:
            return str(self._too_deep())
        advice = "Check the indentation, and quote text that holds : # { } [ ] or starts with *."
        if "\\t" in problem:
            advice = "Indent with spaces, not tabs."
        elif "'`'" in problem:
            advice = "Remove any ``` lines, and quote text that starts with `."
        elif "escape" in problem:
            advice = "Put a pattern in single quotes, where a backslash is ordinary."
        elif "another document" in problem:
            advice = "Remove the --- line, or use two files."
        return f"{self.path}:{mark.line + 1}:{mark.column + 1}: not valid YAML: {problem}. {advice}"


def raise_problems(problems: Sequence[str], most: int = 50) -> None:
    if len(problems) == 1:
        raise CrewtraceError(problems[0])
    if problems:
        lines: Iterable[str] = problems[:most]
        rest = [f"and {len(problems) - most:,} more"] if len(problems) > most else []
        raise CrewtraceError("\n".join([f"{len(problems):,} problems:", *lines, *rest]))


def _start(node: Node) -> tuple[int, int]:
    return node.start_mark.line + 1, node.start_mark.column + 1


def _is_quoted(node: Node) -> bool:
    return isinstance(node, ScalarNode) and bool(node.style)


def _split_at_comma(key: str) -> str:
    return (
        f"'{one_line(key)}' has no value. Inside braces a comma ends a value, "
        'so quote any that holds one: {amount: "at most 50,000"}.'
    )


def _scalar(node: Node) -> Any:
    """Convert a scalar. Only plain decimals are numbers: dates, 007 and 12e3456 stay text."""
    kind, text = str(node.tag).rpartition(":")[2], node.value
    if kind == "null":
        return None
    if kind == "bool":
        return text.lower() == "true"
    if kind == "int" and re.fullmatch(r"-?(0|[1-9]\d{0,30})", text):
        return int(text)
    if kind == "float" and re.fullmatch(r"-?(0|[1-9]\d{0,30})?\.\d+", text):
        number = WrittenFloat(text)
        number.written = text
        return number
    return text
