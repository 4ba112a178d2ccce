"""No secret reaches a case's name, and so a report, a baseline or a file's name."""

import json
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import crewtrace as api
from crewtrace import redaction
from crewtrace.errors import CrewtraceError
from crewtrace.suites import case_names, loader
from crewtrace.suites.job import Recordings
from tests.suites.project import Project
from tests.suites.test_add_case import incident
from tests.support.cli import crewtrace
from tests.support.secret_samples import HEX, HOLDING, PASSWORD, TOKEN

KEY = f"ghp_{TOKEN}"
OTHER = "Badger17y"
CASES = "cases: c.csv"


def test_names_with_no_secret_are_what_baselines_and_recordings_know(load):
    table = f"user,ticket\nann,Cannot  log in\nbob,{'The printer is on fire. ' * 3}\n"
    assert list(load(CASES, c_csv=table).cases) == [
        "Cannot log in, ann",
        "The printer is on fire. The printer is on fire. Th c5ff97",
    ]
    typed = "cases: {wrong password: {inputs: {password: wrong}}, 'max_tokens: 9': {}}"
    assert list(load(typed).cases) == ["wrong password", "max_tokens: 9"]


@pytest.mark.parametrize(
    ("cases", "table", "name"),
    [
        (CASES, f"user,password\nann,{PASSWORD}", "[REDACTED], ann"),
        (CASES, f"user,API Key\nann,{PASSWORD}", "[REDACTED], ann"),
        (CASES, f"user,crm_token\nann,{PASSWORD}", "[REDACTED], ann"),
        (CASES, f"note,DB Pass\ntry {PASSWORD},{PASSWORD}", "[REDACTED], try [REDACTED]"),
        (CASES, f"name,password\nas {PASSWORD},{PASSWORD}", "as [REDACTED]"),
        (CASES, json.dumps({"login": {"pwd": PASSWORD}}), "{'pwd': '[REDACTED]'}"),
        (CASES, json.dumps({"run": ["mysql", f"-p{PASSWORD}"]}), "['mysql', '-p[REDACTED]']"),
        (f"inputs: {{password: {PASSWORD}}}\n{CASES}", f"note\nas {PASSWORD}", "as [REDACTED]"),
        (f"cases:\n  DB_PASS={PASSWORD}: {{}}", "", "DB_PASS=[REDACTED]"),
        (f"cases:\n- name: id_token={HEX}", "", "id_token=[REDACTED:08fdfb91]"),
    ],
)
def test_a_secret_is_left_out_of_a_name_and_still_given_to_the_crew(load, cases, table, name):
    [case] = load(cases, c_csv=table).cases.values()
    assert case.name == name
    assert not table or PASSWORD in str(case.setup.inputs)


def test_a_name_is_never_cut_inside_a_secret():
    for length in range(20, 60):
        name = case_names.from_inputs({"ticket": f"{'a' * length} {KEY} is refused again"}).safe
        assert "ghp" not in name and name.count("[") == name.count("]")


def test_nothing_in_a_name_depends_on_a_short_password():
    inputs = [{"about": "Cannot log in. " * 9, "password": each} for each in (PASSWORD, OTHER)]
    assert len({case_names.from_inputs(each).safe for each in inputs}) == 1


@given(st.lists(st.sampled_from(HOLDING), min_size=1, max_size=6, unique=True), st.randoms())
def test_names_are_distinct_in_any_order_and_stored_as_they_are(samples, random):
    def named(rows):
        names = {n.raw: n for n in (case_names.from_inputs({"ticket": text}) for text, _ in rows)}
        return dict(zip(names, case_names.distinct(list(names.values())), strict=True))

    names = named(samples)
    assert names == named(random.sample(samples, len(samples)))
    assert len(set(names.values())) == len(names)
    for name in names.values():
        assert redaction.redact_attribute("crewtrace.case", name) == name
        assert not any(secret[:6] in name for _, secret in samples)


def test_cases_that_differ_only_in_a_password_are_numbered(load, refusal):
    rows = f"user,password\nann,{PASSWORD}\nann,{OTHER}\n"
    assert sorted(load(CASES, c_csv=rows).cases) == [f"[REDACTED], ann ({n} of 2)" for n in (1, 2)]
    assert "named '[REDACTED], ann' too" in refusal(CASES, c_csv=f"{rows}ann,{OTHER}\n")


def test_requires_and_k_take_either_name_and_messages_show_the_safe_one(load, refusal):
    suite = load(f"cases:\n  then: {{requires: pwd={PASSWORD}1}}\n  pwd={PASSWORD}1: {{}}")
    assert suite.cases["then"].requires == ("pwd=[REDACTED]",)
    for pattern in (f"pwd={PASSWORD}1", "pwd=[REDACTED]"):
        assert list(suite.matching([pattern]).cases) == ["pwd=[REDACTED]"]
    with pytest.raises(CrewtraceError, match=r"has 'pwd=\[REDACTED\]' in"):
        suite.matching([f"pwd={OTHER}"])
    assert TOKEN not in refusal(f"cases:\n  {KEY}: {{requires: {KEY}2, timeout: soon}}")


def test_a_secret_of_the_env_file_is_left_out(load):
    suite = load(CASES, c_csv=f"ticket\nuse {PASSWORD}", _env=f"SHOP_API_KEY={PASSWORD}")
    assert list(suite.cases) == ["use [REDACTED]"]


def test_the_journal_notices_a_new_password_and_cannot_confirm_a_guess(load):
    def digest(password, edited):
        load(CASES, c_csv=f"password\n{password}")
        for file in ("suite.yaml", "c.csv"):
            os.utime(file, (edited, edited))
        suite = loader.load("suite.yaml")
        return suite.digest(*suite.cases.values())

    assert digest(PASSWORD, 1) == digest(OTHER, 1) != digest(OTHER, 2)


def test_add_case_writes_and_prints_a_safe_name(load):
    load("cases:\n  old: {}\n")
    result = crewtrace("add-case", incident({"a": 1}), "suite.yaml", "--name", f"pwd={PASSWORD}")
    assert list(loader.load("suite.yaml").cases) == ["old", "pwd=[REDACTED]"]
    assert PASSWORD not in result.stdout + result.stderr + Path("suite.yaml").read_text()


@pytest.fixture
def project(tmp_path):
    (tmp_path / "c.csv").write_text(
        "city,note,password,expect.output.contains\n"
        f"Oslo,,{PASSWORD},Oslo\nOslo,,{OTHER},Oslo\nRome,my key {KEY},,Rome\n"
    )
    return Project(tmp_path, f"target: targets:forecast\n{CASES}")


def leaks(project):
    files = [p for p in project.folder.rglob("*") if p.is_file() and p.name != "c.csv"]
    written = b"".join(os.fsencode(file) + file.read_bytes() for file in files).lower()
    return [s for s in (PASSWORD, OTHER, TOKEN) if s.lower().encode() in written]


def test_such_cases_pass_and_nothing_that_is_written_holds_their_secrets(project):
    reports = [part for kind in ("html", "xml", "md", "json") for part in ("-o", f"r.{kind}")]
    project.test("--record", "tapes", "--save-baseline", "b.json", *reports)
    assert (project.code, len(project.verdicts)) == (0, 3)
    (project.folder / "progress.txt").write_text(project.stderr)
    assert project.command("export", "-o", "export.json").code == 0
    assert leaks(project) == []
    assert "Keeping 3 finished" in project.test("--record", "tapes", "--resume").stderr

    typed = f"Rome, my key {KEY},"
    assert len(project.command("runs", "--case", typed, "--format", "json").json()) == 1
    (rules := project.folder / "rules.yaml").write_text("rules: {ends: {completes: true}}")
    assert api.check(rules, store=project.folder / ".crewtrace", case=typed).runs == 1


def test_a_password_that_a_task_puts_into_a_sentence_is_redacted_too(project):
    (project.folder / "c.csv").write_text(f"city,password\n{PASSWORD},{PASSWORD}\n")
    (project.folder / "events.log").symlink_to(os.devnull)  # the crew's own notes
    assert project.test("--record", "tapes").code == 0
    assert project.test("--replay", "tapes").code == 0
    assert project.command("export", "-o", "export.json").code == 0
    assert leaks(project) == []


def test_a_recording_named_after_the_secret_replays_until_it_is_made_again(project):
    tapes = Recordings(project.folder / "tapes", "record")
    [name] = project.test("-k", "Rome", "--record", "tapes").verdicts
    tapes.file(name, 1).rename(former := tapes.file(f"Rome, my key {KEY},", 1))
    assert project.test("-k", "Rome", "--replay", "tapes").code == 0
    former.write_text(former.read_text().replace("Find the weather", "Find the tide"))
    assert "has no answer" in project.test("-k", "Rome", "--replay", "tapes").reasons[name]
    assert TOKEN.lower() not in json.dumps(project.report).lower()
    project.test("-k", "Rome", "--record", "tapes")
    assert leaks(project) == []


def test_a_secret_that_only_the_target_knows_stops_the_suite_and_is_not_shown(project):
    (project.folder / "c.csv").write_text(f"city,member\nOslo,{PASSWORD}\n")
    (project.folder / "src" / "own.py").write_text(
        "import crewtrace, targets\n"
        "def crew():\n"
        "    crewtrace.instrument(redact=r'Marmot\\w+')\n"
        "    return targets.forecast()\n"
    )
    project.write(f"target: own:crew\n{CASES}")
    result = project.command("test", "suite.yaml", "--record", "tapes")
    assert result.code == 2 and "c.csv:2: this case's name holds a secret" in result.stderr
    assert PASSWORD not in result.stdout + result.stderr and leaks(project) == []
