import pytest

from tests.support.cli import crewtrace
from tests.support.traces import RunBuilder

PROMPT = "Read the claim.\nLook the policy up.\nDecide."


def run(experiment, case, tools, prompt=PROMPT, temperature=0, about="Finds it", model="m-01"):
    definition = {
        "kind": "crew",
        "name": "support",
        "tasks": {"decide": {"description": prompt}},
        "agents": {"Clerk": {"goal": "Help", "llm": {"model": "m", "temperature": temperature}}},
        "tools": {"lookup": {"description": about}},
    }
    built = RunBuilder(case=case, experiment=experiment, definition=definition)
    with built.task("decide"), built.agent("Clerk"):
        for number, tool in enumerate([*tools, None], start=1):
            with built.step():
                built.llm(100 * number, 0, model=model)
                if tool:
                    built.tool(tool)
    return built.finish()


@pytest.fixture
def diff(judge, monkeypatch):
    monkeypatch.chdir(judge.folder)
    edit = {
        "prompt": "Read the claim.\nDecide.",
        "temperature": 1,
        "about": "Slow",
        "model": "m-02",
    }
    judge.add(
        run("old", "a", ["read", "lookup"]), run("old", "b", ["read"]), run("old", "gone", [])
    )
    judge.add(
        run("new", "a", ["read", *["search"] * 3], **edit),
        run("new", "b", ["read", "lookup"], **edit),
    )
    judge.rules("calls: lookup")
    return lambda *words: crewtrace("diff", *words, "--store", judge.store)


def test_it_says_everything_that_changed(diff):
    found = diff("old", "new", "--rules", "rules.yaml", "--format", "json").json()
    assert found["rules"] == [{"name": "rule 0", "broken_cases": ["a"], "fixed_cases": ["b"]}]
    assert found["missing_cases"] == ["gone"]
    assert found["totals"][0] == {"measure": "tokens", "baseline": 450, "candidate": 1050}
    changes = found["changes"]
    edits = {(each["subject"], each["field"]): each["lines"] for each in changes["edits"]}
    assert "-Look the policy up." in edits["task decide", "description"]
    assert edits["agent Clerk", "llm.temperature"] == ["-0", "+1"]
    assert edits["tool lookup", "description"] == ["-Finds it", "+Slow"]
    grown = [
        (each["kind"], each["name"])
        for each in changes["tokens"]
        if each["candidate"] > each["baseline"]
    ]
    assert {("task", "decide"), ("agent", "Clerk"), ("tool", "search")} <= set(grown)
    fork = {"cases": ["a"], "after": ["read"], "baseline": "lookup", "candidate": "search"}
    assert fork in changes["departures"]
    assert "from m-01 to m-02. A provider's update" in changes["warnings"][0]


def test_two_files_need_no_store(diff, judge):
    for name in ("old", "new"):
        crewtrace(
            "baseline",
            "save",
            "rules.yaml",
            "--experiment",
            name,
            "-o",
            f"{name}.json",
            "--store",
            judge.store,
        )
    from_files = crewtrace("diff", "old.json", "new.json", "--store", "nowhere")
    assert from_files.code == 0 and "broke 1 case: a" in from_files.stdout
    assert from_files.stdout == diff("old", "new", "--rules", "rules.yaml").stdout


def test_without_rules_it_says_why_no_case_is_named(diff):
    assert "--rules" in diff("old", "new").stderr
    assert diff("old", "new", "--rules", "rules.yaml").stderr == ""


def test_no_change_is_said_plainly_and_an_unknown_side_is_refused(diff):
    assert "nothing in the prompts" in diff("old", "old").stdout
    assert diff("old", "nwe").code == 2
    assert diff("old", "new", "--case", "gone").code == 2


def test_a_prompt_that_was_only_wrapped_anew_shows_just_the_real_edit(judge):
    before = "Read the claim with care. Cite the clause. Then decide, and explain why."
    judge.add(
        run("old", "a", [], before),
        run("new", "a", [], "Read the claim\nwith care. Then decide,\nand explain why."),
    )
    [edit] = crewtrace("diff", "old", "new", "--store", judge.store, "--format", "json").json()[
        "changes"
    ]["edits"]
    assert [line for line in edit["lines"] if line[0] != " "] == ["-Cite the clause."]
