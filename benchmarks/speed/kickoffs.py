"""What tracing costs a real crew: CPU beside OpenInference, and memory over many kickoffs."""

from __future__ import annotations

import json
import operator
import os
import random
import re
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

from benchmarks.speed.conversations import AGENTS, PROMPTS, Call, Turn, conversation, prose
from benchmarks.speed.measuring import PROGRAMS, Figure, agree, environment
from benchmarks.speed.peers import python_of
from crewtrace.ingest import otlp_proto
from crewtrace.store.database import reading
from tests.support.model_server import Reply, Script, ScriptedLLM

ROUNDS, KICKOFFS = 10, 8
MANY_KICKOFFS = 10_000
Conversation = dict[str, list[Turn]]


def figures(folder: Path) -> Iterator[Figure]:
    """Two processes for each tracer, of which one is traced at a time.

    All four share one core and work at once, so that the machine's changes of speed, which are
    larger than the figure, fall on all alike.
    """
    store, tokens_exported = folder / "kickoffs", []
    pythons = {"crewtrace": sys.executable, "openinference": python_of("openinference")}
    # Each turn has new runs, the same in all four, and one more of them to warm up on.
    runs = [conversation(number) for number in range(2 * ROUNDS * (KICKOFFS + 1))]
    with _sink(tokens_exported) as endpoint, ExitStack() as stack:
        job = {"kickoffs": KICKOFFS, "store": str(store), "endpoint": endpoint}
        crews = [
            stack.enter_context(
                _running(python, tracer, folder, job | {"turns": turns * ROUNDS}, runs)
            )
            for tracer, python in pythons.items()
            for turns in ([True, False], [False, True])
        ]
        turns = [_turn(crews, is_first=not number) for number in range(2 * ROUNDS)]
    with reading(store) as db:
        [(tokens, spans, calls)] = db.rows(
            "SELECT sum(input_tokens + output_tokens), avg(spans), sum(tool_calls) FROM stored_runs"
        )
    agree("the tool calls", scripted=sum(len(_calls(run, *run)) for run in runs), crewtrace=calls)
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
    runs = [_one_lookup(number) for number in range(MANY_KICKOFFS)]
    with _running(sys.executable, "endure", folder, job, runs) as crew:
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


def _one_lookup(number: int) -> Conversation:
    """The shortest run with a tool. Its text is new, so that whatever keeps text would grow."""
    rng = random.Random(number)
    lookup = Call("policy_lookup", {"policy_id": f"P-{number:06}"}, prose(rng, 450))
    return {"assess": [Turn([lookup]), Turn(text=prose(rng, 500))]}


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
    python: object, mode: str, folder: Path, job: dict, runs: list[Conversation]
) -> Iterator[_Crew]:
    own = Path(tempfile.mkdtemp(dir=folder))
    with (own / "results.jsonl").open("w") as file:
        for run in runs:
            print(json.dumps([(call.tool, call.result) for call in _calls(run, *run)]), file=file)
    with ScriptedLLM(0) as model:
        tasks = [
            {
                "name": task,
                "role": AGENTS[task],
                "prompt": PROMPTS[task],
                "tools": sorted({call.tool for run in runs for call in _calls(run, task)}),
                "url": model.base_url(_script(runs, task)),
            }
            for task in runs[0]
        ]
        job = {**job, "tasks": tasks, "results": file.name}
        # CrewAI keeps each task's output in one SQLite file, which the processes would wait for.
        variables = {**environment(), "CREWAI_STORAGE_DIR": str(own)}
        command = [python, PROGRAMS / "claims_crew.py", json.dumps(job), mode]
        with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True, env=variables) as crew:
            yield _Crew(crew, model)


def _calls(run: Conversation, *tasks: str) -> list[Call]:
    return [call for task in tasks for turn in run[task] for call in turn.calls]


def _script(runs: list[Conversation], task: str) -> Script:
    """Text ends a real agent's task, so the only text that this model says is the answer."""

    def reply(request: dict) -> Reply:
        messages = request["messages"]
        *turns, answer = runs[int(re.search(r"Claim (\d+)", messages[1]["content"])[1])][task]
        turns = [*(turn for turn in turns if turn.calls), answer]
        turn = turns[sum(message["role"] == "assistant" for message in messages)]
        return Reply(turn.text, tuple((call.tool, call.arguments) for call in turn.calls))

    return reply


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
