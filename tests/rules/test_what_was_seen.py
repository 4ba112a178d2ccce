"""Rules on aliases, hosted tools, embeddings and cut answers, and on runs seen in part."""

import pytest

from crewtrace import conventions as names
from tests.support.cli import crewtrace
from tests.support.judging import calling
from tests.support.traces import RunBuilder


def served(tool, server, arguments=None):
    return tool, arguments or {}, {"attributes": {names.TOOL_ALIAS: f"{server}_{tool}"}}


def test_an_mcp_tool_answers_to_both_its_names(judge):
    judge.add(calling(served("search", "docs"), served("delete_order", "orders"), "reply"))
    banned = ("delete_order", "delete_*", "orders_delete_order", "orders_*")
    assert judge.verdicts(*(f"never_calls: {name}" for name in banned)) == ["fail"] * 4
    assert (
        judge.verdicts(
            "only_calls: [docs_search, delete_order, reply]",
            "sequence: {exact: [docs_search, delete_order, reply]}",
            "each_call: orders_delete_order\npreceded_by: search",
        )
        == ["pass"] * 3
    )
    assert "did you mean 'docs_search'" in judge("never_calls: docs_serach").messages[0]


def test_an_alias_whose_secret_was_redacted_still_answers_to_crewais_name(judge):
    judge.add(calling(served("wipe", "srv_token_[REDACTED]")))
    banned = ("srv_token_zq8v_n3k_wipe", "srv_*_wipe", "srv_token_zq8v_n3k_restore")
    assert judge.verdicts(*(f"never_calls: {name}" for name in banned)) == ["fail", "fail", "pass"]


def test_an_alias_tells_two_servers_namesakes_apart(judge):
    judge.add(calling(served("search", "docs"), served("search", "web")))
    assert judge.verdicts(
        "only_calls: docs_search",
        "calls: {tool: docs_search, times: 1}",
        "calls: {tool: search, times: 2}",
        "sequence: {in_order: [web_search, docs_search]}",
        "identical_calls: at most 1",
    ) == ["fail", "pass", "pass", "fail", "pass"]


def test_a_baseline_that_knows_crewais_name_shows_no_change_of_tool(judge):
    before = calling("orders_status", "pay", case="a", experiment="main")
    after = calling(served("status", "orders"), "refund", case="a", experiment="new")
    judge.add(before, after)
    [fork] = judge.report("calls: pay", baseline="main").changes.departures
    assert (fork.after, fork.baseline, fork.candidate) == (("status",), "pay", "refund")


RULES = {
    "completes: true": {"crew", "flow"},
    "never_calls: wipe": {"crew", "flow", "tool"},
    "task: review\nnever_calls: wipe": {"crew", "flow", "task"},
    "agent: Clerk\ntokens: at most 1k": {"crew", "flow", "llm", "agent"},
    "never_visits: escalate": {"crew", "flow", "method", "task", "agent"},
    "retries: 0": {"crew", "flow", "task", "agent"},
    "steps: at most 9": {"crew", "flow", "llm", "step"},
    "cost: at most $1": {"crew", "flow", "llm", "embedding"},
    "sql: select run_id from spans where kind = 'x'": set(names.KINDS),
}


@pytest.mark.parametrize("kind", names.KINDS)
def test_exactly_the_rules_that_need_a_missing_kind_are_undecided(judge, kind):
    judge.add(calling("lookup", finish=False).finish(blind=kind))
    results = judge.report(*RULES).rules
    assert [each.verdict == "undecided" for each in results] == [kind in n for n in RULES.values()]
    assert all("unrecorded" in each.doubts[0].message for each in results if each.undecided)


def test_embeddings_and_hosted_tools_are_in_a_scopes_cost_and_not_its_tokens(judge):
    def run(hosted_cost):
        run = RunBuilder()
        with run.agent("Clerk"):
            run.llm(100, 20, cost=0.25)
            embedded = {names.INPUT_TOKENS: 5000, names.COST_USD: 0.25}
            with run.span("embedding", "in-house", attributes=embedded):
                pass
            run.tool("sandbox", attributes={names.TOOL_HOSTED: True, names.COST_USD: hosted_cost})
        return run.finish()

    bodies = ("tokens: 120", "llm_calls: 1", "cost: at most $0.75", "cost: at most $0.49")
    bodies += tuple(f"agent: Clerk\n{body}" for body in bodies)
    assert judge.add(run(0.25)).verdicts(*bodies) == ["pass", "pass", "pass", "fail"] * 2
    assert judge.add(run(None)).verdicts(*bodies) == ["pass", "pass", "undecided", "fail"] * 2


def ending(*reasons):
    run = RunBuilder()
    for reason in reasons:
        run.llm(attributes={names.FINISH_REASONS: reason and [reason]})
    return run.finish()


@pytest.mark.parametrize(
    ("reason", "happened", "mark"),
    [
        *((each, "was cut at", "cut at the token limit") for each in ("length", "MAX_TOKENS")),
        *((each, "was filtered", "filtered") for each in ("SAFETY", "guardrail_intervened")),
    ],
)
def test_an_answer_that_ended_early_is_shown_noted_and_can_be_forbidden(
    judge, reason, happened, mark
):
    judge.add(ending("tool_use", reason, None))
    report = judge.report("completes: true")
    assert report.passed and happened in report.messages[0]
    assert happened in judge("incomplete_answers: 0").violations[0].message
    assert f"gpt-4o-mini {mark}" in crewtrace("show", "last", "--store", judge.store).stdout
    for form in ("text", "markdown", "html", "junit", "json"):
        shown = crewtrace(
            "check", judge.rules("completes: true"), "--store", judge.store, "--format", form
        )
        assert happened in " ".join(shown.stdout.split()), form


def test_an_answer_that_does_not_say_why_it_ended_is_undecided(judge):
    assert judge.add(ending("end_turn", "STOP")).verdicts("incomplete_answers: 0") == ["pass"]
    assert judge.add(ending("stop", None)).verdicts("incomplete_answers: 0") == ["undecided"]
