from datetime import datetime, timedelta, timezone

import pytest

from crewtrace.cli.options import selection
from crewtrace.errors import CrewtraceError
from crewtrace.store.database import reading
from crewtrace.store.selection import Selection
from tests.support.traces import RunBuilder, save

ODD = "it's 100%_; --"


def day(number, hour=0, minute=0):
    return datetime(2025, 2, number, hour, minute, tzinfo=timezone.utc)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("selection") / "store"
    labels = [("support", "a", "v1"), ("support", "b", "v1"), ("billing", "a", "v2")]
    labels += [("support", ODD, None)]
    runs = [
        RunBuilder(*label, started=day(number), run_id=f"a{number}".ljust(32, "f"))
        for number, label in enumerate(labels, start=1)
    ]
    for run in runs:
        run.llm()
    save(folder, *(run.finish() for run in runs))
    return folder


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [
        (Selection(), "1234"),
        (Selection(experiments=("v1", "v2")), "123"),
        (Selection(experiments=("v1",), cases=("a",)), "1"),
        (Selection(crews=("billing",)), "3"),
        (Selection(cases=(ODD,)), "4"),
        (Selection(cases=("%",)), ""),
        (Selection(runs=("a1", "a3ff")), "13"),
        (Selection(runs=("ff",)), ""),
        (Selection(runs=("a1", *(f"a{n}".ljust(32, "f") for n in range(3, 5_000)))), "134"),
        (Selection(since=day(3)), "34"),
        (Selection(since=day(3) + timedelta(microseconds=1)), "4"),
        (Selection(since=datetime(1, 1, 1)), "1234"),
        (Selection(since=datetime(9999, 1, 1)), ""),
        (Selection(last=2), "34"),
        (Selection(experiments=("v1",), last=1), "2"),
        (Selection(without_experiments=("v1",)), "34"),
    ],
)
def test_a_selection_finds_exactly_its_runs(store, chosen, expected):
    with reading(store) as db:
        rows = db.rows(f"SELECT run_id FROM ({chosen.sql()}) AS selected ORDER BY 1")
    assert "".join(run_id[1] for (run_id,) in rows) == expected


def test_a_selection_describes_itself():
    assert Selection().describe() == "all runs"
    chosen = Selection(experiments=("v2",), cases=("a", "b"), since=day(7), last=5)
    assert chosen.describe() == (
        "the last 5 runs of experiment v2, cases a, b since 2025-02-07 00:00:00 UTC"
    )


@pytest.mark.parametrize(
    ("typed", "minutes"),
    [("2h", 120), ("7d", 10_080), ("30 min", 30), (" 1.5 Hours ago", 90), ("1h 30m", 90)],
)
def test_since_takes_an_age(typed, minutes):
    before = datetime.now(timezone.utc)
    now = selection(since=typed).since + timedelta(minutes=minutes)
    assert before <= now <= datetime.now(timezone.utc)


@pytest.mark.parametrize(
    ("typed", "moment"),
    [
        ("2025-02-07", day(7)),
        ("2025/2/7", day(7)),
        ("2025-02-07 14:30", day(7, 14, 30)),
        ("2025-02-07T14:30:00Z", day(7, 14, 30)),
        ("2025-02-07 14:30:00 UTC", day(7, 14, 30)),
        ("2025-02-07 14:30:00+00", day(7, 14, 30)),
        ("2025-02-07T14:30:00.000+02:00", day(7, 12, 30)),
    ],
)
def test_since_takes_a_date_with_the_year_first(typed, moment):
    assert selection(since=typed).since == moment


@pytest.mark.parametrize("typed", ["01/02/2025", "1.2.25", "01-02-2025 10:00"])
def test_since_refuses_a_date_that_reads_two_ways(typed):
    with pytest.raises(CrewtraceError, match=f"'{typed}' is ambiguous"):
        selection(since=typed)


@pytest.mark.parametrize("typed", ["", "5", "2 moons", "2025-02-30", "-2h", "9" * 20 + "d"])
def test_since_refuses_anything_else(typed):
    with pytest.raises(CrewtraceError, match="Give an age"):
        selection(since=typed)


def test_a_run_id_may_be_in_capitals_but_not_empty():
    assert selection(run=[" A1F "]).runs == ("a1f",)
    with pytest.raises(CrewtraceError, match="not a run id"):
        selection(run=[""])
