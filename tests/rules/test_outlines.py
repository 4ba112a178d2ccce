import json

from crewtrace.store.database import reading
from tests.support.judging import calling


def outlines(judge):
    with reading(judge.store) as db:
        return db.rows("SELECT outline, outline_digest FROM stored_runs ORDER BY start_ns")


def test_runs_that_differ_only_in_their_values_share_an_outline(judge):
    judge.add(*(calling(("find", {"id": n}), ("pay", {"id": n}), "mail") for n in (1, 2)))
    [(outline, _)] = set(outlines(judge))
    assert [call[:3] for call in json.loads(outline)] == [
        ["find", "ok", 1],
        ["pay", "ok", 1],
        ["mail", "ok", 2],
    ]


def test_runs_that_differ_in_order_outcome_or_repeats_are_judged_apart(judge):
    a, other_a = ("a", {"n": 1}), ("a", {"n": 2})
    judge.add(
        calling(a, other_a, "b"),
        calling("b", a, other_a),
        calling(a, a, "b"),
        calling(a, other_a, ("b", {}, {"outcome": "error"})),
        calling(),
    )
    assert len({digest for _, digest in outlines(judge)}) == 5
    report = judge.report("sequence: [a, b]", "identical_calls: at most 1", "tool_errors: 0")
    assert [rule.violated for rule in report.rules] == [3, 1, 1]


def test_a_tool_s_name_stays_text_in_an_outline(judge):
    name = 'say "hi"\\n", [1] ü'
    judge.add(calling(name))
    assert judge.verdicts(f"calls: {json.dumps(name)}", "only_calls: other") == ["pass", "fail"]


def test_a_run_in_two_traces_is_judged_as_one(judge):
    first, second = calling("look", "pay"), calling("pay")
    for span in second.spans:
        span["attributes"]["crewtrace.run.id"] = first.id
    judge.add(first, second)
    assert judge.verdicts("identical_calls: at most 1", "calls: look") == ["fail", "pass"]
