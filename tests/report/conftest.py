import pytest

from tests.support.cli import crewtrace
from tests.support.traces import RunBuilder

HOSTILE = (
    "</style></script><script>alert(1)</script><img src=x onerror=alert(2)>\"'`|```\n"
    "[a](http://127.0.0.1:9) @everyone ]]> \x1b[2J\x00\ufffe {{7*7}}"
)
RULE = "<b>looks</b> | `up` @team"


def hostile_run(experiment, description, tool):
    definition = {"tasks": {HOSTILE: {"description": description}}, "tools": {"lookup": {}}}
    run = RunBuilder(HOSTILE, HOSTILE, experiment, {"q": HOSTILE}, definition)
    messages = (
        '[{"role": "user", "parts": [{"type": "text", "content": "<script>alert(3)</script>"}]}]'
    )
    with run.task(HOSTILE), run.agent(HOSTILE), run.step(thought=HOSTILE):
        run.llm(attributes={"gen_ai.input.messages": messages})
        run.tool(tool, {HOSTILE: HOSTILE}, HOSTILE)
    return run.finish(output=HOSTILE)


@pytest.fixture
def check_hostile(judge):
    """Runs `check` with the given flags on a regression whose every text is hostile."""
    judge.add(hostile_run("old", "Look it up.", "lookup"), hostile_run("new", HOSTILE, HOSTILE))
    rules = judge.file(f"""\
        rules:
          "{RULE}": {{only_calls: lookup}}
          completes: {{completes: true}}
          is cheap: {{tokens: at most 1, severity: warn}}
          refunds: {{each_call: refund, preceded_by: lookup}}
          misspelt: {{never_calls: lookpu}}
        """)
    return lambda *flags: crewtrace(
        "check", rules, "--store", judge.store, "--baseline", "old", *flags
    )
