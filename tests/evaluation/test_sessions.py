"""Rules over a session's runs, and over the parts of a run that was paused or restored."""

import random
from datetime import datetime, timedelta, timezone
from itertools import pairwise

import pytest

from crewtrace.compare import baseline_file
from crewtrace.evaluation import run_verdicts
from crewtrace.rules import groups
from crewtrace.rules.judge_inputs import judge_inputs
from crewtrace.rules.judge_question import NoJudge
from crewtrace.rules.judge_settings import JudgeSettings
from crewtrace.rules.loader import load
from crewtrace.rules.plan import Plan
from crewtrace.rules.scope import NameCheck, Scope
from crewtrace.rules.vocabulary import StoredVocabulary
from crewtrace.store.database import reading
from crewtrace.store.selection import Selection
from tests.support.cli import crewtrace
from tests.support.clickhouse_server import embedded_store, emptied  # noqa: F401
from tests.support.judging import calling, spending
from tests.support.traces import RunBuilder

LOOKUP, REFUND = ("lookup", {"order": "A"}), ("refund", {"order": "A"})
FOLLOWS = "each_call: refund\npreceded_by: {tool: lookup, same: order}"
ONCE = "calls: {tool: refund, times: at most 1}"


@pytest.fixture(params=["duckdb", "clickhouse"])
def both(judge, request):
    if request.param == "clickhouse":
        judge.store = emptied(request.getfixturevalue("embedded_store"))
    return judge


def by_session(body):
    return f"{body}\nper: session"


def blamed(result):
    return [each.run_id for each in result.violations]


def test_a_rule_sees_earlier_turns_and_names_the_turn_that_broke_it(both):
    turns = [calling(*calls, session="s") for calls in ([LOOKUP], [REFUND], [REFUND], [])]
    other, alone = calling(REFUND, session="t"), calling(LOOKUP, REFUND)
    both.add(*turns, other, alone)
    limit = "tokens: at most 500"
    rules = both.report(*map(by_session, (FOLLOWS, ONCE, limit)), ONCE).rules
    assert [blamed(each) for each in rules] == [[other.id], [turns[2].id], [turns[2].id], []]
    assert [(each.applied, each.per) for each in rules[1::2]] == [(3, "session"), (6, "run")]
    [second] = rules[1].violations
    assert (second.trace_id, second.step) == (turns[2].id, 1)
    assert second.span_id in {span["spanId"] for span in turns[2].spans}


def test_a_crew_scope_goes_by_each_turns_own_crew(both):
    turns = [calling(REFUND, session="s", name=name) for name in ("billing", "desk")]
    both.add(*turns)
    rules = both.report(*(by_session(f"never_calls: refund\ncrew: {n}") for n in ("b*", "desk")))
    assert [blamed(each) for each in rules.rules] == [[turn.id] for turn in turns]


def test_a_selected_run_brings_its_whole_session_but_not_the_baselines(judge):
    turns = [
        calling(call, session="s", experiment=name) for call, name in [(LOOKUP, "a"), (REFUND, "b")]
    ]
    judge.add(*turns)
    assert judge(by_session(FOLLOWS), last=1).verdict == "pass"
    assert judge(by_session(FOLLOWS), baseline="a").verdict == "undecided"


def test_a_session_is_judged_as_its_calls_would_be_in_one_run(judge):
    rng, ids = random.Random(0), {}
    for number in range(25):
        calls = [
            (rng.choice(["lookup", "refund", "notify"]), {"order": rng.choice("AB")})
            for _ in range(rng.randrange(1, 6))
        ]
        cuts = [0, *sorted(rng.choices(range(len(calls) + 1), k=2)), len(calls)]
        turns = [
            calling(*calls[start:end], session=str(number), case=str(number), experiment="turns")
            for start, end in pairwise(cuts)
        ]
        ids[number] = [*turns, calling(*calls, case=str(number), experiment="whole")]
    judge.add(*(run for runs in ids.values() for run in runs))
    bodies = [
        *(FOLLOWS, ONCE, "calls: notify", "never_calls: notify", "identical_calls: at most 1"),
        "each_call: refund\nfollowed_by: {tool: notify, same: order}",
        "each_call: lookup\nnever_after: refund",
        "sequence: [lookup, refund]",
        "tool_calls: at most 3",
        "agent: Clerk\ncalls: {tool: lookup, times: 1}",
        "when: {calls: refund}\nnot: {calls: notify}",
    ]
    split = judge.report(*map(by_session, bodies), experiment="turns").rules
    whole = judge.report(*bodies, experiment="whole").rules
    for body, ours, theirs in zip(bodies, split, whole, strict=True):
        assert 0 < theirs.violated < 25, body
        assert {v.case for v in ours.violations} == {v.case for v in theirs.violations}, body
        assert (ours.applied, ours.undecided) == (theirs.applied, theirs.undecided), body


def test_every_turns_answer_and_ending_count_and_only_earlier_inputs_do(both):
    first = calling(REFUND, session="s", inputs={"message": "hi"}, finish=False).finish("rude")
    both.add(first, calling(REFUND, session="s", inputs={"message": "order A"}))
    crashed = calling(session="t", finish=False).finish(error="ValueError: no")
    both.add(crashed, calling(session="t"))
    given = "each_call: refund\nargs: {order: {from: inputs}}"
    query = "sql: SELECT run_id FROM runs WHERE output = 'rude'"
    rules = both.report(*map(by_session, (given, "completes: true", query))).rules
    assert [blamed(each) for each in rules] == [[first.id], [crashed.id], [first.id]]
    assert blamed(both(by_session("output: {equals: done}"), session="s")) == [first.id]


def test_time_between_turns_counts_toward_no_limit(judge):
    judge.add(spending(1, session="s"), spending(1, session="s"))
    limits = ("duration: at most 2s", "duration: at most 1.5s")
    assert judge.verdicts(*map(by_session, limits)) == ["pass", "fail"]


def test_a_turn_that_is_still_going_leaves_a_ban_open(judge):
    judge.add(calling(REFUND, session="s", finish=False), calling(session="s"))
    assert judge.verdicts(by_session(ONCE), by_session("completes: true"))[0] == "undecided"
    assert judge(by_session("completes: true")).verdict != "pass"


def test_a_session_that_retention_has_cut_is_undecided_where_that_matters(both):
    now = datetime.now(timezone.utc)
    both.add(calling(LOOKUP, REFUND, session="s", started=now - timedelta(days=9)))
    both.add(calling(REFUND, session="s", started=now))
    try:
        assert crewtrace("prune", "--store", both.store, "--older-than", "2d").code == 0
        bodies = (ONCE, FOLLOWS, "completes: true", "calls: refund", "never_calls: refund")
        rules = both.report(*map(by_session, bodies)).rules
    finally:
        crewtrace("prune", "--store", both.store, "--older-than", "3000w")
    assert [each.verdict for each in rules] == [*["undecided"] * 3, "pass", "fail"]
    assert "earlier runs of this session" in rules[0].doubts[0].message


def test_a_paused_run_waits_and_is_then_judged_with_its_continuation(both):
    paused = calling(LOOKUP, paused=True, finish=False, inputs={"order": "A"}).finish(None)
    both.add(paused)
    bodies = (FOLLOWS, "calls: refund", "output: {equals: done}", "completes: true", ONCE)
    waiting = both.report(*bodies).rules
    assert {each.verdict for each in waiting} == {"undecided"}
    assert "waiting for a person" in waiting[1].doubts[0].message

    def shown():
        rows = crewtrace("runs", "--store", both.store, "--format", "json").json()
        listed = crewtrace("runs", "--store", both.store).stdout
        return [(row["status"], row["waiting"]) for row in rows], listed.count("waiting")

    assert shown() == ([("ok", True)], 1)
    both.add(calling(REFUND, continues=paused))
    assert shown() == ([("ok", False)] * 2, 0)
    for selected in ({}, {"run": paused.id}, {"last": 1}):
        assert both.verdicts(*bodies, **selected) == ["pass"] * 5


def test_a_restored_run_answers_for_what_the_killed_one_did(judge):
    killed = calling(LOOKUP, REFUND, finish=False)
    restored = calling(REFUND, continues=killed)
    rules = judge.add(killed, restored).report(FOLLOWS, "completes: true", ONCE).rules
    assert [each.verdict for each in rules] == ["pass", "pass", "fail"]
    assert blamed(rules[2]) == [restored.id]


def test_a_continuation_without_its_start_is_undecided(judge):
    judge.add(calling(REFUND, continues=calling(LOOKUP)))
    assert judge.verdicts(FOLLOWS, ONCE) == ["undecided"] * 2


def test_the_live_check_blames_one_turn_and_looks_again_at_earlier_ones(judge):
    turns = [calling(*calls, session="s") for calls in ([REFUND], [REFUND], [])]
    judge.add(*turns, calling(session="t"))
    rules = load([judge.rules(by_session(ONCE))])
    with reading(judge.store) as db:
        run_ids = run_verdicts.with_company(db, rules, [turns[2].id])
        found = run_verdicts.of_runs(db, rules, run_ids, NoJudge())
    assert [(each.run_id, each.verdict) for each in found] == [
        (turn.id, verdict) for turn, verdict in zip(turns, ("pass", "fail", "pass"), strict=True)
    ]


def test_a_band_compares_whole_sessions(judge):
    for experiment, sizes in (("old", (500, 500)), ("new", (400, 400, 400, 400))):
        judge.add(*(spending(n, session=experiment, experiment=experiment) for n in sizes))
    [found] = judge(by_session("tokens: within 20% of baseline"), baseline="old").comparisons
    assert (found.verdict, found.baseline, found.candidate) == ("fail", 1000, 1600)


def test_a_rule_can_be_scoped_by_metadata(both):
    pro = calling(REFUND, metadata={"plan": "pro", "beta": True, "a/b": 3})
    both.add(pro, calling(REFUND, metadata={"plan": "free"}), calling(REFUND))
    scopes = ("{plan: pro}", "{beta: true, a/b: 3}", "{plan: [pro, free]}", "{plan: gold}")
    typos = ("{plann: pro}", "{plan: Pro}")
    rules = both.report(*(f"metadata: {s}\nnever_calls: refund" for s in (*scopes, *typos))).rules
    assert [each.violated for each in rules[:4]] == [1, 1, 2, 0]
    assert [each.verdict for each in rules[3:]] == ["untriggered", "undecided", "undecided"]


def answering(*outputs, session="s"):
    return [
        calling(session=session, finish=False, kind="flow").finish(o, state={"said": o})
        for o in outputs
    ]


def test_under_not_and_when_one_turns_answer_or_state_is_enough(both):
    turns = answering("hi", "as an AI", "bye")
    both.add(*turns, *answering("hi", "bye", session="t"), calling(session="u", finish=False))
    said = "{output: {contains: as an AI}}"
    bodies = (f"not: {said}", f"not: {said}\ncrew: support", "not: {state: {said: as an AI}}")
    *bans, triggered = both.report(
        *map(by_session, (*bodies, f"when: {said}\ncalls: notify"))
    ).rules
    assert [(blamed(each), each.undecided) for each in bans] == [([turns[1].id], 1)] * 3
    assert (triggered.violated, triggered.undecided, triggered.applied) == (1, 1, 2)


def test_a_violation_with_no_step_names_the_turn_that_broke_it(both):
    both.file("def calm(run):\n    return len(run.tool_calls) < 2", "checks.py")
    turns = [calling(*calls, session="s") for calls in ([LOOKUP], [REFUND], *[[]] * 4, [LOOKUP])]
    first = [calling(*calls, session="t") for calls in ([LOOKUP, REFUND], [])]
    both.add(*turns, *first)
    bodies = ("python: checks.py:calm", "not: {sequence: [lookup, refund]}", "duration: at most 4s")
    for result in both.report(*map(by_session, bodies)).rules:
        assert blamed(result) == [turns[1].id, first[0].id]
    assert blamed(both(by_session("duration: at most 7.5s"))) == [turns[3].id]


def test_a_crash_or_a_thumbs_down_is_its_own_turns(judge):
    crashed = calling(session="s", finish=False).finish(error="ValueError: no")
    judge.add(crashed, calling((*LOOKUP, {"outcome": "error"}), session="s"))
    given = crewtrace("score", crashed.id, "thumbs", "0", "--store", judge.store)
    assert given.code == 0, given.stderr
    bodies = ("completes: true", "completes: true\ncrew: support", "score: {thumbs: yes}")
    rules = judge.report(*map(by_session, bodies)).rules
    assert [blamed(each) for each in rules] == [[crashed.id]] * 3


def test_what_a_finished_turn_broke_stays_broken_whatever_becomes_of_later_ones(both):
    broke = calling(REFUND, session="s")
    both.add(broke, calling(session="s", finish=False))
    both.add(calling(session="t", finish=False), calling(REFUND, session="t"))
    both.add(waiting := calling(REFUND, paused=True, finish=False).finish(None))
    origin = "each_call: refund\nargs: {order: {from: lookup}}"
    for result in both.report(*map(by_session, (FOLLOWS, origin))).rules:
        assert (blamed(result), result.undecided) == ([broke.id, waiting.id], 1)
    assert both(by_session("each_call: refund\nfollowed_by: lookup")).undecided == 3


def test_a_pause_has_no_final_state_and_no_answer_even_for_a_rule_about_its_flow(both):
    paused = calling(kind="flow", paused=True, finish=False).finish(None, state={"step": "asked"})
    both.add(paused)
    bodies = ("state: {step: paid}", "crew: support\noutput: done", "not: {completes: false}")
    assert both.verdicts(*bodies) == ["undecided"] * 3
    both.add(calling(kind="flow", continues=paused, finish=False).finish(state={"step": "paid"}))
    assert crewtrace("score", paused.id, "thumbs", "1", "--store", both.store).code == 0
    assert both.verdicts(*bodies, "crew: support\nscore: {thumbs: yes}") == ["pass"] * 4


def test_a_lost_turn_may_have_had_the_metadata(judge):
    judge.add(calling(metadata={"plan": "pro"}), calling(REFUND, continues=calling()))
    assert judge("metadata: {plan: pro}\nnever_calls: refund").verdict == "undecided"


def test_a_baseline_profiles_a_resumed_run_as_one(judge):
    paused = calling(LOOKUP, paused=True)
    judge.add(paused, calling(REFUND, continues=paused))
    path = judge.folder / "base.json"
    rules = judge.rules("completes: true")
    saved = crewtrace("baseline", "save", rules, "-o", path, "--store", judge.store)
    assert saved.code == 0, saved.stderr
    found = baseline_file.read(path).profile.cases["a"]
    assert (found.sequences, found.tokens["agent"]) == ((("lookup", "refund"),), {"Clerk": 480})


def test_a_scoped_judge_is_shown_each_answer_with_its_own_turn(judge):
    for word in ("first", "second"):
        run = RunBuilder(session="s", inputs={"message": f"{word} question"})
        with run.task("reply", output=f"{word} answer"):
            run.llm()
        judge.add(run.finish(f"{word} answer"))
    with reading(judge.store) as db:
        plan = groups.grouped(Plan.of(db, Selection()), "session")
        scope = Scope(plan, StoredVocabulary(plan.members), NameCheck(()), {"task": ["reply"]})
        [(_, found)] = judge_inputs(scope, JudgeSettings(rubric="tone"))
    shown = [dict(each.sections()) for each in found]
    assert [(each["INPUTS"], each["OUTPUT"], "EARLIER TURN 1" in each) for each in shown] == [
        ("message: first question", "first answer", False),
        ("message: second question", "second answer", True),
    ]
