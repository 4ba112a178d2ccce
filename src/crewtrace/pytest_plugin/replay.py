"""Implements the `crewtrace_replay` marker. It covers fixtures too, so that none can call out."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from crewtrace.errors import CrewtraceError
from crewtrace.judges.session import answers_in
from crewtrace.pytest_plugin import MARKER, recording_paths
from crewtrace.suites import case_names
from crewtrace.suites.job import Recordings
from crewtrace.testing.setup_errors import SetupErrors

_Phase = Generator[None, object, object]


@dataclass
class _Tape:
    stack: ExitStack = field(default_factory=ExitStack)
    setup_errors: SetupErrors = field(default_factory=SetupErrors)
    is_reported: bool = False
    has_run: bool = False  # a test that was skipped, or never set up, keeps its old recording

    def report(self) -> None:
        if self.setup_errors.first and not self.is_reported:
            self.is_reported = True
            raise pytest.fail.Exception(str(self.setup_errors.first), pytrace=False) from None


_TAPE = pytest.StashKey[_Tape]()


def pytest_runtest_setup(item: pytest.Item) -> None:
    """Begin a recording or replay, after `skip` markers are read and before any fixture."""
    if marker := item.get_closest_marker(MARKER):
        try:
            _begin(item, marker)
        except CrewtraceError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None


@pytest.hookimpl(wrapper=True, specname="pytest_runtest_setup")
def pytest_runtest_setup_misses(item: pytest.Item) -> _Phase:
    try:
        return (yield)
    finally:
        item.stash.get(_TAPE, _Tape()).report()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> _Phase:
    tape = item.stash.get(_TAPE, _Tape())
    tape.has_run = True
    try:
        return (yield)
    except (pytest.skip.Exception, KeyboardInterrupt):
        tape.has_run = False
        raise
    finally:
        tape.report()


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_teardown(item: pytest.Item) -> _Phase:
    tape = item.stash.get(_TAPE, _Tape())
    with tape.stack:
        try:
            return (yield)
        finally:
            tape.report()


def _begin(item: pytest.Item, marker: pytest.Mark) -> None:
    from crewtrace.testing.cassettes import player, recorder

    mode = recording_paths.mode(item.config)
    if mode == "live":
        return
    tape = item.stash[_TAPE] = _Tape()
    path = _file(item, marker)
    tape.stack.enter_context(
        answers_in(path.parent / "judge", "record" if mode == "record" else "replay")
    )
    if mode == "record":
        heard = tape.stack.enter_context(recorder.listening(to_judges=False))
        tape.stack.callback(lambda: heard.save(path) if tape.has_run else None)
    elif path.exists():
        tape.setup_errors = tape.stack.enter_context(player.playing(path))
    else:
        raise CrewtraceError(
            f"there is no recording {path}. Make it with {recording_paths.RECORD_FLAG}."
        )


def _file(item: pytest.Item, marker: pytest.Mark) -> Path:
    if len(named := [*marker.args, *marker.kwargs.values()]) > 1 or marker.kwargs.keys() - {"path"}:
        raise CrewtraceError(f"the marker {MARKER} takes one argument at most: a file's path.")
    if named and named[0]:
        return item.path.parent / Path(named[0])
    # Not the node id, which changes with the root folder and with xdist's groups.
    classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    raw_name = ".".join([*classes, item.name])
    name, recordings = (
        _without_secrets(item, raw_name),
        Recordings(recording_paths.folder_for(item.path), "replay"),
    )
    if recording_paths.mode(item.config) == "record":
        return recordings.file(name, 1)
    return recordings.file_to_replay(name, 1, raw_name)


def _without_secrets(item: pytest.Item, name: str) -> str:
    """Take a test's secret parameters out of its name. Their positions tell its runs apart."""
    if not (call := getattr(item, "callspec", None)):
        return name
    texts = {key: value for key, value in call.params.items() if isinstance(value, str)}
    raw, safe = case_names.typed(call.id, texts)
    if raw == safe:
        return name
    positions = "-".join(map(str, call.indices.values()))
    return f"{name.removesuffix(f'[{call.id}]')}[{safe}-{positions}]"
