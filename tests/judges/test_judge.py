"""`judge`, through real CrewAI to a model on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading

import pytest

from crewtrace import conventions
from crewtrace.judges import batch
from crewtrace.judges.session import answers_in
from crewtrace.store.duckdb.connection import connected
from crewtrace.store.location import locate
from tests.support import model_server
from tests.support.cli import crewtrace
from tests.support.model_server import fail, say
from tests.support.traces import RunBuilder

CITES = "judge: Does it cite a source?"


def giving(output, **labels):
    run = RunBuilder(**labels)
    run.llm()
    return run.finish(output=output)


def many(number):
    return [giving(f"text {n}", case=str(n)) for n in range(number)]


def digest(**tool):
    run = RunBuilder(inputs={"topic": "rates"})
    for name, output in (("research", "notes"), ("write", "article")):
        brief = {conventions.INPUTS: json.dumps({"description": f"Please {name}"})}
        with run.task(name, output=output, attributes=brief), run.agent(name, output=output):
            run.tool(f"{name}_tool", result=f"found for {name}", **tool)
    return run.finish(output="article")


def sql(judge, query):
    return crewtrace("sql", query, "--store", judge.store, "--format", "json").json()


def test_a_no_fails_with_the_reason_and_checking_again_is_free(judge, model, capsys):
    model.reply = lambda prompt: "yes" if "[1]" in prompt else "no"
    judge.add(giving("Up 2% [1]"), bad := giving("Up 2%"), giving("Up 2% [1]"))
    result = judge(CITES)
    [violation] = result.violations
    assert (result.verdict, result.undecided, violation.run_id) == ("fail", 0, bad.id)
    assert violation.message == (
        'openai/grader answered no to "Does it cite a source?". Its reason: It reads so.'
    )
    out, err = capsys.readouterr()
    assert (out, err.splitlines()[0]) == ("", "Asking openai/grader to judge 2 outputs")
    assert judge(CITES) == result
    assert len(model.prompts) == 2
    assert sql(judge, "SELECT value, source, scorer, reason FROM scores ORDER BY 1") == [
        {"value": value, "source": "model", "scorer": "openai/grader", "reason": "It reads so."}
        for value in (0, 1, 1)
    ]


def test_another_rubric_or_model_is_asked_anew_but_another_limit_is_not(judge, model):
    model.reply = lambda _: 4
    judge.add(giving("text"))
    assert judge.verdicts(
        "judge: tone",
        "judge: {rubric: tone, score: at least 5}",
        "judge: {rubric: tone, model: openai/other}",
        "judge: {rubric: Is it witty, score: at least 7, scale: 0 to 10}",
    ) == ["pass", "fail", "pass", "fail"]
    assert sorted(request["model"] for request in model.requests) == ["grader", "grader", "other"]


def test_cached_answers_need_neither_a_model_nor_crewai(judge, model, monkeypatch):
    judge.add(giving("text"))(CITES)
    monkeypatch.delenv("CREWTRACE_JUDGE_BASE_URL")
    code = (
        "import sys, crewtrace; report = crewtrace.check(sys.argv[1], store=sys.argv[2]);"
        "print(report.verdict, 'crewai' in sys.modules)"
    )
    command = [sys.executable, "-c", code, judge.rules(CITES), judge.store]
    assert subprocess.check_output(command, text=True).split() == ["pass", "False"]


def test_the_judge_sees_the_request_and_evidence_only_where_the_rubric_needs_it(judge, model):
    model.reply = lambda _: 5
    judge.add(digest())
    for rule in ("judge: completeness", "task: research\njudge: accuracy"):
        assert judge(rule).verdict == "pass"
    whole, task = model.prompts
    assert all(text in whole for text in ("topic: rates", "Please write", "\narticle\n"))
    assert "found for" not in whole
    assert all(text in task for text in ("Please research", "found for research", "\nnotes\n"))
    assert "write" not in task


def test_each_task_is_judged_and_the_failure_names_its_task(judge, model):
    model.reply = lambda prompt: "no" if "\nnotes\n" in prompt else "yes"
    judge.add(digest())
    for scope in ("task: '*'", "agent: [research, write]"):
        assert [v.task for v in judge(f"{scope}\n{CITES}").violations] == ["research"]
    assert sql(judge, "SELECT task FROM scores WHERE value = 0 AND agent IS NULL") == [
        {"task": "research"}
    ]


def test_runs_that_the_rule_is_not_about_are_not_sent(judge, model):
    model.reply = lambda prompt: "no" if "text 0" in prompt else "yes"
    judge.add(*many(3))
    assert judge(f"when: {{output: {{contains: text 1}}}}\n{CITES}").applied == 1
    assert len(model.prompts) == 1
    result = judge("when: {judge: 'Is it a refund?'}\njudge: Is it polite?")
    assert (result.verdict, result.applied) == ("pass", 2)
    assert len(model.prompts) == 1 + 3 + 2


@pytest.mark.parametrize("reply", [say("I would rather not."), say(""), 9])
def test_no_verdict_is_undecided_and_asked_again(judge, model, reply):
    model.reply = lambda _: reply
    judge.add(giving("text"))
    assert judge.verdicts("judge: tone", "not: {judge: tone}") == ["undecided"] * 2
    assert len(model.prompts) == 1
    model.reply = lambda _: 5
    assert judge("judge: tone").verdict == "pass"


def test_missing_content_is_undecided_and_never_sent(judge, model):
    cut = RunBuilder().finish(output="a", attributes={conventions.CUT: [conventions.OUTPUT]})
    unfinished = RunBuilder()
    judge.add(
        cut, giving(None), RunBuilder().finish(error="boom"), digest(cut="result"), unfinished
    )
    result = judge("judge: accuracy")
    assert (result.verdict, result.undecided, model.prompts) == ("undecided", 5, [])


def test_with_no_model_named_nothing_is_sent(judge, model, monkeypatch):
    monkeypatch.delenv("CREWTRACE_JUDGE_MODEL")
    [doubt] = judge.add(giving("text"))(CITES).doubts
    assert "Set CREWTRACE_JUDGE_MODEL" in doubt.message
    assert model.prompts == []


def test_a_rules_own_address_gets_no_key_until_the_user_names_it(judge, model, monkeypatch):
    keys, post = [], model_server._Handler.do_POST

    def noting_key(handler):
        keys.append(handler.headers["Authorization"])
        post(handler)

    monkeypatch.setattr(model_server._Handler, "do_POST", noting_key)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-the-users-own-key")
    monkeypatch.delenv("CREWTRACE_JUDGE_BASE_URL")
    judge.add(giving("text"))
    rule = f"judge: {{question: Is it good, model: %s, base_url: '{model.url}'}}"
    assert judge(rule % "gpt-4o-mini").verdict == "pass"
    assert "set CREWTRACE_JUDGE_BASE_URL" in judge(rule % "anthropic/claude-x").doubts[0].message
    monkeypatch.setenv("CREWTRACE_JUDGE_BASE_URL", model.url + "/")
    assert judge(rule % "gpt-4o").verdict == "pass"
    assert keys == ["Bearer none", "Bearer sk-the-users-own-key"]


def test_a_rule_cannot_send_outputs_to_another_machine(judge, monkeypatch):
    monkeypatch.setattr(batch, "ask", lambda *_: pytest.fail("it was asked"))
    judge.add(giving("text"))
    [doubt] = judge("judge: {rubric: tone, model: m, base_url: 'https://judge.invalid/v1'}").doubts
    assert "nothing was sent" in doubt.message


def test_a_refusing_endpoint_is_given_up_on(judge, model):
    model.reply = lambda _: fail(401)
    result = judge.add(*many(30))(CITES)
    assert result.undecided == 30
    assert len(model.prompts) <= batch.AT_ONCE
    assert all("did not answer" in doubt.message for doubt in result.doubts)


def test_a_silent_endpoint_meets_the_time_limit(judge, model, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv(
            "CREWTRACE_JUDGE_BASE_URL", f"http://127.0.0.1:{silent.getsockname()[1]}"
        )
        result = judge.add(*many(9))("judge: {rubric: tone, timeout: 300ms}")
    assert ["did not answer in 300ms" in doubt.message for doubt in result.doubts] == [True] * 9


def test_requests_that_are_refused_one_by_one_do_not_stop_the_rest(judge, model):
    model.reply = lambda prompt: "yes" if "text 7" in prompt else fail(400)
    assert judge.add(*many(8))(CITES).undecided == 7


def test_a_failing_judge_leaves_standard_output_to_the_report(judge, model, capfd, caplog):
    from crewai.events import crewai_event_bus

    model.reply = lambda _: fail(401)
    judge.add(giving("text"))
    assert judge(CITES).verdict == "undecided"
    crewai_event_bus.flush()
    assert capfd.readouterr().out == ""
    assert not [entry for entry in caplog.records if entry.levelname == "ERROR"]


def test_a_model_that_refuses_a_temperature_is_asked_without(judge, model, monkeypatch):
    send = model_server._Handler._send

    def saying_why(handler, status, body):
        send(handler, status, body.replace("scripted", "Unsupported value: 'temperature'"))

    monkeypatch.setattr(model_server._Handler, "_send", saying_why)
    model.reply = lambda _: fail(400) if "temperature" in model.requests[-1] else "yes"
    assert judge.add(giving("text"))(CITES).verdict == "pass"
    assert [request.get("temperature") for request in model.requests] == [0, None]


def test_calls_overlap_up_to_the_bound(judge, model, monkeypatch):
    together, post = threading.Barrier(batch.AT_ONCE, timeout=20), model_server._Handler.do_POST
    monkeypatch.setattr(model_server._Handler, "do_POST", lambda h: (together.wait(), post(h)))
    assert judge.add(*many(2 * batch.AT_ONCE))(CITES).verdict == "pass"


def test_the_store_is_free_while_the_judge_thinks(judge, model):
    def reply(_prompt):
        with connected(locate(judge.store), write=True, wait=False):
            return "yes"

    model.reply = reply
    assert judge.add(giving("text"))(CITES).verdict == "pass"


def test_ctrl_c_keeps_what_was_paid_for(judge, model, monkeypatch):
    def reply(_prompt):
        if len(model.prompts) == 3:
            os.kill(os.getpid(), signal.SIGINT)
            return say("cut short")
        return "yes"

    monkeypatch.setattr(batch, "AT_ONCE", 1)
    model.reply = reply
    judge.add(*many(5))
    with pytest.raises(KeyboardInterrupt):
        judge(CITES)
    assert judge(CITES).verdict == "pass"
    assert [sum(f"text {n}" in p for p in model.prompts) for n in range(3)] == [1, 1, 2]


def test_a_recording_replays_in_another_store_and_never_asks(judge, model, monkeypatch, tmp_path):
    judge.add(giving("old"))(CITES)
    with answers_in(tmp_path / "answers"):
        assert judge.add(giving("new"))(CITES).verdict == "pass"
    judge.store = tmp_path / "elsewhere"
    judge.add(giving("old"), giving("new"), changed := giving("changed"))
    for _ in ("with a model named", "and with none"):
        with answers_in(tmp_path / "answers", "replay"):
            [doubt] = judge(CITES).doubts
        assert (doubt.run_id, "--record" in doubt.message) == (changed.id, True)
        monkeypatch.delenv("CREWTRACE_JUDGE_MODEL", raising=False)
    assert len(model.prompts) == 2


def test_reuse_asks_only_what_is_not_recorded_and_writes_nothing_there(judge, model, tmp_path):
    with answers_in(folder := tmp_path / "answers"):
        judge.add(giving("old"))(CITES)
    judge.store = tmp_path / "elsewhere"
    judge.add(giving("old"), giving("new"))
    for _ in ("from the model", "and from the store's cache"):
        with answers_in(folder, "reuse"):
            assert judge(CITES).verdict == "pass"
        assert (len(model.prompts), len(list(folder.iterdir()))) == (2, 1)


def test_a_reply_that_was_cut_off_is_no_verdict(judge, model):
    from crewai.events.types.llm_events import LLMCallCompletedEvent

    if "finish_reason" not in LLMCallCompletedEvent.model_fields:
        pytest.skip("this CrewAI does not say why a reply ended")
    model.reply = lambda _: model_server.Reply("Yes, for sales.", finish_reason="length")
    [doubt] = judge.add(giving("text"))(CITES).doubts
    assert "cut off" in doubt.message and not list(judge.store.rglob("judge/*.json"))


@pytest.mark.parametrize(
    ("reason", "replayed"),
    [
        ("It names the report", "pass"),
        ("Yes, it names the report.", "pass"),
        ("For sales the . Costs have none. Verdict TAG: No because one is missing", "undecided"),
        ("Yes, there are figures, but none has a source. So my answer is no.", "undecided"),
        ("A draft , if sources exist. For costs there is no sou", "undecided"),
    ],
)
def test_an_answer_that_an_older_parser_read_is_asked_again_or_in_a_replay_checked(
    judge, model, tmp_path, reason, replayed
):
    with answers_in(tmp_path / "answers"):
        judge.add(giving("text"))(CITES)
    for path in (*judge.store.rglob("judge/*.json"), *(tmp_path / "answers").iterdir()):
        older = {"version": 1, "reason": reason.replace("TAG", path.name[:12])}
        path.write_text(json.dumps(json.loads(path.read_text()) | older))
    model.reply = lambda _: "no"
    assert judge(CITES).verdict == "fail"
    with answers_in(tmp_path / "answers", "replay"):
        assert judge(CITES).verdict == replayed


@pytest.mark.parametrize(
    ("text", "advice"), [('{"version": 3}', "Upgrade crewtrace"), ("<<<<<<<", "Delete the file")]
)
def test_an_unreadable_answer_names_its_file(judge, model, text, advice):
    judge.add(giving("text"))(CITES)
    [path] = judge.store.rglob("judge/*.json")
    path.write_text(text)
    assert all(part in judge.refusal(CITES) for part in (path.name, advice))


def test_the_judges_tokens_are_not_the_crews_even_inside_a_run(judge, model, traced, world):
    from tests.support.crews import DONE, LOOKUP, agent, crew, task

    judge.add(giving("text"))
    tool = world.tool(body=lambda: judge(CITES, experiment="v1").verdict)
    crew(task(agent(world.llm(model_server.by_turn(LOOKUP, DONE)), tool))).kickoff()
    assert traced.sql("SELECT result FROM tool_calls") == [{"result": "pass"}]
    assert judge("when: {calls: policy_lookup}\njudge: Is it right?", all=True).verdict == "pass"
    assert "Do decide" in model.prompts[-1]
    billed = sum(served.prompt_tokens for served in world.server.ledger)
    query = "SELECT sum(input_tokens) AS tokens FROM llm_calls"
    assert traced.sql(query) == [{"tokens": billed + 100}]  # and the hand-made run's


def test_a_judges_scores_are_compared_only_with_the_same_judges(judge, model, monkeypatch):
    rule = "judge: {rubric: tone, score: at most 5% below baseline}"
    model.reply = lambda prompt: 2 if "Go away" in prompt else 5
    saved = judge.folder / "baseline.json"
    judge.add(giving("Dear reader"))
    crewtrace("baseline", "save", judge.rules(rule), "-o", saved, "--store", judge.store)
    judge.add(giving("Go away", experiment="v2"))
    for baseline in (saved, "v1"):
        [comparison] = judge(rule, baseline=baseline).comparisons
        assert (comparison.verdict, comparison.baseline, comparison.candidate) == ("fail", 5, 2)
    monkeypatch.setenv("CREWTRACE_JUDGE_MODEL", "openai/other")
    assert judge(rule, baseline=saved).verdict == "undecided"


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ("judge: acuracy", "Did you mean 'accuracy'?"),
        ("judge: {rubric: Is it witty}", "say which scores pass"),
        ("judge: {rubric: tone, score: at least 8}", "no score from 1 to 5"),
        ("judge: {rubric: tone, score: 3, scale: 5-1}", "the lower first"),
        ("judge: {question: Is it, score: at least 4}", "call it `rubric`"),
        ("judge: {model: m}", "either `question`"),
        ("judge: {rubric: tone, base_url: 'localhost:80'}", "expected an address"),
        ("judge: {rubric: tone, model: 'huggingface/https://a.invalid'}", "under `base_url`"),
        ("judge: [a, b]", "expected a yes/no question"),
        ("score: at least 4", "expected keys with values"),
        ("score: {a: within 5% of baseline, b: 3}", "a rule of its own"),
        ("not: {score: {a: within 5% of baseline}}", "a rule of its own"),
    ],
)
def test_a_mistaken_rule_says_what_to_write(judge, body, advice):
    assert advice in judge.refusal(body)
