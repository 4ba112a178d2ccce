"""The guide from a Langfuse export and a promptfoo table to a passing gate."""

import json
from pathlib import Path

from tests.examples.pages import commands, follow, run, sections

GUIDE = [block for blocks in sections("docs/switching.md").values() for block in blocks]


def langfuse_download():
    def observation(digit, kind, name, second, **more):
        return {
            "id": digit * 16,
            "traceId": "ab" * 16,
            "parentObservationId": "1" * 16 if second else None,
            "type": kind,
            "name": name,
            "startTime": f"2026-05-01T10:00:0{second}.000Z",
            "endTime": f"2026-05-01T10:00:0{second + 1 if second else 9}.000Z",
            **more,
        }

    usage = {"input": 100, "output": 10, "total": 110}
    observations = [
        observation("1", "AGENT", "helpdesk", 0, output="It arrives Monday."),
        observation("2", "GENERATION", "ask", 1, model="gpt-4o-mini", usageDetails=usage),
        observation("3", "TOOL", "order_status", 3, input='{"order": "A-17"}', output="shipped"),
    ]
    trace = {"id": "ab" * 16, "name": "helpdesk", "timestamp": "2026-05-01T10:00:00.000Z"}
    return json.dumps({"trace": trace, "observations": observations})


def test_the_guide_ends_in_a_gate_that_passes_and_can_fail():
    [crew, *_] = sections("docs/scripted-model.md")["The example crew"]
    [table] = [block for block in GUIDE if block.language == "csv"]
    Path("trace.json").write_text(langfuse_download())
    Path("tests.csv").write_text(table.text)
    follow([crew, *(block for block in GUIDE if block != table)])
    assert "- order_status" in Path("rules/starter.yaml").read_text()

    Path("tests.csv").write_text(table.text.replace("contains: Monday", "contains: monday"))
    blocked = run(commands(GUIDE)[-1])
    assert blocked.code == 1 and "FAIL  case shipped order" in blocked.stdout
