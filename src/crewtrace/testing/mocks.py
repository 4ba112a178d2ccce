"""Answers tools from mocks, and runs a tool alone."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from crewtrace import conventions
from crewtrace.errors import CrewtraceError
from crewtrace.integrations.crewai.tools.call import LiveToolCall, body_interceptors
from crewtrace.integrations.patches import Function, in_place_of
from crewtrace.rules import names
from crewtrace.testing.kickoffs import before_kickoffs
from crewtrace.testing.setup_errors import SetupErrors
from crewtrace.text import listing, one_line
from crewtrace.tracing import spans

Answer = Mapping[str, Any]


@contextmanager
def mocked_tools(
    mocks: Mapping[str, Answer | Sequence[Answer]], *, real_tools: bool | Sequence[str] = True
) -> Iterator[None]:
    """Answer these tools from mocks, for the length of the block.

    Each tool takes {"returns": value} or {"raises": error}, or a list of them with "args". The
    tool's body never runs. A call that no answer fits raises CrewtraceError as the block ends.
    So does a call of a tool with no mock, if `real_tools` is false or is names without its own.
    """
    named = [real_tools] if isinstance(real_tools, str) else real_tools or ()
    with mocking(mocks, None if named is True else named):
        yield


@contextmanager
def mocking(
    mocks: Mapping[str, Answer | Sequence[Answer]], real_tools: Sequence[str] | None
) -> Iterator[SetupErrors]:
    """Mock within the block, and yield its errors as they stand. None lets any other tool run."""
    mocked = _Mocking({name: _answers(name, mock) for name, mock in mocks.items()}, real_tools)
    with (
        before_kickoffs(mocked.meet_crew) as installation,
        mocked.setup_errors.raised_at_the_end(),
    ):
        installation.require(["tool"], "a mocked tool might really run. Upgrade crewtrace.")
        body_interceptors.append(mocked.intercept)
        try:
            yield mocked.setup_errors
        finally:
            body_interceptors.remove(mocked.intercept)
        mocked.refuse_unknown(only_typos=not mocked.knows_every_tool)


def run_tool(tool: Any, /, **arguments: Any) -> Any:
    """Call one tool as a run of its own, which rules can check, and return its result."""
    with spans.start(
        "crew", f"{tool.name} alone", {conventions.INPUTS: arguments}
    ).entered() as run:
        result = tool.run(**arguments)
        run.set({conventions.OUTPUT: result})
        return result


class _Mocking:
    def __init__(
        self, mocks: Mapping[str, Sequence[Answer]], real_tools: Sequence[str] | None
    ) -> None:
        self.setup_errors = SetupErrors()
        self.knows_every_tool = False  # a Flow may have branches whose crews were never made
        self._mocks, self._real_tools = mocks, real_tools
        self._known: set[str] = set()

    def meet_crew(self, crew: Any) -> None:
        # The tools of MCP servers and of remote agents are met only as they are called.
        has_more = any(vars(agent).get(key) for agent in crew.agents for key in ("mcps", "a2a"))
        self.knows_every_tool |= spans.current() is None and not has_more
        holders = [*crew.agents, *crew.tasks]
        self._meet(tool.name for holder in holders for tool in holder.tools or ())

    def intercept(self, call: LiveToolCall, body: Function) -> Function:
        known_as = (call.name, call.identity.name)
        mock = next((m for name in known_as for m in self._mocks if names.matches(m, name)), None)
        if mock is None:
            self._meet(known_as)
            real = self._real_tools
            # A coworker is no tool: its own calls come through here.
            if real is None or call.is_delegation or names.matches_any(real, known_as):
                return body
        self._known.update(known_as)
        call.stand_in(conventions.TOOL_MOCKED)
        return in_place_of(body, lambda: self._answer(mock, call) if mock else self._refuse(call))

    def refuse_unknown(self, *, only_typos: bool) -> None:
        unmocked = {k for k in self._known if not any(names.matches(m, k) for m in self._mocks)}
        for mock in self._mocks:
            if any(names.matches(mock, known) for known in self._known):
                continue
            absent = f"there is a mock for '{one_line(mock)}', but no such tool"
            if nearest := names.closest_name(mock, unmocked):
                self.setup_errors.raise_(f"{absent}. Did you mean '{one_line(nearest)}'?")
            if not only_typos:
                tools = listing(sorted(map(one_line, self._known)), 10) or "none"
                self.setup_errors.raise_(f"{absent}. The crew's tools: {tools}.")

    def _meet(self, tools: Iterable[str]) -> None:
        """Note a crew's tools, and refuse a misspelt mock before the real tool runs."""
        self._known.update(tools)
        self.refuse_unknown(only_typos=True)

    def _refuse(self, call: LiveToolCall) -> NoReturn:
        self.setup_errors.raise_(
            f"{one_line(call.identity.name)} was called with {_shown(call.arguments.asked)}. It "
            "has no mock, and was not run. Mock it under `tools`, or name it under `real_tools`."
        )

    def _answer(self, mock: str, call: LiveToolCall) -> Any:
        given = (call.arguments.received, call.arguments.asked)
        forms = [each for each in given if isinstance(each, dict)] or [{}]
        answers = self._mocks[mock]
        answer = next((a for a in answers if not _misfits(a, forms, _is_same)), None)
        if answer is None:
            alike = [a for a in answers if not _misfits(a, forms, _is_alike)]
            if len(alike) != 1:
                self.setup_errors.raise_(_no_fit(mock, call, answers, forms))
            [answer] = alike
        if "returns" in answer:
            return copy.deepcopy(answer["returns"])
        error = answer["raises"]
        is_class = isinstance(error, type) and issubclass(error, BaseException)
        raise error if is_class or isinstance(error, BaseException) else RuntimeError(error)


def _no_fit(
    mock: str, call: LiveToolCall, answers: Sequence[Answer], forms: Sequence[Mapping[str, Any]]
) -> str:
    problem = f"no mock of {one_line(mock)} fits the arguments {_shown(call.arguments.asked)}"
    if differences := [_misfits(answer, forms, _is_same) for answer in answers]:
        problem += f". The nearest wants {_shown(min(differences, key=len))}"
    return f"{problem}. Add one with these `args`, or a last one with none."


def _shown(arguments: object) -> str:
    return one_line(json.dumps(arguments, ensure_ascii=False, default=str), 200)


def _misfits(
    answer: Answer, forms: Sequence[Mapping[str, Any]], agree: Callable[[object, object], bool]
) -> dict[str, Any]:
    """Give those of an answer's `args` that the call lacks, in the form of it that fits best."""
    wanted = answer.get("args", {}).items()
    lacking = (
        {key: value for key, value in wanted if not (key in given and agree(given[key], value))}
        for given in forms
    )
    return min(lacking, key=len)


def _is_alike(given: object, wanted: object) -> bool:
    """Compare arguments but for letter case and spacing, which vary from one run to the next."""
    ours, theirs = (" ".join(str(each).casefold().split()) for each in (given, wanted))
    return given == wanted or ours == theirs


def _is_same(given: object, wanted: object) -> bool:
    """Compare arguments as text too, since a model may send 7 as "7"."""
    return given == wanted or str(given) == str(wanted)


def _answers(name: str, mock: Answer | Sequence[Answer]) -> Sequence[Answer]:
    answers = [mock] if isinstance(mock, Mapping | str) else list(mock)
    for answer in answers:
        keys = set(answer) - {"args"} if isinstance(answer, Mapping) else set()
        if keys not in ({"returns"}, {"raises"}):
            raise CrewtraceError(
                f"the mock of {one_line(name)} needs `returns` or `raises`, "
                "with `args` if it is only for some calls."
            )
    return answers
