"""Rules and traces that could pass by accident, or end in a traceback."""

import json

import duckdb
import pytest

from crewtrace.rules.assertions import escape
from tests.support.judging import calling
from tests.support.traces import RunBuilder


def answering(output, **more):
    return RunBuilder().finish(output=output, **more)


def test_every_spelling_of_a_limit_is_a_limit_on_an_argument(judge):
    judge.add(calling(("refund", {"amount": 2000, "note": "over 100 people"})))
    limits = ["more than 1000", "Over $1k", "no less than 2000", "exactly 2000", "under 5000"]
    bodies = [f"never_calls: {{tool: refund, args: {{amount: {limit}}}}}" for limit in limits]
    assert judge.verdicts(*bodies) == ["fail"] * len(limits)
    assert judge("calls: {tool: refund, args: {note: over 100 people}}").verdict == "pass"


def test_a_field_inside_a_redacted_mapping_is_unknown(judge):
    judge.add(calling(("login", {"credentials": "[REDACTED]", "host": "a"})))
    forbidden = ["credentials.user: root", "credentials: {user: root}", "port: 22"]
    bodies = [f"never_calls: {{tool: login, args: {{{each}}}}}" for each in forbidden]
    assert judge.verdicts(*bodies) == ["undecided", "undecided", "pass"]


def test_a_redaction_mark_is_not_the_crews_text(judge):
    judge.file("def clean(run):\n    return 'sk-' not in run.output", "checks.py")
    judge.add(answering('{"key": "[REDACTED]"}'))
    assert set(
        judge.verdicts(
            "output: {contains: redacted}",
            "output: {schema: {properties: {key: {maxLength: 12}}}}",
            "python: checks.py:clean",
            "sql: select run_id from runs where output like '%sk-%'",
        )
    ) == {"undecided"}


def test_half_an_id_before_a_cut_is_no_source(judge):
    lookup = ("lookup", {}, {"result": "found P-12…[cut]", "cut": "result"})
    judge.add(calling(lookup, ("refund", {"id": "P-12"})))
    assert judge("each_call: refund\nargs: {id: {from: lookup}}").verdict == "undecided"


def test_a_scope_whose_agent_gave_nothing_there_cannot_pass(judge):
    run = RunBuilder()
    with run.agent("Boss", output="x"), run.crew("inner"), run.task("dig", output="x"):
        run.llm()
    bodies = ["output: {contains: gold}", "duration: at most 1ms"]
    verdicts = judge.add(run.finish()).verdicts(*(f"task: dig\nagent: Boss\n{b}" for b in bodies))
    assert verdicts == ["undecided", "undecided"]


@pytest.mark.parametrize("output", ['{"a": 1,}', '{"a": NaN}', "[" * 1020 + "]" * 1020, "9" * 5000])
def test_output_that_is_nearly_json_fails_with_a_message(judge, output):
    bodies = ["output: {equals: b}", "output: {schema: {type: object}}", "output: {fields: {a: 2}}"]
    assert judge.add(answering(output)).verdicts(*bodies) == ["fail"] * 3


def test_odd_keys_and_names_mean_themselves(judge):
    keys = ["", "a/b", "~0", "a.b", "it's", 'q"', "$", "*", "[0]", "a\\b", "nul\0", "😀", "٣"]
    arguments = {key: n for n, key in enumerate(keys)} | {"big": 2**64 + 1}
    judge.add(calling(("?!", arguments, {"result": arguments}), ("'; --", arguments)))
    right = [{key: value} for key, value in arguments.items()]
    right += [{key: {"from": f"?!.{key}"}} for key in ("a/b", "it's", "$", "a\\b", "😀", "٣")]
    wrong = [{key: value - 1} for key, value in arguments.items()]
    bodies = [json.dumps({"each_call": "'; --", "args": args}) for args in right + wrong]
    assert judge.verdicts(*bodies) == ["pass"] * len(right) + ["fail"] * len(wrong)


def test_the_deepest_nesting_is_checked(judge):
    nots = "{not: " * 26 + "{calls: a}" + "}" * 26
    anys = "{any: [{calls: b}, " * 13 + "{calls: c}" + "]}" * 13
    fields = "{output: {fields: " + "{a.b: " * 8 + "1" + "}" * 10
    assert judge.add(calling("a")).verdicts(nots, anys, fields) == ["pass", "fail", "fail"]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("tokens: within 20% of baseline\nholds: in 90% of runs", "Remove `holds`"),
        ("sequence: {tools: [a, b], exact: true}", "sequence: {exact: [a, b]}"),
        ("sequence: [a, b]\nexact: true", "sequence: {exact: [a, b]}"),
        ("calls: a\ntimes: 2", "calls: {tool: a, times: 2}"),
        ("calls: {tool: a, times: under 0}", "Write 0"),
        ('calls: "\\ud83d"', "half a character"),
        ("each_call: a\nargs: {n: {from: a..b}}", "empty step"),
        ("each_call: a\nargs: {n: within 5% of baseline}", "cannot be compared"),
        (f"only_calls: {list(range(1001))}", "Split it"),
        ("state: " + "{a: " * 9 + "1" + "}" * 9, "nested over 8 deep"),
        ("calls:\xa0a", "no-break space"),
        ("```yaml", "Remove any ``` lines"),
        ("sql: select * from enable_profiling()", "disabled in rules"),
        ("sql: select run_id from runs where exists (from query('select 1'))", "disabled in rules"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_is_named(judge, body, words):
    assert words in judge.add(calling("a")).refusal(body)


def test_a_runaway_query_is_stopped(judge, monkeypatch):
    judge.add(calling())
    monkeypatch.setattr(escape, "MOST_ROWS", 10)
    assert "over 10 rows" in judge.refusal("sql: select run_id from runs, range(100)")
    monkeypatch.setattr(escape, "MOST_SECONDS", 0.2)
    endless = "select max(hash(range))::text as run_id from range(5000000000)"
    assert "took over 0.2 seconds" in judge.refusal(f"sql: {endless}")


def test_one_call_does_not_serve_two_globs(judge):
    judge.add(calling("lookup", "refund"))
    orders = ["look*, lookup", "'*', lookup", "'*', look*, '*up'"]
    bodies = [f"sequence: {{any_order: [{order}]}}" for order in orders]
    assert judge.verdicts(*bodies) == ["fail", "pass", "fail"]


def test_a_later_task_does_not_hide_a_failed_one(judge):
    run = RunBuilder()
    for name, error in {"first": "broke", "second": None}.items():
        with run.task(name, error=error):
            run.llm()
    assert judge.add(run.finish())("task: [first, second]\ncompletes: true").verdict == "fail"


def test_rules_too_many_for_one_join_keep_their_own_answers(judge):
    judge.add(calling(*(("a", {"n": n}) for n in range(0, 30, 2))))
    bodies = [f"calls: {{tool: a, args: {{n: {n}}}}}" for n in range(30)]
    assert judge.verdicts(*bodies) == ["pass", "fail"] * 15


@pytest.mark.parametrize(
    "definition",
    [5, [], {"tools": ["a"]}, {"agents": {"a": 1}}, {"tools": {"a": {"arguments": [[]]}}}],
)
def test_a_definition_of_the_wrong_shape_is_ignored(judge, definition):
    run = RunBuilder()
    run.tool("lookup", {"id": 1})
    judge.add(run.finish(attributes={"crewtrace.definition": json.dumps(definition)}))
    assert judge.verdicts("{each_call: lookup, args: {id: 1}}", "calls: a") == ["pass", "fail"]


def test_checking_leaves_the_programs_own_duckdb_result_alone(judge):
    judge.add(answering("done"))
    theirs = duckdb.execute("SELECT 42")
    assert judge.verdicts("output: {matches: d.ne}") == ["pass"]
    assert theirs.fetchall() == [(42,)]


def test_a_redaction_mark_in_a_field_counts_when_json_escapes_a_letter_of_it(judge):
    judge.add(answering(r'{"key": "[\u0052EDACTED]"}'))
    assert judge("output: {fields: {key: secret}}").verdict == "undecided"


def test_a_tool_s_name_stays_text(judge):
    name = 'say "hi"\\n", [1] ü'
    judge.add(calling(name))
    assert judge.verdicts(f"calls: {json.dumps(name)}", "only_calls: other") == ["pass", "fail"]


def test_a_run_in_two_traces_is_judged_as_one(judge):
    first, second = calling("look", "pay"), calling("pay")
    for span in second.spans:
        span["attributes"]["crewtrace.run.id"] = first.id
    judge.add(first, second)
    assert judge.verdicts("identical_calls: at most 1", "calls: look") == ["fail", "pass"]
