"""A run made by hand, for tests of what happens to spans after capture."""

from crewtrace import conventions as names
from crewtrace.tracing import spans

KEY = "sk-" + "A1b2" * 8


def small_run(prompt="the-prompt"):
    told = {names.INPUTS: {"policy": "the-input"}, names.DEFINITION: {"goal": "the-definition"}}
    with spans.start("crew", "underwriting", told).entered() as root:
        with spans.start("agent", "Analyst").entered():
            messages = [{"role": "user", "parts": [{"type": "text", "content": prompt}]}]
            usage = {names.INPUT_TOKENS: 10, names.OUTPUT_TOKENS: 2}
            spans.start("llm", "gpt-4o", {names.INPUT_MESSAGES: messages, **usage}).end()
            tool = spans.start("tool", "lookup", {names.TOOL_ARGUMENTS: {"id": "the-argument"}})
            tool.end(KeyError("the-complaint"))
        return root


def everything_in(store):
    """The spool's bytes, which are not compressed, as text."""
    return "".join(path.read_bytes().decode("latin-1") for path in (store / "spool").iterdir())
