import csv
import io
import json
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from crewtrace.errors import CrewtraceError
from crewtrace.suites.suite import StoredRun


def inputs_of(suite):
    return {name: case.setup.inputs for name, case in suite.cases.items()}


def test_a_suite_loads_with_every_key(load):
    suite = load(
        """
        rules: [shared.yaml, {cheap: {tokens: at most 9k}}]
        inputs: {region: EU, date: never}
        tools: {Web Search: {returns: shared}, clock: {raises: stopped}}
        timeout: 2m
        cases:
          research alone:
            Requires: [rate decision day]
            only tasks: research
            given: {gather: {file: facts.md}, plan: a plan, rank: {run: AB12}, pick: {n: 1}}
            tools: {web_search: [{args: {q: rates}, returns: own}]}
            expect: [{task: research, calls: web_search}, {completes: true}]
            timeout: 30s
          rate decision day:
            inputs: {date: 2025-02-07, share: 0.5}
        """,
        shared_yaml="rules: {ends: {completes: true}}",
        facts_md="\ufeffFacts.",
    )
    day, alone = suite.cases.values()
    assert [rule.name for rule in suite.rules] == ["ends", "cheap"]
    assert day.setup.inputs == {"region": "EU", "date": "2025-02-07", "share": 0.5}
    assert (day.timeout_s, alone.timeout_s) == (120, 30)
    assert alone.setup.given == {
        "gather": "Facts.",
        "plan": "a plan",
        "rank": StoredRun("ab12"),
        "pick": '{"n": 1}',
    }
    assert alone.setup.tools == {
        "clock": [{"raises": "stopped"}],
        "web_search": [{"args": {"q": "rates"}, "returns": "own"}],
    }
    assert [rule.case for rule in alone.rules] == ["research alone"] * 2


def test_every_mistake_is_reported_at_once_by_line(refusal):
    lines = refusal(
        """
        cases:
          first:
            expect: {cals: search}
            requires: secnod
          second:
            expcet: {}
          third:
            tools: {search: {return: x}}
            given: {a: {file: gone.md}}
          a: {requires: b}
          b: {requires: a}
        """
    ).splitlines()
    expected = [
        (4, "Did you mean 'calls'?"),
        (5, "Did you mean 'second'?"),
        (7, "Did you mean 'expect'?"),
        (9, "Did you mean 'returns'?"),
        (10, "cannot read gone.md"),
        (11, "a -> b -> a"),
    ]
    assert lines[0] == "6 problems:"
    for line, (number, words) in zip(lines[1:], expected, strict=True):
        assert line.startswith(f"suite.yaml:{number}:") and words in line


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("cases: {}", "there is no case here"),
        ("rules: {a: {completes: true}}", "no `cases:` key"),
        ("cases: {a: {requires: a}}", "a -> a"),
        ("cases: {a: {expect: {}}}", "this asserts nothing"),
        ("cases: {a: {given: {x: y}}}", "needs `only_tasks`"),
        ("cases: {a: {only_tasks: y, given: {x: {path: x.md}}}}", "Did you mean `file`?"),
        ("cases: {a: {timeout: 0}}", "above zero"),
        ("cases: {a b: {}, a  b: {}}", "too. Rename one"),
        ("cases: gone.csv", "cannot read gone.csv"),
        ("rules: gone/\ncases: {a: {}}", "gone does not exist"),
    ],
)
def test_a_bad_suite_is_refused(refusal, text, words):
    assert words in refusal(text)


def test_choosing_cases_brings_what_they_require(load):
    suite = load("cases: {Last Day: {requires: mid}, mid: {requires: first}, other: {}, first: {}}")
    assert list(suite.matching(["last d"]).cases) == ["first", "mid", "Last Day"]
    assert list(suite.matching(["o*r"]).cases) == ["other"]
    with pytest.raises(CrewtraceError, match="has 'nope' in its name"):
        suite.matching(["mid", "nope"])


def test_loading_does_not_import_crewai(load):
    load("cases: {a: {tools: {t: {returns: x}}, expect: {completes: true}}}")
    program = (
        "import sys; from crewtrace.suites import loader, runner; loader.load('suite.yaml'); "
        "sys.exit('crewai' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize(
    "text",
    [
        'name,city,expect.output.contains\na,"Oslo,\nNorway",sun\nb,007,\n',
        '\ufeff Name ;city; Expect.Output.Contains \r\n\r\na;"Oslo,\r\nNorway";sun\r\n;;\r\nb;007;',
        'sep=\t\nMy cases\t\t\ncase\tinputs.city\texpect\na\t"Oslo,\nNorway"\t'
        '{"output": {"contains": "sun"}}\nb\t007\n',
        '{"name": "a", "city": "Oslo,\\nNorway", "expect": {"output": {"contains": "sun"}}}\r\n\n'
        '{"Name": "b", "inputs": {"city": "007"}, "expect": null}',
    ],
)
def test_cases_come_from_files_as_people_save_them(load, text):
    suite = load("cases: cases.txt", cases_txt=text)
    inline = load("cases: {a: {expect: {output: {contains: sun}}}}")
    assert inputs_of(suite) == {"a": {"city": "Oslo,\nNorway"}, "b": {"city": "007"}}
    assert suite.cases["a"].rules[0].fingerprint() == inline.cases["a"].rules[0].fingerprint()
    assert not suite.cases["b"].rules


def test_rows_with_no_name_are_named_after_their_inputs(load):
    assert list(load("cases: c.csv", c_csv="topic\nAI\nrates\n").cases) == ["AI", "rates"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("name,Expected output\na,b\n", "c.csv:1: 'Expected output' is not understood"),
        ("name,expcet.calls\na,b\n", "c.csv:1: 'expcet.calls' is not understood"),
        ("name,city\na,Oslo, Norway\n", "c.csv:2: 'Norway' has no heading"),
        ("name,city,day\na,Oslo\n", "c.csv:2: this row has 2 cells"),
        ('name,city\na,"Oslo\nb,Rome\n', "c.csv:2: a quote is not closed"),
        ("name,city\na,Oslo\na,Rome\n", "c.csv:3: c.csv:2 has a case named 'a' too"),
        ("name,expect.tokens\na,lots\n", "c.csv:2: expect.tokens: cannot read `lots`"),
        ("name;expect.output.excludes\na;['no', 'sorry']\n", 'Write a list as ["a", "b"]'),
        ("name;expect.output.excludes\na;[no, sorry]\n", 'Write a list as ["a", "b"]'),
        ('name;expect.output.excludes\na;["\\ud800"]\n', "c.csv:2: expect.output.excludes: cannot"),
        ("name;expect.never_calls\na;{'tool': 'refund'}\n", "cannot read {'tool': 'refund'} as"),
        ("name,inputs\na,5\n", "c.csv:2: inputs: expected each input's name"),
        pytest.param(f'{{"x": {"[" * 500}{"]" * 500}}}', "nested over 30 deep", id="deep"),
        ('{"name": "a"}\n{"name": ', "c.csv:2: cannot read this"),
        ("name,city\na,Zürich\n".encode("cp1252"), "not UTF-8"),
        ("name,city\na\x1b,Oslo\n", "c.csv:2: this case's name holds a control character"),
        ("name,city\n", "holds no case"),
        ("name,amount\n,$\na,5\n", "c.csv:2: give this case a name"),
        ("name,city,amount\na,Oslo,5\nTotal,,5\n", "c.csv:3: this looks like a row of totals"),
        ("name,city\ncaf\xe9,Oslo\ncafe\u0301,Rome\n", "has a case named 'caf\xe9' too"),
    ],
)
def test_a_doubtful_table_is_refused_by_line(refusal, text, words):
    assert words in refusal("cases: c.csv", c_csv=text)


@pytest.mark.parametrize("text", ["[REDACTED]", "[0-9]{1,3}[a,b]", "{name}", "[a, b] follows"])
def test_a_cell_that_only_starts_like_json_is_text(load, text):
    [rule] = load("cases: c.csv", c_csv=f"name;expect.output.excludes\na;{text}\n").all_rules
    [inline] = load(f"cases: {{a: {{expect: {{output: {{excludes: '{text}'}}}}}}}}").all_rules
    assert rule.fingerprint() == inline.fingerprint()


@pytest.mark.parametrize("name", ["~nobody-at-all/x", "long " * 60], ids=["home", "long"])
def test_a_name_that_can_be_no_file_is_refused(refusal, name):
    problems = refusal(f"rules: {name}\ncases: {name}")
    assert "does not exist" in problems and "cannot read" in problems


_CELLS = st.text(st.sampled_from('ab,;|\t"\n é#{['), max_size=8).map(str.strip)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(_CELLS, _CELLS), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_any_text_survives_a_table_and_json_lines(load, cells, delimiter):
    wanted = {f"n{n}": {"x": x, "y": y} for n, (x, y) in enumerate(cells)}
    rows = [{"name": name, **inputs} for name, inputs in wanted.items()]
    table = io.StringIO()
    writer = csv.DictWriter(table, ["name", "x", "y"], delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    assert inputs_of(load("cases: c.csv", c_csv=table.getvalue())) == wanted
    assert inputs_of(load("cases: c.jsonl", c_jsonl="\n".join(map(json.dumps, rows)))) == wanted
