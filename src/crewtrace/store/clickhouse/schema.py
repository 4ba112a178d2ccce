"""Creates and migrates the ClickHouse tables, for one server or a cluster, and describes them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from crewtrace.errors import CrewtraceError
from crewtrace.store.clickhouse.session import MEANING, ClickHouseSession
from crewtrace.store.clickhouse.sql import terms
from crewtrace.store.clickhouse.sql.parser import Node, statements
from crewtrace.store.clickhouse.sql.queries import Sources, Translator
from crewtrace.store.clickhouse.sql.relations import RelationColumn, Table
from crewtrace.store.clickhouse.sql.terms import Term, quoted
from crewtrace.store.duckdb import schema as duckdb_schema

MIGRATIONS = Path(__file__).with_name("migrations")
LOCAL = "_local"  # ends the name of each shard's own part of a table

_TABLE = re.compile(
    r"CREATE TABLE IF NOT EXISTS (?P<name>\w+) (?P<columns>\(\s*(?P<first>\w+).*?\n\))"
    r" ENGINE = (?P<engine>.*)",
    re.DOTALL,
)
_ADDITION = re.compile(
    r"ALTER TABLE (?P<name>\w+) (?P<change>ADD COLUMN IF NOT EXISTS\n(?P<columns>.*))", re.DOTALL
)
_REMOVAL = re.compile(
    r"ALTER TABLE (?P<name>\w+) (?P<change>DROP COLUMN IF EXISTS (?P<column>\w+))"
)
_DISTRIBUTED = re.compile(r"Distributed\('?(?P<cluster>[^',]+)")
_COLUMN = re.compile(r"^    (\w+) (\w+(?:\([^)]*\))?)", re.MULTILINE)
_KINDS = {"String": terms.TEXT, "Float64": terms.FLOAT, "UInt8": terms.BOOL, "Int64": terms.INT}


@dataclass(frozen=True)
class SchemaState:
    version: int
    now_ns: int  # by the server's clock
    cluster: str | None = None
    keep_ns: int | None = None

    @property
    def oldest_ns(self) -> int | None:
        """The moment before which rows have expired, deleted yet or not."""
        return None if self.keep_ns is None else max(0, self.now_ns - self.keep_ns)


def steps() -> list[Path]:
    return sorted(MIGRATIONS.glob("[0-9][0-9][0-9]_*.sql"))


def state(session: ClickHouseSession) -> SchemaState:
    """Read the store's settings, and fit the session to its cluster, if it has one."""
    settings = session.named("stored_settings")
    engines = dict(
        session.rows(
            f"SELECT name, engine_full FROM system.tables WHERE database = '{session.database}'"
            f" AND name IN ('stored_settings', 'stored_settings{LOCAL}')"
        )
    )
    if not engines:
        return SchemaState(0, 0)
    distributed = _DISTRIBUTED.match(engines.get("stored_settings", ""))
    if cluster := distributed and distributed["cluster"]:
        session.use_quorum(_fewest_replicas(session, cluster) > 1)
    elif "stored_settings" not in engines:
        raise _unfinished(session)
    [(now_ns, pairs)] = session.rows(
        "SELECT toUnixTimestamp64Nano(now64(9)), groupArray((name, value))"
        f" FROM {settings} FINAL WHERE value != ''",
        # The DDL notes the version with no quorum, and a sequential read would not show that.
        select_sequential_consistency=int(not cluster),
    )
    values = dict(pairs)
    version, keep_ns = int(values.get("version", 0)), values.get("keep_ns")
    if cluster and not version:  # migrating it would add tables on this node alone
        raise _unfinished(session)
    if version > len(steps()):
        raise CrewtraceError(
            f"{session.location} has schema version {version}, and this crewtrace reads up to"
            f" {len(steps())}. Upgrade crewtrace; nothing is lost"
        )
    return SchemaState(version, now_ns, cluster, keep_ns and int(keep_ns))


def _fewest_replicas(session: ClickHouseSession, cluster: str) -> int:
    parts = enumerate(map(quoted, re.split(r"\{(\w+)}", cluster)))
    name = " || ".join(f"getMacro({part})" if n % 2 else part for n, part in parts)
    shards = session.rows(
        f"SELECT count() FROM system.clusters WHERE cluster = {name} GROUP BY shard_num"
    )
    if not shards:
        raise CrewtraceError(
            f"{session.location} is on the cluster '{cluster}', which this node does not list in"
            " system.clusters. Add it to the node's remote_servers"
        )
    return int(min(shards)[0])


def _unfinished(session: ClickHouseSession) -> CrewtraceError:
    return CrewtraceError(
        f"the cluster's tables for {session.location} are not all made. Run the statements of"
        f" `crewtrace clickhouse-ddl` to their end. New spans wait in {session.location.spool}"
    )


def migrate(session: ClickHouseSession, found: SchemaState) -> SchemaState:
    if found.version == len(steps()):
        return found
    # A user who may not create databases can still be given one.
    has_database = session.rows(f"EXISTS DATABASE `{session.database}`")[0][0]
    for statement in list(ddl(session.database, found.cluster, found.version))[has_database:]:
        session.command(statement)
    return state(session)


def ddl(database: str, cluster: str | None = None, after: int = 0) -> Iterator[str]:
    """Give a migration's statements. The version comes last, so one cut short is made again."""
    if not re.fullmatch(r"[\w-]+", database, re.ASCII):
        raise CrewtraceError("a database's name has only letters, digits, _ and -")
    everywhere = on_cluster(cluster)
    yield f"CREATE DATABASE IF NOT EXISTS `{database}`{everywhere}"
    if cluster and not after:  # or IF NOT EXISTS would keep tables that nothing replicates
        yield (
            f"SELECT throwIf(count() > 0, '{database} is a store of one server. Export it, and"
            " import it into a new database')\nFROM system.tables"
            f" WHERE database = '{database}' AND name = 'stored_settings'"
            " AND engine != 'Distributed'"
        )
    for table in _changes(after):
        name = f"`{database}`.{table['name']}"
        if table.re is not _TABLE:
            for each in (name + LOCAL, name) if cluster else (name,):
                yield f"ALTER TABLE {each}{everywhere} {table['change']}"
            continue
        body = table["columns"]
        if not cluster:
            yield f"CREATE TABLE IF NOT EXISTS {name} {body} ENGINE = {table['engine']}"
            continue
        path = f"'/clickhouse/tables/{{shard}}/{database}/{table['name']}', '{{replica}}'"
        engine = table["engine"].replace("(", f"({path}, ", 1).replace(", )", ")", 1)
        yield (
            f"CREATE TABLE IF NOT EXISTS {name}{LOCAL}{everywhere} {body}"
            f" ENGINE = Replicated{engine}"
        )
        yield (
            f"CREATE TABLE IF NOT EXISTS {name}{everywhere} AS {name}{LOCAL}\nENGINE ="
            f" Distributed('{cluster}', '{database}', '{table['name']}{LOCAL}',"
            f" cityHash64({table['first']}))"
        )
    for name in views():
        yield f"CREATE OR REPLACE VIEW `{database}`.{name}{everywhere} AS {_view(database, name)}"
    yield (
        f"INSERT INTO `{database}`.stored_settings (name, value)"
        f" SETTINGS distributed_foreground_insert = 1, async_insert = 0"
        f" VALUES ('version', '{len(steps())}')"
    )


def on_cluster(cluster: str | None) -> str:
    if cluster and not re.fullmatch(r"[\w.{}-]+", cluster, re.ASCII):
        raise CrewtraceError("a cluster's name has only letters, digits, _, - and dots")
    return f" ON CLUSTER '{cluster}'" if cluster else ""


def _changes(after: int = 0) -> Iterator[re.Match[str]]:
    """Yield each new table, and each added or dropped column, of the steps after this one."""
    for step in steps()[after:]:
        for statement in re.sub(r" *--.*", "", step.read_text("utf-8")).split(";")[:-1]:
            text = statement.strip()
            forms = (form.fullmatch(text) for form in (_TABLE, _ADDITION, _REMOVAL))
            if not (table := next(filter(None, forms), None)):
                raise NotImplementedError(f"{step.name} has a statement with no form for a cluster")
            yield table


@cache
def types() -> dict[str, dict[str, str]]:
    """Give each table's columns, with their types in ClickHouse."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for table in _changes():
        if table.re is _REMOVAL:
            del found[table["name"]][table["column"]]
            continue
        found[table["name"]].update(_COLUMN.findall(table["columns"]))
    return dict(found)


@cache
def keys() -> dict[str, list[str]]:
    """Give the columns that tell each table's rows apart."""
    created = (table for table in _changes() if table.re is _TABLE)
    orders = {table["name"]: table["engine"].partition("ORDER BY")[2] for table in created}
    return {
        name: [word for word in re.findall(r"\w+", order) if word in types()[name]]
        for name, order in orders.items()
    }


def tables(database: str, conditions: dict[str, str] | None = None) -> dict[str, Table]:
    """Describe the tables as queries see them: one row for each key, and no version columns."""
    return {
        name: Table(f"`{database}`.{name}", columns, True, (conditions or {}).get(name))
        for name, columns in _columns().items()
    }


@cache
def _columns() -> dict[str, list[RelationColumn]]:
    def kind(type_: str) -> str:
        return _KINDS[re.findall(r"\w+", type_)[-1]]

    return {
        table: [
            RelationColumn(name, Term(f"`{name}`", kind(type_)))
            for name, type_ in columns.items()
            if not name.startswith("row_")
        ]
        for table, columns in types().items()
    }


@cache
def views() -> dict[str, Node]:
    """Parse DuckDB's own definitions of the views."""
    created = statements(duckdb_schema.VIEWS.read_text("utf-8"))
    return {each.this.name: each.expression for each in created}


def sources(translator: Translator, known: dict[str, Table]) -> Sources:
    stored = {name: partial(translator.table, table) for name, table in known.items()}
    shown = {name: partial(translator.query, node, stored, True) for name, node in views().items()}
    return stored | shown


def _view(database: str, name: str) -> str:
    """Translate a view for those who query ClickHouse directly. Our queries spell views out."""
    translator = Translator()
    relation = sources(translator, tables(database))[name]()
    listed = ", ".join(f"{_shown(term)} AS `{column}`" for column, term in relation.columns)
    settings = ", ".join(
        f"{key} = {quoted(str(MEANING[key]))}" for key in ("join_use_nulls", "transform_null_in")
    )
    return f"SELECT {listed} FROM ({relation.whole()}) SETTINGS {settings}"


def _shown(term: Term) -> str:
    return terms.as_kind(term, terms.TEXT) if term.kind == terms.JSON else term.sql
