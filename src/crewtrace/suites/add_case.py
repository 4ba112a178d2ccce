"""Adds a case to a suite file by inserting lines, so that all else stays as it was typed."""

from __future__ import annotations

import io
import re
import tempfile
import textwrap
from decimal import Decimal
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, LiteralScalarString

from crewtrace.errors import CrewtraceError
from crewtrace.suites import case_names, loader
from crewtrace.suites.from_run import Proposal
from crewtrace.text import one_line, printable, short_id
from crewtrace.yaml_file import YamlFile, normalise_key


class _Digits(str):
    """A number, written in full."""


def add_proposal(path: Path, name: str, proposal: Proposal) -> str:
    comment = f"From run {short_id(proposal.run_id)}. `expect` is what it did, not what it should."
    return add_case(path, name, proposal.body, comment)


def add_case(path: Path, name: str, body: dict[str, Any], comment: str) -> str:
    """Add the case, and return its text. The file changes only if it loads afterwards."""
    if not loader.is_suite(path):
        YamlFile(path)
        raise CrewtraceError(f"{path} is not a suite. Give it `target: module:Name` and `cases:`.")
    try:
        original = path.read_bytes().decode()
    except UnicodeDecodeError:
        raise CrewtraceError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    name = case_names.typed(name, {}, case_names.dotenv_secrets(path.parent)).safe
    text = original.removeprefix("\ufeff").replace("\r\n", "\n")
    case = f"# {comment}\n{as_yaml({name: body})}"
    edited = _with_case(text if text.endswith("\n") else f"{text}\n", case)
    edited = edited.replace("\n", "\r\n") if "\r\n" in original else edited
    data = ("\ufeff" * original.startswith("\ufeff") + edited).encode()
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".crewtrace-") as folder:
            draft = path.with_name(f"{Path(folder).name}.yaml")  # beside the files that it names
            try:
                draft.write_bytes(data)
                _require_loads(draft, path, name, body)
            finally:
                draft.unlink(missing_ok=True)
        path.write_bytes(data)
    except OSError as error:
        raise CrewtraceError(f"cannot write {path}: {error.strerror}.") from None
    return case


def _require_loads(draft: Path, path: Path, name: str, body: dict[str, Any]) -> None:
    try:
        cases = loader.load(draft).cases.values()
    except CrewtraceError as error:
        problems = str(error).replace(draft.name, path.name)
        raise CrewtraceError(
            f"{path} is unchanged, as it would not load with the case '{one_line(name)}' "
            f"(--name gives another name):\n{problems}"
        ) from None
    added = next(case for case in cases if case.raw_name == name)
    loaded: list[Any] = [added.setup, *(added.setup.turns or ())]
    for typed, own in zip([body, *body.get("turns", ())], loaded, strict=True):
        keys = typed if isinstance(typed, dict) else {"message": typed}
        for key, value in keys.get("inputs", {}).items():
            if own.inputs.get(key) != value:
                raise CrewtraceError(
                    f"{path} is unchanged: the input '{one_line(key)}' cannot be written exactly. "
                    "Put the case in a JSON Lines file."
                )
        said = keys.get("message"), tuple(keys.get("human", ()))
        if said != (getattr(own, "message", None), own.human or ()):
            raise CrewtraceError(
                f"{path} is unchanged: a message or an answer cannot be written exactly. "
                "Write the case by hand."
            )


def _with_case(text: str, case: str) -> str:
    root = YAML(typ="safe", pure=True).compose(text)
    keys = [key for key, _ in root.value]
    index = [normalise_key(key.value) for key in keys].index("cases")
    key, cases = root.value[index]
    if root.flow_style or (getattr(cases, "flow_style", False) and cases.value):
        raise CrewtraceError(
            "`cases` is written in brackets, so no lines can be added. Paste this under it:\n"
            + case
        )
    # Comments and blank lines that end the section belong to what follows it.
    limit = keys[index + 1].start_mark.index if index + 1 < len(keys) else len(text)
    margin = " " * key.start_mark.column
    tail = re.search(rf"(?m)^(?:(?:{margin}#.*|\.\.\.| *)\n)* *\Z", text[:limit])
    end = tail.start() if tail else limit
    head, rest = text[:end], text[end:]
    if isinstance(cases, ScalarNode) or not cases.value:
        return _starting_section(head, key, cases, case) + rest
    first = cases.value[0][0] if isinstance(cases, MappingNode) else cases.value[0]
    line = text[text.rfind("\n", 0, first.start_mark.index) + 1 :]
    indent = line[: len(line) - len(line.lstrip(" "))]
    gap = "\n" * bool(re.search(rf"\S\n\n{indent}\S", head[first.start_mark.index :]))
    block = case if isinstance(cases, MappingNode) else _as_item(case)
    return head + gap + textwrap.indent(block, indent) + rest


def _starting_section(head: str, key: Node, cases: Node, case: str) -> str:
    """Add a case where `cases` is empty, or names one file, which becomes a list's first item."""
    indent = " " * (key.start_mark.column + 2)
    if cases.value == "":
        return head + textwrap.indent(case, indent)
    start, end = cases.start_mark.index, cases.end_mark.index
    without = head[:start].rstrip(" \n") + head[end:]
    if cases.value == [] or str(cases.tag).endswith(":null"):
        return without + textwrap.indent(case, indent)
    return without + textwrap.indent(f"- {head[start:end]}\n{_as_item(case)}", indent)


def _as_item(case: str) -> str:
    comment, _, mapping = case.partition("\n")
    return f"{comment}\n- {textwrap.indent(mapping, '  ')[2:]}"


def as_yaml(value: dict[str, Any]) -> str:
    writer, out = YAML(), io.StringIO()
    writer.width = 1 << 20
    writer.indent(mapping=2, sequence=4, offset=2)
    writer.representer.add_representer(
        _Digits, lambda own, digits: own.represent_scalar("tag:yaml.org,2002:float", digits)
    )
    writer.dump(_readable(value), out)
    return out.getvalue()


def _readable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _readable(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_readable(each) for each in value]
    if isinstance(value, float) and "e" in repr(value):  # which a suite would read as an id
        digits = format(Decimal(repr(value)), "f")
        return _Digits(digits if "." in digits else f"{digits}.0")
    if isinstance(value, str) and re.search("[\x85\u2028\u2029]", value):  # line ends to YAML
        return DoubleQuotedScalarString(value)
    is_prose = isinstance(value, str) and re.fullmatch(r"(\S(.*\S)?\n+)+\S(.*\S)?\n?", value)
    is_plain = is_prose and printable(value) == value and value.replace("\n", "").isprintable()
    return LiteralScalarString(value) if is_plain else value
