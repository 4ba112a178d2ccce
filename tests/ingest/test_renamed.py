"""Names that the GenAI conventions changed or gained: both are written, and either is read."""

import pytest

from crewtrace.model.usage import Usage
from crewtrace.tracing.spans import _heading
from tests.ingest.told import chat, operation, rows_of, spans_of, told

COUNTS = {
    "cache_write": (
        "gen_ai.usage.cache_write.input_tokens",
        "gen_ai.usage.cache_creation.input_tokens",
    ),
    **{
        f"{medium}_{side}": tuple(
            f"{family}.usage.{medium}.{side}_tokens" for family in ("gen_ai", "crewtrace")
        )
        for medium in ("audio", "image")
        for side in ("input", "output")
    },
}


def stored(attributes, name="span"):
    (row,), _ = rows_of(spans_of(told(name, attributes)))
    return row


@pytest.mark.parametrize("field", COUNTS)
def test_a_count_is_written_under_both_names_and_read_under_either(field):
    written = Usage(100, 50, **{field: 7}).attributes()
    assert [written[name] for name in COUNTS[field]] == [7, 7]
    models = {"cache": "claude-haiku-4-5", "audio": "gpt-4o", "image": "gemini-2.5-flash-image"}
    model = "gpt-image-1" if field == "image_input" else models[field[:5]]
    call = chat(100, 50, "stop") | {"gen_ai.request.model": model}
    new, old = (stored(call | {name: 7}).cost_usd for name in COUNTS[field])
    assert new == old != stored(call).cost_usd


@pytest.mark.parametrize("name", ["gen_ai.response.service_tier", "crewtrace.service_tier"])
def test_a_tier_with_no_list_price_leaves_the_cost_unknown(name):
    costs = [stored(chat(100, 10, "stop") | {name: it}).cost_usd for it in ("flex", "ON_DEMAND")]
    assert costs == [None, pytest.approx(350e-6)]


def test_a_workflow_is_named_as_an_agent_is_and_is_still_no_agent():
    written = _heading("crew", "support")[2]
    assert written["gen_ai.workflow.name"] == written["gen_ai.agent.name"] == "support"
    spans = spans_of(
        told(
            "run",
            operation("invoke_workflow", agent__name="support"),
            told("chat", chat(1, 1, "stop")),
        )
    )
    assert [(row.subject, row.agent) for row in rows_of(spans)[0]] == [
        ("support", None),
        ("gpt-4o", None),
    ]


@pytest.mark.parametrize(
    ("kind", "subject", "stated"),
    [
        ("knowledge", "search", "retrieval"),
        ("memory", "search", "search_memory"),
        ("memory", "save", "upsert_memory"),
        ("other", "planning", "plan"),
    ],
)
def test_a_search_a_save_and_a_plan_state_their_operation(kind, subject, stated):
    name, _, written = _heading(kind, subject)
    assert (name, written["gen_ai.operation.name"]) == (f"{kind} {subject}", stated)
    spans = spans_of(told("agent", operation("invoke_agent"), told(stated, operation(stated))))
    assert rows_of(spans)[0][1].kind == kind


def test_a_reply_that_was_interrupted_did_not_end_as_usual():
    assert stored(chat(1, 1, "interrupted")).finish_reason is None
