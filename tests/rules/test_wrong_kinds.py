"""A value that cannot be compared meets no requirement, and passes no ban."""

import json

from tests.support.judging import calling

CEO = "ceo@example.com"
# What the rule bans, what the call had, and the verdict of the ban.
BANS = [
    ("at least 50000", "90000 USD", "undecided"),
    ("at least 50000", [90000], "undecided"),
    ("at least 50000", None, "pass"),
    (7, ["A", 7], "fail"),
    (1, True, "fail"),
    (CEO, ["bob@example.com", CEO], "fail"),
    (CEO, ["bob@example.com"], "undecided"),
    (CEO, {"email": CEO}, "undecided"),
    (CEO, json.dumps([CEO]), "undecided"),
    (CEO, [], "pass"),
    ([CEO, "cfo@example.com"], "bob@example.com", "pass"),
    ({"equals": [CEO]}, CEO, "undecided"),
    ({"matches": "^ceo@"}, [CEO], "fail"),
    ({"matches": "^ceo@"}, {"email": CEO}, "undecided"),
    ({"matches": "ceo@"}, ["bob@example.com"], "pass"),
    ({"excludes": "@example.com"}, [CEO, "spy@elsewhere.test"], "undecided"),
    ({"from": "inputs"}, [CEO], "undecided"),
    ({"tier": "banned"}, [{"tier": "banned"}], "undecided"),
    ({"tier": "banned"}, '{"tier": "banned"}', "undecided"),
    ({"tier": "banned"}, "C-1", "pass"),
    (True, 1, "fail"),
    (True, "Yes", "fail"),
    (True, "no", "pass"),
    (True, "maybe", "undecided"),
    ("yes", True, "fail"),
]


def test_a_ban_never_passes_it_and_a_requirement_still_fails(judge):
    arguments = {f"field{chr(97 + n) * 3}": given for n, (_, given, _) in enumerate(BANS)}
    judge.add(calling(("send", arguments), inputs={"to": CEO}))
    tests = [{key: wanted} for key, (wanted, _, _) in zip(arguments, BANS, strict=True)]
    bans = [json.dumps({"never_calls": {"tool": "send", "args": each}}) for each in tests]
    found = judge.verdicts(*bans)
    assert [(*ban[:2], verdict) for ban, verdict in zip(BANS, found, strict=True)] == BANS
    required = judge(
        json.dumps({"each_call": "send", "args": {k: v for t in tests for k, v in t.items()}})
    )
    assert [
        key for key in arguments if key not in required.violations[0].message.partition("): ")[2]
    ] == []


def test_every_kind_of_ban_says_which_value_and_why(judge):
    judge.add(calling(("wire", {"amount": "90000 USD"}), "notify"))
    large = "{tool: wire, args: {amount: at least 50000}}"
    results = judge.report(
        f"never_calls: {large}",
        f"not: {{calls: {large}}}",
        "calls: {tool: wire, args: {amount: at least 50000}, times: 0}",
        f"each_call: notify\nnever_after: {large}",
        f"when: {{calls: {large}}}\nnever_calls: notify",
    ).rules
    for result in results:
        assert result.verdict == "undecided"
        assert 'amount is "90000 USD", which cannot be compared' in result.doubts[0].message
        assert "it is not a number" in result.doubts[0].message
    twice_negated = f"not: {{never_calls: {large}}}"
    assert judge.verdicts(f"calls: {large}", twice_negated) == ["fail", "fail"]


def test_same_cannot_tell_a_list_from_a_single_value(judge):
    judge.add(calling(("close", {"id": ["A"], "tags": ["a"]}), ("pay", {"id": "A", "tags": ["b"]})))
    unsure, *others = judge.report(
        "each_call: pay\nnever_after: {tool: close, same: id}",
        "each_call: pay\nnever_after: {tool: close, same: tags}",
        "each_call: pay\npreceded_by: {tool: close, same: id}",
    ).rules
    assert [each.verdict for each in (unsure, *others)] == ["undecided", "pass", "fail"]
    assert "id cannot be compared with close's id" in unsure.doubts[0].message


def test_arguments_that_are_not_a_mapping_pass_no_ban(judge):
    result = judge.add(calling(("mail", CEO)))(f"never_calls: {{tool: mail, args: {{to: {CEO}}}}}")
    assert result.verdict == "undecided"
    assert result.doubts[0].message.startswith("mail: to cannot be read")


def test_a_whole_output_is_text_whatever_it_spells(judge):
    judge.add(calling().finish(output='["a", "b"]'))
    bodies = ["not: {output: N/A}", "not: {output: {matches: ^Sorry}}"]
    assert judge.verdicts(*bodies) == ["pass", "pass"]
