import json
import runpy
from pathlib import Path

import pytest

from crewtrace.suggest import sample
from crewtrace.suggest.miners.effects import effect_of
from tests.suggest.suggesting import Suggested
from tests.support.cli import crewtrace
from tests.support.judging import calling, spending
from tests.support.traces import RunBuilder, save

DECLARED = {"name": "support", "tools": {"get_order": {}, "issue_refund": {}, "wipe": {}}}
LOOKUP_FIRST = "issue_refund follows get_order with the same order_id"


def refund(n, looked_up=None, card=None, again=False, **labels):
    order, own_card = f"order-{n}", f"card-{n}"
    found = {"result": {"order_id": order, "payment": {"card": own_card}, "currency": "USD"}}
    pay = ("issue_refund", {"order_id": order, "card": card or own_card, "currency": "USD"})
    lookup = ("get_order", {"order_id": looked_up or order, "currency": "USD"}, found)
    labels = {"case": str(n), "inputs": {"text": f"Refund {order}, please."}} | labels
    return calling(lookup, *[pay] * (1 + again), definition=DECLARED, **labels)


@pytest.fixture
def suggest(tmp_path):
    return lambda runs, *options: Suggested(tmp_path, runs, *options)


def test_rules_are_ranked_and_each_catches_its_own_fault(suggest):
    found = suggest(refund(n) for n in range(8))
    assert list(found.rules)[:7] == [
        LOOKUP_FIRST,
        "every run calls get_order and issue_refund",
        "get_order takes its order_id from the inputs",
        "issue_refund takes its card from get_order",
        "issue_refund is not repeated for the same order_id",
        "no run calls wipe",
        "only known tools are called",
    ]
    assert {"card": {"from": "get_order.payment.card"}} in [b["args"] for b in found.having("args")]
    assert "currency" not in found.text  # a constant is equal everywhere by chance
    assert found.text.count("# Held in all 8 runs (8 cases).") == len(found.rules)
    assert found.check(strict=True).passed and not found.near_misses
    assert LOOKUP_FIRST in found.failed_by(refund(20, looked_up="order-21"))
    assert found.failed_by(refund(22, card="x")) == ["issue_refund takes its card from get_order"]
    assert found.failed_by(refund(23, again=True)) == [
        "issue_refund is not repeated for the same order_id"
    ]


def test_a_near_miss_names_the_run_that_breaks_it(suggest):
    bug = refund(99, looked_up="order-98")
    found = suggest([*(refund(n) for n in range(9)), bug])
    assert LOOKUP_FIRST in found.near_misses
    assert f"Held in 9 of 10 runs. Broken by {bug.id[:12]} (case 99)." in found.text


def test_one_bad_experiment_is_named_however_large_its_share(suggest):
    bad = [calling("issue_refund", case=str(n), experiment="edited") for n in range(6)]
    found = suggest([*(refund(n) for n in range(6)), *bad])
    assert "every run calls get_order" in found.near_misses
    assert "Broken only in experiment edited" in found.text
    assert "experiment edited breaks rules" in found.notes
    assert "every run calls get_order and issue_refund" in suggest([], "--experiment", "v1").rules


def test_implied_rules_are_dropped(suggest):
    def chain(n):
        steps = ((tool, {"id": f"x{n}"}) for tool in ("get_a", "create_b", "send_c"))
        return calling(*steps, case=str(n), inputs={"id": f"x{n}"})

    found = suggest(chain(n) for n in range(6))
    assert [name for name in found.rules if "follows" in name or "takes its" in name] == [
        "create_b follows get_a with the same id",
        "send_c follows create_b with the same id",
        "get_a takes its id from the inputs",
    ]


def test_a_chain_through_another_argument_implies_nothing(suggest):
    def chain(n):
        order, user = {"order": f"o{n}"}, {"user": f"u{n}"}
        calls = ("get_a", order | user), ("create_b", {"ref": f"o{n}"}), ("send_c", user)
        return calling(*calls, case=str(n))

    found = suggest(chain(n) for n in range(6))
    assert found.rules["create_b follows get_a with the same ref"]["preceded_by"]["same"] == {
        "ref": "order"
    }
    assert "send_c follows get_a with the same user" in found.rules


def test_few_runs_few_cases_and_the_order_of_lookups_make_no_rule(suggest):
    one_case = [refund(1) for _ in range(8)]
    rare = [calling(("get_a", {"id": n}), ("pay", {"id": n}), case=f"r{n}") for n in range(4)]
    reads = [calling(("get_b", {"id": n}), ("get_c", {"id": n}), case=f"l{n}") for n in range(20)]
    assert not suggest([*one_case, *rare, *reads]).having("each_call")


def test_one_case_alone_gives_rules_with_a_warning(suggest):
    found = suggest(refund(1) for _ in range(5))
    assert "fewer than 3 cases" in found.notes and not found.having("args")
    assert [body["preceded_by"] for body in found.having("preceded_by")] == ["get_order"]
    assert "every run calls get_order and issue_refund" in found.rules


def test_budgets_leave_headroom_and_never_punish_a_saving(suggest):
    runaway = spending(90_000, case="loop")
    found = suggest([*(spending(1000 + n, case=str(n)) for n in range(19)), runaway])
    assert found.having("tokens") == [{"tokens": "at most 200k"}]
    assert list(found.near_misses.values()) == [{"tokens": "at most 2500"}]
    assert found.failed_by(spending(1)) == found.failed_by(spending(100_000)) == []
    assert "a run uses at most 200k tokens" in found.failed_by(spending(200_001))


def test_output_fields_and_categories_but_no_personal_data(suggest):
    def answer(n, **changes):
        fields = {"decision": ["approve", "refer"][n % 2], "name": "Ann" + "a" * n} | changes
        text = json.dumps(fields | ({"note": "x"} if n < 3 else {}))
        return RunBuilder(case=str(n)).finish(output=f"```json\n{text}\n```")

    found = suggest(answer(n) for n in range(8))
    assert "Ann" not in found.text and "note" not in found.text
    assert found.failed_by(answer(1, decision="maybe")) == [
        "the output's decision is approve or refer"
    ]
    assert "the output has decision and name" in found.failed_by(RunBuilder().finish("Sorry."))


def test_flow_branches(suggest):
    def flow(n, risk, route):
        methods = {"name": "triage", "methods": ["assess", "escalate", "approve", "abort"]}
        run = RunBuilder("triage", str(n), definition=methods, kind="flow")
        with run.method("assess", route=route):
            run.llm()
        with run.method({"risky": "escalate", "safe": "approve"}[route]):
            run.tool("notify" if route == "risky" else "stamp")
        return run.finish(state={"risk": risk, "odd": bool(n % 2)})

    found = suggest(flow(n, *(("high", "risky") if n < 8 else ("low", "safe"))) for n in range(16))
    assert {
        "the risky branch visits escalate and calls notify",
        "every run goes through assess",
        "no run goes through abort",
    } <= found.rules.keys()
    assert "odd" not in found.text
    assert found.failed_by(flow(0, "high", "safe")) == [
        "a run whose risk is high takes the risky branch"
    ]


def test_each_crew_gets_its_own_rules(suggest):
    digests = [calling("search", name="digest", case=str(n)) for n in range(5)]
    found = suggest([*digests, *(refund(n) for n in range(5)), calling("x", name="rare")])
    assert found.rules["in digest, every run calls search"] == {"crew": "digest", "calls": "search"}
    assert {body["crew"] for body in found.rules.values()} == {"digest", "support"}
    assert "no rules for rare" in found.notes and found.check().passed


def test_missing_content_and_usage_give_no_rule_and_a_note(suggest):
    def blind(n):
        run = RunBuilder(case=str(n))
        run.llm(input_tokens=None if n == 0 else 100)
        run.tool("get_order", None, result=None)
        run.tool("issue_refund", None, result=None)
        return run.finish(output=None)

    found = suggest(blind(n) for n in range(6))
    assert not any(found.having(key) for key in ("tokens", "cost", "args", "identical_calls"))
    assert "issue_refund follows get_order" in found.rules and found.check().passed
    assert "CREWTRACE_CONTENT" in found.notes and "no token counts" in found.notes


def test_a_killed_run_supports_nothing_but_can_break_a_rule(suggest):
    killed = calling("wipe", finish=False)
    found = suggest([*(refund(n) for n in range(9)), killed])
    assert "1 incomplete run" in found.notes and "Suggested from 9 runs" in found.text
    assert {"every run completes", "no run calls wipe"} <= found.near_misses.keys()
    assert not any(rule.violated for rule in found.check().rules)


def test_secrets_and_long_names_are_never_printed(suggest):
    secret, essay = "sk-proj-" + "a1B2" * 10, "word " * 100

    def run(n):
        arguments = {essay: f"v{n}", "id": f"i{n}"}
        calls = ("get_a", arguments), ("pay", arguments | {"id": "x", "token": secret}), essay
        return calling(*calls, *["odd"] * (n == 0) * 3, case=f"{secret} {essay}{n}")

    found = suggest(run(n) for n in range(10))
    assert found.near_misses and found.check().passed
    assert "a1B2" not in found.text + found.notes and "word " * 10 not in found.text


def test_a_large_store_is_bounded_and_says_so(suggest, monkeypatch):
    monkeypatch.setattr(sample, "MOST_RUNS", 7)
    old = [calling("old", case=str(n)) for n in range(3)]
    found = suggest([*old, *(refund(n) for n in range(6)), calling(*["loop"] * 301)])
    assert "read the newest 6 of 10 runs" in found.notes and "over 300 tool calls" in found.notes
    assert LOOKUP_FIRST in found.rules and "old" not in found.text


def test_no_runs_or_too_few_is_a_message_and_no_file(tmp_path):
    def message(*options):
        result = crewtrace("suggest", "--store", tmp_path / "store", *options)
        assert (result.code, result.stdout) == (3, "")
        return result.stderr

    assert "there is no store" in message()
    save(tmp_path / "store", refund(1), refund(2), calling(finish=False))
    assert "it takes 5 finished runs of one crew, and the selection has 2" in message()
    assert "nothing matches: runs of experiment v9" in message("--experiment", "v9")


@pytest.mark.parametrize(
    ("tool", "effect"),
    [
        ("get_refund", "reads"),
        ("Refund Lookup", "reads"),
        ("delete_history", "changes"),
        ("crm.UpdateContact", "changes"),
        ("risk_score", "unknown"),
    ],
)
def test_a_tools_effect_is_guessed_from_its_name(tool, effect):
    assert effect_of(tool) == effect


def test_the_holdout_benchmark_counts_a_rule_that_breaks(tmp_path, monkeypatch, capsys):
    runs = [refund(n, experiment=name) for name in "ab" for n in range(5)]
    runs.append(refund(9, card="x", experiment="b"))
    traces = tmp_path / "traces.jsonl"
    traces.write_text("\n".join(json.dumps(run.request()) for run in runs))
    script = Path(__file__).parents[2] / "benchmarks/suggest_holdout.py"
    monkeypatch.setattr("sys.argv", [script.name, str(traces)])
    assert runpy.run_path(str(script))["main"]() == 0
    printed = capsys.readouterr().out
    assert "fail: issue_refund takes its card from get_order (1 of 6)" in printed
    assert printed.count("fail:") == 1


def test_a_resumed_run_is_mined_whole_and_a_waiting_one_not_at_all(tmp_path):
    def paused(n):
        lookup = ("get_order", {"order_id": f"order-{n}"})
        return calling(lookup, case=str(n), paused=True, finish=False).finish(None)

    firsts = list(map(paused, range(9)))
    ends = [
        calling(("issue_refund", {"order_id": f"order-{n}"}), case=str(n), continues=firsts[n])
        for n in range(8)
    ]
    whole = Suggested(tmp_path, [*firsts, *ends])
    assert LOOKUP_FIRST in whole.rules and "1 incomplete run" in whole.notes
    assert whole.having("tokens") == [{"tokens": "at most 1k"}]
    assert Suggested(tmp_path, [], "--last", "8").rules == whole.rules
