"""Builds a crew, Flow or agent that is declared in JSON or YAML, as `crewai run` does."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

from crewtrace import text_file
from crewtrace.errors import CrewtraceError
from crewtrace.redaction import redact
from crewtrace.text import one_line
from crewtrace.tracing import run_ledger
from crewtrace.yaml_file import YamlFile


def is_definition(target: str) -> bool:
    return target.lower().endswith((".jsonc", ".json", ".yaml", ".yml"))


def default_inputs(path: Path) -> dict[str, Any]:
    """Give a crew's own `inputs`. Raises ValueError if the file cannot be read."""
    declared = _declared(path)
    inputs = declared.get("inputs") if "tasks" in declared else None
    return inputs if isinstance(inputs, dict) else {}


def factory(path: Path) -> Callable[[], object]:
    """Give a function that builds what the file declares."""
    declared, path = _declared(path), path.resolve()
    build = _flow if "methods" in declared else _crew if "tasks" in declared else _agent

    def built() -> object:
        try:
            return build(path)
        except (ImportError, ValueError) as error:  # the first, if CrewAI is older than the format
            reason = one_line(redact(str(error)), 500)
            raise CrewtraceError(f"CrewAI cannot load {path.name}: {reason}") from None

    return built


def _declared(path: Path) -> dict[str, Any]:
    import json5

    try:
        if path.suffix.lower() in (".yaml", ".yml"):
            declared = YamlFile(path).data
        else:
            declared = json5.loads(text_file.read(path, 1 << 20))
    except CrewtraceError as error:
        raise ValueError(str(error).rstrip(".")) from None
    except (ValueError, RecursionError) as error:
        reason = one_line(str(error).replace("<string>", str(path)))
        raise ValueError(f"not valid JSON: {reason}") from None
    if not isinstance(declared, dict) or declared.keys().isdisjoint({"tasks", "methods", "role"}):
        raise ValueError(f"{path} declares no crew, Flow or agent. Name crew.jsonc or the like")
    return declared


def _crew(path: Path) -> object:
    """Build a crew with an empty memory of the job's own. The scaffold turns memory on."""
    from crewai.project.crew_loader import load_crew

    storage = Path(os.environ[run_ledger.VARIABLE]).with_suffix(".storage")
    with mock.patch.dict(os.environ, CREWAI_STORAGE_DIR=str(storage)):
        crew, _defaults = load_crew(path)
    crew.memory = crew._memory or False  # or the kickoff would open the usual one after all
    return crew


def _flow(path: Path) -> object:
    from crewai.flow.flow import Flow

    return Flow.from_declaration(path=path)


def _agent(path: Path) -> object:
    from crewai.project.json_loader import load_agent

    agent = load_agent(path, project_root=path.parent)
    if "conversational" not in agent.model_fields_set:
        agent.conversational = True
    return agent
