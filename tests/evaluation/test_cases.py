from crewtrace.evaluation.cases import CaseRuns, Crash, SuiteRuns, decide_cases
from crewtrace.model.case_results import RUNS_TO_ITS_END
from crewtrace.model.overview import Cell, Overview
from crewtrace.model.results import Report, Violation


def test_the_cells_show_which_cases_ran_to_their_end():
    crash = Violation(run_id="2", trace_id="2", span_id="2", case="b", message="it raised")
    cases = [
        CaseRuns(name="a", source="", run_ids=("1",)),
        CaseRuns(name="b", source="", run_ids=("2", "3"), crashes=[Crash("it raised", crash)]),
        CaseRuns(name="c", source="", skipped="it requires 'b', which failed"),
        CaseRuns(name="d", source="", crashes=[Crash("no run was recorded", None)]),
    ]
    suite = SuiteRuns(source="suite.yaml", experiment="v1", cases=cases)
    checked = Report(verdict="undecided", runs=3, rules=())
    report, overview = decide_cases(suite, checked, Overview(), None)
    assert overview.cells[RUNS_TO_ITS_END] == {"a": Cell(1), "b": Cell(2, 1), "d": Cell(1, 1)}
    assert [case.verdict for case in report.cases] == ["pass", "fail", "skipped", "fail"]
