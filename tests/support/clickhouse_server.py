"""ClickHouse's HTTP interface on loopback, in front of the real engine that chdb embeds.

It has what the official client needs: a password, sessions, settings, and compressed inserts.
"""

import base64
import contextlib
import itertools
import os
import re
import ssl
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

BOTH_ENGINES = bool(os.environ.get("BOTH_ENGINES"))
USER, PASSWORD = "crew", "s3cret/p@ss"
_OF_HTTP = re.compile(
    "session_.*|database|query_id|query|.*http.*|wait_end_of_query|client_protocol_version"
)
_MOST_SESSIONS = 64
_databases = itertools.count()


class Server:
    """In a process of its own, since a process can have only one embedded engine."""

    def __init__(self, folder, certificate=None):
        self.folder, self.certificate, self.port = folder, certificate, 0
        self.start()

    def start(self):
        command = [sys.executable, __file__, self.folder, self.port, self.certificate or ""]
        self._process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE)
        self.port = int(self._process.stdout.readline())

    def kill(self):
        self._process.kill()
        self._process.communicate()

    def new_store(self):
        scheme = "clickhouses" if self.certificate else "clickhouse"
        return f"{scheme}://{USER}:{PASSWORD}@127.0.0.1:{self.port}/store{next(_databases)}"


@pytest.fixture(scope="module")
def clickhouse(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CREWTRACE_SPOOL_DIR", str(tmp_path_factory.mktemp("spools")))
        server = Server(tmp_path_factory.mktemp("clickhouse"))
        yield server
        server.kill()


@pytest.fixture(scope="module")
def embedded_store(tmp_path_factory):
    """Held open, since the engine takes longer to start than a test to run."""
    from crewtrace.store.database import writing

    with writing(store := f"chdb://{tmp_path_factory.getbasetemp() / 'embedded'}"):
        yield store


def emptied(store):
    from crewtrace.store.database import writing

    with writing(store) as db:
        for (table,) in db.session.rows(
            f"SELECT name FROM system.tables WHERE database = '{db.session.database}'"
            " AND total_rows > 0 AND name != 'stored_settings'"
        ):
            db.session.command(f"TRUNCATE TABLE {db.session.named(table)}")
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
            sql = options.get("query", "") + body.decode()
            form = re.search(r"\n FORMAT (\w+)$", sql)
            result = session.query(sql, form[1] if form else "TabSeparated")
            return self._answer(200, result.bytes())
        except RuntimeError as error:
            return self._fail(500, str(error))

    def _body(self):
        data = self.rfile.read(int(self.headers["Content-Length"] or 0))
        while self.headers["Transfer-Encoding"] == "chunked":
            chunk = self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]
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
        self._connect = lambda: chdb.connect(folder)
        self._running = self._connect()
        self._sessions, self._lock = {}, threading.Lock()

    def session(self, options):
        """With this request's settings, and no earlier one's."""
        settings = {name: value for name, value in options.items() if not _OF_HTTP.fullmatch(name)}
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
