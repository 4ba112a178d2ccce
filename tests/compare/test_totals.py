"""Bands on noise of many shapes, and on none."""

import math

import numpy
import pytest
from scipy import stats

from crewtrace.compare import bands, levels
from crewtrace.compare.bands import Figure
from crewtrace.evaluation.repeats import Look
from crewtrace.rules.quantity import Band
from tests.support.cli import crewtrace
from tests.support.judging import spending

BAND = Band(0.8, 1.2, "within 20% of baseline")
TOKENS, COUNTS = Figure(BAND), Figure(BAND, is_count=True)
LEVEL, _ = levels.of(1, False, None)
NOISES = {
    "heavy tails": lambda r, shape: numpy.exp(0.3 * r.standard_t(3, shape)),
    "a few wild cases": lambda r, shape: numpy.exp(
        r.choice([0.08, 1], (shape[0], 1), p=[0.85, 0.15]) * r.normal(size=shape)
    ),
    "rare loops": lambda r, shape: r.lognormal(0, 0.1, shape) * (1 + 5 * (r.rand(*shape) < 0.08)),
    "counts": lambda r, shape: r.poisson(4, shape),
    "counts near zero": lambda r, shape: r.poisson(0.3, shape),
    "counts in rare bursts": lambda r, shape: r.poisson(4, shape) * (r.rand(*shape) < 0.04),
    "counts that seldom move": lambda r, shape: 2 + (r.rand(*shape) < 0.15),
}


def compare(pairs, figure=TOKENS, **more):
    return bands.compare_paired({str(n): p for n, p in enumerate(pairs)}, figure, LEVEL, **more)


def fails(found):
    return found.is_confirmed or bool(found.outliers)


@pytest.mark.parametrize("noise", NOISES)
def test_noise_alone_seldom_fails(noise):
    random, figure = numpy.random.RandomState(0), COUNTS if "counts" in noise else TOKENS
    builds = [
        [(own[:old], own[old:]) for own in NOISES[noise](random, (cases, old + new)).tolist()]
        for cases in (3, 10, 30)
        for old, new in ((1, 1), (3, 1), (3, 3))
        for _ in range(40)
    ]
    assert sum(fails(compare(pairs, figure)) for pairs in builds) <= 0.02 * len(builds)


@pytest.mark.parametrize(
    ("others", "looping"),
    [
        ([([0] * 3, [0] * 3)], ([0] * 3, [1] * 3)),
        ([([2], [2])], ([2], [8])),
        ([([3, 4, 4], [4, 5, 3])], ([4, 4, 3], [15, 16, 16])),
    ],
)
def test_a_looping_case_stands_out_from_steady_counts(others, looping):
    pairs = [*(others[n % len(others)] for n in range(29)), looping]
    assert compare(pairs, COUNTS).outliers == ("29",)


@pytest.mark.parametrize(
    ("others", "odd"),
    [([([0], [0])], ([0], [3])), ([([2], [2])] * 4 + [([2], [3])], ([2], [20]))],
)
def test_one_odd_run_of_a_count_is_a_suspect_and_no_more(others, odd):
    found = compare([*(others[n % len(others)] for n in range(29)), odd], COUNTS)
    assert (fails(found), found.suspects) == (False, ("29",))


@pytest.mark.parametrize("runs", [(1, 1), (3, 1), (3, 3)])
@pytest.mark.parametrize(("times", "is_failure"), [(1.2, False), (1.21, True), (0.79, True)])
def test_a_noiseless_crew_is_judged_exactly(runs, times, is_failure):
    pairs = [([size] * runs[0], [size * times] * runs[1]) for size in (100, 900, 5000)]
    assert fails(compare(pairs)) == is_failure


def test_one_changed_case_of_a_noiseless_crew_fails_whatever_the_total():
    found = compare([([900], [900]), ([900], [900]), ([10], [13])])
    assert found.is_inside and found.outliers == ("2",)


def test_cases_that_spend_nothing_do_not_show_that_the_crew_is_noiseless():
    assert not fails(compare([([0], [0]), ([0], [0]), ([1000], [1300])]))


def test_a_total_that_a_few_runs_moved_has_a_wide_interval_and_promises_nothing(judge):
    usual = [900, 1000, 1100] * 10
    for experiment, sizes in (("old", usual), ("new", [*usual, 12_000])):
        judge.add(*(spending(size, case=None, experiment=experiment) for size in sizes * 2))
    [found] = judge("tokens: within 20% of baseline", baseline="old").comparisons
    assert found.verdict == "undecided" and found.interval[0] < 1
    assert found.message.endswith("not from the typical one. About 62 more runs may settle it")


def test_saving_names_a_scoped_band_and_gives_a_fall_as_a_fall(judge):
    judge.add(*(spending(size, case=case) for case in "abc" for size in (990, 1000, 1010)))
    rules = judge.rules("crew: support\ntokens: at most 20% below baseline")
    flags = "--store", judge.store, "-o", judge.folder / "b.json"
    said = crewtrace("baseline", "save", rules, *flags).stderr
    assert "tokens in 'rule 0': runs of a case differ by about 1%" in said
    assert "which is enough for 20%." in said


def test_saving_gives_no_figure_for_a_change_that_noise_would_always_hide(judge):
    judge.add(*(spending(size, case="a") for size in (10, 10_000, 300)))
    flags = "--store", judge.store, "-o", judge.folder / "b.json"
    said = crewtrace("baseline", "save", judge.rules("tokens: within 20% of baseline"), *flags)
    assert "With 1 run a case, this suite cannot tell a change from noise;" in said.stderr


def test_a_few_changed_cases_among_identical_ones_do_not_pass():
    found = compare([*[([1000], [1000])] * 7, *[([1000], [1500])] * 3])
    assert found.is_inside and found.suspects == ("7", "8", "9")


def test_with_one_run_a_side_the_test_is_the_paired_t_test_on_logarithms():
    old, new = [100, 220, 310, 95, 400], [190, 250, 520, 150, 470]
    found = compare([([a], [b]) for a, b in zip(old, new, strict=True)])
    assert found.p_value == pytest.approx(stats.ttest_rel(numpy.log(new), numpy.log(old)).pvalue)


def test_the_interval_holds_the_true_change_about_as_often_as_it_says():
    random, covered = numpy.random.RandomState(1), 0
    for _ in range(300):
        runs = random.lognormal(0, 0.3, (10, 6)) * random.lognormal(0, 0.7, (10, 1))
        low, high = compare([(own[:3].tolist(), (own[3:] * 1.3).tolist()) for own in runs]).interval
        covered += low <= 1.3 <= high
    assert 0.91 <= covered / 300 <= 0.99


def test_the_runs_that_an_undecided_asks_for_would_settle_it():
    def runs(middle, n):
        return [middle * math.exp(0.3 * (-1) ** k) for k in range(n)]

    more = compare([(runs(100, 8), runs(135, 2))] * 3).more_runs
    assert compare([(runs(100, 8 + more.baseline), runs(135, 3 + more.candidate))] * 3).is_confirmed


def test_at_the_last_look_one_freak_run_passes_and_frequent_loops_do_not():
    last, _ = levels.of(1, False, Look(12, is_last=True))
    usual = [900, 1000, 1100] * 4

    def with_loops(loops):
        pairs = {str(n): (usual, [9000 if n < loops else 1000, *usual[1:]]) for n in range(10)}
        pairs["0"] = (usual, [*usual[:-1], 40_000]) if loops == 1 else pairs["0"]
        return bands.compare_paired(pairs, TOKENS, last)

    assert with_loops(1).is_freak and not with_loops(1).more_runs
    assert not with_loops(8).is_freak and not with_loops(8).is_inside


def test_twins_cancel_the_noise_that_they_share():
    random = numpy.random.RandomState(2)
    shared = random.lognormal(0, 0.8, (4, 3))
    edited = shared * random.lognormal(0.3, 0.03, (4, 3))
    pairs = list(zip(shared.tolist(), edited.tolist(), strict=True))
    assert not compare(pairs).is_confirmed
    assert compare(pairs, twinned={"0", "1", "2", "3"}).is_confirmed


def test_twins_that_agree_do_not_show_that_the_crew_is_noiseless():
    pairs = [([900], [900]), ([800], [800]), ([700], [700]), ([100], [190])]
    found = compare(pairs, twinned={"0", "1", "2", "3"})
    assert (fails(found), found.suspects) == (False, ("3",))
