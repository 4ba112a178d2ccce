"""One Langfuse trace, in each shape that Langfuse downloads, serves, exports or is sent."""

import csv
import io
import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from crewtrace.ingest.dialects.usage_details import read_usage
from crewtrace.ingest.span_fields import SpanFields
from tests.ingest.files import imported, read
from tests.support.cli import crewtrace

TRACE_ID = "5b1f0c9e-7d42-4a36-9c58-0e2f6a1b3d47"
RUN_ID = TRACE_ID.replace("-", "")


def observation(name, kind, parent, start, end, **more):
    at = "2026-05-01T10:00:0{}.250Z".format
    return {
        "id": f"id of {name}",
        "traceId": TRACE_ID,
        "parentObservationId": parent and f"id of {parent}",
        "type": kind,
        "name": name,
        "startTime": at(start),
        "endTime": end and at(end),
        "level": "DEFAULT",
        "statusMessage": None,
        "model": None,
        "input": None,
        "output": None,
        "metadata": {},
        "usageDetails": {},
        "costDetails": {},
    } | more


def generation(name, start, usage, cost, **more):
    bill = {"model": "gpt-4o", "usageDetails": usage, "costDetails": {"total": cost}}
    return observation(name, "GENERATION", "guide", start, start + 1, **bill | more)


ASKED = {"role": "assistant", "tool_calls": [{"function": {"name": "tides"}}]}
OBSERVATIONS = [
    generation(
        "ask", 1, {"input": 20, "input_cached_tokens": 80, "output": 10}, 0.25, output=ASKED
    ),
    observation("guide", "AGENT", None, 0, 9, input={"port": "Hull"}, output='At noon,\n"sharp"'),
    observation("tides", "TOOL", "guide", 3, 4, input={"args": [], "kwargs": {"port": "Hull"}})
    | {"level": "ERROR", "statusMessage": "gauge down"},
    observation("noted", "EVENT", "guide", 4, None),
    generation("answer", 5, {"input": 200, "output": 5, "output_reasoning_tokens": 15}, 0.5),
]
TRACE = {
    "id": TRACE_ID,
    "projectId": "p",
    "timestamp": "2026-05-01T10:00:00.250Z",
    "name": "harbour",
    "userId": "u7",
    "sessionId": "s3",
    "metadata": {"plan": "pro"},
}
ENRICHED = [
    row
    | {"traceName": "harbour", "userId": "u7", "sessionId": "s3"}
    | {"metadata": {} if row["parentObservationId"] else {"plan": "pro"}}
    for row in OBSERVATIONS
]


def score(name, value, source, **more):
    at = "2026-05-01T11:00:00.000Z"
    stated = {"name": name, "value": value, "source": source, "dataType": "NUMERIC"}
    return {"id": name, "traceId": TRACE_ID, "timestamp": at} | stated | more


SCORES = [
    score("helpful", 0, "ANNOTATION", dataType="BOOLEAN", authorUserId="a1", comment="late"),
    score("toxicity", 0.25, "EVAL"),
    score("tone", 0, "API", dataType="CATEGORICAL", stringValue="warm"),
    score("mood", 1, "API", traceId=None, sessionId="s3"),
]


def as_texts(row):
    return row | {key: json.dumps(row[key]) for key in ("input", "output", "metadata") if row[key]}


def blob(row):
    named = {re.sub("([A-Z])", r"_\1", key).lower(): value for key, value in row.items()}
    for key in {"start_time", "end_time", "timestamp"} & named.keys():
        named[key] = named[key] and named[key].replace("T", " ").replace("Z", "000")
    if "model" in named:
        named["provided_model_name"] = named.pop("model")
    return {key: "" if value is None else value for key, value in named.items()}


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def table(rows, cell):
    text = io.StringIO()
    csv.writer(text).writerows([list(rows[0]), *(map(cell, row.values()) for row in rows)])
    return text.getvalue().encode()


def parquet(rows):
    maps = {"usage_details": pa.int64(), "cost_details": pa.float64(), "metadata": pa.string()}
    columns = {}
    for key in rows[0]:
        values = [row[key] for row in rows]
        if key in maps:
            columns[key] = pa.array([[*v.items()] for v in values], pa.map_(pa.string(), maps[key]))
        elif key.endswith("_time"):
            columns[key] = pa.array([value or None for value in values]).cast(pa.timestamp("us"))
        else:
            columns[key] = [v if isinstance(v, str) else json.dumps(v) for v in values]
    out = io.BytesIO()
    pq.write_table(pa.table(columns), out)
    return out.getvalue()


def document(value):
    return json.dumps(value, indent=2).encode()


BARE = [row | {"input": None, "output": None, "metadata": "{}"} for row in OBSERVATIONS]
DOWNLOAD = {
    "trace": TRACE | {"observations": BARE, "scores": SCORES},
    "observations": list(map(as_texts, OBSERVATIONS)),
}
SHAPES = {
    "download": [document(DOWNLOAD)],
    "newer download": [document({"observations": ENRICHED, "scores": SCORES})],
    "API trace": [document(TRACE | {"observations": OBSERVATIONS})],
    "API pages": [
        document({"data": rows, "meta": {}})
        for rows in (OBSERVATIONS[:1], [TRACE | {"observations": ["id of ask"]}], OBSERVATIONS[1:])
    ],
    "UI JSON": [json.dumps(ENRICHED).encode()],
    "UI CSV": [table(ENRICHED, lambda value: json.dumps("" if value is None else value))],
    "blob JSONL": [lines(map(blob, ENRICHED))],
    "blob CSV": [table([*map(blob, ENRICHED)], lambda v: v if type(v) is str else json.dumps(v))],
    "blob Parquet": [parquet([*map(blob, ENRICHED)])],
    "legacy blobs": [lines([blob(TRACE)]), lines(map(blob, OBSERVATIONS))],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_gives_the_same_run(shape):
    rows, (run,) = imported(*SHAPES[shape])
    assert (run.run_id, run.name, run.status) == (RUN_ID, "harbour", "ok")
    assert (run.user_id, run.session_id, json.loads(run.metadata)) == ("u7", "s3", {"plan": "pro"})
    assert (run.input_tokens, run.cached_tokens) == (300, 80)
    assert (run.output_tokens, run.reasoning_tokens, run.cost_usd) == (30, 15, 0.75)
    assert (run.llm_calls, run.tool_calls, run.end_ns - run.start_ns) == (2, 1, 9 * 10**9)
    assert run.usage_complete and run.tools_complete and run.start_ns == 1777629600_250_000_000
    assert (json.loads(run.inputs), run.output) == ({"port": "Hull"}, 'At noon,\n"sharp"')
    (tool,) = (row for row in rows if row.kind == "tool")
    assert (tool.agent, tool.subject, tool.arguments) == ("guide", "tides", '{"port":"Hull"}')
    assert (tool.outcome, tool.error) == ("error", "gauge down")


def test_a_tool_call_that_is_only_a_plain_span_leaves_tool_calls_unknown():
    rows = [row | {"type": "SPAN"} if row["type"] == "TOOL" else row for row in OBSERVATIONS]
    (run,) = imported(lines(rows))[1]
    assert (run.tool_calls, run.tools_complete) == (0, False)


def test_observations_with_no_parent_are_one_run_with_the_traces_answer():
    old = {"usageDetails": None, "usage": {"input": 7, "output": 2, "unit": "TOKENS"}}
    rows = [
        generation(name, n, {}, 0, parentObservationId=None) | old for n, name in enumerate("ab")
    ]
    (run,) = imported(document(TRACE | {"observations": rows, "output": '"At noon."'}))[1]
    assert (run.status, run.output, run.input_tokens, run.llm_calls) == ("ok", "At noon.", 14, 2)
    assert run.cost_usd == pytest.approx((14 * 2.5 + 4 * 10) / 1e6)  # its 0 is no price


@pytest.mark.parametrize("is_spread", [False, True])
def test_the_span_that_an_observation_came_from_says_what_it_is(is_spread):
    def sent(attributes):
        if is_spread:
            return {f"attributes.{k}": v for k, v in attributes.items()} | {"scope.name": "ai"}
        return json.dumps({"attributes": attributes, "scope": {"name": "ai"}})

    loop = {"ai.operationId": "ai.generateText", "ai.usage.inputTokens": "100"}
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "tides"}
    rows, (run,) = imported(
        lines(
            [
                observation("guide", "GENERATION", None, 0, 9, metadata=sent(loop)),
                generation("ask", 1, {"input": 100, "output": 10}, 1),
                observation("running", "SPAN", "guide", 3, 4, metadata=sent(tool), input='{"a":1}'),
            ]
        )
    )
    assert [(row.kind, row.arguments) for row in rows] == [
        *(("agent", None), ("llm", None)),
        ("tool", '{"a":1}'),
    ]
    assert (run.input_tokens, run.metadata) == (100, None)


OPENAI = {"prompt_tokens": 100, "completion_tokens": 30, "total_tokens": 130}
ANTHROPIC = {"cache_read_input_tokens": 60, "cache_creation_input_tokens": 30}


@pytest.mark.parametrize(
    ("details", "usage"),
    [
        ({"input": 40, "input_cache_read": 60, "output": 30, "total": 130}, (100, 30, 60, None)),
        # Before Langfuse took the parts out of the whole.
        ({"input": 100, "input_cache_read": 60, "output": 30, "total": 130}, (100, 30, 60, None)),
        (OPENAI | {"prompt_tokens_details": {"cached_tokens": 60}}, (100, 30, 60, None)),
        ({"input_tokens": 10, "output_tokens": 30} | ANTHROPIC, (100, 30, 60, 30)),
        ({"input": 10, "output": 30, "total": 40} | ANTHROPIC, (100, 30, 60, 30)),
        (
            {"input": 10, "output": 30, "cache_creation_ephemeral_5m_input_tokens": 30} | ANTHROPIC,
            (100, 30, 60, 30),
        ),
        ({"input": 100, "input_priority": 100, "output": 30}, (100, 30, None, None)),
        (OPENAI | {"completion_tokens": 10, "thoughts_tokens": 20}, (100, 30, None, None)),
        ({"input": 0, "output": 0, "total": 0}, None),
        ({"total": 130}, None),
    ],
)
def test_usage_details_count_each_token_once(details, usage):
    read_usage(details, fields := SpanFields())
    assert (fields.usage and fields.usage[:4], fields.usage_short) == (usage, False)


def test_a_total_that_its_parts_do_not_reach_is_not_complete():
    (run,) = imported(lines([generation("ask", 1, {"input": 9, "output": 1, "total": 50}, 1)]))[1]
    assert (run.input_tokens, run.usage_complete) == (9, False)


def test_a_time_that_a_spreadsheet_rewrote_is_named():
    rows = [OBSERVATIONS[1], OBSERVATIONS[0] | {"startTime": "5/1/2026 10:00"}]
    spans, (problem,) = read(table(rows, lambda value: json.dumps(value or "")))
    assert len(spans) == 1 and problem.startswith("line 3: '5/1/2026 10:00' is not a time")


def test_scores_come_along_once_in_whatever_order(tmp_path):
    files = {
        "scores.jsonl": lines(map(blob, SCORES)),
        "trace.json": document(DOWNLOAD),
        "traces.json": document([TRACE | {"toxicity": [0.25], "tags": ["a"], "tone": ["warm"]}]),
    }
    said = []
    for name in (*files, "trace.json"):
        (tmp_path / name).write_bytes(files[name])
        done = crewtrace("import", tmp_path / name, "--store", tmp_path / "store")
        said.append(done.stdout + done.stderr)
    assert said == [
        "Imported 0 spans and 0 runs, with 2 scores.\n",
        "Imported 5 spans and 1 run.\n",
        "Imported 1 span and 0 runs.\n",
        "Imported 0 spans and 0 runs; 5 spans already stored.\n",
    ]
    query = "SELECT scores.name, value, source, scorer, reason FROM scores JOIN runs USING (run_id)"
    found = crewtrace(
        "sql", f"{query} ORDER BY 1", "--format", "json", "--store", tmp_path / "store"
    )
    assert [tuple(row.values()) for row in found.json()] == [
        ("helpful", 0, "person", "a1", "late"),
        ("toxicity", 0.25, "model", "langfuse", None),
    ]


@pytest.mark.parametrize("is_in_a_trace", [True, False])
def test_observations_nested_in_their_parent_are_read(is_in_a_trace):
    children = [
        row | {"parentObservationId": None} for row in OBSERVATIONS if row["name"] != "guide"
    ]
    tree = [OBSERVATIONS[1] | {"children": children}]
    (run,) = imported(
        json.dumps(TRACE | {"observations": tree} if is_in_a_trace else tree).encode()
    )[1]
    assert (run.status, run.llm_calls, run.tool_calls, run.input_tokens) == ("ok", 2, 1, 300)


def test_tokens_in_columns_of_their_own_are_read_beside_an_empty_usage():
    bill = {"usage": {"unit": "TOKENS", "input": 0}, "inputTokens": "7", "completionTokens": 2}
    (run,) = imported(json.dumps(generation("ask", 1, {}, 0) | bill).encode())[1]
    assert (run.input_tokens, run.output_tokens) == (7, 2)
