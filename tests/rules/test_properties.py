"""The engine against the naive reading: many random rules on many random runs, run by run."""

import json
import os
import random
from collections import Counter

import pytest

import crewtrace
from crewtrace.evaluation.results import State, evaluate
from crewtrace.rules.assertions.registry import owners
from crewtrace.rules.loader import load
from crewtrace.rules.plan import Plan
from crewtrace.store.database import reading
from crewtrace.store.selection import Selection
from tests.rules import naive
from tests.rules.random_runs import TOOLS, as_spans, killed, random_run, with_data_hidden
from tests.support.clickhouse_server import BOTH_ENGINES, emptied
from tests.support.traces import save

SEED, RUNS, RULES_A_KEY, RULES_AT_ONCE = int(os.environ.get("RULES_SEED", 1)), 50, 5, 10
WORDS = {State.HELD: "pass", State.BROKEN: "fail", State.UNKNOWN: "undecided"}


def random_assertion(rng, key=None, depth=0):
    pick = rng.choice

    def amount(*numbers):
        low, high = sorted(rng.sample(numbers, 2))
        return pick([low, f"at most {high}", f"at least {high}", f"between {low} and {high}"])

    def tool():
        return pick([*TOOLS, "look*"])

    def tools():
        return [tool() for _ in range(rng.randint(1, 3))]

    def fields():
        return pick([{"id": "A"}, {"id": ["B", "C"]}, {"n": amount(7, 20, 50)}, {"n": 7}])

    def args():
        origin = pick(["inputs.id", "inputs", "lookup.id", "lookup", "look*"])
        return pick([fields(), {"id": {"from": origin}}])

    def text():
        words = pick(["RISK", "cut", "redacted", "can't pay", "caf\u00e9"])
        plain = [{"contains": words}, {"excludes": words}, {"words": amount(1, 2, 3, 5)}]
        return pick([*plain, {"matches": pick([r"https?://", r"^[a-z]", r"\[", "e\u0301"])}])

    def each_call(own_key, value):
        return {"each_call": tool(), own_key: value}

    def neighbour():
        narrowed = [{"same": "id"}, {"same": "n"}, {"same": ["id", "n"]}, {"args": fields()}]
        return pick(
            [tool(), tools(), *({"tool": tool(), **each} for each in rng.sample(narrowed, 3))]
        )

    def sources():
        names = ["faq.md", "docs", "old", "docs/*.csv", "memory", "note?", "docs/faq.md"]
        return rng.sample(names, rng.randint(1, 3))

    def nested():
        return random_assertion(rng, depth=depth + 1)

    counts = ["tool_errors", "delegations", "retries", "llm_calls", "tool_calls", "steps"]
    counts.append("incomplete_answers")
    makers = {name: lambda: amount(0, 1, 2, 4) for name in counts} | {
        "calls": lambda: pick(
            [
                tools(),
                {"tool": tool(), "times": amount(0, 1, 2)},
                {"tool": tool(), "args": args()},
                {"tool": tool(), "args": args(), "times": amount(0, 1, 2)},
            ]
        ),
        "never_calls": lambda: pick([tools(), {"tool": tool(), "args": args()}]),
        "only_calls": tools,
        "sequence": lambda: {pick(["in_order", "exact", "any_order"]): tools()},
        "preceded_by": neighbour,
        "followed_by": neighbour,
        "never_after": neighbour,
        "args": args,
        "result": lambda: pick([text(), {"fields": fields()}]),
        "completes": lambda: pick([True, False]),
        "identical_calls": lambda: amount(1, 2, 3),
        "tokens": lambda: amount(220, 500, 900),
        "input_tokens": lambda: amount(200, 500, 900),
        "output_tokens": lambda: amount(20, 50, 90),
        "cost": lambda: amount(0.5, 1, 1.5),
        "duration": lambda: amount(1, 2, 4),
        "output": lambda: pick(
            [
                text(),
                text() | {"each": "line"},
                {"fields": fields()},
                {"equals": "low risk"},
                {"schema": {"type": "object", "required": ["id"]}},
            ]
        ),
        "visits": lambda: rng.sample(["triage", "settle", "aud*"], rng.randint(1, 2)),
        "never_visits": lambda: rng.sample(["triage", "settle", "aud*"], rng.randint(1, 2)),
        "state": fields,
        **dict.fromkeys(("retrieves", "never_retrieves", "only_retrieves"), sources),
        "models": lambda: pick(["gpt-*", ["claude"], ["gpt-4o", "claude"]]),
    }
    if depth < 2:
        makers |= {"any": lambda: [nested(), nested()], "not": nested}
    key = key or pick(sorted(makers))
    value = makers[key]()
    return each_call(key, value) if key in naive.EACH_CALL_KEYS else {key: value}


def random_rules(rng):
    scopes = [{"task": "triage"}, {"task": "*"}, {"agent": "clerk"}, {"crew": "claims"}]
    scopes.append({"task": "settle", "agent": "auditor"})
    # The others are answered from outside the trace, or by code that their author wrote.
    others = {"each_call", "sql", "python", "judge", "reference", "score", "scored"}
    for key in sorted(owners().keys() - others):
        for number in range(RULES_A_KEY):
            rule = random_assertion(rng, key)
            if number % 5 > 1:
                rule |= rng.choice(scopes)
            if number % 5 == 4:
                rule["when"] = random_assertion(rng)
            yield rule


def answers(store, rules):
    """For each rule: every run's verdict, and its violations."""
    with reading(store) as db:
        for start in range(0, len(rules), RULES_AT_ONCE):
            some = rules[start : start + RULES_AT_ONCE]
            for each in evaluate(Plan.of(db, Selection()), some).rules:
                verdicts = {unit.run_id: WORDS.get(each.state(unit)) for unit in each.units}
                yield verdicts, list(each.violations)


def write_rules(path, rules):
    path.write_text(json.dumps({"rules": {f"rule {n}": rule for n, rule in enumerate(rules)}}))
    return path


class Trial:
    def __init__(self, folder):
        rng = random.Random(SEED)
        whole = [random_run(rng) for _ in range(RUNS)]
        hidden = [with_data_hidden(run, rng) for run in whole]
        self.runs = [*whole, *hidden, *(killed(run, rng) for run in hidden[::3] + whole[::3])]
        self.rules = list(random_rules(rng))
        self.store = folder / "store"
        self.spans = [as_spans(run) for run in self.runs]
        self.ids = [run.id for run in self.spans]
        self.loaded = list(load([write_rules(folder / "rules.yaml", self.rules)]))
        save(self.store, *self.spans)
        self.answers = list(answers(self.store, self.loaded))
        self.verdicts = [[found[run_id] for run_id in self.ids] for found, _ in self.answers]
        self.explained = [{each.run_id for each in violations} for _, violations in self.answers]


@pytest.fixture(scope="module")
def warm_store():
    """Off here, so that every kind of rule runs on a confined connection."""


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    return Trial(tmp_path_factory.mktemp("trial"))


def test_clickhouse_gives_the_same_verdicts_and_violations(trial, embedded_store):
    save(emptied(embedded_store), *trial.spans)
    chosen = [
        n
        for n in range(len(trial.rules))
        if BOTH_ENGINES or n % RULES_A_KEY == n // RULES_A_KEY % RULES_A_KEY
    ]
    found = answers(embedded_store, [trial.loaded[n] for n in chosen])
    differences = [
        (trial.rules[n], {*theirs[1]} ^ {*trial.answers[n][1]})
        for n, theirs in zip(chosen, found, strict=True)
        if theirs != trial.answers[n]
    ]
    assert not differences, "\n".join(map(str, differences))


def test_copying_the_failing_runs_spans_changes_no_violation(trial, monkeypatch):
    monkeypatch.setattr("crewtrace.evaluation.failing_spans._MOST_OF_THE_RUNS", 1)
    chosen = [n for n, rule in enumerate(trial.rules) if n % 3 == 0]
    found = answers(trial.store, [trial.loaded[n] for n in chosen])
    for n, theirs in zip(chosen, found, strict=True):
        assert theirs == trial.answers[n], trial.rules[n]


def test_several_conditions_on_each_call_agree_with_the_naive_reading(trial, tmp_path):
    rng = random.Random(SEED)
    keys = ["preceded_by", "followed_by", "never_after", "args", "result"]
    rules = [
        {name: value for key in some for name, value in random_assertion(rng, key).items()}
        for some in (rng.sample(keys, 2) for _ in range(2 * RULES_A_KEY))
    ]
    found = answers(trial.store, list(load([write_rules(tmp_path / "rules.yaml", rules)])))
    for rule, (verdicts, _) in zip(rules, found, strict=True):
        expected = [naive.judged(rule, run) for run in trial.runs]
        assert [verdicts[run_id] for run_id in trial.ids] == expected, rule


def test_the_engine_agrees_with_the_naive_reading(trial):
    differences = {
        json.dumps(rule): f"engine {verdict}, naive {naive.judged(rule, run)}: {run}"
        for rule, verdicts in zip(trial.rules, trial.verdicts, strict=True)
        for run, verdict in zip(trial.runs, verdicts, strict=True)
        if verdict != naive.judged(rule, run)
    }
    assert not differences, "\n".join(f"{rule}\n  {text}" for rule, text in differences.items())


def test_the_trial_reaches_every_verdict_often(trial):
    seen = Counter(verdict for verdicts in trial.verdicts for verdict in verdicts)
    assert min(seen[v] for v in ("pass", "fail", "undecided", None)) > seen.total() / 20


def test_exactly_the_violated_runs_have_violations(trial):
    for rule, verdicts, explained in zip(trial.rules, trial.verdicts, trial.explained, strict=True):
        failed = {i for i, verdict in zip(trial.ids, verdicts, strict=True) if verdict == "fail"}
        assert explained == failed, rule


def test_hiding_data_can_only_leave_a_run_undecided(trial):
    for rule, verdicts in zip(trial.rules, trial.verdicts, strict=True):
        for n in range(RUNS):
            whole, hidden = verdicts[n], verdicts[RUNS + n]
            # A run that would pass is left out when nobody knows whether the rule applies.
            allowed = {whole, "undecided", None if whole == "pass" else whole}
            assert hidden in allowed, (rule, trial.runs[n], trial.runs[RUNS + n])


def test_a_share_of_runs_is_decided_only_when_the_undecided_ones_cannot_change_it(trial, tmp_path):
    rng = random.Random(SEED)
    chosen = [(rule, rng.choice([10, 30, 50, 70, 100])) for rule in rng.sample(trial.rules, 20)]
    rules = [rule | {"holds": f"in {percent}% of runs"} for rule, percent in chosen]
    report = crewtrace.check(write_rules(tmp_path / "rules.yaml", rules), store=trial.store)
    for (rule, percent), result in zip(chosen, report.rules, strict=True):
        seen = Counter(filter(None, (naive.judged(rule, run) for run in trial.runs)))
        needed = percent * seen.total() / 100
        answer = naive.within(f"at least {needed}", seen["pass"], seen.total() - seen["fail"])
        expected = {True: "pass", False: "fail", None: "undecided"}[answer]
        assert result.verdict == (expected if seen else "untriggered"), rule
