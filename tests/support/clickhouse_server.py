"""ClickHouse's HTTP interface on loopback, in front of the real engine that chdb embeds.

It has what the official client needs: a password, sessions, settings, and compressed inserts.

It is also a cluster of two shards, as far as chdb can be one. The `Distributed` tables are real,
but both shards are this process, where each reads only its own rows of one unreplicated table.
"""

import base64
import contextlib
import itertools
import os
import re
import shutil
import socket
import ssl
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest

BOTH_ENGINES = bool(os.environ.get("BOTH_ENGINES"))
ON_CLUSTER = bool(os.environ.get("ON_CLUSTER"))  # it then stands in for the embedded store
USER, PASSWORD = "crew", "s3cret/p@ss"
_OF_HTTP = re.compile(
    "session_.*|database|query_id|query|.*http.*|wait_end_of_query|client_protocol_version"
)
_MOST_SESSIONS = 64
_CONFIG = """<clickhouse>
<tcp_port>{port}</tcp_port>
<zookeeper><implementation>testkeeper</implementation></zookeeper>
<macros><cluster>main</cluster><shard>1</shard><replica>a</replica></macros>
<remote_servers><main>{twice}{twice}</main><unreplicated>{once}{once}</unreplicated></remote_servers>
</clickhouse>"""
_SHARD = "<shard><internal_replication>true</internal_replication>{}</shard>"
_REPLICA = "<replica><host>127.0.0.1</host><port>{}</port></replica>"
KEPT_REPLICATED = "replicated"  # a database whose tables keep their engines, and so are read-only
_databases = itertools.count()


class Server:
    """In a process of its own, since a process can have only one embedded engine."""

    def __init__(self, folder, certificate=None):
        self.folder, self.certificate = folder, certificate
        self._held = _held_port()  # so that it is nobody else's during an outage
        self.port = self._held.getsockname()[1]
        self.start()

    def start(self):
        command = [sys.executable, __file__, self.folder, self.port, self.certificate or ""]
        self._process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE)
        assert self._process.stdout.readline(), "ClickHouse did not start"

    def kill(self):
        self._process.kill()
        self._process.communicate()

    def new_store(self, database=None):
        scheme = "clickhouses" if self.certificate else "clickhouse"
        database = database or f"store{next(_databases)}"
        return f"{scheme}://{USER}:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_cluster_store(self, database=None, cluster="main"):
        execute(store := self.new_store(database), printed_ddl(store, cluster))
        return store


def printed_ddl(store, cluster="main"):
    from tests.support.cli import crewtrace

    database = store.rpartition("/")[2]
    printed = crewtrace("clickhouse-ddl", "--cluster", cluster, "--database", database).stdout
    return printed.removesuffix(";\n").split(";\n\n")


def _held_port():
    held = socket.socket()
    held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    held.bind(("127.0.0.1", 0))
    return held


def execute(store, statements):
    from crewtrace.store.clickhouse import session
    from crewtrace.store.location import locate

    with session.opened(locate(store)) as opened:
        for statement in statements:
            opened.command(statement)


@pytest.fixture(scope="module")
def clickhouse(tmp_path_factory):
    with _serving(tmp_path_factory) as server:
        yield server


@contextlib.contextmanager
def _serving(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CREWTRACE_SPOOL_DIR", str(tmp_path_factory.mktemp("spools")))
        server = Server(tmp_path_factory.mktemp("clickhouse"))
        yield server
        server.kill()


@pytest.fixture(scope="module")
def embedded_store(tmp_path_factory):
    """Held open, since the engine takes longer to start than a test to run."""
    from crewtrace.store.database import writing

    if ON_CLUSTER:
        with _serving(tmp_path_factory) as server:
            yield server.new_cluster_store("crewtrace")
        return
    with writing(store := f"chdb://{tmp_path_factory.getbasetemp() / 'embedded'}"):
        yield store


def emptied(store):
    from crewtrace.store.clickhouse.schema import on_cluster
    from crewtrace.store.database import writing
    from crewtrace.store.location import locate

    shutil.rmtree(locate(store).judge_cache, ignore_errors=True)
    with writing(store) as db:
        everywhere = on_cluster(db.state.cluster)
        for (table,) in db.session.rows(
            f"SELECT name FROM system.tables WHERE database = '{db.session.database}'"
            " AND total_rows > 0 AND name NOT LIKE 'stored_settings%'"
        ):
            db.session.command(f"TRUNCATE TABLE {db.session.named(table)}{everywhere}")
    return store


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body, options = self._body(), dict(parse_qsl(urlsplit(self.path).query))
        credentials = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        if self.headers["Authorization"] != f"Basic {credentials}":
            return self._fail(403, "Code: 516. DB::Exception: Authentication failed")
        try:
            session = self.server.session(options)
            if insert := re.match(rb"(INSERT INTO [^\n]*?) FORMAT Native\n", body):
                with tempfile.NamedTemporaryFile() as file:
                    file.write(body[insert.end() :])
                    file.flush()
                    session.query(f"{insert[1].decode()} FROM INFILE '{file.name}' FORMAT Native")
                return self._answer(200, b"")
            sql = self.server.on_this_node(options.get("query", "") + body.decode())
            form = re.search(r"\n FORMAT (\w+)$", sql)
            result = session.query(sql, form[1] if form else "TabSeparated")
            return self._answer(200, result.bytes())
        except RuntimeError as error:
            return self._fail(500, str(error))

    def _body(self):
        data = self.rfile.read(int(self.headers["Content-Length"] or 0))
        while self.headers["Transfer-Encoding"] == "chunked":
            if not (size := self.rfile.readline()):
                raise ConnectionError("the client was killed")
            chunk = self.rfile.read(int(size, 16) + 2)[:-2]
            data += chunk
            if not chunk:
                break
        if encoding := self.headers["Content-Encoding"]:
            import pyarrow

            data = pyarrow.input_stream(pyarrow.py_buffer(data), compression=encoding).read()
        return data

    def _fail(self, status, text):
        code = re.search(r"Code: (\d+)", text)[1]
        self._answer(status, text.encode(), {"X-ClickHouse-Exception-Code": code})

    def _answer(self, status, data, headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


class _Front(ThreadingHTTPServer):
    def __init__(self, folder, port):
        import chdb

        super().__init__(("127.0.0.1", port), _Handler)
        self._own = _held_port()  # a replica at this port is taken for the process itself
        replica = _REPLICA.format(own_port := self._own.getsockname()[1])
        shards = {"once": _SHARD.format(replica), "twice": _SHARD.format(replica * 2)}
        Path(folder).mkdir(parents=True, exist_ok=True)
        (config := Path(folder, "cluster.xml")).write_text(_CONFIG.format(port=own_port, **shards))
        self._connect = lambda: chdb.connect(f"{folder}?config-file={config}")
        self._running = self._connect()
        self._shares = {}  # by table: the condition for a row to be on the shard that reads it
        self._sessions, self._lock = {}, threading.Lock()

    def session(self, options):
        """With this request's settings, and no earlier one's."""
        settings = {name: value for name, value in options.items() if not _OF_HTTP.fullmatch(name)}
        if self._shares:
            shares = ", ".join(f"''{table}'': ''{own}''" for table, own in self._shares.items())
            settings |= {"prefer_localhost_replica": 1, "additional_table_filters": f"{{{shares}}}"}
        with self._lock:
            name = options.get("session_id")
            connection, earlier = self._sessions.pop(name, None) or (self._connect(), {})
            if name:
                self._sessions[name] = connection, settings
            if len(self._sessions) > _MOST_SESSIONS:
                self._sessions.pop(next(iter(self._sessions)))[0].close()
        changes = [f"{key} = DEFAULT" for key in earlier.keys() - settings.keys()]
        changes += [f"{key} = '{value}'" for key, value in settings.items() - earlier.items()]
        if changes:
            connection.query(f"SET {', '.join(changes)}")
        return connection

    def on_this_node(self, sql):
        """Do what ON CLUSTER would, which chdb lacks. Without it, other nodes would be left out."""
        sql, is_everywhere = re.subn(r" ON CLUSTER '[^']+'", "", sql, count=1)
        changed = re.match(r"(?:ALTER|CREATE) [A-Z ]+ `(\w+)`\.", sql)
        if changed and not is_everywhere and f"{changed[1]}.stored_runs_local" in self._shares:
            raise RuntimeError("Code: 1. DB::Exception: this would change only one node")
        if front := re.search(r"Distributed\('.+', '(\w+)', '(\w+)', (.+)\)$", sql):
            own = f"shardNum() = 0 OR shardNum() = {front[3]} % 2 + 1"
            self._shares = self._shares | {f"{front[1]}.{front[2]}": own}
        if changed and changed[1] != KEPT_REPLICATED:
            return re.sub(r"Replicated(\w+)\('[^']+', '[^']+'(?:, )?", r"\1(", sql)
        return sql

    def handle_error(self, *_):
        with contextlib.suppress(OSError):  # a client that hung up, or refused the certificate
            raise


if __name__ == "__main__":
    front = _Front(sys.argv[1], int(sys.argv[2]))
    if sys.argv[3]:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(sys.argv[3])
        front.socket = context.wrap_socket(front.socket, server_side=True)
    print(front.server_port, flush=True)
    front.serve_forever()
