import pytest

from tests.support.judging import calling
from tests.support.traces import RunBuilder


def claim(route="pay", **labels):
    definition = {"methods": ["triage", "settle", "escalate"], "labels": ["pay", "refer"]}
    run = RunBuilder("Claims", kind="flow", definition=definition, **labels)
    with run.method("triage", route=route), run.crew("assessors"):
        with run.task("research", output="facts"), run.agent("Senior Researcher"), run.step():
            run.llm(1000, 0, model="gpt-4o-mini-2024-07-18")
            run.tool("search")
        with run.task("write", output="a kind letter"):
            with run.agent("Writer", output="curt"):
                run.llm(100, 0, model="openai/gpt-4o-mini")
            with run.agent("Writer", retry=True, output="a kind letter"):
                run.llm(100, 0)
        with run.task("audit", skipped=True):
            pass
    with run.method("settle" if route == "pay" else "escalate"):
        run.tool("notify")
    return run.finish(output=f"we {route}", state={"decision": route, "claim": {"amount": 40}})


HOLDING = [
    "task: research\ntokens: 1000\ncalls: search\nduration: 2s",
    "agent: writer\nnever_calls: search\ntokens: 200\nretries: 1\ncompletes: true",
    "agent: Writer\noutput: {contains: kind}",
    "task: [research, write]\nllm_calls: 3",
    "task: write\nagent: '*'\ntool_calls: 0",
    "crew: assessors\nonly_calls: search",
    "crew: claims\ncalls: notify\noutput: we pay",
    "visits: [triage, pay, research, Senior Researcher, assessors]",
    "never_visits: [refer, escalate, audit]",
    "state: {decision: pay, claim.amount: at most 40}",
    "models: gpt-4o-mini",
    "any: [{calls: refund}, {calls: notify}]",
    "not: {calls: refund}",
]
BROKEN = [
    "task: write\ncalls: search",
    "task: research\noutput: {contains: kind}",
    "visits: [pay, escalate]",
    "visits: audit",
    "never_visits: pay",
    "state: {claim.amount: at most 39}",
    "models: gpt-4o",
    "any: [{calls: refund}, {visits: refer}]",
    "not: {calls: notify, visits: pay}",
]


def test_scopes_paths_and_combinations(judge):
    results = judge.add(claim()).report(*HOLDING, *BROKEN).rules
    verdicts = dict(zip(HOLDING + BROKEN, (result.verdict for result in results), strict=True))
    assert verdicts == dict.fromkeys(HOLDING, "pass") | dict.fromkeys(BROKEN, "fail")
    assert all(result.violations for result in results[len(HOLDING) :])


def test_a_wrong_turn_is_shown(judge):
    [violation] = judge.add(claim())("visits: escalate").violations
    assert violation.message.endswith("went through triage -> pay, research, write, settle")


@pytest.mark.parametrize(
    "body",
    [
        "task: reserch\ncompletes: true",
        "crew: Clams\ncompletes: true",
        "never_visits: escalte",
        "not: {state: {decison: pay}}",
    ],
)
def test_a_misspelt_place_cannot_pass(judge, body):
    result = judge.add(claim())(body)
    assert result.verdict == "undecided" and "did you mean" in result.messages[0]


def test_scope_and_when_choose_the_runs(judge):
    judge.add(claim(), claim("refer"), calling("lookup"), calling(finish=False))
    when = judge("crew: Claims\nwhen: {output: {contains: refer}}\nvisits: escalate")
    assert (when.verdict, when.applied) == ("pass", 1)
    assert judge("crew: Claims\ntask: audit\ncompletes: true").verdict == "untriggered"


def test_a_condition_that_cannot_be_read_is_undecided_unless_the_rule_holds_anyway(judge):
    judge.add(RunBuilder().finish(output=None))
    condition = "when: {output: {contains: risk}}\n"
    assert judge.verdicts(condition + "calls: escalate", condition + "completes: true") == [
        "undecided",
        "untriggered",
    ]


@pytest.mark.parametrize(
    ("share", "verdict"),
    [
        ("in 80% of runs", "pass"),
        ("In 90 % of runs", "undecided"),
        ("in 91% of runs", "fail"),
        ("always", "fail"),
    ],
)
def test_holds_in_a_share_of_runs(judge, share, verdict):
    judge.add(*(calling("lookup") for _ in range(8)), calling(), calling(finish=False))
    assert judge(f"calls: lookup\nholds: {share}").verdict == verdict


def test_a_warning_keeps_its_verdict_and_never_blocks(judge):
    report = judge.add(calling()).report("calls: lookup\nseverity: warn", "completes: true")
    assert (report.verdict, report.rules[0].verdict) == ("pass", "fail")
