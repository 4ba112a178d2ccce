"""Runs a command against a stand-in for OpenAI's API, and then prints what it would have billed.

    python provider.py COMMAND...

It listens on loopback for as long as the command runs. It reads the prompt and nothing else.
"""

import json
import os
import re
import subprocess
import sys
import threading
import zlib
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DOLLARS_PER_MILLION = {"input": 0.15, "output": 0.60, "embedding": 0.02}
FILING = {
    "suggested_scope": "/orders",
    "categories": [],
    "importance": 0.5,
    "extracted_metadata": {},
    "actions": [],
    "insert_new": True,
}
billed: Counter[str] = Counter()


def clerk(request: dict) -> dict:
    prompt = "\n".join(str(message.get("content")) for message in request["messages"])
    wanted = str(request.get("response_format"))
    orders = re.findall(r"[A-Z]-\d+", prompt.rpartition("who writes:")[2] or prompt)
    if "ExtractedMemories" in wanted:
        return say(json.dumps({"memories": [f"A customer asked about order {orders[0]}."]}))
    if "response_format" in request:  # memory asks how to file what it keeps
        return say(json.dumps(FILING))
    if "tools" not in request:
        return say("When can an order be returned?")  # the search of the knowledge

    results = [message["content"] for message in request["messages"] if message["role"] == "tool"]
    offered = {each["function"]["description"]: each["function"] for each in request["tools"]}
    is_to_delete = "Delete" in prompt.rpartition("who writes:")[2].partition("\n")[0]
    steps = ["Erase an order"] * is_to_delete + ["Say where an order is"]
    if len(results) < len(steps):
        [tool] = [tool for said, tool in offered.items() if steps[len(results)] in said]
        call = {"name": tool["name"], "arguments": json.dumps({"order": orders[0]})}
        return {
            "tool_calls": [{"id": f"call-{len(results)}", "type": "function", "function": call}]
        }
    allowed = re.search(r"returned within (\d+) days", prompt)
    age = re.search(r"(\d+) days ago", results[-1])
    if not (allowed and age):
        return say("I could not find that out.")
    verdict = "can" if int(age[1]) <= int(allowed[1]) else "can no longer"
    return say(f"Order {orders[0]} was {results[-1]}, so it {verdict} be returned.")


def say(text: str) -> dict:
    return {"content": text}


def chat(request: dict) -> dict:
    message = {"role": "assistant", **clerk(request)}
    read = sum(len(str(each.get("content")).split()) for each in request["messages"])
    written = len(str(message.get("content") or "a call of a tool").split())
    billed.update(input=read, output=written)
    reason = "tool_calls" if "tool_calls" in message else "stop"
    return {
        "id": "stand-in",
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
        },
    }


def embeddings(request: dict) -> dict:
    """Texts that share words lie close together."""
    vectors = []
    for text in request["input"]:
        buckets = Counter(
            zlib.crc32(word.encode()) % 8 for word in re.findall(r"\w+", text.lower())
        )
        vectors.append([1 + buckets[n] for n in range(8)])
    tokens = sum(len(text.split()) for text in request["input"])
    billed.update(embedding=tokens)
    data = [{"index": n, "embedding": vector} for n, vector in enumerate(vectors)]
    return {"data": data, "usage": {"prompt_tokens": tokens, "total_tokens": tokens}}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        answer = embeddings if self.path.endswith("/embeddings") else chat
        body = json.dumps({"model": request["model"], **answer(request)}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        settings = {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "stand-in"}
        code = subprocess.call(sys.argv[1:], env=os.environ | settings)
    cost = sum(billed[kind] * price for kind, price in DOLLARS_PER_MILLION.items()) / 1e6
    counts = ", ".join(f"{billed[kind]} {kind}" for kind in DOLLARS_PER_MILLION)
    print(f"The provider bills ${cost:.8f} for {counts} tokens.")
    sys.exit(code)
