import subprocess
import sys

import pytest
from typer.testing import CliRunner

from crewtrace.cli import app
from crewtrace.store import spool
from crewtrace.store.duckdb import connection
from crewtrace.tracing import losses
from tests.support.cli import crewtrace
from tests.support.tracing import tracing
from tests.tracing.runs import small_run


@pytest.fixture
def doctor(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def ask(*words, **variables):
        result = CliRunner().invoke(app, ["doctor", *words], env=variables, catch_exceptions=False)
        problems = [line for line in result.stdout.splitlines() if line.startswith("PROBLEM")]
        assert result.exit_code == (1 if problems else 0)
        return result.stdout, problems

    return ask


@pytest.fixture
def store(tmp_path):
    with tracing(tmp_path / ".crewtrace") as traced:
        small_run()
    return traced.store


def test_a_new_project_is_healthy_is_told_how_to_start_and_is_left_untouched(doctor, tmp_path):
    said, problems = doctor()
    assert problems == []
    assert "import crewtrace.auto" in said
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("variables", "remedy"),
    [
        ({"CREWTRACE_DISABLED": "1"}, "Unset it"),
        ({"CREWTRACE_CONTENT": "some"}, "Set all, tools or none"),
        ({"CREWTRACE_REDACT": "["}, "Correct it in CREWTRACE_REDACT"),
        ({"CREWTRACE_SPOOL_LIMIT_MB": "lots"}, "Give a number"),
        ({"CREWTRACE_PRICES": "absent.yaml"}, "absent.yaml"),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "localhost:4318"}, "Start it with http://"),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "http://localhost:4317"}, "PROTOCOL=grpc"),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "http://localhost:4318/v1/traces"}, "Take it off"),
        ({"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "http://localhost:4318"}, "Add /v1/traces"),
    ],
)
def test_a_bad_setting_comes_with_its_remedy(doctor, variables, remedy):
    _, [problem] = doctor(**variables)
    assert remedy in problem


def test_the_endpoint_is_shown_without_its_credentials(doctor):
    said, _ = doctor(OTEL_EXPORTER_OTLP_ENDPOINT="https://me:hunter2@localhost/otlp?k=hunter2")
    assert "to https://localhost/otlp over http, without content" in said
    assert "hunter2" not in said


def test_a_store_that_cannot_be_made_is_named(doctor, tmp_path):
    (tmp_path / "file").touch()
    _, [problem] = doctor("--store", "file/store")
    assert "file cannot be written" in problem


def test_a_missing_seam_is_named(doctor, monkeypatch):
    from crewai import Crew, Task

    monkeypatch.delattr(Task, "_aexecute_core")
    kickoff = Crew.kickoff
    _, [problem] = doctor()
    assert "Task._aexecute_core" in problem
    assert Crew.kickoff is kickoff


def test_stored_runs_and_losses_are_counted(doctor, store):
    losses.note(store, 3, "not stored: disk full")
    losses.note(store, 4, "not stored: disk full")
    said, [problem] = doctor()
    assert "1 stored, the newest" in said
    assert "7 spans" in problem
    assert "(not stored: disk full)" in problem


def test_a_damaged_frame_is_reported_even_when_no_run_survived(doctor, tmp_path):
    (tmp_path / ".crewtrace/spool").mkdir(parents=True)
    (tmp_path / f".crewtrace/spool/torn.v{spool.VERSION}.open").write_bytes(
        b"not a frame at all" * 9
    )
    assert "1 damaged frame skipped" in doctor()[0]


def test_the_program_that_holds_the_database_is_named(doctor, store, monkeypatch):
    monkeypatch.setattr(connection, "OTHER_WAIT_S", 0)
    program = "import duckdb, sys; held = duckdb.connect(sys.argv[1]); print(flush=True); input()"
    command = [sys.executable, "-c", program, store / "traces.duckdb"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        shell.stdout.readline()
        _, [problem] = doctor()
        shell.communicate(b"\n")
    assert f"PID {shell.pid}" in problem


@pytest.mark.parametrize(
    ("listed", "is_installed", "source", "is_problem", "words"),
    [
        ('"crewtrace-extras"', True, "", True, "`crewai install` will remove crewtrace"),
        ("", False, "import crewtrace.auto", True, "main.py imports it. Run `uv add"),
        ("", False, "", False, "`crewai install` removes one that pip put there"),
        ('"crewtrace>=0.1"', False, "", False, "Run `crewai install`"),
        ('"CrewTrace[chdb] @ git+https://example.com/c"', True, "", False, "was not examined"),
    ],
)
def test_an_install_that_does_not_last_is_recognised(
    doctor, tmp_path, listed, is_installed, source, is_problem, words
):
    (tmp_path / "pyproject.toml").write_text(f"[project]\ndependencies = [{listed}]\n[tool.crewai]")
    (tmp_path / "main.py").write_text(source)
    package = "crewtrace" if is_installed else "crewai"
    (tmp_path / f".venv/lib/python3.12/site-packages/{package}-1.dist-info").mkdir(parents=True)
    said, problems = doctor()
    assert words in said and bool(problems) == is_problem


def test_run_stops_before_crewai_would_remove_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "prefix", str(tmp_path / ".venv"))
    (tmp_path / "pyproject.toml").write_text('[tool.crewai]\ntype="crew"\ndefinition="crew.jsonc"')
    result = crewtrace("run", "--", "crewai", "run")
    assert result.code == 2 and "uv add" in result.stderr
