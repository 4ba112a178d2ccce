import json
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from tests.report.conftest import RULE
from tests.support.cli import crewtrace
from tests.support.judging import calling


def test_the_terminal_report_fits_80_columns_and_is_plain_in_a_pipe(check_hostile):
    printed = check_hostile().stdout
    assert "\x1b" not in printed and "\x00" not in printed
    assert max(len(line) for line in printed.splitlines() if "crewtrace show" not in line) <= 80
    assert "-   Look it up." in printed.splitlines()[:24]


def test_junit_is_valid_and_maps_each_verdict(check_hostile):
    suite = ElementTree.fromstring(check_hostile("--format", "junit").stdout)[0]
    blocking = ("failure", "error", "skipped")
    found = {
        case.get("name"): [part.tag for part in case if part.tag in blocking] for case in suite
    }
    assert found[RULE] == ["failure"] and found["misspelt"] == ["error"]
    assert found["refunds"] == ["skipped"] and found["completes"] == []
    assert not {"failure", "error"} & set(found["is cheap"])
    assert (suite.get("tests"), suite.get("failures"), suite.get("errors")) == ("5", "1", "1")


def test_markdown_keeps_users_text_inside_code(check_hostile):
    tokens = MarkdownIt().enable("table").parse(check_hostile("--format", "markdown").stdout)
    pieces = [piece for token in tokens for piece in token.children or [token]]
    assert not {"html_block", "html_inline", "link_open", "image"} & {p.type for p in pieces}
    assert not any("@" in piece.content for piece in pieces if piece.type == "text")
    assert any("-   Look it up." in piece.content for piece in pieces if piece.info == "diff")
    assert sum(token.type == "td_open" for token in tokens) == 5 * 3


def test_one_call_writes_several_reports_and_the_step_summary(check_hostile, tmp_path, monkeypatch):
    (summary := tmp_path / "summary").write_text("earlier\n")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    out = tmp_path / "out"
    result = check_hostile("-o", out / "a.JSON", "-o", out / "a.html", "--format", f"junit={out}/j")
    assert result.code == 1 and result.stdout.startswith("FAIL")
    assert json.loads((out / "a.JSON").read_text())["verdict"] == "fail"
    assert (out / "a.html").read_text().lower().startswith("<!doctype html>")
    assert ElementTree.parse(out / "j").getroot().tag == "testsuites"
    assert summary.read_text().startswith("earlier\n\n## ❌ crewtrace: fail")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--format", "yaml"], "not one of"),
        (["--format", "json", "--format", "junit"], "only one format"),
        (["-o", "report.pdf"], "which format"),
        (["--format", "json=."], "it is a folder"),
    ],
)
def test_a_bad_target_is_refused(check_hostile, flags, words):
    result = check_hostile(*flags)
    assert (result.code, result.stdout) == (2, "") and words in result.stderr


@pytest.mark.parametrize("format", ["text", "junit", "markdown", "html"])
def test_every_format_says_when_there_was_nothing_to_check(judge, format):
    result = crewtrace(
        "check", judge.rules("completes: true"), "--store", judge.store, "--format", format
    )
    assert result.code == 3 and "no runs to check" in result.stdout


def test_markdown_stays_within_a_comment(judge):
    judge.add(*(calling(("x" * 60, {"a": "y" * 90}), case=f"case {n}") for n in range(4)))
    rules = judge.rules(*["only_calls: lookup"] * 120)
    printed = crewtrace("check", rules, "--store", judge.store, "--format", "markdown").stdout
    assert len(printed.encode()) < 65_536 and "more sections" in printed
