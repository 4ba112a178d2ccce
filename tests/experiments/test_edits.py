import random

import pytest

from crewtrace.compare.prompt_parts import droppings, parts, reworded, rewordings
from crewtrace.evaluation.profile import CaseProfile, Profile
from crewtrace.experiments import edits

WRAPPED = "Read every one of the documents that you were given, and then sum\nthem up."


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("One. Two!\n\n- three\n1. Four", ["One.", "Two!", "- three", "1. Four"]),
        (
            "Name a city, e.g. Oslo. be brief\nbe kind",
            ["Name a city, e.g. Oslo.", "be brief", "be kind"],
        ),
        (f"  {WRAPPED} Stop.\r\n", [WRAPPED, "Stop."]),
        ("先查政策。再回答。", ["先查政策。", "再回答。"]),
        (" \n", []),
    ],
)
def test_a_prompt_is_split_into_lines_and_sentences(text, expected):
    assert parts(text) == expected
    assert reworded(text, [])[0] == (text if expected else "")


def test_any_edits_can_be_undone_together_or_apart():
    rng = random.Random(17)
    lines = ["Be brief.", "Cite it.", "Cite it all.", "Use {x}.", "Never guess.", "Ask first."]
    for _ in range(300):
        gap = rng.choice([" ", "\n", "\n\n"])
        now, was = (gap.join(rng.choices(lines, k=rng.randint(0, 5))) for _ in range(2))
        undoing = rewordings(now, was)
        assert parts(reworded(now, undoing)[0]) == parts(was), (now, was)
        assert len(parts(now)) < 2 or reworded(now, undoing)[0] == was, (now, was)
        for each in (*undoing, *droppings(now)):
            text, made = reworded(now, [each])
            assert made == {each}
            assert len(parts(text)) == len(parts(now)) + bool(each.put) - bool(each.find)


def between(old, new):
    def profile(definitions):
        cases = {f"case {n}": CaseProfile(definitions=(n,)) for n in range(len(definitions))}
        crews = tuple({"kind": "crew", "name": "crew", **each} for each in definitions)
        return Profile(definitions=crews, cases=cases)

    undoable, others = edits.between(profile(old), profile(new), list(profile(old).cases))
    return [(*vars(each.edit).values(), len(each.changes)) for each in undoable], others


def test_a_line_is_one_edit_though_each_case_has_its_own_prompt():
    def crew(city, rest):
        text = f"Visit {city}. {rest}"
        return {"tasks": {text: {"description": text, "expected_output": "A plan"}}}

    old = [crew(city, "Walk. Rest.") for city in ("Oslo", "Rome")]
    new = [crew(city, "Rest a lot.") for city in ("Oslo", "Rome")]
    where = "task Visit Oslo. Rest a lot.: description"
    assert between(old, new) == ([(where, "Walk.", "", 2), (where, "Rest.", "Rest a lot.", 2)], [])


def test_what_cannot_be_put_back_is_listed_apart():
    def crew(backstory, tools, model):
        agent = {"backstory": backstory, "tools": tools, "llm": model}
        return {"agents": {"Ann": agent}, "tools": {name: {"description": name} for name in tools}}

    old = crew("Hello. Key [REDACTED].", ["ask"], {"model": "a", "provider": "x", "seed": 1})
    new = crew("Hello.", ["guess"], {"model": "b", "provider": "y"})
    undoable, others = between([old], [new])
    assert undoable == [
        ("agent Ann: tools", "", "guess", 1),
        ("agent Ann: llm.model", "x/a", "y/b", 2),
        ("agent Ann: llm.seed", "1", "", 1),
    ]
    assert [each.before or each.after for each in others] == [
        "Key [REDACTED].",
        "ask",
        "guess",
        "ask",
    ]


def test_a_tool_that_a_task_took_from_its_agent_is_one_edit():
    def crew(tools):
        return {"tasks": {"plan": {"tools": tools}}, "agents": {"Ann": {"tools": tools}}}

    found, _ = between([crew(["ask"])], [crew(["ask", "guess"])])
    assert found == [("task plan, agent Ann: tools", "", "guess", 2)]
