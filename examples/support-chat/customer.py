"""Starts the service with two workers, and plays a customer and a supervisor against it."""

import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx


@contextmanager
def service():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "uvicorn", "app:app", "--workers", "2", "--port", str(port)]
    command += ["--timeout-keep-alive", "120"]
    with Path("service.log").open("w") as log:
        server = subprocess.Popen(command, stdout=log, stderr=log)
    try:
        yield connections(f"http://127.0.0.1:{port}")
    finally:
        server.terminate()
        server.wait()


def connections(address):
    """Connect to each worker, to show that it does not matter which one serves a request."""
    by_worker, deadline = {}, time.monotonic() + 180
    limits = httpx.Limits(keepalive_expiry=120)
    while len(by_worker) < 2:
        if time.monotonic() > deadline:
            sys.exit("The service did not start. See service.log.")
        client = httpx.Client(base_url=address, timeout=60, limits=limits, trust_env=False)
        with suppress(httpx.TransportError):
            by_worker.setdefault(client.get("/worker").json(), client)
        time.sleep(0.1)
    return by_worker.values()


def turn(text, asked, approving):
    print(f"customer:   {text}")
    reply = asked.post("/chats/chat-9", json={"user": "u-17", "text": text}).json()
    print("supervisor: yes")
    reply = approving.post(f"/approvals/{reply['approval']}").json()
    print(f"support:    {reply['text']}")
    return reply["run_id"]


with service() as (one, other):
    turn("My kettle A-17 came broken. I want a refund.", other, one)
    last = turn("There is still no refund for A-17!", one, other)
    one.post(f"/replies/{last}/thumbs", params={"up": False, "reason": "where is my money"})
    print("customer:   thumbs down")
