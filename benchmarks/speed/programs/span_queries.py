"""The three rules as pydantic-evals span queries, over a file of OTLP/JSON Lines."""

import json
import sys
from collections import Counter
from datetime import datetime, timezone

from pydantic_evals.otel import SpanNode, SpanTree

LOOKUP, CLAIM = (
    {"has_attributes": {"gen_ai.tool.name": tool}, "not_": {"has_status": "error"}}
    for tool in ("policy_lookup", "open_claim")
)
FAILED_TOOL = {"has_attribute_keys": ["gen_ai.tool.name"], "has_status": "error"}
USAGE = ["gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"]


def node(span):
    def moment(field):
        return datetime.fromtimestamp(int(span[field]) / 1e9, timezone.utc)

    return SpanNode(
        name=span["name"],
        trace_id=int(span["traceId"], 16),
        span_id=int(span["spanId"], 16),
        parent_span_id=int(span["parentSpanId"], 16) if span["parentSpanId"] else None,
        start_timestamp=moment("startTimeUnixNano"),
        end_timestamp=moment("endTimeUnixNano"),
        attributes={pair["key"]: next(iter(pair["value"].values())) for pair in span["attributes"]},
        status="error" if span["status"].get("code") == 2 else "unset",
    )


violated = Counter()
with open(sys.argv[1], "rb") as file:  # noqa: PTH123
    for line in file:
        tree = SpanTree()
        spans = json.loads(line)["resourceSpans"][0]["scopeSpans"][0]["spans"]
        tree.add_spans([node(span) for span in spans])
        calls = tree.find({"has_attribute_keys": USAGE})
        tokens = sum(int(call.attributes[key]) for call in calls for key in USAGE)
        violated["a claim needs a policy lookup"] += tree.any(CLAIM) and not tree.any(LOOKUP)
        violated["few tools fail"] += len(tree.find(FAILED_TOOL)) > 4
        violated["tokens stay in budget"] += tokens > 180_000
print(json.dumps(violated))
