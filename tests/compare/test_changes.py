import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crewtrace.compare import changes
from crewtrace.compare.text_diff import line_diff
from crewtrace.evaluation import profile
from crewtrace.evaluation.profile import CaseProfile, Profile
from crewtrace.model.results import Changes, Departure
from crewtrace.rules.plan import Plan
from crewtrace.store.database import reading
from crewtrace.store.selection import Selection
from tests.support.judging import calling
from tests.support.traces import RunBuilder

CREW = {
    "kind": "crew",
    "name": "support",
    "settings": {"process": "sequential"},
    "tasks": {
        "decide": {"description": "Read it.\nCite it.\nDecide.", "expected_output": "A decision"},
        "reply": {"description": "Write back.", "expected_output": "A letter"},
    },
    "agents": {"Clerk": {"goal": "Be right", "llm": {"model": "gpt-4o", "temperature": 0.2}}},
    "tools": {"lookup": {"description": "Look a policy up.", "arguments": ["query"]}},
}


def profiles(judge, *runs):
    judge.add(*runs)
    with reading(judge.store) as db:
        return [profile.of(Plan.of(db, Selection((name,)))) for name in ("v1", "v2")]


def talking(*results, model="gpt-4o-2024-08-06", **labels):
    """Each (tool, size) adds that many tokens to every later prompt."""
    run, prompt = RunBuilder(**labels), 1000
    with run.task("decide"), run.agent("Clerk"):
        for tool, size in results:
            with run.step():
                run.llm(prompt, 0, model)
                run.tool(tool, {"query": "private"}, result="private")
            prompt += size
        with run.step():
            run.llm(prompt, 0, model)
    with run.task("reply"), run.agent("Writer"), run.step():
        run.llm(500, 0, model)
    return run.finish(output="private")


def declared(*definitions):
    cases = {f"c{n}": CaseProfile(definitions=(n,)) for n in range(len(definitions))}
    return Profile(definitions=definitions, cases=cases)


def edits_after(edit):
    edited = copy.deepcopy(CREW)
    edit(edited)
    found = changes.between(declared(CREW), declared(edited)).edits
    return {(each.subject, each.field): list(each.lines) for each in found}


def test_a_profile_survives_json_and_holds_no_content(judge):
    before, after = profiles(judge, talking(("lookup", 100), definition=CREW, inputs=["private"]))
    assert before.cases["a"] == CaseProfile(
        definitions=(0,),
        models=("gpt-4o-2024-08-06",),
        tokens={
            "task": {"decide": 2100, "reply": 500},
            "agent": {"Clerk": 2100, "Writer": 500},
            "tool": {"lookup": 1100},
        },
        sequences=(("lookup",),),
    )
    assert before.definitions == (CREW,) and after == Profile()
    assert Profile.model_validate_json(before.model_dump_json()) == before
    assert "private" not in before.model_dump_json()
    assert changes.between(before, before) == Changes() == changes.between(before, after)


def test_a_swollen_result_is_charged_to_its_tool_and_not_to_later_ones(judge):
    found = changes.between(
        *profiles(
            judge,
            talking(("search", 100), ("quote", 100)),
            talking(("search", 5100), ("quote", 100), experiment="v2"),
            talking(("quote", 90_000), case="only in the candidate", experiment="v2"),
        )
    )
    assert {(each.kind, each.name): each.candidate - each.baseline for each in found.tokens} == {
        ("task", "decide"): 10_000,
        ("agent", "Clerk"): 10_000,
        ("tool", "search"): 10_000,
    }


def test_an_agent_whose_role_is_filled_in_by_the_case_is_one_agent(judge):
    roles = ("{topic} Analyst", "{topic} Senior Analyst", "Chief Analyst", "[{topic}] Clerk")
    runs = []
    for topic in ("tea", "jam"):
        run = RunBuilder(case=topic, definition={"agents": {role: {} for role in roles}})
        for size, role in enumerate((*roles, "Undeclared"), start=1):
            with run.agent(role.format(topic=topic)):
                run.llm(size, 0)
        runs.append(run.finish())
    before, _ = profiles(judge, *runs)
    expected = dict(zip((*roles, "Undeclared"), range(1, 6), strict=True))
    assert [case.tokens["agent"] for case in before.cases.values()] == [expected] * 2


def test_missing_usage_is_not_a_saving(judge):
    blind = RunBuilder(experiment="v2")
    with blind.task("decide"):
        blind.llm()
        blind.llm(None, None)
    assert changes.between(*profiles(judge, talking(), blind.finish())).tokens == ()


def test_departures_are_grouped_and_a_path_of_any_baseline_repeat_is_none(judge):
    runs = [calling("lookup", "quote", case=case) for case in "abcd"]
    runs += [calling("lookup", "lookup", case="c")]
    runs += [calling("lookup", "lookup", case=case, experiment="v2") for case in "abc"]
    runs += [calling(case="d", experiment="v2")]
    assert changes.between(*profiles(judge, *runs)).departures == (
        Departure(cases=("a", "b"), after=("lookup",), baseline="quote", candidate="lookup"),
        Departure(cases=("d",), after=(), baseline="lookup", candidate=None),
    )


def test_the_calls_of_one_step_may_start_in_any_order(judge):
    runs = [RunBuilder(), RunBuilder(experiment="v2")]
    for run, tools in zip(runs, ("ab", "ba"), strict=True):
        with run.agent("Clerk"), run.step():
            run.llm()
            for tool in tools:
                run.tool(tool)
    before, after = profiles(judge, *(run.finish() for run in runs))
    assert before.cases["a"].sequences == after.cases["a"].sequences == (("a", "b"),)


@pytest.mark.parametrize("case", ["a", "another"])
def test_a_new_model_version_is_a_warning(judge, case):
    newer = talking(model="gpt-4o-2024-11-20", experiment="v2", definition=CREW, case=case)
    [warning] = changes.between(*profiles(judge, talking(definition=CREW), newer)).warnings
    assert "from gpt-4o-2024-08-06 to gpt-4o-2024-11-20. A provider's update" in warning


def test_each_edited_field_has_its_own_diff():
    def edit(crew):
        crew["tasks"]["decide"]["description"] = "Read it.\nDecide."
        crew["agents"]["Clerk"]["llm"] = {"model": "gpt-4o", "temperature": 0.9, "seed": 1}
        crew["tools"]["lookup"]["description"] = "Find a policy."
        crew["settings"]["process"] = "hierarchical"

    assert edits_after(edit) == {
        ("task decide", "description"): [" Read it.", "-Cite it.", " Decide."],
        ("tool lookup", "description"): ["-Look a policy up.", "+Find a policy."],
        ("agent Clerk", "llm.temperature"): ["-0.2", "+0.9"],
        ("agent Clerk", "llm.seed"): ["+1"],
        ("crew support", "process"): ["-sequential", "+hierarchical"],
    }


def test_parts_that_were_added_removed_renamed_or_reordered_are_named():
    def swap(crew):
        crew["tools"] = {"search": {"description": "Search the web."}}
        crew["tasks"] = dict(reversed(crew["tasks"].items()))

    def rename(crew):
        crew["tasks"]["answer"] = crew["tasks"].pop("reply") | {"description": "Answer."}

    assert edits_after(swap).keys() == {
        ("tool lookup", "removed"),
        ("tool search", "added"),
        ("crew support", "task order"),
    }
    assert edits_after(rename) == {
        ("task answer", "description"): ["-Write back.", "+Answer."],
        ("task answer", "name"): ["-reply", "+answer"],
    }


def test_a_prompt_that_varies_with_the_case_is_compared_within_the_case():
    def crews(ending):
        return [{"tasks": {"t": {"description": f"Rate P-{n}.{ending}"}}} for n in range(3)]

    assert changes.between(declared(*crews("")), declared(*crews(""))).edits == ()
    [edit] = changes.between(declared(*crews("")), declared(*crews(" Be brief."))).edits
    assert edit.lines == (" Rate P-0.", "+Be brief.")


def test_a_sentence_is_found_in_a_paragraph_however_it_is_wrapped():
    old = "Write the digest for\ntoday. Include the URL for each\nfigure. Keep it short\nand plain."
    new = "Write the digest\nfor today. Keep it short and plain."
    assert line_diff(old, new) == (
        " Write the digest for today.",
        "-Include the URL for each figure.",
        " Keep it short and plain.",
    )
    assert line_diff(old, old.replace("\n", "\r\n ")) == (" (only spaces or line breaks changed)",)


def test_a_sentence_is_found_after_one_with_no_full_stop():
    old, new = "Research {topic} Check the source. Be brief.", "Research {topic} Be brief."
    assert line_diff(old, new) == (" Research {topic}", "-Check the source.", " Be brief.")
    assert line_diff(new, old) == (" Research {topic}", "+Check the source.", " Be brief.")


def test_a_word_is_found_in_a_paragraph_with_no_full_stop():
    old = " ".join(f"w{n}" for n in range(500))
    assert line_diff(old, old.replace("w250", "never")) == (
        "-… w244 w245 w246 w247 w248 w249 w250 w251 w252 w253 w254 w255 w256 …",
        "+… w244 w245 w246 w247 w248 w249 never w251 w252 w253 w254 w255 w256 …",
    )


@given(*[st.text("ab. \n-", max_size=40)] * 2)
def test_a_change_of_words_always_shows(old, new):
    signs = {line[0] for line in line_diff(old, new)}
    assert signs <= set("+- ") and bool(signs & set("+-")) == (old.split() != new.split())
