"""Finds the Crew, Flow, Agent or tool that a suite names, and makes one for a case."""

from __future__ import annotations

import copy
import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, NoReturn

from crewtrace import testing
from crewtrace.errors import CrewtraceError
from crewtrace.integrations.crewai import interception
from crewtrace.integrations.lifecycle import instrument
from crewtrace.redaction import redact
from crewtrace.rules import user_code
from crewtrace.suites import definitions
from crewtrace.suites.job import Recordings
from crewtrace.text import one_line
from crewtrace.yaml_file import normalise_key


def load(name: str, folder: Path, store: str, recordings: Recordings | None) -> object:
    """Import the target as a program in the current folder would, with capture turned on."""
    for place in (Path("src"), Path()):
        if place.is_dir() and str(place.resolve()) not in sys.path:
            sys.path.insert(0, str(place.resolve()))
    called: list[bool] = []

    def refuse(*_: object) -> NoReturn:
        called.append(True)
        raise CrewtraceError("no model is called while the target is being imported")

    instrument(store)
    interception.models.append(refuse)
    try:
        with recordings.importing() if recordings else nullcontext():
            found = _resolved(name, folder)
    except ValueError as error:
        if not called:
            raise CrewtraceError(
                f"{redact(str(error))}. A suite's target must be importable from the current "
                f"folder ({Path.cwd()}), its src/, or the suite's folder."
            ) from None
    finally:
        interception.models.remove(refuse)
    if called:
        raise CrewtraceError(
            f"importing {one_line(name)} calls a model. Put the module's own kickoff under "
            '`if __name__ == "__main__":`.'
        )
    import crewai  # noqa: F401 (a factory may import it late, and then every case would pay)

    if not (callable(found) or _can_start(found) or hasattr(found, "crew")):
        raise CrewtraceError(f"{one_line(name)} {_is_no_target(found)}.")
    return found


def _resolved(name: str, folder: Path) -> Any:
    if definitions.is_definition(name):
        return definitions.factory(user_code.beside(name, folder))
    return user_code.resolve(name, folder).target


@contextmanager
def borrowed(found: Any) -> Iterator[object]:
    """Yield the target for one case of many, leaving a Crew, Flow or Agent as it was found."""
    if not _can_start(found) or is_tool(found):
        yield found
    elif is_agent(found):
        yield copy.copy(found)  # which has a conversation of its own
    elif hasattr(found, "tasks"):
        yield found.copy()
    else:
        state, found._state = found._state, copy.deepcopy(found._state)
        try:
            yield found
        finally:
            found._state = state


def built(found: Any) -> Any:
    if _can_start(found):
        return found
    made = found() if callable(found) else found
    if inspect.isclass(made):
        made = made()
    if not _can_start(made) and callable(getattr(made, "crew", None)):
        made = made.crew()
    if not _can_start(made):
        raise CrewtraceError(f"what the target gives {_is_no_target(made)}")
    return made


def spelt_as_declared(made: Any, inputs: dict[str, Any], headings: tuple[str, ...]) -> Any:
    """Respell input keys as the crew does: a column `Policy ID` may fill {policyId}."""
    if not headings or is_agent(made):
        return inputs
    if is_tool(made):
        declared = made.args_schema.model_fields
    elif hasattr(made, "fetch_inputs"):
        declared = made.fetch_inputs()
    else:
        declared = made.state if isinstance(made.state, dict) else type(made.state).model_fields
    spellings = {normalise_key(name).replace("_", ""): name for name in declared}

    def spelt(key: str) -> str:
        if key not in headings or key in declared:
            return key
        is_a_name = key[:1].islower() and " " not in key
        return str(
            spellings.get(
                normalise_key(key).replace("_", ""), key if is_a_name else normalise_key(key)
            )
        )

    inputs = {spelt(key): value for key, value in inputs.items()}
    # DeepEval calls every question `input`, which can only mean a crew's one open placeholder.
    has_all = hasattr(made, "fetch_inputs") and not made.before_kickoff_callbacks
    unfilled = set(declared) - set(inputs) if has_all else set()
    if len(unfilled) == 1 and "input" in headings and "input" in inputs.keys() - declared:
        inputs[unfilled.pop()] = inputs["input"]
    return inputs


def kick_off(made: Any, inputs: dict[str, Any]) -> Any:
    if is_agent(made):
        others = dict(inputs)
        if not (messages := others.pop("messages", None)):  # as `crewai run --inputs` calls it
            raise CrewtraceError(
                "the target is an Agent, so give the case `turns` or `simulated_user`, "
                "or the input `messages`"
            )
        made.interpolate_inputs(others)
        return made.kickoff(messages)
    return testing.run_tool(made, **inputs) if is_tool(made) else made.kickoff(inputs=inputs)


def is_conversational(made: Any) -> bool:
    return is_agent(made) or getattr(made, "_is_conversational_enabled", bool)()


def is_agent(found: object) -> bool:
    from crewai import Agent

    return isinstance(found, Agent) and getattr(found, "conversational", False)


def is_tool(found: object) -> bool:
    from crewai.tools import BaseTool

    return isinstance(found, BaseTool)


def _can_start(found: object) -> bool:
    from crewai import Crew

    is_flow = hasattr(found, "kickoff_async") and hasattr(type(found), "state")
    is_flow &= not inspect.isclass(found)
    return isinstance(found, Crew) or is_flow or is_agent(found) or is_tool(found)


def _is_no_target(found: object) -> str:
    return (
        f"is of type {type(found).__name__}. Name a Crew, a Flow, a @CrewBase class, a tool, "
        "an Agent with conversational=True, or a function of no arguments that returns one"
    )
