import json

import pytest

import crewtrace
from crewtrace import conventions as names
from tests.support.crews import DONE, agent, crew, task
from tests.support.model_server import in_order


class Guarded:
    """Real crews under the guard, and what their models were told."""

    def __init__(self, judge, traced, world):
        self.judge, self.traced, self.world = judge, traced, world
        self.requests = []

    def enforce(self, *bodies, **options):
        self.bodies = bodies
        crewtrace.instrument(enforce=self.judge.rules(*bodies), **options)

    def agent(self, replies, *tools, model="gpt-4o-mini", **options):
        """`replies` is a script, or a list of replies after which the model is done."""
        script = replies if callable(replies) else in_order(*replies, DONE)

        def noting(request):
            self.requests.append(request)
            return script(request)

        tools = [self.world.tool(t) if isinstance(t, str) else t for t in tools]
        tools = tools or [self.world.tool("policy_lookup"), self.world.tool("refund")]
        return agent(self.world.llm(noting, model), *tools, **options)

    def run(self, replies, *tools, cache=False, **options):
        return crew(task(self.agent(replies, *tools, **options)), cache=cache).kickoff()

    @property
    def told(self):
        return "\n".join(str(m.get("content")) for m in self.requests[-1]["messages"])

    def calls(self):
        rows = self.traced.sql("select tool, outcome from tool_calls order by start_time")
        return [f"{row['tool']} {row['outcome']}" for row in rows]

    def marks(self):
        """(kind, action, rules) for each span that the guard marked."""
        rows = self.traced.sql("select kind, attributes from stored_spans order by start_ns")
        found = [(row["kind"], json.loads(row["attributes"])) for row in rows]
        return [
            (kind, each[names.GUARD_ACTION], each[names.GUARD_RULES])
            for kind, each in found
            if names.GUARD_ACTION in each
        ]

    def check(self):
        crewtrace.flush()
        return self.judge.report(*self.bodies).rules


@pytest.fixture
def guarded(judge, traced, world):
    return Guarded(judge, traced, world)
