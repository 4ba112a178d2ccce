"""The starter rule file."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Collection, Iterator

from crewtrace.rules.names import normalise
from crewtrace.starter.observed import Observed
from crewtrace.text import count, listing, one_line, printable

_DELEGATION = ("delegate_work_to_coworker", "ask_question_to_coworker")
_MOST_TOOLS = 400  # listed twice, they still fit in one rule
_MOST_CALLS_RULES = 20


def starter_rules(
    tools: Collection[str], unread: Collection[str], observed: Observed | None, has_baseline: bool
) -> str:
    blocks = [
        "  runs complete:\n    completes: true",
        "  no tool call is repeated in a loop:\n    identical_calls: at most 3",
        "  tools work:\n    tool_errors: 0\n    severity: warn",
        *_must_call(tools, observed),
        *_may_call(tools, unread, is_certain=observed is not None),
        *_budgets(observed, has_baseline),
    ]
    opening = "# Each rule is a sentence, and the keys that must hold for every run. Edit freely.\n"
    return f"{opening}rules:\n" + "\n\n".join(blocks) + "\n"


def _must_call(tools: Collection[str], observed: Observed | None) -> Iterator[str]:
    if not (observed and observed.always_called):
        tool = min(tools, default="your_tool")
        yield (
            "  # If every run needs a tool, say so:\n"
            f"  # {_yaml(f'{one_line(tool)} always runs')}:\n  #   calls: {_yaml(tool)}"
        )
        return
    called = {(crew, normalise(tool)): tool for crew, tool in observed.always_called}
    for (crew, _), tool in list(called.items())[:_MOST_CALLS_RULES]:
        sentence = f"{tool} always runs" + (f" in {crew}" if crew else "")
        yield (
            f"  # True of the {count(observed.runs, 'completed run')} that were read. "
            "Delete it if the tool is optional.\n"
            f"  {_yaml(sentence)}:\n    calls: {_yaml(tool)}"
            + (f"\n    crew: {_yaml(crew)}" if crew else "")
        )


def _may_call(tools: Collection[str], unread: Collection[str], is_certain: bool) -> Iterator[str]:
    if unread:
        yield f"  # Add the tool names of these classes: {listing(sorted(unread), 50)}."
    if not 0 < len(tools) <= _MOST_TOOLS:
        return
    spellings = {normalise(name): name for name in (*_DELEGATION, *sorted(tools))}
    listed = "".join(f"\n      - {_yaml(name)}" for name in sorted(spellings.values()))
    yield (
        f"  only known tools are called:\n    only_calls: &tools{listed}\n"
        "    intended: *tools  # a tool that no run uses is not a misspelling"
        + ("" if is_certain else "\n    severity: warn  # delete this line once the list is whole")
    )


def _budgets(observed: Observed | None, has_baseline: bool) -> Iterator[str]:
    if observed and observed.most_tokens:
        yield (
            f"  # About twice the most that a stored run used, {observed.most_tokens:,}.\n"
            "  no run spends far more than usual:\n"
            f"    tokens: at most {math.ceil(observed.most_tokens / 500)}k"
        )
    until_then = (
        "\n    # After `crewtrace baseline save -o baseline.json`, delete the next line so that"
        "\n    # this rule blocks.\n    severity: warn"
    )
    yield (
        "  tokens stay near the baseline:\n    tokens: at most 20% above baseline"
        + ("" if has_baseline else until_then)
    )


def _yaml(text: str) -> str:
    is_plain = re.fullmatch(r"[A-Za-z][\w -]*\w", text, re.ASCII)
    if is_plain and text.lower() not in ("true", "false", "null"):
        return text
    return json.dumps(text, ensure_ascii=printable(text) != text or not text.isprintable())
