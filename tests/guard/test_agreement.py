"""The guard blocks exactly the calls that `check` flags: random rules on random runs."""

import json
import os
import random
from collections import Counter, defaultdict

import pytest

import crewtrace
from crewtrace import conventions as names
from crewtrace.integrations.crewai.tools.call import LiveToolCall
from crewtrace.tracing import faults, spans

SEEDS = range(int(os.environ.get("GUARD_SEEDS", 1)))
TOOLS = ["lookup", "look_back", "refund"]
KEYS = ["never_calls", "only_calls", "preceded_by", "never_after", "args"]
RESULTS = [{"id": "A"}, {"id": "B", "n": 50}, '{"id": "A"}', "no such risk"]
SCOPES = [{"task": "triage"}, {"agent": "cl*"}, {"crew": "claims"}]
SCOPES.append({"task": "settle", "agent": "Auditor"})


@pytest.fixture(autouse=True)
def digesting_often(monkeypatch):
    """These runs are short, and the guard is to treat them as it does long ones."""
    monkeypatch.setattr("crewtrace.guard.run_guard._MOST_UNREAD", 5)


def random_ban(rng, key):
    pick = rng.choice

    def tool():
        return pick([*TOOLS, "look*", "Look Back"])

    def args():
        origin = pick(["inputs.id", "inputs", "lookup.id", "look_back"])
        return pick([{"id": "A"}, {"n": "at most 20"}, {"n": 7}, {"id": {"from": origin}}])

    def neighbour():
        narrowed = [{"same": pick(["id", "n"])}, {"args": {"n": 7}}, {"result": {"contains": "A"}}]
        return pick([tool(), [tool(), tool()], {"tool": tool(), **pick(narrowed)}])

    if key == "never_calls":
        return {key: pick([tool(), {"tool": tool(), "args": args()}])}
    if key == "only_calls":
        return {key: [tool(), "lookup"]}
    return {"each_call": tool(), key: args() if key == "args" else neighbour()}


def random_rule(rng, key):
    return random_ban(rng, key) | (rng.choice(SCOPES) if rng.random() < 0.4 else {})


def play(rng):
    """One run. Its calls overlap, fail and repeat, and each obeys the guard as CrewAI's do."""
    pick = rng.choice

    def finish(call):
        if rng.random() < 0.15:
            call.finish(None, RuntimeError("down"))
        else:
            call.finish(call.execute(lambda **_: pick(RESULTS), (), call.arguments.asked), None)

    inputs = {names.INPUTS: {"id": pick("AB")}}
    with spans.start("crew", pick(["claims", "claims", "sales"]), inputs).entered():
        for _ in range(rng.randint(1, 2)):
            with (
                spans.start("task", pick(["triage", "settle"])).entered(),
                spans.start("agent", pick(["clerk", "auditor"])).entered(),
            ):
                running = []
                for _ in range(rng.randint(1, 5)):
                    given = {"id": pick([*"AAB", "A\u200b"]), "n": pick([7, 7, 50, "7"])}
                    given = pick([given, given, dict(reversed(given.items())), {"id": "A"}, {}])
                    call = LiveToolCall(pick(TOOLS), given)
                    if objection := call.ask_guard():
                        call.skip(str(objection))
                    else:
                        running.append(call)
                    while running and rng.random() < 0.7:
                        finish(running.pop(rng.randrange(len(running))))
                for call in running:
                    finish(call)


class Trial:
    def __init__(self, guarded, rng, runs, *rule_sets, dry_run):
        """Each set of rules guards `runs` runs. `check` then judges them by all the rules."""
        self.rules = {}
        for number, bodies in enumerate(rule_sets):
            named = {f"{number}.{n}": body for n, body in enumerate(bodies)}
            self.rules |= named
            crewtrace.instrument(enforce=self._file(guarded, named), dry_run=dry_run)
            with crewtrace.label(case=str(number)):
                for _ in range(runs):
                    play(rng)
        assert not any("guard" in fault for fault in faults.counts), faults.counts
        self.calls = guarded.traced.sql(
            "select s.*, case_id from stored_spans s join runs using (run_id) "
            "where kind = 'tool' order by start_ns"
        )
        self.marked, self.flagged = defaultdict(set), defaultdict(set)
        for call in self.calls:
            rules = json.loads(call["attributes"]).get(names.GUARD_RULES, ())
            assert (call["outcome"] == "blocked") == (bool(rules) and not dry_run)
            for rule in rules:
                self.marked[rule].add((call["run_id"], call["span_id"]))
        everything = self._file(guarded, self.rules)
        for result in crewtrace.check(everything, store=guarded.traced.store).rules:
            assert not result.undecided
            own = (v for v in result.violations if result.name.startswith(f"{v.case}."))
            self.flagged[result.name] = {(v.run_id, v.span_id) for v in own}

    @staticmethod
    def _file(guarded, rules):
        return guarded.judge.file(json.dumps({"rules": rules}))


@pytest.mark.parametrize("seed", SEEDS)
def test_it_blocks_the_calls_that_check_flags_and_no_others(guarded, seed):
    rng = random.Random(seed)
    pairs = [[random_rule(rng, key), random_rule(rng, rng.choice(KEYS))] for key in KEYS]
    trial = Trial(guarded, rng, 10, *pairs, dry_run=False)
    for name, rule in trial.rules.items():
        assert trial.marked[name] == trial.flagged[name], rule
    outcomes = Counter(call["outcome"] for call in trial.calls)
    assert min(outcomes["blocked"], outcomes["ok"]) > 20


@pytest.mark.parametrize("seed", SEEDS)
def test_a_dry_run_marks_them(guarded, seed):
    """Nothing is blocked, so histories are fuller, and one run can try many rules."""
    rng = random.Random(f"dry {seed}")
    exact = [random_rule(rng, key) for key in KEYS]
    alternatives = {"any": [random_ban(rng, key) for key in rng.sample(KEYS, 2)]}
    conditional = random_rule(rng, rng.choice(KEYS)) | {"when": {"calls": "lookup"}}
    trial = Trial(guarded, rng, 25, [alternatives, conditional, *exact], dry_run=True)
    either, late, *others = trial.rules
    for name in others:
        assert trial.marked[name] == trial.flagged[name], trial.rules[name]
    assert any(trial.marked[name] for name in others)
    # `check` blames the run for an `any`, and knows of a `when` that came true after the call.
    assert runs_of(trial.marked[either]) == runs_of(trial.flagged[either]), alternatives
    assert trial.marked[late] <= trial.flagged[late], conditional


@pytest.mark.parametrize("seed", SEEDS)
def test_it_blocks_each_repeat_that_would_pass_the_limit(guarded, seed):
    """A blocked call is no repeat, so `check` is left with nothing to flag."""
    limits = [[{"identical_calls": f"at most {limit}"}] for limit in (1, 2)]
    trial = Trial(guarded, random.Random(seed), 25, *limits, dry_run=False)
    made = Counter()
    for call in trial.calls:
        alike = call["run_id"], call["subject"], call["arguments_digest"]
        assert (call["outcome"] == "blocked") == (made[alike] == int(call["case_id"]) + 1)
        made[alike] += call["outcome"] != "blocked"
    assert trial.marked["0.0"] and not any(trial.flagged.values())


def runs_of(calls):
    return {run for run, _ in calls}
