"""One conversation, in each of OpenAI's and Anthropic's formats."""

import json

import pytest

from tests.ingest.files import imported, read
from tests.support.cli import crewtrace

QUESTION = {"role": "user", "content": "When is high tide?"}
ANSWER = {"role": "assistant", "content": "At noon."}
HULL, WICK = '{"port":"Hull"}', '{"port":"Wick"}'


def asks(call_id, arguments):
    return {
        "id": call_id,
        "type": "function",
        "function": {"name": "tides", "arguments": arguments},
    }


def uses(call_id, arguments):
    return {"type": "tool_use", "id": call_id, "name": "tides", "input": json.loads(arguments)}


def item(call_id, arguments):
    return {"type": "function_call", "call_id": call_id, "name": "tides", "arguments": arguments}


OPENAI = [
    {"role": "system", "content": "Be brief."},
    QUESTION,
    {"role": "assistant", "content": None, "tool_calls": [asks("a", HULL), asks("b", WICK)]},
    {"role": "tool", "tool_call_id": "b", "content": "Error: no gauge"},
    {"role": "tool", "tool_call_id": "a", "content": "noon"},
    ANSWER,
]
RESULTS = [
    {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": "noon"}]},
    {"type": "tool_result", "tool_use_id": "b", "content": "no gauge", "is_error": True},
]
ANTHROPIC = [
    QUESTION,
    {"role": "assistant", "content": [{"type": "thinking"}, uses("a", HULL), uses("b", WICK)]},
    {"role": "user", "content": RESULTS},
    {"role": "assistant", "content": [{"type": "text", "text": "At noon."}]},
]
RESPONSES = [
    QUESTION,
    {"type": "reasoning", "summary": []},
    *(item("a", HULL), item("b", WICK)),
    {"type": "function_call_output", "call_id": "a", "output": "noon"},
    {"type": "function_call_output", "call_id": "b", "output": "Error: no gauge"},
    {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": "At noon."}],
    },
]
DOCUMENTS = {
    "OpenAI": {"messages": OPENAI, "tools": []},
    "a bare list": OPENAI,
    "Anthropic": {"system": [{"type": "text", "text": "Be brief."}], "messages": ANTHROPIC},
    "Responses": {"input": RESPONSES},
    "a request and its response": {
        "request": {"messages": OPENAI[:-1]},
        "response": {"choices": [{"message": ANSWER, "finish_reason": "stop"}]},
    },
    "a benchmark's trials": [{"task_id": 4, "traj": OPENAI}],
}


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


FILES = {name: json.dumps(document, indent=1).encode() for name, document in DOCUMENTS.items()}
FILES["a message on each line"] = lines(OPENAI)


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_calls_and_leaves_the_bill_unknown(name):
    rows, (run,) = imported(FILES[name])
    assert (run.status, run.inputs, run.output) == ("ok", '"When is high tide?"', "At noon.")
    assert (run.llm_calls, run.tool_calls, run.tools_complete) == (2, 2, True)
    assert (run.input_tokens, run.output_tokens, run.cost_usd) == (None, None, None)
    assert not run.usage_complete and not run.cost_complete
    hull, wick = (row for row in rows if row.kind == "tool")
    assert (hull.subject, hull.arguments, hull.output, hull.outcome) == (
        "tides",
        HULL,
        "noon",
        "ok",
    )
    assert (wick.arguments, wick.outcome) == (WICK, "error")


def test_a_call_with_no_result_has_no_outcome():
    (*_, hull, _), (run,) = imported(lines([{"messages": OPENAI[:3]}]))
    assert (run.tool_calls, run.output, hull.outcome, hull.output) == (2, None, None, None)


def test_a_reply_saved_in_pieces_is_one_call_with_the_bill_that_it_states():
    bill = {"input_tokens": 900, "cache_read_input_tokens": 100, "output_tokens": 40}
    pieces = [
        {
            "role": "assistant",
            "id": "m1",
            "model": "claude-haiku-4-5",
            "usage": bill,
            "content": [it],
        }
        for it in (uses("a", HULL), uses("b", WICK))
    ]
    (run,) = imported(lines([{"messages": [QUESTION, *pieces, ANTHROPIC[2]]}]))[1]
    assert (run.llm_calls, run.tool_calls, run.input_tokens, run.output_tokens) == (1, 2, 1000, 40)
    assert run.cost_usd == pytest.approx((900 + 10 + 200) / 1e6) and run.usage_complete


@pytest.mark.parametrize(
    ("messages", "problem"),
    [
        ([QUESTION, OPENAI[3]], "line 1: a tool's result (b) follows no call"),
        ([QUESTION, {"role": "bot", "content": "Hi"}], "line 1: message 2 has the role 'bot'"),
        ([QUESTION], "line 1: this transcript has no message from the assistant"),
        *(
            ([QUESTION, ANSWER | call], "line 1: message 2 calls a tool under")
            for call in (
                {"content": [{"toolUse": {"name": "tides"}}]},
                {"content": [{"type": "tool-call", "toolName": "tides"}]},
                {"parts": [{"type": "tool_call", "name": "tides"}]},
                {"toolInvocations": [{"toolName": "tides"}]},
                {"tool_calls": ["tides"]},
            )
        ),
    ],
)
def test_a_transcript_that_could_hide_a_call_is_refused_alone(messages, problem):
    spans, (said,) = read(lines([{"messages": messages}, {"messages": OPENAI}]))
    assert said.startswith(problem) and len(spans) == 5


RULES = {
    "calls: tides": "pass",
    "tool_errors: 0": "fail",
    "duration: at most 1h": "undecided",
    "duration: at least 1s": "undecided",
    "tokens: at most 900k": "undecided",
    "cost: at most $100": "undecided",
    "sql: SELECT run_id FROM tool_calls WHERE duration_s > 30": "undecided",
}


def test_no_rule_passes_on_times_or_tokens_and_a_second_import_adds_nothing(tmp_path):
    chats, rules, store = tmp_path / "chats.jsonl", tmp_path / "rules.yaml", tmp_path / "store"
    chats.write_bytes(lines([{"messages": OPENAI, "session_id": "s3"}] * 2))
    said = [crewtrace("import", chats, "--store", store).stdout for _ in range(2)]
    assert said[0] == "Imported 10 spans and 2 runs.\n" and "10 spans already stored" in said[1]
    views = ("runs", "sessions", "spans", "llm_calls", "tool_calls")
    query = " UNION ".join(f"SELECT duration_s FROM {view}" for view in views)
    found = crewtrace("sql", query, "--format", "json", "--store", store)
    assert found.json() == [{"duration_s": None}]
    assert "1970" not in crewtrace("runs", "--store", store).stdout
    rules.write_text("rules:\n" + "".join(f"  r{n}:\n    {it}\n" for n, it in enumerate(RULES)))
    report = crewtrace("check", rules, "--all", "--format", "json", "--store", store)
    assert [rule["verdict"] for rule in report.json()["rules"]] == list(RULES.values())
    assert "which has no times" in report.stdout


def test_text_that_was_cut_in_the_middle_of_an_emoji_is_kept():
    (run,) = imported(lines([{"messages": [QUESTION, ANSWER | {"content": "At noon \ud83c"}]}]))[1]
    assert run.output == "At noon ?"


def test_a_session_log_of_claude_code_is_one_transcript():
    hour = {
        "cache_creation_input_tokens": 100,
        "cache_creation": {"ephemeral_1h_input_tokens": 100},
    }
    bill = {"model": "claude-haiku-4-5", "usage": {"input_tokens": 5, "output_tokens": 1} | hour}
    messages = [each | bill if each["role"] == "assistant" else each for each in ANTHROPIC]
    messages.append(ANSWER | {"model": "<synthetic>"})
    log = [{"type": each["role"], "sessionId": "s3", "message": each} for each in messages]
    (run,) = imported(lines([{"type": "summary", "leafUuid": "u"}, *log]))[1]
    assert (run.session_id, run.llm_calls, run.tool_calls, run.input_tokens) == ("s3", 2, 2, 210)
    assert run.cost_usd == pytest.approx(2 * (5 + 5 + 200) / 1e6)


def test_sessions_and_sub_agents_in_one_log_are_apart_and_no_line_counts_twice():
    def line(session, number, reply_id, **more):
        message = ANSWER | {"id": reply_id, "usage": {"input_tokens": 100, "output_tokens": 1}}
        ids = {"sessionId": session, "uuid": f"{session}{number}"}
        return {"type": "assistant", "message": message} | ids | more

    first = [line("a", n, name, isSidechain=n > 0) for n, name in enumerate("mxyx")]
    runs = imported(lines([*first, *first, line("b", 0, "n")]))[1]
    assert [(run.session_id, run.input_tokens, run.output) for run in runs[::2]] == [
        ("a", 100, "At noon."),
        ("b", 100, "At noon."),
    ]
    assert (runs[1].session_id, runs[1].llm_calls, runs[1].input_tokens) == ("a", 2, 200)


def test_messages_around_a_damaged_line_make_no_run():
    spans, problems = read(lines([QUESTION]) + lines([OPENAI[2]])[:60] + b"\n" + lines([ANSWER]))
    assert not spans and "may hold a call" in problems[1]


@pytest.mark.parametrize(
    "beside",
    [
        {"output": [item("a", HULL)]},
        {"output": [OPENAI[2] | {"tool_calls": str([asks("a", HULL)])}]},
        {
            "response": {
                "body": {"choices": [{"message": {**ANSWER, "tool_calls": [asks("a", HULL)]}}]}
            }
        },
    ],
)
def test_a_reply_beside_the_messages_is_read(beside):
    (run,) = imported(lines([{"input": [QUESTION]} | beside]))[1]
    assert (run.llm_calls, run.tool_calls) == (1, 1)
