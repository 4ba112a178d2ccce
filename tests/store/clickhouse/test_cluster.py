"""The cluster's DDL, and stores behind `Distributed` tables, on the test server's two shards."""

import itertools
from datetime import datetime, timedelta, timezone

import pytest
from clickhouse_connect.driver.exceptions import DatabaseError
from clickhouse_connect.driver.httpclient import HttpClient

from crewtrace.errors import CrewtraceError
from crewtrace.model.score import Score
from crewtrace.store import scores
from crewtrace.store.clickhouse import erase, retention, schema, session
from crewtrace.store.database import reading
from crewtrace.store.location import locate
from crewtrace.store.spool import SpoolWriter, pending_files
from tests.support.cli import crewtrace
from tests.support.clickhouse_server import KEPT_REPLICATED, emptied, execute, printed_ddl
from tests.support.judging import calling
from tests.support.sidecar import as_protobuf
from tests.support.traces import save

LOOKUP, REFUND = ("lookup", {"order": "A"}), ("refund", {"order": "A"})
DAY_S = 86_400


@pytest.fixture(scope="module")
def made(clickhouse):
    return clickhouse.new_cluster_store("fleet", "{cluster}")


@pytest.fixture
def store(made):
    return emptied(made)


def asked(store, sql):
    with session.opened(locate(store)) as opened:
        return opened.rows(sql)


def on_shards(store, *wanted):
    """Make a run for each (shard, calls, labels), whose trace belongs on that shard."""
    with reading(store) as db:
        for shard, calls, labels in wanted:
            run = calling(*calls, **labels)
            while db.session.rows(f"SELECT cityHash64('{run.id}') % 2 + 1") != [(shard,)]:
                run = calling(*calls, **labels)
            yield run


def test_replicated_tables_are_created_each_with_its_own_place_in_keeper(clickhouse):
    store = clickhouse.new_store(KEPT_REPLICATED)
    execute(store, [s for s in printed_ddl(store) if s.startswith(("CREATE DATA", "CREATE TABLE"))])
    assert set(asked(store, "SELECT zookeeper_path, replica_name FROM system.replicas")) == {
        (f"/clickhouse/tables/1/{KEPT_REPLICATED}/{table}", "a") for table in schema.types()
    }


def test_session_rules_see_the_turns_on_every_shard(store, judge):
    one, other = {"session": "s"}, {"session": "t"}
    wanted = (1, [LOOKUP], one), (2, [REFUND], one), (1, [REFUND], one), (2, [REFUND], other)
    runs = list(on_shards(store, *wanted))
    rules = (
        "per: session\neach_call: refund\npreceded_by: {tool: lookup, same: order}",
        "per: session\ncalls: {tool: refund, times: at most 1}",
        "calls: lookup",
    )
    on_duckdb = judge.add(*runs).report(*rules).rules
    judge.store = store
    found = judge.add(*runs).report(*rules).rules
    placed = asked(store, "SELECT run_id, _shard_num FROM fleet.stored_runs FINAL")
    assert sorted(placed) == sorted(zip((run.id for run in runs), (1, 2, 1, 2), strict=True))
    blamed = [[each.run_id for each in rule.violations] for rule in found]
    assert blamed == [[runs[3].id], [runs[2].id], [run.id for run in runs[1:]]]
    assert found == on_duckdb
    with reading(store) as db:
        assert db.rows("SELECT session_id FROM sessions ORDER BY 1") == [("s",), ("t",)]


def test_a_person_is_erased_from_every_shard(store, monkeypatch):
    monkeypatch.setattr(erase, "_MOST_VALUES", 1)
    jane = {"user": "jane", "session": "jane-chat"}
    *hers, his = on_shards(store, (1, [LOOKUP], jane), (2, [], jane), (2, [], {"user": "bob"}))
    save(store, *hers, his)
    scores.save(store, [Score(r.id, "run", "", "", "n", "person", "", 1, "jane") for r in hers])
    said = crewtrace("prune", "--user", "jane", "--store", store)
    assert said.stdout.startswith("Erased 2 runs, 2 scores"), said.stderr
    save(store, hers[0])
    with reading(store) as db:
        left = str([db.session.rows(f"SELECT * FROM fleet.{t}_local") for t in schema.types()])
    assert his.id in left and not any(word in left for word in ("jane", hers[0].id, hers[1].id))


def days_kept(store):
    with reading(store) as db:
        ttls = retention._ttls(db.session, db.state)
        noted = db.state.keep_ns and db.state.keep_ns // 10**9 // DAY_S
    return noted, {ttl and ttl // DAY_S for table in retention._TIMES for ttl in ttls[table]}


def test_a_prune_that_was_cut_short_is_finished_by_the_next(store, monkeypatch):
    def prune(age):
        return crewtrace("prune", "--older-than", age, "--store", store).code

    def cut_short(age):
        def dying(opened, state, table, change):
            if table == "stored_spans":
                raise SystemExit(137)
            alter(opened, state, table, change)

        with monkeypatch.context() as patch:
            patch.setattr(retention, "alter", dying)
            assert prune(age) == 137
        return days_kept(store)

    alter, now = retention.alter, datetime.now(timezone.utc)
    save(store, calling(started=now - timedelta(days=40)), fresh := calling(started=now))
    assert cut_short("30d") == (30, {30, None})
    assert (prune("30d"), days_kept(store)) == (0, (30, {30}))
    assert asked(store, "SELECT DISTINCT run_id FROM fleet.stored_spans") == [(fresh.id,)]
    assert cut_short("never") == (30, {30, None})
    assert (prune("30d"), days_kept(store)) == (0, (30, {30}))

    with monkeypatch.context() as patch:  # a sidecar prunes every hour
        patch.setattr(retention, "alter", lambda *change: pytest.fail(f"needless: {change}"))
        assert prune("30d") == 0
    assert (prune("never"), days_kept(store)) == (0, (None, {None}))


def test_a_ttl_that_the_rows_or_the_noted_age_do_not_follow_is_made_good(store):
    def give_ttl(table, days):
        second = f"intDiv({retention._TIMES[table]}, 1000000000) + {days * DAY_S + 3600}"
        change = f"MODIFY TTL toDateTime(least({second}, {2**32 - 1}), 'UTC')"
        lazily = "SETTINGS materialize_ttl_after_modify = 0"
        execute(store, [f"ALTER TABLE fleet.{table}_local ON CLUSTER 'main' {change} {lazily}"])

    def prune(age):
        assert crewtrace("prune", "--older-than", age, "--store", store).code == 0
        return {run_id for (run_id,) in asked(store, "SELECT run_id FROM fleet.stored_runs")}

    old, due, fresh = (
        calling(started=datetime.now(timezone.utc) - timedelta(days=days)) for days in (40, 20, 0)
    )
    save(store, old, due, fresh)
    give_ttl("stored_runs", 30)
    assert prune("30d") == {due.id, fresh.id}
    give_ttl("stored_spans", 10)  # so the run that is due may have lost its spans
    assert prune("never") == {fresh.id}
    assert days_kept(store) == (None, {None})


def settings_in_force(store, *names):
    with reading(store) as db:
        return db.session.rows(f"SELECT {', '.join(f'getSetting({n!r})' for n in names)}")[0]


def test_writes_wait_for_a_majority_and_reads_refuse_a_lagging_replica(made):
    expected = {
        "insert_quorum": "auto",
        "insert_quorum_parallel": False,
        "select_sequential_consistency": 1,
        "max_replica_delay_for_distributed_queries": 1,
        "fallback_to_stale_replicas_for_distributed_queries": False,
        "skip_unavailable_shards": False,
        "distributed_foreground_insert": True,
        "async_insert": False,
        "deduplicate_insert": "disable",
        "mutations_sync": 2,
        "alter_sync": 2,
    }
    assert settings_in_force(made, *expected) == tuple(expected.values())


def test_an_older_cluster_is_migrated_once_its_ddl_has_ended(clickhouse, monkeypatch):
    with monkeypatch.context() as patch:
        released = schema.steps()[:1]
        patch.setattr(schema, "steps", lambda: released)
        patch.setattr(schema, "views", dict)
        statements = printed_ddl(store := clickhouse.new_store(), "unreplicated")
    SpoolWriter(locate(store)).append(as_protobuf(run := calling("lookup", session="s")))
    for part in (statements[:3], statements[3:6]):
        execute(store, part)
        assert "are not all made" in crewtrace("runs", "--store", store).stderr
    execute(store, statements)
    assert run.id in crewtrace("runs", "--format", "json", "--store", store).stdout
    # A shard's only replica would wait for a quorum in vain.
    assert settings_in_force(store, "insert_quorum", "select_sequential_consistency") == (0, 0)


def test_the_ddl_refuses_a_store_of_one_server(clickhouse):
    store = clickhouse.new_store("alone")
    execute(store, itertools.islice(schema.ddl("alone"), 2))
    with pytest.raises(CrewtraceError, match="is a store of one server"):
        execute(store, printed_ddl(store))
    assert crewtrace("clickhouse-ddl", "--cluster", "a'b").code == 2


def refusing(monkeypatch, method, code, times):
    """Have the server refuse so many requests about runs, as a replica would."""
    real, left = getattr(HttpClient, method), iter(range(times))

    def request(client, *arguments, **options):
        if "stored_runs" in str(arguments[:1]) and next(left, None) is not None:
            raise DatabaseError(f"Code: {code}. DB::Exception: Not now. (version 26.11)")
        return real(client, *arguments, **options)

    monkeypatch.setattr(HttpClient, method, request)


def test_a_writer_waits_its_turn_and_keeps_its_spool_without_a_majority(store, monkeypatch):
    SpoolWriter(locate(store)).append(as_protobuf(run := calling("lookup")))
    refusing(monkeypatch, "insert", 285, times=1)
    said = crewtrace("runs", "--store", store)
    assert said.code == 2 and "too few replicas" in said.stderr and pending_files(locate(store))
    refusing(monkeypatch, "insert", 286, times=2)
    assert run.id in crewtrace("runs", "--format", "json", "--store", store).stdout


def test_a_lagging_replica_is_waited_for_and_never_gives_a_verdict(store, judge, monkeypatch):
    judge.store = store
    judge.add(calling("refund"))
    refusing(monkeypatch, "query", 369, times=2)
    assert judge("never_calls: refund").verdict == "fail"
    monkeypatch.setattr(session, "REPLICAS_S", 0)
    refusing(monkeypatch, "query", 289, times=1)
    assert "too few replicas" in judge.refusal("never_calls: refund")
