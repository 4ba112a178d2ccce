import json

from crewtrace import conventions
from crewtrace.store import browsing, runs
from crewtrace.store.database import reading
from crewtrace.store.selection import Selection
from tests.support.cli import crewtrace
from tests.support.traces import RunBuilder, save


def test_search_finds_any_part_of_a_run_in_any_case(either_store):
    asked = RunBuilder(inputs={"topic": 'Crème "brûlée"'}).finish()
    told, called, crashed = RunBuilder(), RunBuilder(user="Ann-7"), RunBuilder()
    said = json.dumps([{"role": "user", "parts": [{"type": "text", "content": "100% Sure"}]}])
    told.llm(attributes={conventions.INPUT_MESSAGES: said})
    span = called.tool("lookup", {"sku": "Widget_9"}, "it's (in) stock")
    save(either_store, asked, told.finish(), called.finish(), crashed.finish(error="Boom"))
    expected = {
        'CRÈME "BRÛ': [asked],
        "100% sure": [told],
        "widget_9": [called],
        "IT'S (IN)": [called],
        "ann-7": [called],
        span.upper(): [called],
        "boom": [crashed],
        crashed.id[5:20]: [crashed],
        "w.dget": [],
        "%%": [],
    }
    with reading(either_store) as db:
        found = {text: runs.ids(db, Selection(search=text)) for text in expected}
    assert found == {text: [run.id for run in own] for text, own in expected.items()}


def test_status_and_sort_agree_in_every_format(either_store):
    small, large, paused, silent = (RunBuilder(paused=number == 2) for number in range(4))
    small.llm(10)
    large.llm(900)
    paused.llm(50)
    silent.llm(None, None)
    save(either_store, small.finish(duration=9), large.finish(error="x"), paused.finish(), silent)
    for options, expected in {
        "--sort tokens": [large, paused, small, silent],
        "--sort duration --status OK --status error": [small, large],
        "--status waiting": [paused],
        "--search x --status error": [large],
    }.items():
        command = ("runs", *options.split(), "--store", either_store)
        rows = crewtrace(*command, "--format", "json").json()
        lines = crewtrace(*command).stdout.splitlines()[1:]
        assert [row["run_id"] for row in rows] == [run.id for run in expected]
        assert [line[:12] for line in lines] == [run.id[:12] for run in expected]
    with reading(either_store) as db:
        second = browsing.page(db, Selection(sort="tokens", ascending=True), 1, 2, 0)
    assert [run.run_id for run in second] == [paused.id, large.id]
