"""Reads stored model calls back, to compare them with a provider's bill."""

import json
from datetime import datetime, timezone

import pytest


@pytest.fixture
def recorded(traced):
    """A function that lists this test's rows of `llm_calls` with their spans' attributes."""
    began = datetime.now(timezone.utc).replace(tzinfo=None)

    def calls():
        rows = traced.sql(
            f"""
            SELECT s.attributes, c.status, c.input_tokens, c.output_tokens,
                c.input_messages::VARCHAR AS input_messages,
                c.output_messages::VARCHAR AS output_messages
            FROM llm_calls c JOIN spans s USING (span_id)
            WHERE c.start_time >= '{began}' ORDER BY c.start_time
            """
        )
        return [{**json.loads(row.pop("attributes")), **row} for row in rows]

    return calls


def tokens(call):
    return call["input_tokens"], call["output_tokens"]


def billed(providers):
    assert providers.bills
    return [(bill.input, bill.output) for bill in providers.bills]
