"""Plugs into pytest. Every test run in the environment loads this, so it imports only pytest."""

from __future__ import annotations

from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from crewtrace.pytest_plugin.fixture import CrewTrace

MARKER = "crewtrace_replay"
_MODES = {
    "record": "Call the real models and tools, and save their answers as recordings.",
    "replay": "Fail a suite that has no recordings, in place of running it live.",
    "live": "Call the real models and tools, and leave recordings as they are.",
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("crewtrace")
    for mode, meaning in _MODES.items():
        group.addoption(
            f"--crewtrace-{mode}",
            dest="crewtrace_modes",
            action="append_const",
            const=mode,
            help=meaning,
        )
    group.addoption(
        "--crewtrace-recordings",
        metavar="DIR",
        help="A suite's recordings, if not in recordings/NAME beside it.",
    )
    parser.addini(
        "crewtrace_suites",
        "File names that are collected as golden sets.",
        type="args",
        default=["*.suite.yaml", "*.suite.yml"],
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", f"{MARKER}(path=None): answer models and tools from the test's recording"
    )
    if len(modes := sorted(set(config.option.crewtrace_modes or ()))) > 1:
        raise pytest.UsageError(f"give only one of --crewtrace-{' and --crewtrace-'.join(modes)}")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    name = file_path.name.lower()
    if not name.endswith((".yaml", ".yml")):
        return None
    matches = any(fnmatch(name, each.lower()) for each in parent.config.getini("crewtrace_suites"))
    if not (matches or parent.session.isinitpath(file_path)):
        return None
    from crewtrace.pytest_plugin.suites import SuiteFile, may_be_suite

    is_ours = matches or may_be_suite(file_path)
    return SuiteFile.from_parent(parent, path=file_path) if is_ours else None


def pytest_collection_finish(session: pytest.Session) -> None:
    plugins = session.config.pluginmanager
    if any(item.get_closest_marker(MARKER) for item in session.items):
        from crewtrace.pytest_plugin import replay

        if not plugins.is_registered(replay):
            plugins.register(replay)


@pytest.fixture
def crew_trace(tmp_path_factory: pytest.TempPathFactory) -> Iterator[CrewTrace]:
    """Traces the test's crews into a store of its own. `crew_trace.expect(...)` asserts rules."""
    from crewtrace.pytest_plugin.fixture import CrewTrace
    from crewtrace.testing.own_store import traced_into

    store = tmp_path_factory.mktemp("crewtrace")
    with traced_into(store):
        yield CrewTrace(store)
