from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from crewtrace import conventions
from crewtrace.suites import add_case, loader
from tests.support.cli import crewtrace
from tests.support.traces import RunBuilder, save

SUITE = Path("suite.yaml")


def incident(inputs=None, result="line one\nline two", cut=False, **ending):
    run = RunBuilder(inputs=inputs)
    run.llm(1000, 234)
    run.tool("search", {"q": "rates"}, result, cut=cut)
    run.tool("fetch", {}, outcome="error", error="timed out")
    run.tool("made_up", {}, outcome="error", error="no such tool", executions=0)
    save(".crewtrace", run.finish(**ending))
    return run.id[:8]


def test_a_run_becomes_a_case_with_its_inputs_tools_and_an_expectation(load):
    load("cases:\n  old: {}\n")
    inputs = {"date": "2025-02-07", "id": "007", "n": 3, "more": {"flag": "true"}}
    result = crewtrace("add-case", incident(inputs), SUITE, "--name", "the outage", "--mock-tools")
    case = loader.load(SUITE).cases["the outage"]
    assert result.code == 0 and case.setup.inputs == inputs
    assert case.setup.tools == {
        "search": [{"args": {"q": "rates"}, "returns": "line one\nline two"}],
        "fetch": [{"raises": "timed out"}],
    }
    assert result.stdout.endswith("calls:\n      - search\n    tokens: at most 1900\n")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "# top\ntarget: a:b\ncases:\n    old: {}  # why\n    # inner\n",
            "\n# end\nrules: r.yaml\n",
        ),
        ("\ufefftarget: a:b\r\ncases:\r\n  old:\r\n    inputs: {a: 1}\r\n", ""),
        ("target: a:b\ncases:\n  old:\n    inputs:\n      a: |\n        # text\n", ""),
        ("target: a:b\ncases:\n- c.csv\n", "timeout: 5s\n"),
        ("target: a:b\ncases:  # none yet\n", ""),
    ],
)
def test_the_file_keeps_every_line_that_it_had(load, before, after):
    load("cases: c.csv", c_csv="name,x\nold,1\n", r_yaml="rules: {r: {completes: true}}")
    SUITE.write_bytes((before + after).encode())
    assert crewtrace("add-case", incident({"a": "b"}), SUITE, "--name", "new").code == 0
    edited = SUITE.read_bytes().decode()
    assert edited.startswith(before) and edited.endswith(after)
    assert edited.count("\r\n") in (0, edited.count("\n"))
    assert list(loader.load(SUITE).cases)[-1] == "new"


def test_a_suite_whose_cases_are_in_a_table_gets_a_list(load):
    load("cases: c.csv  # from sales", c_csv="name,x\nold,1\n")
    crewtrace("add-case", incident({"a": "b"}), SUITE, "--name", "new")
    assert list(loader.load(SUITE).cases) == ["old", "new"] and "# from sales" in SUITE.read_text()


@pytest.mark.parametrize(
    ("run", "words"),
    [
        ({"inputs": None}, "were not stored"),
        ({"inputs": {"a": "b"}, "attributes": {conventions.CUT: [conventions.INPUTS]}}, "were cut"),
        ({"inputs": {"a": "b"}, "cut": "result"}, "a call of search was cut"),
        ({"inputs": {"a": "b"}}, "'old' is given twice"),
    ],
)
def test_a_case_that_would_be_untrue_is_refused(load, run, words):
    load("cases:\n  old: {}\n")
    before = SUITE.read_text()
    result = crewtrace("add-case", incident(**run), SUITE, "--name", "old", "--mock-tools")
    assert result.code == 2 and words in result.stderr and SUITE.read_text() == before
    assert {path.name for path in Path().iterdir()} == {"suite.yaml", ".crewtrace"}


def test_a_redacted_input_is_flagged(load):
    load("cases:\n  old: {}\n")
    result = crewtrace("add-case", incident({"key": "[REDACTED]", "a": "b"}), SUITE)
    assert result.code == 0 and "redacted from the input key." in result.stderr


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.text(st.sampled_from("a1.: #\n\t\r-'\"é\x85\u2028\x00"), max_size=12) | st.floats(0, 1e22)
)
@example("\x85")
def test_any_input_is_written_exactly(load, value):
    load("cases:\n  old: {}\n")
    add_case.add_case(SUITE, "new", {"inputs": {"x": value}}, "why")
    assert loader.load(SUITE).cases["new"].setup.inputs == {"x": value}


@pytest.mark.parametrize("store", ["store", "chdb://store"])
def test_a_session_is_written_without_other_crews_runs_or_later_turns(load, store):
    load("cases:\n  old: {}\n")
    names = ("support", "titles", "support", "support")
    runs = [
        RunBuilder(name, inputs={"message": f"n: {n}"}, session="s") for n, name in enumerate(names)
    ]
    runs[2].tool("search", {"q": "rates"}, "low")
    save(store, *(run.finish() for run in runs))
    result = crewtrace(
        "add-case", runs[2].id, SUITE, "--name=new", "--mock-tools", "--store", store
    )
    setup = loader.load(SUITE).cases["new"].setup
    assert [turn.message for turn in setup.turns] == ["n: 0", "n: 2"]
    assert list(setup.tools) == ["search"] and setup.real_tools == ()
    assert "runs of titles are left out" in result.stderr and "no longer" not in result.stderr


def test_a_resumed_run_whose_start_is_gone_is_refused(load):
    load("cases:\n  old: {}\n")
    resumed = RunBuilder(inputs={"feedback": "yes"}, continues=RunBuilder())
    save(".crewtrace", resumed.finish())
    result = crewtrace("add-case", resumed.id, SUITE)
    assert result.code == 2 and "continues a run that is not in the store" in result.stderr
