"""The table of seams is true of this CrewAI, and no seam can go missing in silence."""

import inspect
import json
import pkgutil
from contextlib import contextmanager
from importlib.util import find_spec

import pytest

import crewtrace
from crewtrace import conventions as names
from crewtrace.integrations import diagnosis, lifecycle
from crewtrace.integrations.seams import SEAMS
from crewtrace.testing import only_tasks, recording
from crewtrace.tracing import hooks, spans
from tests.support.tracing import tracing

PRESENT = [s for s in SEAMS if s.is_expected() and (not s.library or find_spec(s.library))]
# Every class has these, whatever CrewAI does.
REMOVABLE = [s for s in PRESENT if s.name not in ("__init__", "__getattribute__")]


def owner_of(seam):
    return pkgutil.resolve_name(f"{seam.module}:{seam.class_name}")


@contextmanager
def renamed(seam):
    """As a new release would leave it: gone from its class, and from that class's bases."""
    owner = owner_of(seam)
    homes = [each for each in getattr(owner, "__mro__", [owner]) if seam.name in vars(each)]
    with pytest.MonkeyPatch.context() as patch:
        for home in homes:
            patch.delattr(home, seam.name)
        yield


def test_nothing_is_missing_and_every_patch_is_undone(caplog):
    before = [inspect.getattr_static(owner_of(seam), seam.name) for seam in PRESENT]
    with lifecycle.patched() as installation:
        installation.import_optional_libraries()
        assert installation.missing == []
    assert [inspect.getattr_static(owner_of(seam), seam.name) for seam in PRESENT] == before
    assert "crewtrace" not in caplog.text


def test_a_wrapped_method_keeps_its_signature_and_its_kind():
    kinds = (inspect.iscoroutinefunction, inspect.isasyncgenfunction, inspect.isgeneratorfunction)

    def shapes():
        # A stream's generator is wrapped in a plain function, which notes the labels at once.
        eager = [seam for seam in REMOVABLE if not seam.name.endswith("_generator")]
        methods = {seam.target: getattr(owner_of(seam), seam.name) for seam in eager}
        return {
            target: (str(inspect.signature(method)), *(is_kind(method) for is_kind in kinds))
            for target, method in methods.items()
        }

    before = shapes()
    with lifecycle.patched():
        assert shapes() == before


def test_each_seam_taken_away_warns_once_shows_in_doctor_and_marks_the_run(tmp_path, caplog):
    marked = {}
    # Nothing at all runs without threads.
    for number, seam in enumerate(s for s in REMOVABLE if "Thread" not in s.class_name):
        caplog.clear()
        with renamed(seam), tracing(tmp_path / "store"):
            runs = [spans.start("crew", str(number)) for _ in range(2)]
            for run in runs:
                run.end()
            problems = [each.text for each in diagnosis.seams() if each.is_problem]
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr("crewtrace.tracing.auto_fold.AutoFold.fold_now", lambda _: None)
                crewtrace.uninstrument()
        assert caplog.text.count(f"has no {seam.target},") == 1
        assert any(f"has no {seam.target}," in problem for problem in problems)
        marked[str(number)] = set(seam.needed_for) & set(names.KINDS)

    with tracing(tmp_path / "store") as traced:
        stored = traced.sql("select name, unseen from runs")
    assert len(stored) == 2 * len(marked)
    assert all(marked[run["name"]] <= set((run["unseen"] or "").split()) for run in stored)


def test_the_guard_refuses_to_start_without_any_seam_that_it_rests_on(judge):
    rules = judge.rules("never_calls: refund")
    for seam in REMOVABLE:
        if set(seam.needed_for) & set(hooks.GUARDED_KINDS):
            with renamed(seam), pytest.raises(crewtrace.CrewtraceError, match="cannot see every"):
                try:
                    crewtrace.instrument(judge.store, enforce=rules)
                finally:
                    crewtrace.uninstrument()

    with renamed(REMOVABLE[0]), tracing(judge.store, enforce=rules, fail_open=True):
        assert hooks.makers


@pytest.mark.parametrize(
    ("target", "feature", "refusal"),
    [
        ("crewai.crew:Crew._interpolate_inputs", only_tasks, "cannot be run alone"),
        ("crewai.mcp.client:MCPClient.list_tools", recording, "nothing can be recorded"),
    ],
)
def test_a_feature_of_tests_refuses_to_work_without_its_seam(target, feature, refusal):
    [seam] = [each for each in SEAMS if each.target == target]
    with renamed(seam), pytest.raises(crewtrace.CrewtraceError, match=refusal), feature("x"):
        pass


def test_a_client_is_examined_as_it_is_imported_and_marks_the_open_run(
    tmp_path, monkeypatch, caplog
):
    from crewtrace.integrations import installation as install
    from crewtrace.integrations.seams import Seam

    (tmp_path / "late_client.py").write_text("class Client:\n    def send_renamed(self): ...\n")
    monkeypatch.syspath_prepend(tmp_path)
    seam = Seam("late_client:Client.send", lambda send: send, ("llm",), library="late_client")
    monkeypatch.setattr(install, "SEAMS", (seam,))
    with tracing(tmp_path / "store") as traced:
        with spans.start("flow", "early").entered():
            import late_client  # noqa: F401
        [root] = traced.sql("select attributes from spans")
    assert json.loads(root["attributes"])[names.RUN_BLIND] == ["llm"]
    assert "this version of late_client has no late_client:Client.send" in caplog.text
