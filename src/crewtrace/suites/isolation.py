"""Parses the `given`, `tools` and `real_tools` keys of a suite."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainValidator, ValidationInfo

from crewtrace import text_file
from crewtrace.errors import CrewtraceError
from crewtrace.rules.fields import Name, Problem, as_list, normalise_keys, raise_all
from crewtrace.rules.user_code import beside
from crewtrace.suites.suite import StoredRun
from crewtrace.text import one_line
from crewtrace.yaml_file import normalise_key

_MOST_BYTES = 5 << 20
_NOT_QUITE = {
    **dict.fromkeys(("path", "file_path", "filename", "from_file", "flie", "fiel"), "file"),
    **dict.fromkeys(("run_id", "from_run", "stored_run"), "run"),
}
_ANSWER = "expected `returns` or `raises`, with `args` if it is only for some calls"


def _by_name(read: Callable[[Any, ValidationInfo], Any], example: str) -> PlainValidator:
    def validate(value: object, info: ValidationInfo) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise ValueError(f"expected names with values, such as {example}")
        found: dict[str, Any] = {}
        problems: list[Problem] = []
        for name, each in value.items():
            try:
                found[name] = read(each, info)
            except ValueError as error:
                problems.append(((name,), str(error)))
        raise_all(problems)
        return found

    return PlainValidator(validate)


def _output(value: Any, info: ValidationInfo) -> str | StoredRun:
    """Parse a given output: text, {file: PATH}, {run: ID}, or structured output."""
    if value is None:
        raise ValueError("expected the task's output: text, {file: PATH} or {run: ID}")
    if not isinstance(value, dict | list):
        return str(value)
    if isinstance(value, dict) and len(value) == 1:
        [(key, named)] = value.items()
        if normalise_key(key) == "file":
            return _text_of(str(named), info)
        if normalise_key(key) == "run":
            return StoredRun(str(named).strip().lower())
        if meant := _NOT_QUITE.get(normalise_key(key)):
            raise ValueError(
                f"'{key}' would be part of the output. Did you mean `{meant}`? "
                "If it is the output, write it as JSON in quotes"
            )
    return json.dumps(value, ensure_ascii=False)


def _text_of(name: str, info: ValidationInfo) -> str:
    assert info.context
    try:
        return text_file.read(beside(name, info.context["folder"]), _MOST_BYTES)
    except CrewtraceError as error:
        raise ValueError(one_line(str(error), 400).removesuffix(".")) from None


def _mock(value: Any, _info: ValidationInfo) -> list[dict[str, Any]]:
    answers = []
    for each in value if isinstance(value, list) and value else [value]:
        if not isinstance(each, dict):
            raise ValueError(f"{_ANSWER}, such as {{returns: sunny}}")
        answer, problems = normalise_keys(each, ["args", "returns", "raises"])
        if problems:
            raise ValueError(problems[0][1])
        if ("returns" in answer) == ("raises" in answer):
            raise ValueError(_ANSWER)
        if not isinstance(answer.get("args", {}), dict):
            raise ValueError("`args` takes each argument's name with its value")
        answers.append(json.loads(json.dumps(answer)))
    return answers


def _real_tools(value: object) -> object:
    word = str(value).strip().lower()
    if word in ("false", "no", "none", "off", "[]"):
        return ()
    return ("*",) if word in ("true", "yes", "all", "on") else as_list(value)


RealTools = Annotated[tuple[Name, ...], BeforeValidator(_real_tools)]
Given = Annotated[dict[str, Any], _by_name(_output, "{gather: {file: facts.md}}")]
Tools = Annotated[dict[str, Any], _by_name(_mock, "{web_search: {returns: sunny}}")]
