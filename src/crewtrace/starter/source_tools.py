"""Finds a project's tools by reading its source. Nothing in it is imported or run."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path

import json5

from crewtrace.starter.source_files import last_name, parsed, source_files


def tools_in_source(folder: Path) -> tuple[set[str], set[str]]:
    """Return the tools' names, and the library classes whose tool name could not be read."""
    found: set[str] = set()
    classes: set[str] = set()
    for path in source_files(folder):
        if path.suffix == ".py":
            module = parsed(path)
            found |= {*_decorated(module), *_class_names(module).values()}
            classes |= set(_library_classes(module))
        elif path.suffix == ".jsonc" or path.name == "crew.json" or path.parent.name == "agents":
            classes |= set(_configured_classes(path))
    named = _library_names(classes)
    return found | set(named.values()), classes - named.keys()


def _text(node: ast.AST | None) -> str | None:
    if isinstance(node, ast.Call) and last_name(node.func) == "Field":
        defaults = [*node.args, *(k.value for k in node.keywords if k.arg == "default")]
        node = defaults[0] if defaults else None
    is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
    return str(getattr(node, "value", "")).strip() or None if is_text else None


def _imported(module: ast.AST, package: str) -> dict[str, str]:
    """Map local names to the originals, for what is imported from a package."""
    return {
        alias.asname or alias.name: alias.name
        for node in ast.walk(module)
        if isinstance(node, ast.ImportFrom) and (node.module or "").split(".")[0] == package
        for alias in node.names
    }


def _decorated(module: ast.AST) -> Iterator[str]:
    spellings = {"tool"} | {k for k, v in _imported(module, "crewai").items() if v == "tool"}
    for node in ast.walk(module):
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            continue
        # On a method, @tool is @CrewBase's mark for a factory of tools.
        if [argument.arg for argument in node.args.args[:1]] == ["self"]:
            continue
        for decorator in node.decorator_list:
            callee, given = getattr(decorator, "func", decorator), getattr(decorator, "args", ())
            if last_name(callee) in spellings:
                yield (given and _text(given[0])) or node.name


def _class_names(module: ast.AST) -> dict[str, str]:
    """Map each tool class to the name that it gives its tool."""
    found: dict[str, str] = {}
    for node in ast.walk(module):
        if isinstance(node, ast.ClassDef) and any(
            base.endswith("Tool") or base in found for base in map(last_name, node.bases)
        ):
            for line in node.body:
                targets = getattr(line, "targets", None) or [getattr(line, "target", line)]
                if last_name(targets[0]) == "name" and (
                    name := _text(getattr(line, "value", line))
                ):
                    found[node.name] = name
    return found


def _library_classes(module: ast.AST) -> Iterator[str]:
    imported = _imported(module, "crewai_tools")
    for node in ast.walk(module):
        if isinstance(node, ast.Call):
            if isinstance(node.func, ast.Name) and node.func.id in imported:
                yield imported[node.func.id]
            elif last_name(getattr(node.func, "value", node)) == "crewai_tools":
                yield last_name(node.func)


def _configured_classes(path: Path) -> list[str]:
    """List the library classes under "tools" in a file that `crewai create crew` wrote."""
    listed: list[object] = []

    def note(mapping: Mapping[str, object]) -> object:
        if isinstance(tools := mapping.get("tools"), list):
            listed.extend(tools)
        return mapping

    try:
        json5.loads(path.read_text("utf-8-sig"), object_hook=note)
    except (OSError, ValueError, RecursionError):
        return []
    classes = (each.removeprefix("crewai_tools:") for each in listed if isinstance(each, str))
    return [name for name in classes if name.isidentifier()]


def _library_names(classes: set[str]) -> dict[str, str]:
    spec = find_spec("crewai_tools") if classes else None
    found: dict[str, str] = {}
    for folder in (spec and spec.submodule_search_locations) or ():
        for path in Path(folder).rglob("*.py"):
            source = path.read_bytes()
            if any(f"class {name}(".encode() in source for name in classes):
                found |= _class_names(parsed(path))
    return {name: found[name] for name in classes & found.keys()}
