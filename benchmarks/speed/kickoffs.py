"""What tracing costs a real crew: CPU beside OpenInference, and memory over many kickoffs."""

from __future__ import annotations

import json
import random
import statistics
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from benchmarks.speed import workload
from benchmarks.speed.measuring import PROGRAMS, Figure, agree, cost
from benchmarks.speed.peers import python_of
from crewtrace.otlp import protobuf
from crewtrace.store.database import reading
from tests.support.model_server import ScriptedLLM, by_turn, call, say, together

TURNS, ROUNDS, KICKOFFS = 6, 5, 8
MANY_KICKOFFS = 10_000
ONE_LOOKUP = {("assess", "Underwriter"): [["policy_lookup"], []]}


def figures(folder: Path) -> Iterator[Figure]:
    store, tokens_exported = folder / "kickoffs", []
    with _sink(tokens_exported) as endpoint:
        job = {"rounds": ROUNDS, "kickoffs": KICKOFFS, "store": str(store), "endpoint": endpoint}
        ours, theirs = [], []
        for _ in range(TURNS):  # so that a busy minute falls on both alike
            rounds, our_bill = _run(sys.executable, "crewtrace", folder, job)
            ours += rounds
            rounds, their_bill = _run(python_of("openinference"), "openinference", folder, job)
            theirs += rounds
    with reading(store) as db:
        [(tokens, spans)] = db.rows(
            "SELECT sum(input_tokens + output_tokens), avg(spans) FROM stored_runs"
        )
    traced = TURNS * ROUNDS * (KICKOFFS + 1)
    agree(
        "the tokens of the traced kickoffs",
        billed=our_bill * traced,
        billed_to_the_peer=their_bill * traced,
        crewtrace=tokens,
        openinference=sum(tokens_exported),
    )
    (our_ms, untraced_ms), (their_ms, _) = _added_ms(ours), _added_ms(theirs)
    yield Figure(
        f"CPU added to a kickoff of {untraced_ms:.0f} ms and {spans:.0f} spans",
        f"{our_ms:.1f} ms",
        f"OpenInference {their_ms:.1f} ms",
        our_ms / their_ms,
        at_most=0.5,
    )


def growth(folder: Path) -> Iterator[Figure]:
    store = folder / "endurance"
    job = {"kickoffs": MANY_KICKOFFS, "store": str(store)}
    peaks, _ = _run(sys.executable, "endure", folder, job, ONE_LOOKUP)
    with reading(store) as db:
        [(whole,)] = db.rows("SELECT count(*) FROM runs WHERE status = 'ok'")
    agree("the runs stored", made=MANY_KICKOFFS, crewtrace=whole)
    yield Figure(
        f"memory after {MANY_KICKOFFS:,} kickoffs",
        f"{peaks[-1]:.0f} MB",
        f"after {MANY_KICKOFFS // 10:,} {peaks[0]:.0f} MB",
        peaks[-1] / peaks[0],
        at_most=1.05,
    )


def _added_ms(rounds: list[list[float]]) -> tuple[float, float]:
    added = statistics.median(traced - untraced for untraced, traced in rounds)
    return 1000 * added, 1000 * statistics.median(untraced for untraced, _ in rounds)


def _run(
    python: object, mode: str, folder: Path, job: dict, plan: dict = workload.PLAN
) -> tuple[list, int]:
    """What the program printed, and the tokens billed for one kickoff."""
    rng, results, tasks = random.Random(0), {}, []
    with ScriptedLLM(0) as model:
        for (name, role), steps in plan.items():
            asks = [together(*(call(tool, policy_id="P-1") for tool in step)) for step in steps]
            script = by_turn(*asks[:-1], say(workload.prose(rng, 500)))
            tools = [tool for step in steps for tool in step]
            results |= {tool: workload.prose(rng, 450) for tool in tools}
            about = {"name": name, "role": role, "prompt": workload.PROMPTS[name]}
            tasks.append({**about, "tools": tools, "url": model.base_url(script)})
        (folder / "job.json").write_text(json.dumps({**job, "tasks": tasks, "results": results}))
        printed = cost([python, PROGRAMS / "claims_crew.py", folder / "job.json", mode]).output
    one_kickoff = model.ledger[: sum(map(len, plan.values()))]
    bill = sum(served.prompt_tokens + served.completion_tokens for served in one_kickoff)
    return json.loads(printed.splitlines()[-1]), bill


@contextmanager
def _sink(tokens: list[int]) -> Iterator[str]:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            spans, _ = protobuf.decode(self.rfile.read(int(self.headers["Content-Length"])))
            calls = (s for s in spans if s.attributes.get("openinference.span.kind") == "LLM")
            tokens.extend(span.attributes["llm.token_count.total"] for span in calls)
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_args: object) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1/traces"
        server.shutdown()
