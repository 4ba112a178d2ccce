"""Runs some of a crew's tasks without the others."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from crewtrace import conventions
from crewtrace.errors import CrewtraceError
from crewtrace.integrations.crewai.definition import task_name
from crewtrace.integrations.patches import Function, in_place_of, shaped_like
from crewtrace.rules import names
from crewtrace.testing.kickoffs import before_kickoffs
from crewtrace.testing.setup_errors import SetupErrors
from crewtrace.text import listing, one_line
from crewtrace.tracing import spans

_PLACEHOLDER = re.compile(r"\{([A-Za-z_][\w-]*)}")
_TEXTS = ("description", "expected_output", "output_file", "role", "goal", "backstory")


@contextmanager
def only_tasks(*tasks: str, given: Mapping[str, str] | None = None) -> Iterator[None]:
    """Run only these tasks of crews kicked off in the block. `given` has the others' outputs.

    A crew that has none of the tasks named here, such as one inside a tool, runs as usual.
    """
    plan = _Isolation(tasks, given or {})
    for name in given or ():
        if names.normalise(name) in map(names.normalise, tasks):
            raise CrewtraceError(
                f"the task {one_line(name)} is to run, and its output is given too. Keep one."
            )
    wraps = {
        "crewai.task:Task._execute_core": plan.skipping,
        "crewai.task:Task._aexecute_core": plan.skipping,
        "crewai.tasks.conditional_task:ConditionalTask.should_execute": plan.not_asking,
        "crewai.crew:Crew._interpolate_inputs": plan.needing_less,
    }
    with before_kickoffs(plan.meet_crew) as installation:
        installation.require(["isolation"], "a task cannot be run alone. Upgrade crewtrace.")
        with installation.patching(wraps), plan.setup_errors.raised_at_the_end():
            yield
            plan.refuse_unknown()


class _Isolation:
    def __init__(self, chosen: Collection[str], given: Mapping[str, str]) -> None:
        self.setup_errors = SetupErrors()
        self._chosen = chosen
        self._given = given
        self._known: set[str] = set()
        self._left_out: dict[int, tuple[Any, Any]] = {}  # by id: the task, and its output

    def meet_crew(self, crew: Any) -> None:
        own = [task_name(task) for task in crew.tasks]
        self._known.update(own)
        if spans.current() is None:
            self.refuse_unknown()
        if not any(_among(name, [*self._chosen, *self._given]) for name in own):
            return
        texts = {
            id(task): self._given.get(_among(name, self._given) or "")
            for task, name in zip(crew.tasks, own, strict=True)
        }
        running = [n for n, name in enumerate(own) if self._runs(name)]
        for number, task in enumerate(crew.tasks):
            if number in running:
                self._require_context(task, crew.tasks[:number], texts)
            else:
                # The crew's result is its last output, which must be that of a task that ran.
                is_read = not running or number < running[-1]
                text = texts[id(task)] if is_read else None
                self._left_out[id(task)] = task, self._output(task, text)

    def refuse_unknown(self) -> None:
        for name in (*self._chosen, *self._given):
            if not any(names.matches(name, known) for known in self._known):
                advice = f"The tasks: {listing(sorted(map(one_line, self._known)), 10) or 'none'}."
                if nearest := names.closest_name(name, self._known):
                    advice = f"Did you mean '{one_line(nearest)}'?"
                self.setup_errors.raise_(f"there is no task '{one_line(name)}'. {advice}")

    def skipping(self, execute: Function) -> Function:
        def skip(task: Any) -> Any:
            _, task.output = self._left_out[id(task)]
            attributes = {conventions.SKIPPED: True, conventions.OUTPUT: task.output.raw or None}
            spans.start("task", task_name(task), attributes).end()
            return task.output

        def wrapper(task: Any, *args: Any, **kwargs: Any) -> Any:
            if id(task) in self._left_out:
                return in_place_of(execute, lambda: skip(task))()
            return execute(task, *args, **kwargs)

        return shaped_like(execute, wrapper)

    def not_asking(self, should_execute: Function) -> Function:
        """Let a task that is left out reach `skipping`, whatever its condition would say."""
        return lambda task, *args: id(task) in self._left_out or should_execute(task, *args)

    def needing_less(self, interpolate: Function) -> Function:
        def wrapper(crew: Any, inputs: dict[str, Any]) -> Any:
            running = [task for task in crew.tasks if id(task) not in self._left_out]
            if len(running) == len(crew.tasks):
                return interpolate(crew, inputs)
            agents = [task.agent for task in running]
            if any(agent is None or agent.allow_delegation for agent in agents):
                agents = crew.agents
            unused = _placeholders([*crew.tasks, *crew.agents]) - _placeholders([*running, *agents])
            return interpolate(crew, {name: name for name in unused} | inputs)

        return wrapper

    def _runs(self, name: str) -> bool:
        return bool(_among(name, self._chosen)) if self._chosen else not _among(name, self._given)

    def _require_context(self, task: Any, earlier: list[Any], texts: Mapping[int, Any]) -> None:
        def is_absent(other: Any) -> bool:
            return id(other) in self._left_out and texts[id(other)] is None

        if isinstance(task.context, list):
            absent = list(filter(is_absent, task.context))
        else:  # it reads whatever came before, and needs at least something
            absent = earlier[-1:] if task.context and all(map(is_absent, earlier)) else []
        if absent:
            needed = listing([one_line(task_name(other)) for other in absent])
            self.setup_errors.raise_(
                f"the task {one_line(task_name(task))} reads the output of {needed}. "
                "Put that under `given`, or run it too."
            )

    def _output(self, task: Any, text: str | None) -> Any:
        from crewai import TaskOutput
        from crewai.utilities.converter import handle_partial_json

        model = task.output_pydantic or task.output_json
        parsed: Any = None
        if model and text:
            try:  # with no agent, CrewAI cannot ask a model to repair it
                parsed = handle_partial_json(text, model, bool(task.output_json), None)
            except Exception as error:
                reason = "it is not JSON" if isinstance(error, TypeError) else str(error)
                self.setup_errors.raise_(
                    f"the output given for {one_line(task_name(task))} is not a valid "
                    f"{model.__name__}: {one_line(reason, 200)}"
                )
        return TaskOutput(
            name=task.name,
            description=task.description,
            expected_output=task.expected_output,
            raw=text or "",
            pydantic=parsed if task.output_pydantic else None,
            json_dict=parsed if task.output_json else None,
            agent=task.agent.role if task.agent else "",
            output_format=task._get_output_format(),
        )


def _among(name: str, patterns: Iterable[str]) -> str | None:
    return next((pattern for pattern in patterns if names.matches(pattern, name)), None)


def _placeholders(owners: Iterable[Any]) -> set[str]:
    texts = (
        getattr(owner, f"_original_{field}", None) or getattr(owner, field, None)
        for owner in owners
        for field in _TEXTS
    )
    return {name for text in texts if isinstance(text, str) for name in _PLACEHOLDER.findall(text)}
