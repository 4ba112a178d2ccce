"""Kick off the workload's crew, traced and untraced in turn, and print the CPU of each."""

import gc
import json
import resource
import sys
import time
from pathlib import Path

from crewai import LLM, Agent, Crew, Task
from crewai.events import crewai_event_bus
from crewai.tools import BaseTool

JOB = json.loads(Path(sys.argv[1]).read_text())
kickoffs = 0


class Lookup(BaseTool):
    def _run(self, policy_id: str) -> str:
        return f"{kickoffs:06} {JOB['results'][self.name]}"


def build():
    agents, tasks = [], []
    for part in JOB["tasks"]:
        llm = LLM(model="gpt-4o-mini", base_url=part["url"], api_key="none")
        tools = [Lookup(name=name, description="Look it up.") for name in part["tools"]]
        about = {"role": part["role"], "goal": "Help", "backstory": part["prompt"]}
        agents.append(Agent(**about, llm=llm, tools=tools))
        work = {"description": "Policy {policy_id}.", "expected_output": "Text"}
        tasks.append(Task(name=part["name"], **work, agent=agents[-1]))
    return Crew(name="claims", agents=agents, tasks=tasks, cache=False)


def cpu_per_kickoff(count, drain=lambda: None):
    global kickoffs
    spent = 0.0
    for number in range(count + 1):
        crew = build()
        kickoffs += 1
        began = time.process_time()
        crew.kickoff({"policy_id": f"P-{kickoffs:06}"})
        crewai_event_bus.flush()
        if number in (0, count):
            drain()
        spent += (time.process_time() - began) * bool(number)  # the first one warms up
    return spent / count


def with_crewtrace(count):
    import crewtrace

    crewtrace.instrument(store=JOB["store"])
    spent = cpu_per_kickoff(count)
    crewtrace.uninstrument()
    return spent


def with_openinference(count):
    from openinference.instrumentation.crewai import CrewAIInstrumentor
    from openinference.instrumentation.openai import OpenAIInstrumentor
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(JOB["endpoint"])))
    for instrumentor in (CrewAIInstrumentor(), OpenAIInstrumentor()):
        instrumentor.instrument(tracer_provider=provider)
    spent = cpu_per_kickoff(count, provider.force_flush)
    for instrumentor in (CrewAIInstrumentor(), OpenAIInstrumentor()):
        instrumentor.uninstrument()
    provider.shutdown()
    return spent


def compare(traced):
    cpu_per_kickoff(2)
    count = JOB["kickoffs"]

    def afresh(measure):
        gc.collect()
        gc.freeze()  # or a full collection of all that is loaded falls on one side by chance
        return measure(count)

    return [(afresh(cpu_per_kickoff), afresh(traced)) for _ in range(JOB["rounds"])]


def endure():
    """Peak megabytes after each tenth of the kickoffs."""
    import crewtrace

    crewtrace.instrument(store=JOB["store"])
    peaks = []
    for _ in range(10):
        cpu_per_kickoff(JOB["kickoffs"] // 10 - 1)
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    return peaks


tracers = {"crewtrace": with_crewtrace, "openinference": with_openinference}
print(json.dumps(compare(tracers[sys.argv[2]]) if sys.argv[2] in tracers else endure()))
