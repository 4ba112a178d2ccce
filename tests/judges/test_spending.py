"""A judge's sample, its daily budget in the sidecar, and the cap of `check`."""

from datetime import date

import pytest

from crewtrace.errors import CrewtraceError
from crewtrace.judges import batch, daily_budget
from crewtrace.rules import loader
from crewtrace.server import live_check
from crewtrace.server.activity import Activity
from crewtrace.server.live_check import LiveCheck
from crewtrace.server.rule_files import RuleFiles
from crewtrace.store.database import reading
from crewtrace.store.location import locate
from tests.support.cli import crewtrace
from tests.support.traces import RunBuilder, save


def answers(*numbers):
    return [RunBuilder(run_id=f"{n:x}" * 32).finish(output=f"text {n}") for n in numbers]


def written(folder, rules):
    (file := folder / "rules.yaml").write_text(f"rules: {{{rules}}}")
    return str(file)


def started(store, file):
    """Start the live check, and take its steps but none of its judges'."""
    checking = LiveCheck(store, RuleFiles([file], store, Activity(locate(store))), 600, None)
    checking.finish()
    return checking


def verdicts(store, rule):
    with reading(store) as db:
        return db.rows(f"SELECT verdict, message FROM verdicts WHERE rule = '{rule}' ORDER BY 1")


@pytest.fixture(autouse=True)
def one_at_a_time(monkeypatch):
    monkeypatch.setattr(batch, "AT_ONCE", 1)
    monkeypatch.setattr(live_check, "SETTLE_S", 0)


def test_other_verdicts_do_not_wait_for_a_judge_and_a_restart_loses_none(tmp_path, model):
    rules = """ends: {completes: true}, polite: {any: [{judge: {question: 'Polite?', name: nice}},
        {output: {contains: please}}]}, nice: {score: {nice: yes}}"""
    save(store := str(tmp_path / "store"), *answers(1))
    started(store, file := written(tmp_path, rules))
    assert verdicts(store, "ends") == [("pass", None)]
    assert verdicts(store, "polite") == verdicts(store, "nice") == model.prompts == []
    started(store, file).judges.step()
    assert [verdicts(store, rule) for rule in ("ends", "polite", "nice")] == [[("pass", None)]] * 3
    assert not started(store, file).judges.waiting()


def test_a_daily_budget_holds_across_a_restart_until_the_next_day(tmp_path, model, monkeypatch):
    file = written(tmp_path, "polite: {judge: {question: 'Polite?', daily_budget: 1 tokens}}")
    store = str(tmp_path / "store")
    for day, runs, asked in ((1, answers(1, 2), 1), (1, answers(3), 1), (2, answers(4), 2)):
        monkeypatch.setattr(daily_budget, "today", lambda day=day: date(2025, 1, day))
        save(store, *runs)
        started(store, file).judges.step()
        assert len(model.prompts) == asked
    found = verdicts(store, "polite")
    assert [verdict for verdict, _ in found] == ["pass", "pass", "undecided", "undecided"]
    assert "daily_budget of 1 token is spent" in found[-1][1]


def test_only_a_sample_is_judged_and_check_keeps_to_its_cap(tmp_path, model):
    save(store := tmp_path / "store", *answers(*range(1, 16)))
    file = written(tmp_path, "polite: {judge: {question: 'Polite?', sample: 25%}}")
    capped = crewtrace("check", file, "--store", store, "--max-tokens", "1")
    assert (capped.code, len(model.prompts)) == (3, 1)
    assert "the judges used" in capped.stdout and "--max-tokens is 1" in capped.stdout
    [rule] = crewtrace("check", file, "--store", store, "--format", "json").json()["rules"]
    assert (rule["verdict"], rule["applied"], len(model.prompts)) == ("pass", 3, 3)
    assert rule["messages"] == ["it judges a sample of 25% of the runs"]


@pytest.mark.parametrize(
    "key", ["sample: 0.1", "sample: 0%", "daily_budget: 5", "daily_budget: $0"]
)
def test_an_amount_needs_its_unit(key, tmp_path):
    with pytest.raises(CrewtraceError, match="expected a"):
        loader.load([written(tmp_path, f"polite: {{judge: {{rubric: tone, {key}}}}}")])
