"""What tracing costs a real crew: CPU beside OpenInference, and memory over many kickoffs."""

from __future__ import annotations

import json
import operator
import os
import random
import statistics
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from subprocess import PIPE
from typing import Any

import psutil

from benchmarks.speed import workload
from benchmarks.speed.measuring import PROGRAMS, Figure, agree, environment
from benchmarks.speed.peers import python_of
from crewtrace.ingest import otlp_proto
from crewtrace.store.database import reading
from tests.support.model_server import ScriptedLLM, by_turn, call, say, together

ROUNDS, KICKOFFS = 10, 8
MANY_KICKOFFS = 10_000
ONE_LOOKUP = {("assess", "Underwriter"): [["policy_lookup"], []]}


def figures(folder: Path) -> Iterator[Figure]:
    """Two processes for each tracer, of which one is traced at a time.

    All four share one core and work at once, so that the machine's changes of speed, which are
    larger than the figure, fall on all alike.
    """
    store, tokens_exported = folder / "kickoffs", []
    pythons = {"crewtrace": sys.executable, "openinference": python_of("openinference")}
    with _sink(tokens_exported) as endpoint, ExitStack() as stack:
        job = {"kickoffs": KICKOFFS, "store": str(store), "endpoint": endpoint}
        crews = [
            stack.enter_context(_running(python, tracer, folder, job | {"turns": turns * ROUNDS}))
            for tracer, python in pythons.items()
            for turns in ([True, False], [False, True])
        ]
        turns = [_turn(crews, is_first=not number) for number in range(2 * ROUNDS)]
    with reading(store) as db:
        [(tokens, spans)] = db.rows(
            "SELECT sum(input_tokens + output_tokens), avg(spans) FROM stored_runs"
        )
    agree(
        "the tokens of the traced kickoffs",
        billed=sum(crew.bill() for crew in crews[:2]) // 2,
        billed_to_the_peer=sum(crew.bill() for crew in crews[2:]) // 2,
        crewtrace=tokens,
        openinference=sum(tokens_exported),
    )
    our_ms, untraced_ms = _added_ms([turn[:2] for turn in turns])
    their_ms, _ = _added_ms([turn[2:] for turn in turns])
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
    with _running(sys.executable, "endure", folder, job, ONE_LOOKUP) as crew:
        peaks = crew.heard()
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


def _turn(crews: list[_Crew], *, is_first: bool) -> list[float]:
    for crew in crews:
        crew.heard()
        if is_first:
            crew.keep_to(max(os.sched_getaffinity(0)))
    for crew in crews:
        crew.go_on()
    spent = [crew.heard() for crew in crews]
    for crew in crews:
        crew.go_on()
    return spent


def _added_ms(turns: list[list[float]]) -> tuple[float, float]:
    """A round is two turns, so that each process is once traced and once not."""
    rounds = list(zip(turns[::2], turns[1::2], strict=True))
    untraced = [(first[1] + second[0]) / 2 for first, second in rounds]
    traced = [(first[0] + second[1]) / 2 for first, second in rounds]
    added = statistics.median(map(operator.sub, traced, untraced))
    return 1000 * added, 1000 * statistics.median(untraced)


@dataclass
class _Crew:
    process: subprocess.Popen
    model: ScriptedLLM

    def heard(self) -> Any:
        if not (line := self.process.stdout.readline()):
            raise SystemExit(f"the crew's program exited {self.process.wait()}")
        return json.loads(line)

    def go_on(self) -> None:
        print(file=self.process.stdin, flush=True)

    def keep_to(self, core: int) -> None:
        for thread in psutil.Process(self.process.pid).threads():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread.id, {core})

    def bill(self) -> int:
        return sum(served.prompt_tokens + served.completion_tokens for served in self.model.ledger)


@contextmanager
def _running(
    python: object, mode: str, folder: Path, job: dict, plan: dict = workload.PLAN
) -> Iterator[_Crew]:
    rng, results, tasks = random.Random(0), {}, []
    with ScriptedLLM(0) as model:
        for (name, role), steps in plan.items():
            asks = [together(*(call(tool, policy_id="P-1") for tool in step)) for step in steps]
            script = by_turn(*asks[:-1], say(workload.prose(rng, 500)))
            tools = [tool for step in steps for tool in step]
            results |= {tool: workload.prose(rng, 450) for tool in tools}
            about = {"name": name, "role": role, "prompt": workload.PROMPTS[name]}
            tasks.append({**about, "tools": tools, "url": model.base_url(script)})
        given = json.dumps({**job, "tasks": tasks, "results": results})
        # CrewAI keeps each task's output in one SQLite file, which the processes would wait for.
        own = {**environment(), "CREWAI_STORAGE_DIR": tempfile.mkdtemp(dir=folder)}
        command = [python, PROGRAMS / "claims_crew.py", given, mode]
        with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True, env=own) as process:
            yield _Crew(process, model)


@contextmanager
def _sink(tokens: list[int]) -> Iterator[str]:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            spans, _ = otlp_proto.decode(self.rfile.read(int(self.headers["Content-Length"])))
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
