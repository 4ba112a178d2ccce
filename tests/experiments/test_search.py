import itertools

import pytest

from benchmarks.bisect_simulation import SCENARIOS, figures
from crewtrace.experiments.search import Search, smallest_undoing


def test_the_simulation_meets_its_targets():
    assert figures(SCENARIOS[0], 300).meets_the_targets


def searched(edits, breakers):
    """Each case fails when all the edits of one of its sets are present."""

    def run(undone, cases, _fresh):
        return [(c, all(set(own) & undone for own in breakers[c])) for c in cases]

    search = Search(edits, run, usual_rate=1)
    assert search.find(list(breakers))
    return search, sorted(sorted(cause.edits) for cause in search.causes)


@pytest.mark.parametrize(("a", "b"), list(itertools.combinations((0, 2, 3, 6), 2)))
def test_two_culprits_are_told_from_a_pair(a, b):
    assert searched(7, {"x": [[a], [b]], "y": [[a], [b]]})[1] == [[a], [b]]
    apart = {f"case {n}": [[a if n % 2 else b]] for n in range(10)}
    assert searched(7, apart)[1] == [[a], [b]]
    search, causes = searched(7, {"x": [[a, b]]})
    assert (causes, len(smallest_undoing(search.causes))) == ([[a, b]], 1)


def test_a_culprit_of_one_case_among_many_is_found():
    breakers = {f"case {n}": [[40]] for n in range(30)} | {"rare": [[7]]}
    assert searched(60, breakers)[1] == [[7], [40]]


def test_cases_that_no_undoing_mends_are_set_apart():
    search, causes = searched(4, {"a": [[1]], "b": [[]], "c": [[1]], "d": [[]]})
    assert (causes, sorted(search.unexplained)) == ([[1]], ["b", "d"])


def test_a_case_that_always_fails_stays_out_of_a_culprits_evidence():
    search, _ = searched(4, {"a": [[1]], "b": [[]]})
    assert [(set(cause.edits), cause.cases) for cause in search.causes] == [({1}, ["a"])]
