"""Writes the text of the starter rule file."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from crewtrace.rules.names import normalise
from crewtrace.suggest.rule_file import inline
from crewtrace.suggest.support import FEWEST_RUNS
from crewtrace.text import listing, one_line

_DELEGATION = ("delegate_work_to_coworker", "ask_question_to_coworker")
_MOST_TOOLS = 400  # listed twice, they still fit in one rule


def general_rules(tools: Collection[str], unread: Collection[str], more: Collection[str]) -> str:
    """Write general rules, for a crew with too few runs to learn from."""
    tool = min(tools, default="your_tool")
    blocks = [
        "  runs complete:\n    completes: true",
        "  no tool call is repeated in a loop:\n    identical_calls: at most 3",
        "  tools work:\n    tool_errors: 0\n    severity: warn",
        "  # If every run needs a tool, say so:\n"
        f"  # {inline(f'{one_line(tool)} always runs')}:\n  #   calls: {inline(tool)}",
        *_may_call(tools, unread),
        *more,
    ]
    return (
        "# Each rule is a sentence, and the keys that must hold for every run. Edit freely.\n"
        f"# Once {FEWEST_RUNS} runs are stored, `crewtrace suggest` prints rules that fit them.\n"
        "rules:\n" + "\n\n".join(blocks) + "\n"
    )


def _may_call(tools: Collection[str], unread: Collection[str]) -> Iterator[str]:
    if unread:
        yield f"  # Add the tool names of these classes: {listing(sorted(unread), 50)}."
    if not 0 < len(tools) <= _MOST_TOOLS:
        return
    spellings = {normalise(name): name for name in (*_DELEGATION, *sorted(tools))}
    listed = "".join(f"\n      - {inline(name)}" for name in sorted(spellings.values()))
    yield (
        f"  only listed tools are called:\n    only_calls: &tools{listed}\n"
        "    intended: *tools  # a tool that no run uses is not a misspelling\n"
        "    severity: warn  # delete this line once the list is whole"
    )


def near_baseline(has_baseline: bool) -> str:
    until_then = (
        "\n    # Once baseline.json is saved, delete the next line so that this rule blocks."
        "\n    severity: warn"
    )
    rule = "  tokens stay near the baseline:\n    tokens: at most 20% above baseline"
    return rule + ("" if has_baseline else until_then)
