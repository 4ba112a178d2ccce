import json

import pytest

from tests.support.traces import RunBuilder

DIGEST = """# Daily digest

## Rates
The bank held at 4.5% (https://example.test/rates).

```sh
# not a heading
```
## Jobs
Payrolls rose by 143,000.
"""
CLAIM = {"approved": True, "figures": [{"value": 1, "url": "https://a"}, {"value": 2}]}


def giving(judge, output, **more):
    return judge.add(RunBuilder().finish(output=output, **more))


def test_text(judge):
    assert (
        giving(judge, " Approved: low RISK\n").verdicts(
            "output: 'Approved: low RISK'",
            "output: {equals: approved}",
            "output: {contains: [approved, low risk], excludes: high, words: 3}",
            "output: {excludes: risk}",
            r"output: {matches: 'low\s+RISK'}",
            "output: {matches: risk}",
        )
        == ["pass", "fail"] * 3
    )


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_each_section_is_judged_alone_and_named(judge, line_end):
    giving(judge, DIGEST.replace("\n", line_end))
    [violation] = judge("output: {each: section, matches: 'https://'}").violations
    assert violation.message.startswith('section "Jobs" is "## Jobs')
    [violation] = judge("output: {each: section, words: at most 4}").violations
    assert violation.message == 'section "Rates" has 10 words; expected at most 4'
    assert judge("output: {each: section, words: at least 4}").verdict == "pass"


def test_each_line_skips_blank_ones(judge):
    [violation] = giving(judge, "- a\n\n- b\nc\n")(
        "output: {each: line, matches: '^- '}"
    ).violations
    assert violation.message.startswith("line 4 is")


@pytest.mark.parametrize("wrapper", ["{}", "```json\n{}\n```\n"])
def test_fields_and_items_of_json(judge, wrapper):
    giving(judge, wrapper.format(json.dumps(CLAIM)))
    assert (
        judge("output: {fields: {approved: true, figures.1.value: at least 2}}").verdict == "pass"
    )
    [violation] = judge(
        "output: {each: item, of: figures, fields: {url: {matches: ^http}}}"
    ).violations
    assert violation.message.startswith("item 2's url is missing")
    assert (
        "not a JSON list" in judge("output: {each: item, words: at most 9}").violations[0].message
    )


def test_schemas(judge):
    judge.file(
        "from pydantic import BaseModel\n"
        "class A(BaseModel):\n    approved: bool\nclass B(A):\n    why: str",
        "shapes.py",
    )
    judge.file('{"type": "object", "required": ["url"]}', "figure.json")
    results = (
        giving(judge, CLAIM)
        .report(
            "output: {schema: 'shapes.py:A'}",
            "output: {schema: {type: object, required: [approved]}}",
            "output: {schema: 'shapes.py:B'}",
            "output: {each: item, of: figures, schema: figure.json}",
            "output: {schema: {$ref: 'http://127.0.0.1:9/never-fetched'}}",
        )
        .rules
    )
    assert [result.verdict for result in results] == ["pass", "pass", "fail", "fail", "undecided"]
    assert results[2].violations[0].message == "the output breaks the schema: why: Field required"
    assert results[3].violations[0].message.startswith("item 2 breaks the schema")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("output: {schema: nowhere:Model}", "cannot load nowhere:Model"),
        ("output: {schema: {type: objekt}}", "not a valid JSON Schema"),
        ("output: {schema: {approved: bool}}", "allows anything"),
        ("output: {matches: '(?<=a)b'}", "no lookaround"),
        ("output: {each: paragraph, words: 3}", "'section', 'line' or 'item'"),
        ("output: {each: line}", "needs something"),
        ("output: {contain: x}", "Did you mean 'contains'"),
        ("output: {}", "asserts nothing"),
    ],
)
def test_a_bad_expectation_is_refused(judge, body, words):
    assert words in judge.refusal(body)


BODIES = (
    "output: {excludes: x}",
    "output: {each: line, excludes: x}",
    "output: {schema: {type: string}}",
)


@pytest.mark.parametrize(
    ("ending", "verdict"),
    [
        ({"output": None}, "undecided"),
        (
            {"output": '"a…[cut]', "attributes": {"crewtrace.cut": ["crewtrace.output"]}},
            "undecided",
        ),
        ({"error": "boom"}, "fail"),
    ],
)
def test_no_output_is_no_pass(judge, ending, verdict):
    assert judge.add(RunBuilder().finish(**ending)).verdicts(*BODIES) == [verdict] * 3


def test_an_empty_output_has_no_sections(judge):
    assert giving(judge, " ")("output: {each: section, words: at most 5}").verdict == "fail"


@pytest.mark.parametrize(
    ("text", "wanted", "verdict"),
    [
        ("Flights to İSTANBUL", "istanbul", "pass"),
        ("ΟΔΟΣ", "οδος", "pass"),
        ("It costs (a+b) * $5\\E", "(A+B) * $5\\e", "pass"),
        ("It costs aab", "a+b", "fail"),
    ],
)
def test_contains_takes_text_literally_and_in_any_letter_case(judge, text, wanted, verdict):
    judge.add(RunBuilder().finish(output=text))
    assert judge.verdicts(f"output: {{contains: {json.dumps(wanted)}}}") == [verdict]


@pytest.mark.parametrize("wanted", ["5 \u00b5g", "5 \u03bcg" + " and more" * 50], ids=len)
def test_excludes_quotes_what_it_found(judge, wanted):
    judge.add(RunBuilder().finish(output="lorem " * 50 + "take 5 \u03bcg" + " and more" * 50))
    [violation] = judge(f"output: {{excludes: {json.dumps(wanted)}}}").violations
    assert "lorem take 5 \u03bcg and more" in violation.message
