"""A loopback server that answers each request with what a function makes of it."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.provider_servers import server_sent


@contextmanager
def answering(answer):
    """Gives its URL. `answer(path, request)` gives JSON, a list of events, or JSON and headers."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            is_json = sent and self.headers.get_content_maintype() != "multipart"
            reply, headers = answer(self.path, json.loads(sent) if is_json else {}), {}
            if isinstance(reply, tuple):
                reply, headers = reply
            is_stream = isinstance(reply, list)
            body = b"".join(map(server_sent, reply)) if is_stream else json.dumps(reply).encode()
            kind = "text/event-stream" if is_stream else "application/json"
            self.send_response(200)
            for name, value in {
                "Content-Type": kind,
                "Content-Length": len(body),
                **headers,
            }.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST

        def log_message(self, format, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
