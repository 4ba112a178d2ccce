import pytest

from tests.support.model_server import say_json

TESTS = """
    import os, pytest, targets

    pytestmark = pytest.mark.crewtrace_replay
    CITY = os.environ.get("CITY", "Oslo")

    def kickoff(city=CITY):
        try:
            targets.forecast().kickoff({"city": city})
        except Exception:
            pass

    @pytest.fixture
    def early():
        kickoff()

    @pytest.fixture
    def late():
        yield
        kickoff()

    def test_swallows():
        kickoff()

    def test_setup(early):
        pass

    def test_teardown(late):
        pass

    @pytest.mark.parametrize("city", ["Rome", "rome"])
    def test_each(crew_trace, city):
        kickoff(city)
        crew_trace.expect(calls={"tool": "weather", "args": {"city": city}}, tokens="at least 1010")

    @pytest.mark.crewtrace_replay("tapes/own.yaml")
    def test_named():
        if CITY == "Skip":
            pytest.skip()
        kickoff("Bern")
"""


@pytest.fixture
def recorded(project):
    project.write("test_x.py", TESTS)
    assert project.pytest("--crewtrace-record").code == 0
    assert len(project.events("model")) == 6
    return project


def test_a_replay_calls_nothing_and_a_change_fails_in_any_phase(recorded, monkeypatch):
    assert len(list(recorded.folder.glob("recordings/test_x/test-*.yaml"))) == 5
    assert recorded.pytest().code == 0 and not recorded.events()

    monkeypatch.setenv("CITY", "Lima")
    session = recorded.pytest()
    failed = {name: each for name, each in session.outcomes.items() if each != "passed"}
    assert failed == {"test_swallows": "failed", "test_setup": "error", "test_teardown": "error"}
    for name in failed:
        assert "+ Current Task: Find the weather in Lima." in session.messages[name]
    assert not recorded.events()


def test_a_live_run_and_a_skipped_test_leave_recordings_alone(recorded, monkeypatch):
    before = {file: file.read_text() for file in recorded.folder.rglob("*.yaml")}
    monkeypatch.setenv("CITY", "Skip")
    assert recorded.pytest("--crewtrace-live", "-k", "swallows").code == 0
    assert recorded.events("tool") == ["Skip"]
    assert recorded.pytest("--crewtrace-record", "-k", "named").outcomes == {
        "test_named": "skipped"
    }
    assert {file: file.read_text() for file in recorded.folder.rglob("*.yaml")} == before
    assert recorded.folder / "tapes" / "own.yaml" in before


def test_without_a_recording_nothing_starts(project):
    project.write("test_x.py", TESTS + "\n    @pytest.mark.skip\n    def test_off(): pass")
    session = project.pytest()
    assert session.outcomes.pop("test_off") == "skipped"
    assert set(session.outcomes.values()) == {"error"} and not project.events()
    assert "Make it with --crewtrace-record" in session.messages["test_setup"]


def test_a_judge_is_replayed_too(project, world):
    url = world.server.base_url(lambda _: say_json(reason="It is sunny.", answer="yes"))
    project.write(
        "test_x.py",
        f"""
        import pytest, targets

        @pytest.mark.crewtrace_replay
        def test_judged(crew_trace):
            targets.forecast().kickoff({{"city": "Oslo"}})
            crew_trace.expect(judge=dict(question="Sunny?", model="local", base_url="{url}"))
        """,
    )
    for flags in (["--crewtrace-record"], []):
        session = project.pytest(*flags)
        assert session.code == 0 and len(world.server.ledger) == 1, session.output
    [file] = project.folder.glob("recordings/test_x/*.yaml")
    assert "Sunny?" not in file.read_text()


def test_two_modes_are_refused(project):
    session = project.pytest("--crewtrace-record", "--crewtrace-live")
    assert session.code == pytest.ExitCode.USAGE_ERROR and "only one of" in session.output
