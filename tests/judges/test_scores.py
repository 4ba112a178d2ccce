"""People's scores, the `score` rule, and agreement with the judge."""

import json
import re
import shlex
from pathlib import Path

import pytest

from tests.support.cli import crewtrace
from tests.support.judging import calling
from tests.support.traces import RunBuilder


def score(judge, *args):
    return crewtrace("score", "--store", judge.store, *args)


def stored(judge, columns="name, value, scorer, reason"):
    query = f"SELECT {columns} FROM scores ORDER BY ALL"
    rows = crewtrace("sql", query, "--store", judge.store, "--format", "json").json()
    return [tuple(row.values()) for row in rows]


def imported(judge, text):
    path = judge.folder / "scores.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return score(judge, "--import", path)


@pytest.fixture
def run(judge):
    judge.add(run := calling("lookup", run_id="ab" * 16))
    return run.id


def test_a_score_bounds_a_run_and_its_reason_explains_the_failure(judge, run):
    assert "crewtrace score" in judge("score: {accuracy: at least 4}").doubts[0].message
    done = score(judge, run[:6].upper(), "Accuracy", "3", "--by", "Ana", "--reason", "it's off")
    assert done.stdout == "Scored run abababababab: accuracy 3.\n"
    [violation] = judge("score: {accuracy: at least 4}").violations
    assert violation.message == "accuracy is 3; expected at least 4. By Ana: it's off"
    assert "did you mean 'accuracy'" in judge("score: {acuracy: 3}").doubts[0].message
    assert judge.verdicts("score: {accuracy: 3, tone: 3}", "score: {accuracy: 4, tone: 3}") == [
        "undecided",
        "fail",
    ]


def test_a_persons_latest_score_counts_and_people_are_averaged(judge, run):
    for who, value in (("Ana", 1), ("Ana", 5), ("Bo", 4)):
        score(judge, run, "tone", value, "--by", who)
    assert judge("score: {tone: 4.5}").verdict == "pass"


def test_a_scorer_is_the_same_however_an_accent_is_stored(judge, run):
    imported(judge, f"run,name,value,by\n{run},tone,2,Zoe\u0308\n")
    imported(judge, f"run,name,value,by\n{run},tone,4,Zo\xeb\n")
    assert stored(judge, "value, scorer") == [(4, "Zo\xeb")]


def test_yes_needs_everyone_to_say_yes(judge, run):
    score(judge, run, "approved", "Yes")
    assert judge.verdicts("score: {approved: yes}", "score: {approved: false}") == ["pass", "fail"]
    score(judge, run, "approved", "no", "--by", "Bo")
    assert judge("score: {approved: yes}").verdict == "fail"


def test_a_tasks_score_is_not_the_runs(judge, run):
    assert "It has: decide" in score(judge, run, "tone", 2, "--task", "decid").stderr
    score(judge, run, "tone", 2, "--task", "Decide")
    assert "`task` in the rule" in judge("score: {tone: at least 4}").doubts[0].message
    assert [v.task for v in judge("task: decide\nscore: {tone: at least 4}").violations] == [
        "decide"
    ]


def test_people_overrule_the_judge_in_score_rules_only(judge, model, run):
    model.reply = lambda _: 5
    rules = ("score: {tone: at least 4}", "judge: tone")
    assert judge.verdicts(*rules) == ["pass", "pass"]
    score(judge, run, "tone", 2)
    assert judge.verdicts(*rules) == ["fail", "pass"]


def test_the_report_says_how_well_the_judge_agrees_with_people(judge, model):
    runs = [RunBuilder().finish(output=f"text {n}") for n in range(5)]
    by_model = {"kind": ["yes", "yes", "no", "no", "no"], "tone": [5, 4, 2, 1, 3]}
    by_people = {"kind": ["yes", "no", "no", "no"], "tone": [4, 2, 2, 2]}
    model.reply = lambda prompt: by_model["kind" if "Is it kind" in prompt else "tone"][
        int(re.search(r"text (\d)", prompt)[1])
    ]
    rows = [f"{runs[n].id},{k},{v}" for k, each in by_people.items() for n, v in enumerate(each)]
    imported(judge.add(*runs), "\n".join(["run,name,value", *rows]))
    rules = judge.rules(
        "judge: {question: Is it kind, name: kind}", "judge: tone", "score: {tone: at least 4}"
    )
    agrees = "the judge agrees with people for 3 of 4 outputs (75%)"
    on_tone = f"on 'tone' {agrees} as to `at least 4`; mean absolute difference 1.00"
    report = crewtrace("check", rules, "--store", judge.store, "--format", "json").json()
    assert [rule["messages"] for rule in report["rules"]] == [
        [f"on 'kind' {agrees}; Cohen's kappa 0.50"],
        [on_tone],
        [on_tone],
    ]
    assert "kappa 0.50" in " ".join(
        crewtrace("check", rules, "--store", judge.store).stdout.split()
    )


def test_a_baseline_holds_scores_even_if_no_rule_read_them(judge, model, run):
    score(judge, run, "tone", 5)
    saved = judge.folder / "baseline.json"
    crewtrace(
        "baseline", "save", judge.rules("completes: true"), "-o", saved, "--store", judge.store
    )
    assert json.loads(saved.read_text())["cases"]["a"]["measurements"]["tone score"] == [5]
    judge.add(later := calling(experiment="v2"))
    rule = "score: {tone: at most 5% below baseline}"
    assert judge(rule, baseline=saved).verdict == "undecided"
    model.reply = lambda _: 3
    [comparison] = judge.report(rule, "judge: tone", baseline=saved).rules[0].comparisons
    assert (comparison.verdict, comparison.baseline, comparison.candidate) == ("fail", 5, 3)
    for value, verdict in ((4.9, "pass"), (-1, "undecided")):
        score(judge, "--", later.id, "tone", value)
        assert [judge(rule, baseline=each).verdict for each in (saved, "v1")] == [verdict] * 2


@pytest.mark.parametrize(
    "text",
    [
        'run,name,value,by,reason\nabab,tone,4.5,Zoë,"warm, clear"\n',
        '\ufeffRun ID, Name ,Score,Reviewer,Comment\r\n\r\nABAB, Tone, 4.50,Zoë, "warm, clear"\r\n',
        "sep=;\nReview\n\nrun;name;value;by;reason;\nabab;tone;4,5;Zoë;warm, clear;\n;;;;;\n",
        "by\treason\trun\tname\tvalue\rZoë\twarm, clear\tabab\ttone\t4.5\r\t\tabab\taccuracy\t\r",
        '{"run":"abab","name":"tone","value":4.5,"by":"Zoë","reason":"warm, clear","x":null}\n\n',
    ],
)
def test_files_import_as_people_save_them_and_only_once(judge, run, text):
    assert imported(judge, text).stdout.startswith("Imported 1 score")
    assert stored(judge) == [("tone", 4.5, "Zoë", "warm, clear")]
    when = stored(judge, "scored_at")
    assert imported(judge, text).stdout.startswith("Imported 0 scores; 1 already stored")
    assert stored(judge, "scored_at") == when


def test_json_lines_may_open_with_a_comment(judge, run):
    path = judge.file('# review\n{"run": "abab", "name": "kind", "value": true}', "scores.jsonl")
    score(judge, "--import", path, "--by", "Ana")
    assert stored(judge) == [("kind", 1, "Ana", None)]


def test_one_bad_line_stops_the_import_and_every_one_is_named(judge, run):
    lines = ["abab,a,1", "abab,a,2", "ffff,a,1", "1.2E+11,a,1", "abab,b,nan", "abab,c,4,5", ",d,1"]
    result = imported(judge, "\n".join(["run,name,value", *lines, 'abab,e,"1,234"', 'abab,f,"1']))
    assert result.code == 2
    assert re.findall(r"scores.csv:(\d+):", result.stderr) == [str(n) for n in range(3, 11)]
    assert stored(judge) == []


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("", "no header"),
        ("run,name,value\n", "holds no scores"),
        ("run,name,value".encode("utf-16"), "not UTF-8"),
        ("[1]", "one whole object a line"),
        ('{"run": "abab", "name": "a", "value": 1, "score": 2}', "two columns give the value"),
    ],
)
def test_an_unusable_file_names_the_cause(judge, run, text, advice):
    result = imported(judge, text)
    assert (result.code, advice in result.stderr) == (2, True)


def test_the_view_exports_to_a_file_that_imports_unchanged(judge, model, run):
    score(judge, run, "tone", 2, "--agent", "Clerk", "--reason", "two\nlines")
    judge("judge: Is it kind?")
    exported = crewtrace("sql", "FROM scores", "--store", judge.store, "--format", "csv").stdout
    assert imported(judge, exported).stdout == "Imported 0 scores; 2 already stored.\n"


def test_the_guide_runs_as_written(judge, model, monkeypatch):
    guide = (Path(__file__).parents[2] / "docs/judges.md").read_text("utf-8")
    blocks = re.findall(r"```(\w+)\n(.*?)```", guide, re.DOTALL)
    monkeypatch.chdir(judge.folder)
    monkeypatch.setenv("CREWTRACE_STORE", str(judge.store))
    model.reply = lambda prompt: "yes" if "<yes or no>" in prompt else 5
    run = RunBuilder(run_id="3f9a1c07" * 4)
    with run.task("write_digest", output="Rates rose [1]."):
        run.llm()
    judge.add(run.finish())
    printed = ""
    for kind, block in blocks:
        if kind in ("yaml", "csv"):
            name = re.match(r"# (\S+)", block)[1] if kind == "yaml" else "scores.csv"
            judge.file(block.replace("http://localhost:8080/v1", model.url), name)
        elif kind == "sh":
            for program, *args in map(shlex.split, block.splitlines()):
                if program == "export":
                    monkeypatch.setenv(*args[0].split("="))
                else:
                    result = crewtrace(*args)
                    assert result.code == 0, result.stdout + result.stderr
                    printed += result.stdout
        else:
            assert " ".join(block.split()) in " ".join(printed.split())
    assert {request["model"] for request in model.requests} == {"gpt-4o-mini", "local"}
