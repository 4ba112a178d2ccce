"""Kick off the workload's crew, traced and untraced in turn, and print the CPU of each."""

import gc
import json
import logging
import re
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

from crewai import LLM, Agent, Crew, Task
from crewai.events import crewai_event_bus
from crewai.tools import BaseTool

JOB = json.loads(sys.argv[1])
RUNS = enumerate(Path(JOB["results"]).open())  # noqa: SIM115 (read as it goes, to stay small)
results = []  # of this kickoff's calls: the tool, and its result or None
LOCK = threading.Lock()
logging.getLogger("crewai").setLevel(logging.ERROR)


class Scripted(BaseTool):
    def _run(self, policy_id: str, amount: int = 0, note: str = "", items: tuple = ()) -> str:
        with LOCK:  # calls that were asked for together run in threads
            result = results.pop([tool for tool, _ in results].index(self.name))[1]
        if result is None:
            raise ValueError("the amounts do not add up")
        return result


def build():
    agents, tasks = [], []
    for part in JOB["tasks"]:
        llm = LLM(model="gpt-4o-mini", base_url=part["url"], api_key="none")
        tools = [Scripted(name=name, description="Do it.") for name in part["tools"]]
        about = {"role": part["role"], "goal": "Help", "backstory": part["prompt"]}
        agents.append(Agent(**about, llm=llm, tools=tools, max_iter=100))
        work = {"description": "Claim {claim}.", "expected_output": "Text"}
        tasks.append(Task(name=part["name"], **work, agent=agents[-1]))
    return Crew(name="claims", agents=agents, tasks=tasks, cache=False)


def cpu_per_kickoff(count, drain=lambda: None):
    spent = 0.0
    for number in range(1, count + 1):
        crew = build()
        claim, line = next(RUNS)
        results[:] = json.loads(line)
        began = time.process_time()
        crew.kickoff({"claim": claim})
        crewai_event_bus.flush()
        if number == count:
            drain()
        spent += time.process_time() - began
    return spent / count


@contextmanager
def untraced():
    yield lambda: None


@contextmanager
def with_crewtrace():
    import crewtrace

    crewtrace.instrument(store=JOB["store"])
    yield lambda: None  # each span is on the disk as it ends
    crewtrace.uninstrument()


@contextmanager
def with_openinference():
    from openinference.instrumentation.crewai import CrewAIInstrumentor
    from openinference.instrumentation.openai import OpenAIInstrumentor
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import SpanLimits, TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    # It writes several attributes a message, and at the default limit long runs would lose some.
    provider = TracerProvider(span_limits=SpanLimits(max_span_attributes=10_000))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(JOB["endpoint"])))
    for instrumentor in (CrewAIInstrumentor(), OpenAIInstrumentor()):
        instrumentor.instrument(tracer_provider=provider)
    yield provider.force_flush
    for instrumentor in (CrewAIInstrumentor(), OpenAIInstrumentor()):
        instrumentor.uninstrument()
    provider.shutdown()


def report(value):
    """And wait to be told to go on."""
    print(json.dumps(value), flush=True)
    sys.stdin.readline()


def compare(traced):
    for is_traced in JOB["turns"]:
        with (traced if is_traced else untraced)() as drain:
            cpu_per_kickoff(1, drain)  # warms up
            gc.collect()
            gc.freeze()  # or a full collection of all that is loaded falls on one side by chance
            report("ready")
            report(cpu_per_kickoff(JOB["kickoffs"], drain))


def peak_mb():
    """Not `getrusage`, whose peak starts at that of the process that started this one."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def endure():
    """Peak megabytes after each tenth of the kickoffs."""
    peaks = []
    with with_crewtrace():
        for _ in range(10):
            cpu_per_kickoff(JOB["kickoffs"] // 10)
            peaks.append(peak_mb())
    report(peaks)


if tracer := {"crewtrace": with_crewtrace, "openinference": with_openinference}.get(sys.argv[2]):
    compare(tracer)
else:
    endure()
