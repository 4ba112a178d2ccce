"""`crewtrace test --reuse`."""

import pytest

from crewtrace.suites.job import Recordings
from tests.suites.project import Project

SUITE = """
    target: targets:forecast
    cases:
      oslo: {inputs: {city: Oslo}, expect: {calls: weather}}
"""


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path, SUITE).test("--record", "tapes", "--repeat", "2")
    assert project.code == 0 and project.report["reuse"] is None
    (tmp_path / "events.log").unlink()
    return project


def test_reused_tokens_count_in_the_run_and_not_in_the_cap_and_every_format_says_so(project):
    [(tokens,)] = project.sql("select distinct input_tokens + output_tokens from runs")
    recorded = contents(project.folder / "tapes")
    reports = [f"report.{kind}" for kind in ("md", "xml", "html")]

    project.test("--reuse", "tapes", "--max-tokens", "1", *(f"--output={r}" for r in reports))

    assert project.code == 0 and not project.events("model") and project.events("tool") == ["Oslo"]
    assert project.sql("select input_tokens + output_tokens from runs") == [(tokens,)]
    figures = {"calls": 3, "reused_calls": 3, "tokens": tokens, "reused_tokens": tokens}
    assert project.report["reuse"] == figures
    for report in reports:
        assert "Reused 3 of 3 model calls" in (project.folder / report).read_text()
    assert contents(project.folder / "tapes") == recorded


def test_a_repeat_or_a_case_with_no_recording_of_its_own_is_paid_for(project):
    project.write(SUITE + "      twin: {inputs: {city: Oslo}}").test(
        "--reuse", "tapes", "-k", "twin"
    )
    assert project.code == 0 and project.report["reuse"]["reused_calls"] == 0

    project.test("--reuse", "tapes", "-k", "oslo", "--repeat", "4", "--max-tokens", "1000")
    assert project.code == 3 and project.report["reuse"]["reused_calls"] == 6
    assert project.events("model")[:2] == ["Oslo", "Oslo"]


def test_resume_keeps_reusing_runs_apart_from_others(project):
    for flags, kept in (("--reuse=tapes",), 0), (("--reuse=tapes",), 1), ((), 0):
        assert f"Keeping {kept} finished" in project.test("--resume", *flags).stderr
        assert bool(project.report["reuse"]) == bool(flags)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--reuse", "nowhere"], "there is no folder nowhere"),
        (["--reuse", "."], "holds no recording"),
        (["--reuse", "old"], "Record it again"),
        (["--reuse", "old", "--record", "new"], "either --record or --reuse"),
        (["--reuse", "old", "--replay", "old"], "either --replay or --reuse"),
    ],
)
def test_what_cannot_be_reused_is_refused_before_anything_runs(tmp_path, flags, words):
    project = Project(tmp_path, SUITE)
    (old := Recordings(tmp_path / "old", "record").file("oslo", 1)).parent.mkdir()
    old.write_text("crewtrace_recording: 1\ncrewai: 1.15.44\n")
    result = project.command("test", "suite.yaml", *flags)
    assert result.code == 2 and words in " ".join(result.stderr.split())
    assert not project.events("") and not (tmp_path / "new").exists()
