"""Whatever the runs and their names, what is printed is what `check` finds."""

import os
import random
import re

import pytest

from crewtrace import check
from tests.suggest.suggesting import Suggested
from tests.support.traces import RunBuilder

HOSTILE = [
    *("null", "true", "No", "~", "007", "1e3", "2025-02-07", "<<", "- x", "? y", "!tag", "&a", "*"),
    *("a: b #c", "it's", 'q"\\', "two\nlines", "cr\rlf", "ls\u2028ps", "\x1b[2J\x85", "\ufeffbom"),
    *("pay*", "get_?", "[a-z]", "{topic}", "a,b", "a.b", " padded ", "検索😀", "x'); DROP--", "%s"),
    *("inputs", "from", "tool", "equals", "at most 3", "Send Mail", "send_mail", "delete: all"),
]
SEEDS = range(int(os.environ.get("SUGGEST_SEEDS", 1)))


def random_runs(rng):
    """Crews with habits, from which a run now and then strays."""
    for crew in rng.sample(HOSTILE, rng.choice([1, 1, 2])):
        *tools, unused = rng.sample(HOSTILE, 4)
        key, carried, field, method, *labels = rng.sample(HOSTILE, 6)
        definition = {"name": crew, "tools": {name: {} for name in (*tools, unused)}}
        for n in range(rng.randint(12, 18)):
            case = f"{rng.choice(HOSTILE)}{n}"
            run = RunBuilder(crew, case, inputs={key: f"k{n}"}, definition=definition)
            with run.method(method, route=labels[n % 2]):
                run.llm(input_tokens=rng.randint(50, 5000), cost=rng.random())
            with run.method(f"{labels[n % 2]} step"):
                for step, tool in enumerate(tools):
                    for _ in range(rng.choices([0, 1, 3], [1, 40, 1])[0]):
                        run.tool(
                            tool,
                            {key: f"k{n + (rng.random() < 0.03)}", carried: f"v{n}-{step}"},
                            {field: [f"v{n}-{step + 1}"]},
                            rng.choices(["ok", "cached", "error", "blocked"], [60, 5, 1, 1])[0],
                            cut=rng.random() < 0.005,
                        )
            fields = {field: ["yes", "null"][n % 2], key: n}
            yield run.finish(fields, "boom" if rng.random() < 0.02 else None, state=fields)


@pytest.mark.parametrize("seed", SEEDS)
def test_rules_pass_and_near_misses_are_counted_as_check_counts_them(tmp_path, seed):
    found = Suggested(tmp_path, random_runs(random.Random(seed)))
    assert all(line.isprintable() for line in (found.text + found.notes).split("\n"))
    results = check(found.uncommented, store=found.store, all=True, strict=True).rules
    blocks = [block for block in found.text.split("\n\n") if "# Held in" in block]
    assert len(results) > 5 and found.near_misses
    for result, block in zip(results, blocks, strict=True):
        assert result.undecided == 0
        if result.name in found.rules:
            assert result.verdict == "pass"
            assert f"Held in all {result.applied} runs" in block
        else:
            assert result.verdict == "fail"
            assert f"Held in {result.applied - result.violated} of {result.applied} runs" in block
            named = set(re.findall(r"\b[0-9a-f]{12}\b", block))
            assert named <= {violation.run_id[:12] for violation in result.violations}
            assert len(named) == min(result.violated, 5)
