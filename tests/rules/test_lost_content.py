"""A message tells whether a value was cut, redacted or never recorded, and invents no figure."""

import pytest

from crewtrace import conventions as names
from tests.support.traces import RunBuilder

REASONS = {"cut": "size limit", "redacted": "is redacted", "unrecorded": "CREWTRACE_CONTENT"}
CHECKS = """
def output(run): return bool(run.output)
def result(run): return bool(run.tool_calls[0].result)
"""


def lossy(text, is_cut):
    fields = text and {"id": text}
    run = RunBuilder(kind="flow", inputs=fields)
    cut = {names.CUT: [names.TOOL_ARGUMENTS, names.TOOL_RESULT]} if is_cut else {}
    run.tool("lookup", fields, result=text, attributes=cut)
    run.tool("pay", {"id": "P-1"})
    cut = {names.CUT: [names.OUTPUT, names.INPUTS]} if is_cut else {}
    return run.finish(output=text, attributes=cut)


@pytest.mark.parametrize(
    ("reason", "text", "is_cut"),
    [("cut", "a…[cut]", True), ("redacted", "a [REDACTED]", False), ("unrecorded", None, False)],
    ids=REASONS,
)
def test_each_reason_has_its_own_words(judge, reason, text, is_cut):
    judge.file(CHECKS, "checks.py")
    subjects = {
        "output: {excludes: damn}": "the output ",
        "output: {schema: {type: object}}": "the output ",
        "never_calls: {tool: lookup, args: {id: b}}": "lookup: id ",
        "{each_call: lookup, result: {contains: b}}": "lookup: its result ",
        "{each_call: pay, preceded_by: {tool: lookup, same: id}}": "pay: lookup's id ",
        "{each_call: lookup, followed_by: {tool: pay, same: id}}": "lookup: id ",
        "{each_call: pay, args: {id: {from: lookup}}}": "pay: the result of lookup ",
        "{each_call: pay, args: {id: {from: inputs}}}": "pay: an input ",
        "python: checks.py:output": "the output ",
        "python: checks.py:result": "the result of lookup ",
        "sql: select run_id from tool_calls where result = 'b'": "a tool's result ",
    }
    results = judge.add(lossy(text, is_cut)).report(*subjects).rules
    for subject, result in zip(subjects.values(), results, strict=True):
        [doubt] = result.doubts
        assert doubt.message.startswith(subject)
        assert [name for name, words in REASONS.items() if words in doubt.message] == [reason]


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [({"id": "a…[cut]"}, "cut"), ("__REDACTED__", "redacted"), (None, "unrecorded")],
)
def test_so_it_is_for_calls_that_cannot_be_told_apart(judge, arguments, reason):
    run = RunBuilder()
    for _ in range(2):
        run.tool("lookup", arguments, cut=reason == "cut")
    bodies = "identical_calls: at most 1", "never_calls: {tool: lookup, args: {id: b}}"
    for result in judge.add(run.finish()).report(*bodies).rules:
        assert [k for k, words in REASONS.items() if words in result.doubts[0].message] == [reason]


def test_the_words_of_a_part_are_not_given_as_those_of_the_whole(judge):
    [violation] = judge.add(lossy("a b c…[cut]", True))("output: {words: at most 2}").violations
    assert violation.message == (
        "the output was cut at the size limit, and the part that is left has 3 words already; "
        "expected at most 2"
    )


def test_calls_that_may_count_are_not_left_out_of_a_figure(judge):
    run = RunBuilder()
    run.tool("pay", {"id": "a"})
    run.tool("pay", {"id": "a…[cut]"}, cut=True)
    [violation] = judge.add(run.finish())("calls: {tool: pay, args: {id: a}, times: 0}").violations
    assert "succeeded between 1 and 2 times" in violation.message
