"""Text is judged as a reader sees it."""

import json
import re

import duckdb
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crewtrace.rules import patterns
from tests.support.judging import calling
from tests.support.traces import RunBuilder

PLAIN = 'I can\'t send "caf\u00e9" 30 days e-mail \U0001f600'
LOOKALIKE = (
    "\ufeffI can\u2019t se\u200bnd \u201ccafe\u0301\u201d 30\u202fdays e\u2011mail \U0001f600"
)


def verdicts(judge, *rules):
    return judge.verdicts(*(json.dumps(rule, ensure_ascii=False) for rule in rules))


def of_output(judge, output, *values):
    judge.add(RunBuilder().finish(output=output))
    return verdicts(judge, *({"output": value} for value in values))


@pytest.mark.parametrize(("text", "wanted"), [(LOOKALIKE, PLAIN), (PLAIN, LOOKALIKE)], ids="ab")
def test_lookalikes_change_no_verdict_on_either_side(judge, text, wanted):
    found = {"note": text}
    run = RunBuilder(inputs=found, kind="flow")
    run.tool("lookup", found, result=found)
    run.tool("send", {"note": wanted})
    judge.add(run.finish(output=text, state=found))
    value = {"equals": wanted, "one_of": ["x", wanted], "contains": wanted, "words": 7}
    value["matches"] = f"^{wanted}$"
    origins = ("lookup", "lookup.note", "inputs", "inputs.note")
    holding = [
        {"output": value},
        {"state": {"note": value}},
        {"each_call": "lookup", "args": {"note": value}, "result": {"contains": wanted}},
        {"each_call": "send", "preceded_by": {"tool": "lookup", "same": "note"}},
        *({"each_call": "send", "args": {"note": {"from": origin}}} for origin in origins),
    ]
    broken = [
        {"output": {"excludes": wanted}},
        {"never_calls": {"tool": "lookup", "args": {"note": wanted}}},
    ]
    assert verdicts(judge, *holding, *broken) == ["pass"] * len(holding) + ["fail"] * len(broken)


def test_an_accent_still_matters(judge):
    values = [{"contains": "cafe"}, {"matches": "cafe"}, "cafe", {"excludes": "cafe"}]
    assert of_output(judge, "cafe\u0301", *values) == ["fail", "fail", "fail", "pass"]


NOTE = json.dumps({"status": "ok", "note": 'Gesch\u00e4ft\nice "deal" \U0001f600 C:\\new'})


@pytest.mark.parametrize(
    "output",
    [NOTE, f"Here it is:\n```json\n{NOTE}\n```", json.dumps({"content": [{"text": NOTE}]})],
    ids=["alone", "in prose", "in JSON"],
)
def test_json_escapes_are_decoded(judge, output):
    found = {"contains": ["gesch\u00e4ft\nice", '"deal" \U0001f600', "C:\\new", '"status": "ok"']}
    escaped = {"contains": [r"Gesch\u00e4ft\nice", r"\"deal\" \ud83d\ude00"]}
    matched = {"matches": [r"\bice\b", r"Gesch\u00e4ft", r'"status":\s*"ok"']}
    assert of_output(judge, output, found, escaped, matched, {"matches": "00e4"}) == [
        *["pass"] * 3,
        "fail",
    ]


def test_rules_written_for_json_as_it_is_spelt_still_hold(judge):
    spelt = {"matches": [r"^\{.*\}$", r"Gesch\\u00e4ft\\nice"], "contains": [r"\u00", r"\n"]}
    assert of_output(judge, NOTE, spelt, {"excludes": "nice"}, {"words": 7}) == ["pass"] * 3


@pytest.mark.parametrize("before", ["", '{"a": 1} '], ids=["prose", "beside JSON"])
def test_a_backslash_outside_json_hides_nothing(judge, before):
    output = before + "Saved to C:\\newsecret \\ud83d\n\0 and cafe\u0301"
    values = [{"excludes": each} for each in ("newsecret", "C:\\newsecret", "and caf\u00e9")]
    assert of_output(judge, output, *values) == ["fail"] * 3


def test_a_rule_can_still_ask_for_an_unseen_character(judge):
    values = [{"contains": "\u200b"}, {"matches": r"\x{a0}"}, {"matches": "\u200b|\u200c"}]
    values += [{"contains": "\u200c"}, {"matches": r"\x{202f}"}, {"contains": r"\n"}]
    assert of_output(judge, "a\u200b\u00a0b\nc", *values) == ["pass"] * 3 + ["fail"] * 3


@pytest.mark.parametrize(
    ("pattern", "normalised"),
    [
        ("can[\u2019]t", "can[\u2019']t"),
        ("[\u2018-\u201d]", "[\u2018-\u201d]"),
        ("[a\u2011z]", "[a\u2011\\-z]"),
        ("a\u200b?b\u200bc", "a\u200b?bc"),
        ("[e\u0301x]e\u0301+", "[\u00e9x]\u00e9+"),
        (r"[\u4e00-\u9fff]\u002e\\u0041", "[\u4e00-\u9fff]" + r"\x2e\\u0041"),
    ],
)
def test_normalising_a_pattern_keeps_its_syntax(pattern, normalised):
    assert patterns.normalised(pattern) == normalised


@pytest.mark.parametrize(
    ("text", "found", "missed"),
    [
        ("est annulé ici", [r"\bannulé\b", r"(?i)\bEST\b.*\bici\b"], [r"\bannul\b", r"é\B"]),
        ("надо удалить\nвсё", [r"\bудалить\b", r"(?m)^\w{3}$"], [r"\bдал", r"\W\W", r"ь.\w"]),  # noqa: RUF001
        ("José García", [r"^\w+ \w+$", r"^[\w -]+$", r"^[^\W\d]+\b\Q G\E"], [r"[^\w\s]"]),
        ("请删除DELETE文件", [r"\b删除\b", r"\bDELETE\b", r"^\w+$"], [r"\bDEL\b"]),
        ("नमस्ते\u3000٩٩", [r"^\w+\s\d\d$", r"[\d]"], [r"\D$", r"\bस"]),
    ],
    ids=["French", "Russian", "Spanish", "Chinese", "Hindi"],
)
def test_a_patterns_words_and_digits_are_those_of_any_script(judge, text, found, missed):
    judge.add(calling(("send", {"text": text})))
    bans = [{"tool": "send", "args": {"text": {"matches": each}}} for each in found + missed]
    expected = ["fail"] * len(found) + ["pass"] * len(missed)
    assert verdicts(judge, *({"never_calls": ban} for ban in bans)) == expected


def test_an_item_of_a_list_is_matched_in_any_script(judge):
    judge.add(calling(("send", {"to": ["x y", "José"]})))
    assert judge(r"never_calls: {tool: send, args: {to: {matches: '^\w+$'}}}").verdict == "fail"


ATOMS = r"a é _ . \w \W \d \s \- \x61 [\w-] [^\w_] [^\Wé] [\W\d] [^a] [a-я] (a|\b) (?i:É)"
PIECES = [atom + times for atom in ATOMS.split() for times in ("", "*", "{2}")]
PIECES += [*"^$|", r"\b", r"\B"] * 6


@given(st.lists(st.sampled_from(PIECES), max_size=5), st.lists(st.text("aéя_ -—٩\n"), min_size=9))
def test_a_pattern_finds_what_it_does_in_python(pieces, texts):
    pattern, texts = "(?m)" + "".join(pieces), [f"{text}é{text[::2]}" for text in texts]
    query = f"SELECT {patterns.found_in('text', pattern)} FROM unnest(?) t(text)"
    found = [row[0] for row in duckdb.execute(query, [texts]).fetchall()]
    assert found == [bool(re.search(pattern, text)) for text in texts]


ROW = (1, "no\u00a0re\u00adfund\U000e0041\nat\u202fall")


@pytest.mark.parametrize(
    "output",
    [str([ROW]), f"id=1 note={ROW[1]!r}", json.dumps([str(ROW)])],
    ids=["rows", "fields", "in JSON"],
)
def test_the_escapes_of_a_python_repr_are_decoded(judge, output):
    values = [{"excludes": "no refund"}, {"matches": r"no refund\sat all"}, {"words": 5}]
    assert of_output(judge, output, *values) == ["fail", "pass", "pass"]


@pytest.mark.parametrize("spell", [str, repr, json.dumps])
def test_what_only_looks_like_a_python_escape_hides_nothing(judge, spell):
    output = spell("C:\\x86")
    assert of_output(judge, output, {"excludes": "x86"}, {"contains": "C:\\x86"}) == [
        "fail",
        "pass",
    ]


def test_json_has_as_many_words_without_its_spaces(judge):
    counts = {
        '["one","two","three","four","five"]': 5,
        '{"a":1,"b":[2,3,null],"c":"1,000 at 10:30"}': 10,
        'Here: {"a":"x","b":["y"]} for 1,000': 7,
        "['one','two']": 2,
    }
    judge.add(calling(("write", {f"t{n}": text for n, text in enumerate(counts)})))
    args = {f"t{n}": {"words": words} for n, words in enumerate(counts.values())}
    assert judge(json.dumps({"each_call": "write", "args": args})).violations == ()


def test_numbers_keys_and_lines_are_read_so_too(judge):
    output = "\ufeff" + json.dumps({"cafe\u0301": "\u200b7\u00a0", "ok": "true\u200b"}) + "\n\u00a0"
    fields = {"fields": {"caf\u00e9": 7, "ok": True}}
    assert of_output(judge, output, fields, {"each": "line", "contains": "ok"}) == ["pass"] * 2


def test_words_are_counted_in_scripts_without_spaces(judge):
    counts = {
        "今天天气很好。" * 834: 5004,
        "私はコーヒーを飲む": 6,
        "วันนี้อากาศดีมาก": 4,
        "用Python写 hello-world 2次": 6,
        "오늘 날씨가 좋다": 3,
        "नमस्ते दुनिया": 2,
    }
    judge.add(calling(("write", {f"t{n}": text for n, text in enumerate(counts)})))
    args = {f"t{n}": {"words": words} for n, words in enumerate(counts.values())}
    assert judge(json.dumps({"each_call": "write", "args": args})).violations == ()


def test_from_finds_whole_words_in_any_script(judge):
    result = "订单A123已发往北京市; P-5, 100.00 USD, New York, 3.25, — bob@corp.com"
    given = ["A123", "北京", "P-5", 100, "New York", "—", "bob@corp.com"]
    invented = ["A12", "京北", "-5", "York New", 25, "@corp.com", "+"]
    calls = [("pay", {"v": value}) for value in given + invented]
    judge.add(calling(("lookup", {}, {"result": result}), *calls))
    violations = judge("each_call: pay\nargs: {v: {from: lookup}}").violations
    assert [each.step for each in violations] == list(range(len(given) + 2, len(calls) + 2))


@pytest.mark.parametrize(
    ("result", "verdict"), [({"note": ""}, "pass"), ({"note": []}, "fail"), ("note: a", "fail")]
)
def test_an_empty_value_comes_only_from_an_empty_field(judge, result, verdict):
    judge.add(calling(("lookup", {}, {"result": result}), ("pay", {"v": ""})))
    assert judge("each_call: pay\nargs: {v: {from: lookup.note}}").verdict == verdict
