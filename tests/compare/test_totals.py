"""Bands on small counts, where logarithms alone would see an outlier in every build."""

import numpy
import pytest

from crewtrace.compare import bands
from crewtrace.rules.quantity import Band

BAND = Band(0.8, 1.2, "within 20% of baseline")


@pytest.mark.parametrize("repeats", [1, 3])
@pytest.mark.parametrize("usual", [0.3, 4])
def test_counts_that_vary_by_chance_seldom_make_an_outlier(usual, repeats):
    draws = numpy.random.RandomState(0).poisson(usual, (200, 30, 2, repeats)).tolist()
    builds = [bands.compare_paired(dict(enumerate(build)), BAND) for build in draws]
    assert sum(bool(build.outliers) for build in builds) <= 4


@pytest.mark.parametrize(
    ("others", "looping"),
    [
        ([([0], [0])], ([0], [3])),
        ([([2], [2])], ([2], [8])),
        ([([2], [2])] * 4 + [([2], [3])], ([2], [8])),
        ([([3, 4, 4], [4, 5, 3])], ([4, 4, 3], [15, 16, 16])),
    ],
)
def test_a_looping_case_stands_out_from_steady_counts(others, looping):
    pairs = {str(n): others[n % len(others)] for n in range(29)} | {"loop": looping}
    assert bands.compare_paired(pairs, BAND).outliers == ("loop",)
