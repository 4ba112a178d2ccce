from tests.support.judging import calling
from tests.support.traces import RunBuilder

RULES = """
rules:
  looks up:
    calls: lookup
  stays cheap:
    tokens: within 10% of baseline
  is accurate:
    score: {accuracy: at least 0.8}
"""
DEFINITION = {"name": "support", "tools": {"lookup": {"arguments": ["id"]}}}
ODD = "it's \"odd\" \\ % {x:String} ✓ '); INSERT INTO --"


def two_experiments():
    """The second stops looking up."""
    runs = [
        calling(*calls, case=case, experiment=name, definition=DEFINITION, inputs={"id": case})
        for name, calls in {"old": [("lookup", {"id": 7.0}), "quote"], "new": ["quote"]}.items()
        for case in ("a", "b", ODD)
    ]
    broken = RunBuilder(case="c", experiment="new")
    with broken.task("decide"), broken.agent("Clerk"):
        broken.llm(cost=0.00001, attributes={"gen_ai.input.messages": '[{"role":"user"}]'})
        broken.tool("lookup", {"id": ODD}, outcome="error")
    return [*runs, broken.finish(error="it broke")]
