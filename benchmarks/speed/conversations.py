"""What the crew says and does in each run, drawn from the run's number.

Tools follow one another by a Markov chain, and sizes are log-normal. The names and the text are
invented. The weights are set so that lengths, errors, sizes and the variety of tool sequences are
near those of GPT-4o's runs on tau-bench's airline tasks.
"""

from __future__ import annotations

import itertools
import json
import random
from dataclasses import dataclass, field
from typing import NamedTuple

AGENTS = {"assess": "Underwriter", "settle": "Claims Clerk"}  # by task
START, END = "start", "end"


class Tool(NamedTuple):
    followed_by: dict[str, int]  # weights
    result: int = 0  # median characters, as are the next two
    note: int = 0
    items: int = 0
    can_fail: bool = False


# fmt: off
TOOLS = {
    START: Tool({"find_customer": 50, "policy_lookup": 37, "hand_over": 4, END: 9}),
    "find_customer": Tool({"policy_lookup": 85, "find_garage": 5, "amend_policy": 6,
                           "open_claim": 3, END: 1}, result=800),
    "policy_lookup": Tool({"policy_lookup": 60, "find_garage": 14, "issue_refund": 9, END: 5,
                           "hand_over": 10, "take_note": 6, "amend_policy": 4, "estimate": 2},
                          result=650),
    "find_garage": Tool({"find_garage": 62, "take_note": 16, "amend_policy": 10, "estimate": 9,
                         "open_claim": 4, "find_customer": 4, "web_search": 1, END: 4},
                        result=900, note=16),
    "web_search": Tool({"find_garage": 1}, result=4000, note=40),
    "take_note": Tool({"estimate": 40, "open_claim": 22, "amend_policy": 14, "issue_refund": 10,
                       "find_garage": 8, "hand_over": 6}, result=2, note=230),
    "estimate": Tool({"estimate": 42, "amend_policy": 25, "open_claim": 20, "take_note": 8,
                      END: 12}, result=5, note=8),
    "amend_policy": Tool({"amend_policy": 36, "find_customer": 7, "hand_over": 6, "send_letter": 8,
                          "find_garage": 5, END: 42}, result=700, items=180, can_fail=True),
    "open_claim": Tool({"take_note": 45, "open_claim": 10, "send_letter": 5, END: 40},
                       result=700, items=420, can_fail=True),
    "issue_refund": Tool({"issue_refund": 25, "policy_lookup": 15, "send_letter": 15, END: 45},
                         result=650),
    "send_letter": Tool({"issue_refund": 2, END: 98}, result=80, note=50),
    "hand_over": Tool({END: 1}, result=20, note=250),
}
# fmt: on
MOST_CALLS = 30
TROUBLED_RUNS, FAILING_CALLS = 0.55, 0.8  # failures come in bunches: only troubled runs have any
FAILURE = "ValueError: the amounts do not add up"


def _made_up_text() -> tuple[str, list[str]]:
    """Prose and JSON records to take pieces of, so many that two runs seldom share a piece."""
    rng = random.Random(0)
    words = [
        "".join(rng.choices("etaoinshrdlcumwfgypb", k=2 + min(rank // 12, rng.randrange(9))))
        for rank in range(5000)
    ]
    zipf = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))
    sentences = [rng.choices(words, cum_weights=zipf, k=14) for _ in range(50_000)]
    records = [
        {
            "ref": f"R{rng.randrange(10**5):05}",
            "title": " ".join(sentence[:4]),
            "date": f"2026-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}",
            "price": rng.randrange(2000),
        }
        for sentence in sentences
    ]
    text = ". ".join(" ".join(sentence).capitalize() for sentence in sentences)
    return text, [json.dumps(record) for record in records]


_PROSE, _RECORDS = _made_up_text()


def prose(rng: random.Random, characters: int) -> str:
    start = rng.randrange(len(_PROSE) - characters)
    return _PROSE[start : start + characters]


def _records(rng: random.Random, characters: int) -> str:
    count = max(1, round(characters / len(_RECORDS[0])))
    start = rng.randrange(len(_RECORDS) - count)
    return f"[{', '.join(_RECORDS[start : start + count])}]"


def _about(rng: random.Random, median: float, spread: float) -> int:
    return round(median * rng.lognormvariate(0, spread))


PROMPTS = {task: prose(random.Random(task), 6000) for task in AGENTS}


class Call(NamedTuple):
    tool: str
    arguments: dict
    result: str | None  # None if it fails


@dataclass
class Turn:
    """One reply of the model: tool calls, or else text."""

    calls: list[Call] = field(default_factory=list)
    text: str = ""


def conversation(number: int) -> dict[str, list[Turn]]:
    """Each task's turns. The last of each is its answer."""
    rng = random.Random(f"conversation {number}")
    turns: list[Turn] = []
    for call in _calls(rng):
        is_another = turns and turns[-1].calls[-1].tool == call.tool == "policy_lookup"
        if not (is_another and rng.random() < 0.2):  # or they are asked for together
            turns.append(Turn())
        turns[-1].calls.append(call)
    for _ in range(_about(rng, 2.8 + len(turns) / 4, 0.6)):
        turns.insert(rng.randint(0, len(turns)), _text(rng))
    handover = rng.randint(0, len(turns))
    parts = [*turns[:handover], _text(rng)], [*turns[handover:], _text(rng)]
    return dict(zip(AGENTS, parts, strict=True))


def _text(rng: random.Random) -> Turn:
    apology = "I cannot say, as an AI model. " if rng.random() < 0.003 else ""
    return Turn(text=apology + prose(rng, 1 + _about(rng, 330, 0.7)))


def _calls(rng: random.Random) -> list[Call]:
    calls: list[Call] = []
    policies = [_policy(rng)]
    is_troubled, name = rng.random() < TROUBLED_RUNS, START
    while len(calls) < MOST_CALLS:
        weights = TOOLS[name].followed_by
        [name] = rng.choices(list(weights), list(weights.values()))
        if name == END:
            break
        tool, earlier = TOOLS[name], [call for call in calls if call.tool == name]
        if earlier and earlier[-1].result is None and rng.random() < 0.35:
            arguments = earlier[-1].arguments  # tries the same again
        else:
            arguments = _arguments(rng, name, policies)
        size = _about(rng, tool.result, 0.7)
        result = _records(rng, size) if tool.result > 100 else prose(rng, size)
        fails = tool.can_fail and is_troubled and rng.random() < FAILING_CALLS
        calls.append(Call(name, arguments, None if fails else result))
    return calls


def _arguments(rng: random.Random, name: str, policies: list[str]) -> dict:
    """A lookup adds its policy to `policies`. Nearly every other call is about the latest."""
    tool = TOOLS[name]
    if name == "policy_lookup" or rng.random() < 0.01:
        policies.append(_policy(rng))
    arguments: dict = {"policy_id": policies[-1]}
    if name == "issue_refund":
        arguments["amount"] = _about(rng, 170, 0.8)
    if tool.note:
        arguments["note"] = prose(rng, _about(rng, tool.note, 0.35))
    if tool.items:
        arguments["items"] = json.loads(_records(rng, _about(rng, tool.items, 0.3)))
    return arguments


def _policy(rng: random.Random) -> str:
    return f"P-{rng.randrange(10**6):06}"
