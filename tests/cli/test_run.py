import json
import os
import signal
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

import crewtrace
from crewtrace.store.database import reading
from crewtrace.tracing import spans
from tests.support.model_server import ScriptedLLM, by_turn, call, say
from tests.support.tracing import tracing

RUN = [sys.executable, "-m", "crewtrace", "run"]
RULES = "rules:\n  the policy is looked up:\n    calls: policy_lookup\n"
CREW = """
import importlib.util, sys
from crewai import LLM, Agent, Crew, Task
from crewai.tools import tool

@tool("policy_lookup")
def policy_lookup(policy: str) -> str:
    "Look a policy up."
    return "active"

llm = LLM(model="gpt-4o-mini", base_url=sys.argv[1], api_key="none")
agent = Agent(role="Analyst", goal="g", backstory="b", llm=llm, tools=[policy_lookup])
task = Task(description="Assess P-1", expected_output="a decision", agent=agent)
print("the crew said", Crew(agents=[agent], tasks=[task]).kickoff())
print("duckdb was lent:", importlib.util.find_spec("duckdb") is not None)
"""


def run(folder, *words, **variables):
    environment = {**os.environ, **variables}
    return subprocess.run(
        [*RUN, *map(str, words)], cwd=folder, env=environment, capture_output=True, text=True
    )


def python(program):
    return "--", sys.executable, "-c", program


def environment_without_crewtrace(folder):
    """Like the .venv of `crewai run`: CrewAI is there, and what only crewtrace needs is not."""
    venv.create(folder, symlinks=True)
    [packages] = folder.glob("lib/*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not any(name in entry.name for name in ("crewtrace", "duckdb", "genai_pr", "ruamel")):
            (packages / entry.name).symlink_to(entry)
    return folder / "bin" / "python"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A checked crew in its own environment, after a failing run of the same experiment."""
    folder = tmp_path_factory.mktemp("project")
    with tracing(folder / ".crewtrace"), crewtrace.label(experiment="v2"):
        spans.start("crew", "earlier").end()
    (folder / "rules.yaml").write_text(RULES)
    interpreter = environment_without_crewtrace(folder / ".venv")
    with ScriptedLLM(0) as server:
        url = server.base_url(by_turn(call("policy_lookup", policy="P-1"), say("accept")))
        labels = ("--experiment", "v2", "--case", "P-1")
        (folder / "prices.yaml").write_text("prices: {'*': {input: 1000000, output: 0}}")
        (folder / ".env").write_text("CREWTRACE_PRICES=prices.yaml")  # only the crew reads this
        done = run(folder, *labels, "--check", "rules.yaml", "--", interpreter, "-c", CREW, url)
    return folder, done, server.ledger


def test_a_crew_is_traced_in_an_environment_that_lacks_crewtrace(project):
    folder, done, bill = project
    assert "captured 1 run (2 model calls, 1 tool call) as experiment v2" in done.stderr
    assert done.stderr.count("crewtrace: ") == 2  # that, and the `show` command: no warning
    assert "duckdb was lent: False" in done.stderr
    with reading(folder / ".crewtrace") as db:
        rows = db.rows("select status, input_tokens, cost_usd from runs where case_id = 'P-1'")
    tokens = sum(line.prompt_tokens for line in bill)
    assert rows == [("ok", tokens, pytest.approx(tokens))]


def test_check_judges_only_this_commands_runs_and_has_standard_output_to_itself(project):
    _, done, _ = project
    assert done.returncode == 0
    assert "the policy is looked up" in done.stdout
    assert "the crew said" not in done.stdout
    assert "the crew said accept" in done.stderr


def test_a_program_that_runs_no_crew_never_passes_on_earlier_runs(project):
    done = run(project[0], "--check", "rules.yaml", *python("pass"))
    assert done.returncode == 3
    assert "nothing was captured: no Python process imported CrewAI" in done.stderr


def test_a_bad_price_file_is_told_before_the_program_starts(tmp_path):
    done = run(tmp_path, *python("print('started')"), CREWTRACE_PRICES="absent.yaml")
    assert (done.returncode, done.stdout) == (2, "")
    assert "Cannot use the price file absent.yaml" in done.stderr


def test_a_program_that_fails_early_is_blamed_rather_than_the_setup(tmp_path):
    done = run(tmp_path, *python("raise SystemExit(5)"))
    assert "nothing was captured: the program exited with code 5" in done.stderr


def test_the_programs_options_output_and_exit_code_pass_through(tmp_path):
    program = "import sys; print(sys.argv[1:]); sys.exit(7)"
    done = run(tmp_path, *python(program)[1:], "--store", "--help")
    assert (done.returncode, done.stdout) == (7, "['--store', '--help']\n")
    assert list(tmp_path.iterdir()) == []


def test_an_existing_sitecustomize_still_runs_and_each_command_is_a_new_experiment(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("THEIRS = True")
    program = (
        "import json, os, sitecustomize, sys; print(json.dumps([sitecustomize.THEIRS, "
        "'crewtrace.auto' in sys.modules, 'opentelemetry' in sys.modules, "
        "os.environ['CREWTRACE_EXPERIMENT']]))"
    )
    first, second = (
        json.loads(run(tmp_path, *python(program), PYTHONPATH=str(tmp_path)).stdout) for _ in "12"
    )
    assert first[:3] == [True, True, False]
    assert first[3] != second[3]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_reaches_the_program_and_its_exit_code_says_so(tmp_path, number):
    program = "import time; print('ready', flush=True); time.sleep(60)"
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*RUN, *python(program)], cwd=tmp_path, **pipes) as process:
        assert process.stdout.readline() == b"ready\n"
        process.send_signal(number)
        assert process.wait(30) == 128 + number


@pytest.mark.parametrize(
    ("words", "variables", "message"),
    [
        (["--", "main.py"], {}, "crewtrace run -- python main.py"),
        (["--check", "absent.yaml", *python("print('ran')")], {}, "absent.yaml"),
        (python("print('ran')"), {"CREWTRACE_CONTENT": "tols"}, "Set all, tools or none"),
        (python("print('ran')"), {"CREWTRACE_REDACT": "("}, "not a regular expression"),
    ],
)
def test_a_mistake_is_told_before_the_program_starts(tmp_path, words, variables, message):
    done = run(tmp_path, *words, **variables)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "\nran\n" not in f"\n{done.stderr}"
