import pytest

from crewtrace.rules import names
from tests.support.judging import calling
from tests.support.traces import RunBuilder

DECLARED = {"tools": {"delete_account": {"arguments": ["account_id"]}}}


@pytest.mark.parametrize(
    ("pattern", "name", "expected"),
    [
        ("Policy Lookup", "policy_lookup", True),
        ("policy_lookup", "PolicyLookup", True),
        ("read a sites content", "Read a site's content", True),
        ("Café-menu", "cafe_menu", True),
        ("Delete *", "delete_account", True),
        ("*_lookup", "Policy Lookup", True),
        ("delete_*", "undelete_account", False),
        ("поиск", "запись", False),
        ("policy", "policy_lookup", False),
    ],
)
def test_names_match_as_crewai_normalises_them(pattern, name, expected):
    assert names.matches(pattern, name) is expected


@pytest.mark.parametrize("name", ["Größe prüfen", "3D Render", "HTTPGet v2", "very long name " * 9])
def test_a_name_matches_what_crewai_makes_of_it(name):
    from crewai.utilities.string_utils import sanitize_tool_name

    assert names.matches(name, sanitize_tool_name(name))


@pytest.mark.parametrize(
    "typo",
    [
        "delete_acount",
        "deleet_account",
        "deleteaccount",
        "account_delete",
        "delete_account_tool",
        "delet_*",
        "*_acount",
    ],
)
def test_a_misspelt_tool_cannot_pass(judge, typo):
    result = judge.add(calling("lookup", definition=DECLARED))(f"never_calls: '{typo}'")
    assert result.verdict == "undecided"
    assert "did you mean 'delete_account'?" in result.messages[0]


def test_names_that_are_run_together_cannot_pass(judge):
    *slips, meant = (
        judge.add(calling("lookup", "refund"))
        .report(
            "never_calls: refund, wipe",
            "never_calls: wipe_*; ref*",
            "{never_calls: 'refund, wipe', intended: ['refund, wipe']}",
        )
        .rules
    )
    assert [each.verdict for each in (*slips, meant)] == ["undecided", "undecided", "pass"]
    assert 'write several names as ["a", "b"]' in slips[0].messages[0]


@pytest.mark.parametrize("other", ["get_account", "create_account", "drop_*", "wire_money"])
def test_a_name_unlike_any_passes_with_a_note(judge, other):
    result = judge.add(calling("lookup", definition=DECLARED))(f"never_calls: {other}")
    assert result.verdict == "pass"
    assert result.messages == (f"no selected run declared or used the tool '{other}'",)


def test_a_typo_fails_if_it_fails_anyway_and_can_be_marked_intended(judge):
    judge.add(calling(("lookup", {"policy_id": 1}), definition=DECLARED))
    assert judge.verdicts(
        "calls: lokup",
        "never_calls: delete_account",
        "never_calls: delete_accounts\nintended: delete_accounts",
        "each_call: lokup\nargs: {policy_id: 1}",
        "never_calls: {tool: lookup, args: {polcy_id: 1}}",
    ) == ["fail", "pass", "pass", "undecided", "undecided"]


def test_an_argument_that_only_a_late_call_has_is_known(judge):
    judge.add(calling(*[("refund", {"amounts": 1})] * 150, ("refund", {"amount": 1})))
    result = judge("never_calls: {tool: refund, args: {amount: 2}}")
    assert (result.verdict, result.messages) == ("pass", ())


def test_a_misspelt_nested_field_cannot_pass(judge):
    found = {"customer": {"tier": "gold", "cards": [{"brand": "visa"}]}}
    run = RunBuilder(kind="flow", inputs=found)
    run.tool("lookup", found, result=[found])
    run.tool("refund", found | {"tier": "gold"}, result=found)
    judge.add(run.finish(output=found, state=found))
    absent = "{customer.teir: null}"
    results = judge.report(
        "never_calls: {tool: refund, args: {customer.teir: gold}}",
        "never_calls: {tool: refund, args: {customer: {fields: {teir: gold}}}}",
        "never_calls: {tool: refund, args: {customer: {equals: {teir: gold}}}}",
        "never_calls: {tool: refund, args: {tier: {from: lookup.customer.teir}}}",
        "never_calls: {tool: refund, args: {tier: {from: inputs.customer.teir}}}",
        "{each_call: refund, never_after: {tool: lookup, same: customer.teir}}",
        "{each_call: refund, never_after: {tool: lookup, args: {customer.teir: gold}}}",
        f"{{each_call: refund, result: {absent}}}",
        f"output: {{fields: {absent}}}",
        f"state: {absent}",
        "never_calls: {tool: refund, args: {customer.cards.0.barnd: visa}}",
    ).rules
    assert [result.verdict for result in results] == ["undecided"] * len(results)
    for result in results[:-1]:
        assert "'customer.teir': did you mean 'customer.tier'?" in result.messages[0]
    assert "did you mean 'customer.cards.0.brand'?" in results[-1].messages[0]


def test_a_nested_field_that_is_right_or_intended_or_unlike_any_passes(judge):
    judge.add(calling(("refund", {"customer": {"tier": "gold"}, "a.b": {"c": 1}})))
    right, meant, unlike = judge.report(
        "never_calls: {tool: refund, args: {customer.tier: banned, a.b: {c: 2}}}",
        "never_calls: {tool: refund, args: {customer.tiers: gold}}\nintended: customer.tiers",
        "never_calls: {tool: refund, args: {customer.country: XX}}",
    ).rules
    assert [each.verdict for each in (right, meant, unlike)] == ["pass"] * 3
    assert right.messages == meant.messages == ()
    assert unlike.messages == ("no selected run declared or used the argument 'customer.country'",)
