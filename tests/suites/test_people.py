"""Cases that answer questions, hold conversations, and have a model play the user."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from crewtrace.suites import loader
from crewtrace.suites.one_case import run_case
from tests.suites.project import Project
from tests.support import model_server
from tests.support.cli import crewtrace
from tests.support.nested_pytest import run_pytest

CHATS = Path(__file__).with_name("chats.py")


@pytest.fixture
def result(load, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def result(target, case, shared=""):
        suite = replace(load(f"{shared}\ncases:\n  a: {case}\n"), target=f"{CHATS}:{target}")
        return run_case(suite, "a", "store")

    return result


def tools_run():
    log = Path("events.log").read_text() if Path("events.log").exists() else ""
    return [line.split()[1] for line in log.splitlines() if line.startswith("tool")]


@pytest.mark.parametrize(
    "target", ["at_the_console", "with_console_provider", "pausing", "streaming"]
)
def test_answers_go_to_a_flows_questions_in_order_and_route_it(result, target):
    expect = "{visits: approved, sequence: [lookup, refund], output: {equals: 'noted: yes'}}"
    found = result(target, f"{{inputs: {{order: A-1}}, human: [go ahead, yes], expect: {expect}}}")
    assert (found.verdict, found.message, found.warnings) == ("pass", "", ())

    found = result(target, "{inputs: {order: A-1}, human: [no, x], expect: {visits: refuse}}")
    assert found.verdict == "pass"
    assert found.warnings == ('the crew never asked for 1 answer under `human`: "x"',)

    found = result(target, "{inputs: {order: A-1}, human: go ahead, expect: {completes: false}}")
    assert found.verdict == "fail"
    assert 'no answer left for "Any note?" about "A-1 is refunded"' in found.message


@pytest.mark.parametrize("target", ["writer", "AsyncWriting"])
def test_human_input_is_asked_again_until_an_empty_answer(result, target):
    found = result(target, "{human: [shorter, ''], expect: {output: {equals: short}}}")
    assert (found.verdict, found.message) == ("pass", "")
    found = result(target, "{human: shorter, expect: {output: {equals: short}}}")
    assert (found.verdict, found.message, found.warnings) == ("pass", "", ())
    assert 'Final Result" about "draft"' in result(target, "{}").message


def test_with_no_empty_answer_ahead_each_human_input_takes_one(result):
    turns = "turns: [a, {message: b, expect: {output: {equals: short}}}]"
    for answers in ("go ahead, shorter", "warmer, go ahead, '', shorter"):
        found = result("writer", f"{{human: [{answers}], {turns}}}")
        assert (found.verdict, found.message, found.warnings) == ("pass", "", ())
    assert result("writer", f"{{human: go ahead, {turns}}}").message.startswith("turn 2: the crew")


TURNS = """
    turns:
      - {message: Where! A-1, expect: {calls: lookup, never_calls: refund}}
      - {message: Refund!, expect: {calls: {tool: refund, args: {order: A-1}}}}
      - Thanks!
    expect: {each_call: refund, preceded_by: {tool: lookup, same: order}}"""


@pytest.mark.parametrize("target", ["clerk", "shared_clerk", "desk"])
def test_each_turn_has_its_own_expect_and_the_cases_is_over_the_session(result, target):
    shared = "inputs: {question: $message, history: $history}"
    found = result(target, TURNS, shared)
    assert (found.verdict, found.message, len(found.run_ids)) == ("pass", "", 3)

    found = result(target, TURNS.replace("never_calls: refund", "tokens: at most 1"), shared)
    assert found.verdict == "fail" and len(found.reasons) == 1 and "(turn 1" in found.message

    found = result(target, TURNS.replace("Thanks!", "Refund! A-2"), shared)
    assert found.verdict == "fail" and len(found.reasons) == 1 and "(turn 3" in found.message


def test_a_conversational_flow_keeps_its_state_and_a_turn_has_its_own_answers(result):
    second = "{message: b, human: [Ada, Bo], expect: {output: {equals: '2 so far, and Ada'}}}"
    found = result("Counter", f"{{turns: [a, {second}]}}")
    assert (found.verdict, found.message) == ("pass", "")
    assert found.warnings == ('turn 2: the crew never asked for 1 answer under `human`: "Bo"',)
    found = result("Counter", "{turns: [a, b, c]}")
    assert found.message.startswith("turn 2: the crew asked") and '"Your name?"' in found.message
    assert len(found.run_ids) == 2


def test_a_turn_that_pauses_is_resumed_and_the_conversation_goes_on(result):
    turns = "[{message: a, expect: {output: x after 1}}, {message: b, expect: {output: y after 2}}]"
    found = result("approving", f"{{human: [x, y], turns: {turns}}}")
    assert (found.verdict, found.message, len(found.run_ids)) == ("pass", "", 4)
    _added(found.run_ids[-1])
    turns = loader.load("suite.yaml").cases["new"].setup.turns
    assert [turn[:3] for turn in turns] == [("a", {}, ("x",)), ("b", {}, ("y",))]


def test_a_turn_that_raises_ends_the_conversation_unless_it_expects_to(result):
    last = "{message: Where! A-1, expect: {calls: refund}}"
    found = result("clerk", f"{{turns: [Thanks!, Boom!, {last}]}}")
    assert found.message.startswith("turn 2: it raised") and not tools_run()
    boom = "{message: Boom!, expect: {completes: false}}"
    assert "(turn 2" in result("clerk", f"{{turns: [{boom}, {last}]}}").message
    assert "turn 2: it raised" in result("clerk", f"{{turns: [{boom}, Boom!]}}").message


def test_a_target_and_a_case_that_do_not_fit_say_so(result):
    assert "give the case `turns`" in result("clerk", "{}").message
    assert "turn 1: the target is conv" in result("clerk", "{turns: [{inputs: {a: 1}}]}").message


def test_with_no_real_tools_a_call_with_no_mock_fails_its_turn_and_runs_nothing(result):
    mocks = "real_tools: false\ntools: {lookup: {args: {order: A-1}, returns: lost}}"
    found = result("clerk", "{turns: [Where! a-1, Refund!, Thanks!]}", mocks)
    assert found.message.startswith('turn 2: refund was called with {"order": "a-1"}. It has no')
    assert len(found.run_ids) == 2
    found = result("pausing", "{inputs: {order: A-1}, human: go ahead}", mocks)
    assert found.message.startswith("refund was called")
    found = result("clerk", "{turns: [Where! A-2]}", mocks)
    assert 'The nearest wants {"order": "A-1"}' in found.message and not tools_run()
    found = result("clerk", "{real_tools: refund, turns: [Where! A-1, Refund!]}", mocks)
    assert found.verdict == "pass" and tools_run() == ["refund:A-1"]


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (
            "turns:\n      - hi\n      - mesage: x",
            "6:9: in case 'a': unknown key 'mesage'. Did you mean 'message'?",
        ),
        ("turns:\n      - Order number: 17", "5:9: in case 'a': quote the message"),
        ("turns:\n      - expect: {calls: x}", "missing its `message` or `inputs`"),
        ("turns:\n      - {message: x, expect: {cals: x}}", "Did you mean 'calls'?"),
        ("turns:\n      - {message: x, expect: {per: session, calls: x}}", "about that turn"),
        ("turns: 3", "use `simulated_user`"),
        ("humans: [yes]", "Did you mean 'human'?"),
        ("human:\n      - yes\n      -", 'write ""'),
        ("human: [{a: b}]", "Quote it"),
        ("simulated_user: {persona: x}", "'goal' is missing"),
        ("simulated_user: {goal: x, max_turn: 2}", "Did you mean 'max_turns'?"),
        ("simulated_user: {goal: x, max_turns: 0}", "from 1 to 100"),
    ],
)
def test_a_mistake_is_reported_with_its_line(refusal, case, words):
    problem = refusal(f"cases:\n  a:\n    {case}\n")
    assert words in problem and "suite.yaml:" in problem


def test_a_baseline_takes_a_conversation_as_one_repeat(tmp_path):
    suite = f"""
        target: {CHATS}:clerk
        rules:
          steady: {{tokens: within 20% of baseline}}
          looks up: {{calls: lookup, severity: warn}}
        cases:
          a: {{turns: [Where! A-1, Refund!]}}
    """
    save = "--repeat", "auto", "--save-baseline", "base.json", "--record", "tapes"
    project = Project(tmp_path, suite).test(*save)
    assert project.code == 0 and "tokens: no noise" in project.stderr
    assert project.report["untaken"] == []
    assert project.sql("select count(*), count(distinct session_id) from runs") == [(6, 3)]
    [warned] = [rule for rule in project.report["rules"] if rule["name"] == "looks up"]
    assert warned["pass_k"] == [0, 0, 0] and {v["turn"] for v in warned["violations"]} == {2}
    saved = json.loads((tmp_path / "base.json").read_text())["cases"]["a"]
    assert saved["measurements"]["tokens"] == ["n/a", 600] * 3

    (tmp_path / "events.log").unlink()
    assert project.test("--baseline", "base.json", "--replay", "tapes").code == 0
    assert "Keeping 1 finished" in project.test("--resume", "--replay", "tapes").stderr
    assert not project.events("")

    # No turn has grown, and still the conversation costs more.
    project.write(suite.replace("Refund!]", "Refund!, Thanks!]"))
    project.test("--baseline", "base.json", "--reuse", "tapes", "--repeat", "3")
    [steady] = [rule for rule in project.report["rules"] if rule["name"] == "steady"]
    assert steady["verdict"] == "fail" and "from 600 to 900" in steady["comparisons"][0]["message"]
    assert len(project.events("model")) == 3


def test_a_simulated_user_takes_turns_is_recorded_and_is_billed_to_the_cap_alone(tmp_path):
    heard = []

    def user(request):
        heard.append(request["messages"])
        last = request["messages"][-1]["content"]
        is_done = "refunded" in last and "never stop" not in request["messages"][0]["content"]
        return model_server.say("[END]" if is_done else "Refund!" if "A-" in last else "Where! A-1")

    with model_server.ScriptedLLM(0) as server:
        where = f"model: gpt-4o-mini, base_url: '{server.base_url(user)}'"
        suite = f"""
            target: {CHATS}:clerk
            cases:
              a:
                simulated_user: {{goal: money back, persona: in a hurry, {where}}}
                expect: {{sequence: [lookup, refund], tokens: 600}}
              b:
                turns: [Where! A-2]
                simulated_user: {{goal: never stop, max_turns: 1, {where}}}
        """
        project = Project(tmp_path, suite).test("--record", "tapes")
        assert project.verdicts == {"a": "pass", "b": "pass"}, project.reasons
        assert "in a hurry" in heard[0][0]["content"] and "money back" in heard[0][0]["content"]
        assert [each["content"] for each in heard[1][2:]] == ["Where! A-1", "A-1 is late"]
        assert "not done after 1 turn" in project.report["cases"][1]["warnings"][0]
        billed = sum(each.prompt_tokens + each.completion_tokens for each in server.ledger)
        assert f"The simulated user used {billed:,} tokens" in project.stderr
        assert project.sql("select distinct model from llm_calls") == [("scripted",)]

        for flag in ("--replay", "--reuse"):
            project.test(flag, "tapes", "--max-tokens", "1")
            assert project.code == 0 and len(heard) == 5, project.reasons

        # The crew alone uses 600 in the first case.
        project.test("--max-tokens", "601")
        assert project.code == 3 and project.verdicts["b"] == "skipped"

    (tmp_path / "suite.yaml").rename(tmp_path / "chat.suite.yaml")
    session = run_pytest(tmp_path, "--crewtrace-recordings", "tapes")
    assert session.code == 0 and "not done after 1 turn" in session.output


def test_a_simulated_user_needs_a_model(result, monkeypatch):
    monkeypatch.delenv("CREWTRACE_JUDGE_MODEL", raising=False)
    found = result("clerk", "{turns: [Where! A-1], simulated_user: money back}")
    assert "no model is named" in found.message and not tools_run()


def test_a_conversation_whose_simulated_user_is_down_is_undecided(tmp_path):
    with model_server.ScriptedLLM(0) as server:
        down = server.base_url(lambda _: model_server.fail(401))
        suite = f"""
            target: {CHATS}:clerk
            cases:
              a:
                turns: [Where! A-1]
                simulated_user: {{goal: money back, model: gpt-4o-mini, base_url: '{down}'}}
                expect: {{calls: refund}}
              b: {{turns: [Where! A-2], expect: {{calls: lookup}}}}
        """
        project = Project(tmp_path, suite).test("--save-baseline", "base.json")
    assert (project.code, project.verdicts) == (3, {"a": "undecided", "b": "pass"})
    assert "turn 2: the simulated user (gpt-4o-mini) did not answer" in str(project.reasons)
    assert not (tmp_path / "base.json").exists()


def _added(run_id, *flags):
    added = crewtrace("add-case", run_id, "suite.yaml", "--name", "new", "--store", "store", *flags)
    assert added.code == 0, added.stderr
    return added.stdout


def _rerun(target):
    Path("events.log").unlink(missing_ok=True)
    return run_case(replace(loader.load("suite.yaml"), target=f"{CHATS}:{target}"), "new", "store")


@pytest.mark.parametrize("target", ["clerk", "desk"])
def test_a_turn_becomes_the_conversation_up_to_it_and_runs_no_real_tool(
    result, monkeypatch, target
):
    again = "{message: 'Where! Order: A-1', tools: {lookup: {returns: gone}}}"
    case = f"{{turns: [Where! A-1, {again}, Refund!]}}"
    incident = result(target, case, "inputs: {question: $message, history: '', chat_id: $session}")
    written = _added(incident.run_ids[1], "--mock-tools")
    setup = loader.load("suite.yaml").cases["new"].setup
    assert [turn.message or turn.inputs["question"] for turn in setup.turns] == [
        "Where! A-1",
        "Where! Order: A-1",
    ]
    assert setup.turns[1].tools == {"lookup": [{"args": {"order": "A-1"}, "returns": "gone"}]}
    assert ("chat_id: $session" in written) == (target == "desk") and " id:" not in written
    assert _rerun(target).message == "" and not tools_run()

    monkeypatch.setenv("ALSO", "refund")
    assert _rerun(target).message.startswith("turn 1: refund was called") and not tools_run()


@pytest.mark.parametrize("part", [0, 2])
def test_a_resumed_run_becomes_a_case_with_its_answers(result, part):
    incident = result("pausing", "{inputs: {order: A-1}, human: [go ahead, '']}")
    _added(incident.run_ids[part], "--mock-tools")
    setup = loader.load("suite.yaml").cases["new"].setup
    assert (setup.inputs, setup.human) == ({"order": "A-1"}, ("go ahead", ""))
    assert _rerun("pausing").message == "" and not tools_run()
