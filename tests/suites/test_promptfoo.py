"""promptfoo's tests. The verdicts here are those that its own handlers give."""

import csv
import io
import json

import pytest

from crewtrace.compare.check import CheckRequest, check_store
from crewtrace.conventions import CUT, OUTPUT
from crewtrace.integrations.judge_client import connect
from crewtrace.store.selection import Selection
from tests.support.judging import Judge
from tests.support.traces import RunBuilder, save

# An `__expected` cell, an output that passes, and outputs that fail.
CELLS = [
    ("Lima", "Lima", "lima", "Lima\n", "It is Lima"),
    ("equals: 30", "30", "30.0"),
    ("not-equals: no", "No", "no"),
    ("Contains: x", "Contains: x", "x"),
    ("contains: don't", "I don't", "I Don't", "I don\u2019t"),
    ("icontains: a.B", "A.b", "axb"),
    ("not-contains: idea", "No Idea", "No idea"),
    ("not-icontains: idea", "Lima", "No Idea"),
    ('contains-all: a, "b, c"', "b, c a", "a b c"),
    ("contains-any: (a),b", "(a)", "a B"),
    ("not-contains-all: a,b", "a", "a b"),
    ("not-icontains-any: a,b", "x", "B"),
    ("starts-with: Yes.", "Yes. It is", " Yes.", "Yes!", "No\nYes."),
    (r"regex: ^\d+\s\w.$", "12\xa0ab", "\u0661 ab", "1 éb", "1 a\r", "1 ab\n"),
    (r"regex: \bcaf\b", "café", "cafe"),
    (r"not-regex: a[\s\S]b|[[:x]]", "ab", "a\nb", ":]"),
    ("is-json", ' {"a": 1}', '```json\n{"a": 1}\n```', '{"a": 1,}', "Sure: 1"),
    ('is-json: {"required": ["a"]}', '{"a": 1}', '{"b": 1}'),
    ("not-is-json", "```json\n1\n```", "1"),
    ("contains: {{ city }}", "In Oslo", "{{ city }}"),
]


def table(*rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def test_a_translated_assertion_gives_promptfoos_verdict(load):
    rows = [(f"c{n}", "Oslo", cell) for n, (cell, *_) in enumerate(CELLS)]
    suite = load("cases: c.csv", c_csv=table(("__description", "city", "__expected"), *rows))
    wanted, runs = {}, []
    for number, (cell, *outputs) in enumerate(CELLS):
        for output in outputs:
            runs.append(RunBuilder(case=f"c{number}").finish(output))
            wanted[runs[-1].id] = cell, output, "pass" if output == outputs[0] else "fail"
    save("store", *runs)
    results = check_store(CheckRequest(suite.all_rules), "store", Selection(), connect)[0].rules
    failed = {violation.run_id for rule in results for violation in rule.violations}
    assert {
        run: (*shown[:2], "fail" if run in failed else "pass") for run, shown in wanted.items()
    } == wanted
    assert [(rule.applied, rule.undecided) for rule in results] == [(len(c) - 1, 0) for c in CELLS]


def test_verbatim_leaves_open_what_was_cut_off(tmp_path):
    judge = Judge(tmp_path).add(RunBuilder().finish("Lima", attributes={CUT: [OUTPUT]}))
    tests = ["contains: Lima", "excludes: Lima", "excludes: Quito", "equals: Lima", "matches: a$"]
    verdicts = judge.verdicts(*(f"output: {{{test}, verbatim: true}}" for test in tests))
    assert verdicts == ["pass", "fail", "undecided", "undecided", "undecided"]
    assert "`verbatim` goes with" in judge.refusal("output: {equals: 7, verbatim: true}")


def test_its_other_columns_are_variables_notes_or_names(load):
    header = ["name", "tools", "__description", "__metric", "__metadata:tags[]", "__prefix"]
    header += ["__expected1", "__expected2", "__config:__expected1:threshold", "expect.calls"]
    row = ["Ann", "saw", "greets", "tone", "a,b", "", "", "latency", "1500", "search"]
    suite = load("cases: file://c.csv", c_csv=table(header, row, row))
    inline = load("cases: {greets: {expect: [{calls: search}, {duration: at most 1.5s}]}}")
    assert list(suite.cases) == ["greets", "greets (2)"]
    case = suite.cases["greets"]
    assert case.setup.inputs == {"name": "Ann", "tools": "saw"}
    assert [r.fingerprint() for r in case.rules] == [r.fingerprint() for r in inline.all_rules]


def test_a_config_gives_its_defaults_to_its_tests_and_their_files(load):
    config = """
        prompts: ["{{q}}"]
        defaultTest:
          vars: {tone: dry}
          assert: [{type: cost, threshold: 0.002}]
        tests:
          - description: greets
            vars: {q: [hi, hello], n: 2}
            assert:
              - {type: llm-rubric, value: "Answers {{q}}", weight: 0}
              - {type: assert-set, assert: [{type: equals, value: {a: 1}}]}
          - file://more.csv
        """
    suite = load(
        "cases: c.yaml\ncolumns: {q: inputs.topic}", c_yaml=config, more_csv="q,name\nbye,Ann\n"
    )
    assert [case.setup.inputs for case in suite.cases.values()] == [
        {"tone": "dry", "topic": "hi", "n": 2},
        {"tone": "dry", "topic": "hello", "n": 2},
        {"tone": "dry", "topic": "bye", "name": "Ann"},
    ]
    assert [len(case.rules) for case in suite.cases.values()] == [3, 3, 1]
    judged = suite.cases["greets (2)"].rules[1]
    assert judged.settings.severity == "warn"
    assert judged.assertions[0].judge.question.endswith("Answers hello")


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ("fn:output.length < 9", "`javascript` is not translated"),
        ("not-similar(0.8): x", "`not-similar` is not translated"),
        ("contains-json", "The nearest is `expect.output.matches`"),
        ("file://check.py", "its value is in file://check.py"),
        ("contains: {{ q | upper }}", "and not {{ q | upper }}"),
        ("contains: {{other}}", "and not {{other}}"),
        ("contains:", "it needs a text"),
        ('contains-any: "a,b', "a quote in its list"),
        ("latency: 500", "it needs a threshold"),
        ("regex: a(?!b)", "no lookaround"),
        ("regex: (?i)a", "no flags"),
        (r"regex: (a)\1", r"RE2 reads \1 otherwise"),
        (r"regex: \p{L}", r"RE2 reads \p otherwise"),
    ],
)
def test_what_would_not_mean_the_same_is_refused_by_name(refusal, cell, words):
    problem = refusal("cases: c.csv", c_csv=table(("q", "__expected"), ("x", cell)))
    assert problem.startswith("c.csv:2: promptfoo's `") and words in problem


@pytest.mark.parametrize(
    ("test", "words"),
    [
        ({"$ref": "#/a"}, "`$ref` is not followed"),
        ({"threshold": 0}, "add `columns: {threshold: ignore}`"),
        ({"options": {"transform": "output.trim()"}}, "`transform` has no equivalent"),
        ({"vars": {"q": "file://q.txt"}}, "'q' names a file"),
        ({"assert": [{"type": "new-kind"}]}, "`new-kind` is not translated"),
        ({"assert": [{"type": "is-json", "transform": "x"}]}, "its `transform`"),
        ({"assert": [{"type": "llm-rubric", "value": "x", "threshold": 0.9}]}, "its `threshold`"),
        ({"assert": [{"$ref": "#/a"}]}, "has no `type`"),
    ],
)
def test_a_setting_that_changes_the_verdict_is_refused(refusal, test, words):
    saved = json.dumps({"vars": {"q": "x"}, "assert": [], **test})
    assert words in refusal("cases: c.jsonl", c_jsonl=saved)


def test_a_long_description_is_cut_after_its_secret_is_taken_out(load):
    secret = "sk-" + "a1B2" * 12
    long = f"{'word ' * 8}{secret} {'word ' * 50}"
    suite = load("cases: c.csv", c_csv=table(("__description", "__expected"), (long, "x")))
    [name] = suite.cases
    assert len(name) < 100 and "a1B2" not in name
