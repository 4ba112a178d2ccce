import json
import socket
import subprocess
import sys

import duckdb
import pytest

import crewtrace
from tests.tracing.runs import small_run

PROGRAM = """
import json, os, sys
import crewtrace.auto
loaded = [name for name in ("crewai", "opentelemetry", "duckdb") if name in sys.modules]
os.mkdir("elsewhere")
os.chdir("elsewhere")
os.environ.update(  # as .env would
    CREWTRACE_STORE="late", OTEL_SDK_DISABLED="true", OTEL_EXPORTER_OTLP_ENDPOINT=sys.argv[1]
)

import crewai
from opentelemetry import trace

class Model(crewai.BaseLLM):
    def call(self, *args, **kwargs):
        return "Final Answer: accept"

agent = crewai.Agent(role="Analyst", goal="g", backstory="b", llm=Model(model="m"))
task = crewai.Task(description="d", expected_output="e", agent=agent)
crewai.Crew(agents=[agent], tasks=[task]).kickoff()
kinds = [type(thing).__name__ for thing in (trace.get_tracer_provider(), crewai.__loader__)]
print(json.dumps([loaded, "duckdb" in sys.modules, *kinds]))
"""


def test_one_import_traces_a_program_and_its_exit_folds_despite_a_silent_endpoint(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        command = [sys.executable, "-c", PROGRAM, endpoint]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)

    told = json.loads(done.stdout.splitlines()[-1])
    assert told == [[], False, "ProxyTracerProvider", "SourceFileLoader"]
    assert done.stderr.count("could not be sent to the OTLP endpoint") == 1
    assert "Traceback" not in done.stderr
    with duckdb.connect(tmp_path / "late" / "traces.duckdb", read_only=True) as db:
        assert db.sql("select status, output from runs").fetchall() == [("ok", "accept")]


def test_instrumenting_twice_patches_once_and_uninstrument_puts_everything_back(tmp_path):
    from crewai import Crew

    original = Crew.kickoff
    crewtrace.instrument(store=tmp_path / "store")
    patched = Crew.kickoff
    crewtrace.instrument()
    assert Crew.kickoff is patched is not original
    crewtrace.uninstrument()
    crewtrace.uninstrument()
    crewtrace.flush()
    small_run()
    assert Crew.kickoff is original
    assert list(tmp_path.iterdir()) == []


def test_the_off_switch_leaves_crewai_unpatched(monkeypatch):
    from crewai import Crew

    monkeypatch.setenv("CREWTRACE_DISABLED", "yes")
    original = Crew.kickoff
    crewtrace.instrument()
    assert Crew.kickoff is original
    crewtrace.uninstrument()


def test_a_broken_pattern_is_refused_at_once():
    with pytest.raises(crewtrace.CrewtraceError, match="not a regular expression"):
        crewtrace.instrument(redact=["("])
