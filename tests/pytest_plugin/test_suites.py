import pytest

from tests.support.cli import crewtrace

SUITE = """
    target: targets:forecast
    rules: {cheap: {tokens: within 20% of baseline}}
    cases:
      needs a pass: {requires: first, inputs: {city: Later}}
      first: {inputs: {city: Oslo}, expect: {output: {contains: Oslo}}}
      wrong: {inputs: {city: Rome}, expect: {output: {contains: rain}}}
      needs a failure: {requires: wrong, inputs: {city: Never}}
      needs a skip: {requires: needs a failure, inputs: {city: Never}}
      misspelt [1]: {inputs: {city: Bern}, expect: {never_calls: wether}}
      raises: {inputs: {city: raise}}
"""
OUTCOMES = {
    "first": "passed",
    "needs a pass": "passed",
    "wrong": "failed",
    "needs a failure": "skipped",
    "needs a skip": "skipped",
    "misspelt [1]": "failed",
    "raises": "failed",
    "(against the baseline)": "skipped",
}


def test_each_case_is_a_test(project):
    project.write("weather.suite.yaml", SUITE)
    session = project.pytest()
    assert session.outcomes == OUTCOMES
    assert project.events("model") == ["Oslo", "Later", "Rome", "Bern"]
    for name, words in {
        "wrong": "crewtrace show",
        "needs a failure": "it requires 'wrong', which failed",
        "misspelt [1]": "UNDECIDED",
        "raises": "no such city, key [REDACTED]",
        "(against the baseline)": "compares cheap",
    }.items():
        assert words in session.messages[name]


def test_workers_share_results_and_run_each_case_once(project):
    project.write("weather.suite.yaml", SUITE)
    assert project.pytest("-n", "2").outcomes == OUTCOMES
    assert sorted(project.events("model")) == ["Bern", "Later", "Oslo", "Rome"]


def test_a_deselected_requirement_runs_and_its_failure_is_not_hidden(project):
    project.write("any name.yml", SUITE)
    session = project.pytest("any name.yml", "-k", "pass or failure")
    assert session.outcomes == {"needs a pass": "passed", "needs a failure": "failed"}
    assert project.events("model") == ["Oslo", "Later", "Rome"]


def test_a_time_limit_stops_a_case_and_the_next_goes_on(project):
    suite = """
        target: targets:forecast
        cases:
          hangs: {inputs: {city: hang}, timeout: 0.5s}
          next: {inputs: {city: Oslo}, timeout: 2m, expect: {calls: weather}}
    """
    project.write("a.suite.yaml", suite)
    session = project.pytest()
    assert session.outcomes == {"hangs": "failed", "next": "passed"}
    assert "time limit" in session.messages["hangs"]


def test_recordings_are_used_once_they_exist(project):
    suite = "{target: 'targets:forecast', cases: {a: {inputs: {city: Oslo}}}}"
    project.write("w.suite.yaml", suite)
    assert "--crewtrace-record" in project.pytest("--crewtrace-replay").messages["a"]
    assert project.pytest("--crewtrace-record").code == 0 and project.events()
    assert project.pytest().code == 0 and not project.events()
    assert project.pytest("--crewtrace-live").code == 0 and project.events()

    (project.folder / "recordings" / "w").rename(project.folder / "tapes")
    project.write("w.suite.yaml", suite.replace("Oslo", "Lima"))
    session = project.pytest("--crewtrace-recordings=tapes")
    assert "+ Current Task: Find the weather in Lima" in session.messages["a"]
    assert not project.events()


def test_autouse_fixtures_apply_and_given_reads_the_projects_store(project):
    project.write(
        "test_first.py",
        """
        import crewtrace, targets

        def test_production():
            crewtrace.instrument(".crewtrace")
            targets.forecast().kickoff({"city": "Oslo"})
            crewtrace.uninstrument()
        """,
    )
    project.pytest()
    [run] = crewtrace("runs", "--store", project.folder / ".crewtrace", "--format", "json").json()
    project.write(
        "conftest.py",
        """
        import pytest, targets

        @pytest.fixture(autouse=True)
        def noted():
            targets.note("fixture ran")
        """,
    )
    project.write(
        "a.yaml",
        f"""
        target: targets:forecast
        cases:
          a:
            only_tasks: write
            given: {{look: {{run: "{run["run_id"]}"}}}}
            expect: {{output: {{contains: Oslo}}}}
        """,
    )
    assert project.pytest("a.yaml").outcomes == {"a": "passed"}
    assert project.events() == ["ran"]


@pytest.mark.parametrize(
    ("name", "text", "args", "code", "words"),
    [
        ("a.suite.yaml", "targt: a:b", [], 2, "a.suite.yaml:1:1"),
        ("a.yaml", "target: a:b\ncases: {a: [", ["a.yaml"], 2, "not valid YAML"),
        ("a.yaml", "rules: {}", ["a.yaml"], 4, "not found"),
        ("a.yaml", "target: a:b\ncases: {a: {}}", [], 5, "no tests ran"),
        ("a.yaml", "target: a:b\ncases: {a: {}}", ["-o", "crewtrace_suites=a.*"], 1, "load a:b"),
    ],
)
def test_which_files_are_collected(project, name, text, args, code, words):
    project.write(name, text)
    session = project.pytest(*args)
    assert session.code == code and words in session.output and "Traceback" not in session.output
