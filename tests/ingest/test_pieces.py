"""A trace that arrives in any pieces and order gives the same rows, and no token counts twice."""

import random
from dataclasses import replace

import pytest

from crewtrace import conventions as names
from crewtrace.ingest.content import Definitions
from crewtrace.ingest.rows import trace_rows
from crewtrace.store.database import reading, writing
from tests.ingest.told import CLERK, DIALECTS, LOOKUP, chat, inference_call, spans_of, told, usage


class Story:
    """A random trace and its bill. Calls come in wrappers, and agents repeat their totals."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.bill = []
        self.is_ours = seed % 3 == 0
        self.spans = [replace(one, trace_id=f"{seed + 1:032x}") for one in spans_of(self.agent(0))]

    def own(self, kind):
        return {names.KIND: kind, names.RUN_ID: "1" * 32} if self.is_ours else {}

    def agent(self, depth):
        first = len(self.bill)
        steps = [self.step(depth) for _ in range(self.rng.randint(1, 3))]
        spent = sum(self.bill[first:])
        total = (
            usage(spent, spent) if spent and not self.is_ours and self.rng.random() < 0.6 else {}
        )
        return told("agent", CLERK | total | self.own("agent"), *steps)

    def step(self, depth):
        chance = self.rng.random() if depth < 3 else 0
        if chance < 0.55:
            return self.call()
        if chance < 0.7:
            return told("plumbing", {}, self.step(depth + 1))
        inside = self.rng.choice((self.agent, self.step))(depth + 1)
        return told("tool", LOOKUP | self.own("tool"), inside)

    def call(self):
        self.bill.append(tokens := self.rng.choice((7, self.rng.randint(1, 999))))
        inside = ()
        for layer in range(self.rng.randint(0, 2)):
            inside = (inference_call(tokens, tokens, "stop", *inside, scope=f"layer {layer}"),)
            if self.rng.random() < 0.3:
                inside = (told("POST", {}, *inside),)
        return told("chat", chat(tokens, tokens, "stop") | self.own("llm"), *inside)


def tokens_in(spans):
    rows, runs = trace_rows(spans, Definitions())
    return sum(row.input_tokens or 0 for row in rows), runs


def test_the_whole_trace_gives_the_bill_in_any_order():
    for story in map(Story, range(150)):
        tokens, (run,) = tokens_in(story.spans)
        assert (tokens, run.input_tokens) == (sum(story.bill),) * 2
        assert run.llm_calls == len(story.bill)
        shuffled = story.rng.sample(story.spans, len(story.spans))
        assert trace_rows(shuffled, Definitions()) == trace_rows(story.spans, Definitions())


def test_no_part_of_a_trace_counts_more_than_the_bill():
    for seed, story in enumerate(map(Story, range(150))):
        for _ in range(8):
            part = story.rng.sample(story.spans, story.rng.randint(1, len(story.spans)))
            assert tokens_in(part)[0] <= sum(story.bill), seed


@pytest.mark.parametrize("dialect", DIALECTS)
def test_nor_does_any_part_in_any_dialect(dialect):
    rng, spans = random.Random(1), spans_of(dialect())
    for _ in range(60):
        assert tokens_in(rng.sample(spans, rng.randint(1, len(spans))))[0] <= 300


def test_a_store_filled_piece_by_piece_equals_one_filled_at_once(tmp_path):
    def stored(store, pieces):
        with writing(store) as db:
            for piece in pieces:
                with db.transaction():
                    db.merge(piece)
        with reading(store) as db:
            return [db.rows(f"FROM stored_{table} ORDER BY ALL") for table in ("spans", "runs")]

    rng = random.Random(1)
    spans = [one for seed in range(40) for one in Story(seed).spans]
    for number, dialect in enumerate(DIALECTS, 1000):
        spans += [replace(one, trace_id=f"{number:032x}") for one in spans_of(dialect())]
    unfinished = [replace(one, end_ns=None, attributes={}) for one in rng.sample(spans, 100)]
    arriving = spans + rng.sample(spans, 100) + unfinished
    rng.shuffle(arriving)
    pieces = [arriving[start::8] for start in range(8)]
    assert stored(tmp_path / "pieces", pieces) == stored(tmp_path / "whole", [spans])
