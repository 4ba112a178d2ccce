import pytest

from crewtrace import conventions as names
from crewtrace.evaluation import reuse
from crewtrace.rules.plan import Plan
from crewtrace.store.database import reading
from crewtrace.store.selection import Selection
from tests.support.traces import RunBuilder, save


def run_with(*calls, **labels):
    run = RunBuilder(**labels)
    run.tool("lookup", executions=0)
    for attributes in calls:
        run.llm(attributes=attributes)
    return run.finish()


@pytest.mark.parametrize("scheme", ["", "chdb://"])
def test_only_selected_runs_that_reused_an_answer_are_described(tmp_path, scheme):
    unknown = {names.REUSED: True}
    reused = unknown | {names.RECORDED_TOKENS: 360}
    part, whole = run_with(reused, reused, {}), run_with(unknown)
    others = run_with({}), run_with({names.REPLAYED: True}), run_with(reused, experiment="v0")
    store = f"{scheme}{tmp_path / 'store'}"
    save(store, part, whole, *others)
    with reading(store) as db:
        found = reuse.of(
            Plan.of(db, Selection().among(run.id for run in (part, whole, *others[:2])))
        )
    assert found == {part.id: (3, 2, 360), whole.id: (1, 1, None)}


@pytest.mark.parametrize("scheme", ["", "chdb://"])
def test_a_conversations_last_turn_has_its_recorded_tokens_though_it_reused_none(tmp_path, scheme):
    reused = {names.REUSED: True, names.RECORDED_TOKENS: 360}
    first = run_with(reused, session="s", metadata={names.TURN: 1})
    last = run_with({}, session="s", metadata={names.TURN: 2})
    store = f"{scheme}{tmp_path / 'store'}"
    save(store, first, last, run_with({}, session="s"))
    with reading(store) as db:
        assert reuse.of(Plan.of(db, Selection())) == {first.id: (1, 1, 360), last.id: (1, 0, 360)}
