"""Finds what a suite's `target` should be, by reading a project's settings and source."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from crewtrace.integrations import pyproject
from crewtrace.starter.source_files import last_name, parsed, source_files


class _Candidate(NamedTuple):
    target: str
    names: set[str]  # that its runs may have
    is_flow: bool = False


def target_for(run_name: str) -> str | None:
    """Name the thing whose runs have this name, or else the only thing that could be it."""
    definition = (pyproject.crewai_settings() or {}).get("definition")
    if isinstance(definition, str) and not definition.endswith(".py"):
        return definition
    found = [c for p in source_files(Path()) if p.suffix == ".py" for c in _candidates(p)]
    named = [each for each in found if run_name in each.names]
    chosen = named or [each for each in found if each.is_flow] or found
    if not chosen and Path("crew.jsonc").is_file():
        return "crew.jsonc"
    return chosen[0].target if len(chosen) == 1 else None


def _candidates(path: Path) -> Iterator[_Candidate]:
    parts = path.with_suffix("").parts
    parts = parts[1:] if parts[0] == "src" else parts
    home = ".".join(parts) if all(map(str.isidentifier, parts)) else path.as_posix()
    for node in getattr(parsed(path), "body", ()):
        if isinstance(node, ast.ClassDef):
            is_flow = any(last_name(getattr(b, "value", b)) == "Flow" for b in node.bases)
            if is_flow or "CrewBase" in map(last_name, node.decorator_list):
                yield _Candidate(f"{home}:{node.name}", {node.name, *_crew_names(node)}, is_flow)
        elif isinstance(node, ast.Assign) and _starts(node.value):
            yield _Candidate(f"{home}:{last_name(node.targets[0])}", _crew_names(node))
        elif (
            isinstance(node, ast.FunctionDef)
            and len(node.args.args) == len(node.args.defaults)
            and any(isinstance(each, ast.Return) and _starts(each.value) for each in node.body)
        ):
            yield _Candidate(f"{home}:{node.name}", _crew_names(node))


def _starts(node: ast.AST | None) -> bool:
    """Tell whether this makes a Crew, or an Agent that holds a conversation."""
    if not isinstance(node, ast.Call):
        return False
    is_conversational = any(keyword.arg == "conversational" for keyword in node.keywords)
    return last_name(node.func) == ("Agent" if is_conversational else "Crew")


def _crew_names(node: ast.AST) -> set[str]:
    return {
        str(keyword.value.value)
        for call in ast.walk(node)
        if isinstance(call, ast.Call) and _starts(call)
        for keyword in call.keywords
        if keyword.arg in ("name", "role") and isinstance(keyword.value, ast.Constant)
    }
