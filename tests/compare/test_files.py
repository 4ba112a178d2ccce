"""`baseline save`, and checks against the file that it writes."""

import json

import pytest

import crewtrace
from crewtrace.compare import check, rates, sources
from crewtrace.integrations.judge_client import connect
from crewtrace.model.overview import Cell
from crewtrace.rules import loader
from crewtrace.store.selection import Selection
from tests.support.cli import crewtrace as cli
from tests.support.judging import Judge, calling, spending

WITHIN = "tokens: within 20% of baseline"
AS_OFTEN = "calls: lookup\nholds: as often as baseline"
SCOPED = "task: decide\nllm_calls: within 20% of baseline"


def saved(judge, *bodies, flags=()):
    path = judge.folder / "baseline.json"
    rules = [judge.rules(*bodies)] if bodies else []
    result = cli("baseline", "save", *rules, "-o", path, "--store", judge.store, *flags)
    assert result.code == 0, result.stderr
    return path


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def ci(tmp_path):
    """A second store, with none of the baseline's runs."""
    (tmp_path / "ci").mkdir()
    return Judge(tmp_path / "ci")


def test_a_file_gives_the_same_report_as_its_experiment(judge, ci):
    judge.add(*(calling("lookup", case=case, experiment="old") for case in "abcdef"))
    path = saved(judge, AS_OFTEN, WITHIN, SCOPED)
    new = [calling("search", "search", case=case, experiment="new") for case in "abcdef"]
    by_file = ci.add(*new).report(AS_OFTEN, WITHIN, SCOPED, baseline=path)
    by_name = judge.add(*new).report(AS_OFTEN, WITHIN, SCOPED, baseline="old")
    assert [rule.verdict for rule in by_file.rules] == ["fail"] * 3
    for one, other in zip(by_file.rules, by_name.rules, strict=True):
        assert vars(one) | {"source": ""} == vars(other) | {"source": ""}
    assert by_file.changes == by_name.changes and by_file.changes.departures


def test_saving_twice_gives_the_same_bytes_and_no_content_or_path(judge):
    judge.add(*(calling(("lookup", {"who": "Ada"}), case=case) for case in "bça"))
    first = saved(judge, AS_OFTEN, WITHIN).read_bytes()
    assert saved(judge, AS_OFTEN, WITHIN).read_bytes() == first
    assert list(json.loads(first)["cases"]) == ["a", "b", "ç"]
    assert b"Ada" not in first and str(judge.folder).encode() not in first
    assert b'"rule 0": ["pass"]\n' in first


def test_a_new_whole_run_budget_needs_no_new_save_and_no_rule_file(judge, ci):
    path = saved(judge.add(calling("lookup", case="a")))
    ci.add(calling("lookup", "lookup", case="a"))
    keys = ["tokens", "tool_calls", "steps", "tool_errors"]
    bodies = [f"{key}: within 20% of baseline" for key in keys]
    assert ci.verdicts(*bodies, baseline=path) == ["fail", "fail", "fail", "pass"]


@pytest.mark.parametrize(
    "body",
    [
        "calls: search\nholds: as often as baseline",
        "agent: Clerk\nllm_calls: within 20% of baseline",
        "each_call: search\npreceded_by: lookup\ntokens: within 20% of baseline",
    ],
)
def test_a_new_or_edited_rule_is_undecided_until_saved_again(judge, ci, body):
    path = saved(judge.add(calling("lookup", "search", case="a")), AS_OFTEN, SCOPED)
    result = ci.add(calling("lookup", "search", case="a"))(body, baseline=path)
    said = " ".join([*result.messages, *(each.message for each in result.comparisons)])
    assert result.verdict == "undecided" and "baseline save" in said
    assert ci(body, baseline=saved(judge, body)).verdict == "pass"


def test_another_name_percentage_or_severity_needs_no_new_save(judge, ci):
    both = f"{AS_OFTEN}\n{SCOPED}"
    path = saved(judge.add(calling("lookup", case="a")), "calls: lookup", both)
    ci.add(calling("lookup", case="a"))
    edited = [both.replace("20%", "5%"), f"{AS_OFTEN}\nseverity: warn"]
    assert ci.verdicts(*edited, baseline=path) == ["pass", "pass"]


def test_saved_runs_are_never_candidates_but_later_runs_of_their_experiment_are(judge):
    path = saved(judge.add(spending(1000, case="a", experiment="main")))
    for options in ({}, {"all": True}, {"experiment": "main"}):
        report = judge.report(WITHIN, baseline=path, **options)
        assert report.exit_code == 3 and "the baseline's own" in report.messages[0]
    report = judge.add(spending(2000, case="a", experiment="main")).report(WITHIN, baseline=path)
    assert (report.verdict, report.runs) == ("fail", 1)


def test_checking_only_older_runs_is_pointed_out(judge):
    judge.add(*(spending(1000, case="a", experiment=name) for name in ("first", "second")))
    assert "older than the baseline's" in judge.report(WITHIN, baseline=saved(judge)).messages[0]


def test_save_takes_the_newest_experiment_unless_told_otherwise(judge):
    judge.add(spending(1, case="a", experiment="old"), spending(1, case="b", experiment="new"))
    for flags, cases in [([], "b"), (["--all"], "ab"), (["--experiment", "old"], "a")]:
        assert list(json.loads(saved(judge, flags=flags).read_text())["cases"]) == list(cases)


def test_saving_no_runs_exits_3_and_keeps_the_old_file(judge):
    path = saved(judge.add(spending(1000)))
    before = path.read_bytes()
    for flags in (["--store", judge.store, "--case", "absent"], ["--store", "nowhere"]):
        result = cli("baseline", "save", "-o", path, *flags)
        assert (result.code, result.stdout, path.read_bytes()) == (3, "", before)


def test_incomplete_runs_are_warned_about_and_a_folder_is_no_file(judge):
    judge.add(calling("lookup", finish=False))
    result = cli("baseline", "save", "-o", "new/b.json", "--store", judge.store)
    assert result.code == 0 and "warning: 1 of 1 run incomplete" in result.stderr
    result = cli("baseline", "save", "-o", "new", "--store", judge.store)
    assert result.code == 2 and "is not a file" in result.stderr


def test_case_crew_and_a_predicate_filter_the_baseline_too(judge, ci):
    judge.add(
        spending(1000, case="a", name="Digest"),
        spending(9000, case="a", name="Other"),
        spending(1000, case="b", name="Other"),
    )
    path = saved(judge)
    ci.add(spending(1000, case="a", name="Digest"))
    assert ci(WITHIN, baseline=path).verdict != "pass"
    assert ci(WITHIN, baseline=path, crew="Digest").verdict == "pass"
    assert ci(WITHIN, baseline=path, case="a").comparisons[0].baseline == 5000
    ci.add(spending(1000, case="b", name="Other"), spending(1000, case="c"))
    rules = loader.load([ci.rules(WITHIN)])
    request = check.CheckRequest(rules, baseline=str(path), is_wanted="b".__eq__)
    report, _ = check.check_store(request, ci.store, Selection(), connect)
    assert (report.verdict, report.runs) == ("pass", 1)
    assert ci(WITHIN, baseline=path, case="c").verdict == "undecided"


def test_a_name_like_a_path_is_an_experiment_if_one_has_it(judge):
    judge.add(*(spending(1000, case="a", experiment=name) for name in ("fix/urls", "new")))
    assert judge(WITHIN, baseline="fix/urls").verdict == "pass"
    for store in (judge.store, "nowhere"):
        with pytest.raises(crewtrace.CrewtraceError, match=r"no baseline file absent\.json"):
            crewtrace.check(judge.rules(WITHIN), store=store, baseline="absent.json")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: f"<<<<<<< HEAD\n{text}=======\n", r"baseline\.json:1: .* merge conflict"),
        (lambda text: text.replace('"schema": 1', '"schema": 3'), "newer crewtrace"),
        (lambda text: '{"schema": 1, "verdict": "pass"}', "not a baseline file"),
        (lambda text: text[:200], "it is not JSON"),
        (lambda text: "", "it is empty"),
        (lambda text: "[" * 100_000, "nested too deeply"),
        (lambda text: text.replace("[1000]", "[1000, 5]"), "one item for each run"),
        (lambda text: text.replace("[1000]", "[NaN]"), "cases > a > measurements"),
        (lambda text: text.replace("[1000]", "[-1]"), "cases > a > measurements"),
        (lambda text: text.replace("[1000]", "[true]"), "cases > a > measurements"),
        (lambda text: text.replace("[1000]", '["1.000"]'), "cases > a > measurements"),
        (lambda text: text.replace('"input_tokens"', '"tokens"'), "'tokens' appears twice"),
    ],
)
def test_a_wrong_or_damaged_file_is_refused_with_the_cause(judge, edit, message):
    path = saved(judge.add(spending(1000, case="a")))
    path.write_text(edit(path.read_text()))
    with pytest.raises(crewtrace.CrewtraceError, match=message):
        judge(WITHIN, baseline=path)


def test_a_file_saved_on_windows_reads_the_same(judge):
    path = saved(judge.add(spending(1000, case="é")))
    clean = sources.load(str(path), None, [], Selection(), connect)
    path.write_text(path.read_text("utf-8"), "utf-8-sig", newline="\r\n")
    assert sources.load(str(path), None, [], Selection(), connect) == clean


def test_two_files_are_compared_with_no_store(judge, ci):
    judge.add(calling("lookup", case="a"), calling(case="b"))
    ci.add(calling(case="a"), calling("lookup", case="b"))
    sides = [
        sources.load(str(saved(s, AS_OFTEN)), "none", [], Selection(), connect) for s in (judge, ci)
    ]
    assert rates.case_changes(*sides) == {"rule 0": (("a",), ("b",))}


def test_the_overview_has_every_case_of_both_sides(judge, ci):
    judge.add(*(spending(1000, case=case) for case in "abc"))
    path = saved(judge, "completes: true")
    ci.add(spending(2000, case="a"), spending(2000, case="b"), spending(None, case="b"))
    rules = loader.load([ci.rules(WITHIN, "completes: true")])
    request = check.CheckRequest(rules, baseline=str(path), with_overview=True)
    _, overview = check.check_store(request, ci.store, Selection(), connect)
    assert overview.cells == {
        "rule 0": {"a": Cell(1, 1, 0), "b": Cell(2, 1, 1)},
        "rule 1": {"a": Cell(1, 0, 0), "b": Cell(2, 0, 0)},
    }
    assert overview.candidate["b"][:2] == (2, 2000) and overview.baseline["c"][:2] == (1, 1000)
    assert overview.baseline_cells == {"rule 1": dict.fromkeys("abc", Cell(1))}
    assert overview.past_band == {"rule 0": {"a", "b"}, "rule 1": set()}
    assert overview.candidate_runs["b"].figures["tokens"] == [2000, None]
