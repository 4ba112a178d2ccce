import sys
from dataclasses import replace
from pathlib import Path

import pytest

from crewtrace.errors import CrewtraceError
from crewtrace.suites.one_case import run_case

TARGETS = Path(__file__).with_name("targets.py")


@pytest.fixture
def result(load, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def result(target, text, case="a", **files):
        target = target if ":" in target else f"{TARGETS}:{target}"
        return run_case(replace(load(text, **files), target=target), case, "store")

    return result


@pytest.mark.parametrize("target", ["forecast", "shared_crew", "Forecasting"])
def test_a_crew_is_found_however_it_is_made(result, target):
    table = "Name;CITY;expect.output.contains\na;Oslo;sunny in Oslo\n"
    found = result(target, "cases: c.csv", c_csv=table)
    assert (found.verdict, found.message) == ("pass", "")


@pytest.mark.parametrize("target", ["Claims", "shared_flow"])
def test_a_flows_case_asserts_its_branch(result, target):
    target = f"{TARGETS.with_name('flows.py')}:{target}"
    text = (
        "cases: {a: {inputs: {amount: 500}, expect: {visits: small}}, b: {expect: {visits: pay}}}"
    )
    assert "The run went through receive, triage -> large, review" in result(target, text).message
    assert result(target, text, "b").verdict == "pass"  # the first case's amount is forgotten


def test_a_broken_factory_fails_its_case(result):
    found = result("broken", "cases: {a: {expect: {completes: false}}}")
    assert found.verdict == "fail" and "the factory is broken" in found.message


def test_a_target_that_is_no_crew_is_refused(result):
    with pytest.raises(CrewtraceError, match="is of type list"):
        result("SEEN", "cases: {a: {}}")


def test_a_module_that_kicks_off_when_imported_reaches_no_model(result):
    module = TARGETS.read_text() + "\nshared_crew.kickoff({'city': 'Oslo'})\n"
    with pytest.raises(CrewtraceError, match="calls a model"):
        result("eager.py:forecast", "cases: {a: {}}", eager_py=module)
    assert not Path("events.log").exists()
