"""Opens a session with ClickHouse through its official client, on a server or embedded."""

from __future__ import annotations

import logging
import random
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any, TypeVar, cast

import clickhouse_connect
from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import ClickHouseError, OperationalError, ProgrammingError
from urllib3 import Timeout

from crewtrace.errors import CrewtraceError
from crewtrace.store.location import PASSWORD_VARIABLE, Location, ServerAddress
from crewtrace.store.locks import OWN_WAIT_S, store_lock
from crewtrace.text import one_line

T = TypeVar("T")

TESTED_WITH = "26.11"
CONNECT_S = 5
GREETING_S = 15  # so that a server which hangs is soon known to be out
REPLY_S = 600
REPLICAS_S = 10  # for a replica to catch up, or for another writer's quorum

# What the translated SQL means depends on these, so none is left to the server's defaults.
MEANING = {
    "join_use_nulls": 1,
    "join_default_strictness": "ALL",
    "transform_null_in": 0,
    "aggregate_functions_null_for_empty": 0,
    "empty_result_for_aggregation_by_empty_set": 0,
    "enable_positional_arguments": 0,
    "least_greatest_legacy_null_behavior": 0,
    "use_variant_as_common_type": 0,
    "short_circuit_function_evaluation": "force_enable",
    "precise_float_parsing": 1,
    "output_format_json_escape_forward_slashes": 0,
    "use_query_cache": 0,
    **dict.fromkeys(
        [f"{limit}_overflow_mode" for limit in ("read", "result", "timeout", "set", "join")],
        "throw",
    ),
    **dict.fromkeys(
        [f"{limit}_overflow_mode" for limit in ("group_by", "sort", "distinct", "transfer")],
        "throw",
    ),
    "read_overflow_mode_leaf": "throw",
    "skip_unavailable_shards": 0,
    "distributed_group_by_no_merge": 0,  # a session's runs are on several shards
}
_SETTINGS = {
    **MEANING,
    "max_query_size": 1 << 30,
    "max_ast_elements": 10_000_000,
    "max_expanded_ast_elements": 10_000_000,
    "max_parser_backtracks": 0,
    "max_partitions_per_insert_block": 0,
    "compile_expressions": 0,
    # A writer must be able to read what it and others have just written.
    "async_insert": 0,
    "insert_deduplicate": 0,  # rows that were deleted may be written again, byte for byte
    "distributed_foreground_insert": 1,
    "select_sequential_consistency": 1,  # enough by itself for ClickHouse Cloud's tables
    "load_balancing": "in_order",
    "prefer_localhost_replica": 0,
    # Sequential consistency asks a replica only for the newest part. This asks for the others.
    "max_replica_delay_for_distributed_queries": 1,
    "fallback_to_stale_replicas_for_distributed_queries": 0,
    "prefer_global_in_and_join": 1,  # other shards cannot see this session's tables
    # A change to a table is done when every replica has made it.
    "alter_sync": 2,
    "mutations_sync": 2,
    "materialize_ttl_after_modify": 1,
    "distributed_ddl_output_mode": "throw",
    "distributed_ddl_task_timeout": REPLY_S - 60,
}
_NEWER_SETTINGS = {"deduplicate_insert": "disable"}  # since 26.2, it overrides insert_deduplicate
# Only inserts that take turns are noted in Keeper, where sequential consistency looks for them.
_QUORUM = {"insert_quorum": "auto", "insert_quorum_parallel": 0, "insert_quorum_timeout": 60_000}
# With one replica, a majority is never reported. Rows after an earlier quorum must not be hidden.
_NO_QUORUM = {"insert_quorum": 0, "select_sequential_consistency": 0}
_OVER_HTTP = {"session_timeout": 3600, "wait_end_of_query": 1}
_TIMEOUT, _DENIED = 159, (192, 193, 194, 516)
_UNKNOWN = (46, 47, 115)  # a function, a column or a setting
_PASSING = (286, 289, 369)  # another insert awaits its quorum, or the replicas lag
_NO_MAJORITY = (242, 285, 319)  # a replica is read-only, too few are up, or too few answered
_CODE = re.compile(r"Code: (\d+)")
_URL = re.compile(r" Max retries exceeded with url: \S+")  # it lists every setting
_REASON = re.compile(
    r"DB::\w*Exception: (.*?)(?:: while executing|\. In scope|, e\.what|\(version |$)", re.S
)

# Its warnings repeat the error that it raises.
logging.getLogger("clickhouse_connect").addHandler(logging.NullHandler())


class TookTooLong(CrewtraceError):
    """The error for a query that ran past its time limit."""


class ClickHouseSession:
    def __init__(self, client: Client, location: Location) -> None:
        self._client = client
        self.location = location
        self.database = location.server.database if location.server else "crewtrace"

    def named(self, table: str) -> str:
        return f"`{self.database}`.{table}"

    def use_quorum(self, is_replicated: bool) -> None:
        """Choose how a cluster is written and read, by whether every shard has several replicas."""
        with _explained(self.location, is_greeting=True):
            for name, value in (_QUORUM if is_replicated else _NO_QUORUM).items():
                self._client.set_client_setting(name, value)

    def rows(self, sql: str, **settings: object) -> Sequence[Any]:
        return self._ask(lambda: self._client.query(sql, settings=settings).result_rows)

    def command(self, sql: str, **settings: object) -> None:
        self._ask(partial(self._client.command, sql, settings=settings))

    def insert(self, table: str, types: Mapping[str, str], rows: Sequence[Sequence[Any]]) -> None:
        if rows:
            insert = partial(self._client.insert, column_type_names=list(types.values()))
            self._ask(partial(insert, self.named(table), rows, list(types)))

    def _ask(self, request: Callable[[], T]) -> T:
        """Make a request, and again while replicas catch up. An insert made twice does no harm."""
        deadline = time.monotonic() + REPLICAS_S
        with _explained(self.location):
            while True:
                try:
                    return request()
                except ClickHouseError as error:
                    if _code(error) not in _PASSING or time.monotonic() >= deadline:
                        raise
                time.sleep(random.uniform(0.02, 0.2))


@contextmanager
def opened(location: Location, *, wait: bool = True) -> Iterator[ClickHouseSession]:
    with ExitStack() as stack:
        if not location.server:
            stack.enter_context(_engine.running(location, wait))
        with _explained(location, is_greeting=True):
            client = _to_server(location.server) if location.server else _to_engine(location)
            stack.enter_context(closing(client))
            for name in _NEWER_SETTINGS.keys() & client.server_settings.keys():
                client.set_client_setting(name, _NEWER_SETTINGS[name])
        yield ClickHouseSession(client, location)


def _to_server(server: ServerAddress) -> Client:
    client: Any = clickhouse_connect.get_client(
        host=server.host,
        port=server.port,
        username=server.user,
        password=server.password,
        interface="https" if server.secure else "http",
        connect_timeout=CONNECT_S,
        send_receive_timeout=GREETING_S,
        client_name="crewtrace",
        autogenerate_session_id=True,
        settings={**_SETTINGS, **_OVER_HTTP},
    )
    client.timeout = Timeout(connect=CONNECT_S, read=REPLY_S)
    return cast(Client, client)


def _to_engine(location: Location) -> Client:
    path = str(location.database)
    if "?" in path:
        raise CrewtraceError(f"chdb cannot open a folder with ? in its path: {location.folder}")
    return clickhouse_connect.get_client(interface="chdb", path=path, settings=_SETTINGS)


class _Engine:
    """Shares chdb among a process's threads. It serves one folder at a time, to one process."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._location: Location | None = None
        self._users = 0
        self._held = ExitStack()

    @contextmanager
    def running(self, location: Location, wait: bool) -> Iterator[None]:
        wait_s = OWN_WAIT_S if wait else 0
        with self._changed:
            if not self._changed.wait_for(lambda: self._location in (None, location), wait_s):
                raise CrewtraceError(
                    f"cannot open {location} while {self._location} is open: a process can have"
                    " one chdb store open at a time"
                )
            if not self._users:
                location.create()
                self._held.enter_context(store_lock(location, True, wait_s))
            self._location, self._users = location, self._users + 1
        try:
            yield
        finally:
            with self._changed:
                self._users -= 1
                if not self._users:
                    self._location = None
                    self._held.close()
                    self._changed.notify_all()


_engine = _Engine()


@contextmanager
def _explained(location: Location, *, is_greeting: bool = False) -> Iterator[None]:
    try:
        yield
    except ClickHouseError as error:
        # Without the cause, whose text and frames may hold the password.
        raise _in_plain_words(error, location, is_greeting) from None


def _code(error: ClickHouseError) -> int | None:
    return int(numbered[1]) if (numbered := _CODE.search(str(error))) else None


def _in_plain_words(
    error: ClickHouseError, location: Location, is_greeting: bool
) -> CrewtraceError:
    text, code = str(error), _code(error)
    if location.server and location.server.password:
        text = text.replace(location.server.password, "[password]")
    text = _URL.sub("", text)
    reason = one_line(found[1].strip() if (found := _REASON.search(text)) else text, 400)
    if code == _TIMEOUT:
        return TookTooLong(f"{location} gave up on a query: {reason}")
    if code in (*_PASSING, *_NO_MAJORITY):
        return CrewtraceError(
            f"too few replicas of {location} are up to date: {reason.rstrip('.')}. See"
            f" system.replicas, and try again. Nothing is lost: new spans wait in {location.spool}"
        )
    if code in _DENIED:
        return CrewtraceError(
            f"{location} refused the user or password. Put the password in the address or in"
            f" {PASSWORD_VARIABLE}. New spans wait in {location.spool}"
        )
    if (
        location.server
        and is_greeting
        and (code in _UNKNOWN or isinstance(error, ProgrammingError))
    ):
        return CrewtraceError(
            f"{location} cannot be used: {reason}. crewtrace is tested with ClickHouse"
            f" {TESTED_WITH}, and its user must be free to change a query's settings"
        )
    if location.server and (isinstance(error, OperationalError) or code is None):
        return CrewtraceError(
            f"cannot reach {location}: {reason}. The port is ClickHouse's HTTP one, usually 8123,"
            f" or 8443 with clickhouses://. Nothing is lost: new spans wait in {location.spool}"
        )
    return CrewtraceError(f"ClickHouse at {location} says: {reason}")
