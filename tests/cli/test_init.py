import json
from pathlib import Path

import jsonschema
import pytest

from crewtrace import check
from crewtrace.rules.packs import pack_names
from crewtrace.starter import project as project_files
from crewtrace.suites import loader
from crewtrace.yaml_file import YamlFile
from tests.support.cli import crewtrace
from tests.support.judging import calling, spending
from tests.support.traces import RunBuilder, save

SOURCE = """
raise SystemExit("this file must never run")
import crewai_tools
from crewai.tools import BaseTool, tool as make_tool
from crewai_tools import SerperDevTool as Search

@make_tool("Policy Lookup")
def lookup(policy_id): ...

@tool
async def risk_score(policy_id): ...

class Quote(BaseTool):
    name: str = Field(default="quote: #1")

class Settings(BaseModel):
    name: str = "not a tool"

class Crew:
    @tool
    def factory(self):
        return [Search(), crewai_tools.UnheardOfTool()]
"""
LIBRARY = """
raise SystemExit("nor this one")
class SerperDevTool(BaseTool):
    name: str = "Search the internet"
class FileReadTool(BaseTool):
    name: str = "Read a file's content"
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    write(tmp_path / "library/crewai_tools/__init__.py", LIBRARY)
    monkeypatch.syspath_prepend(tmp_path / "library")
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding="utf-8")


def starter():
    data = YamlFile(Path("rules/starter.yaml")).data
    jsonschema.validate(data, json.loads(Path("rules/rules.schema.json").read_text("utf-8")))
    return data["rules"]


def allowed_tools():
    listed = starter()["only listed tools are called"]["only_calls"]
    return {name for name in listed if not name.endswith("_to_coworker")}


def test_tools_are_read_from_source_that_is_never_run():
    write("src/app/crew.py", SOURCE)
    write("src/app/broken.py", "def (")
    write("env/pyvenv.cfg", "")
    write("env/lib/other.py", "@tool\ndef foreign(): ...")
    assert crewtrace("init").code == 0
    assert allowed_tools() == {"Policy Lookup", "risk_score", "quote: #1", "Search the internet"}
    assert "UnheardOfTool" in Path("rules/starter.yaml").read_text()
    assert not Path(".crewtrace").exists()
    save(".crewtrace", calling("policy_lookup", "risk_scores"))
    assert crewtrace("check").code == 0


def test_the_jsonc_scaffold_is_read():
    write("pyproject.toml", '[tool.crewai]\ntype = "crew"\n')
    write(
        "agents/a.jsonc",
        '{\n// "tools": ["SerperDevTool"],\n"tools": ["FileReadTool", "custom:x",],}',
    )
    write("tools/x.py", 'class X(BaseTool):\n    name = "mine"')
    result = crewtrace("init")
    assert allowed_tools() == {"Read a file's content", "mine"}
    assert "crewtrace run -- crewai run" in result.stderr
    workflow = YamlFile(Path(".github/workflows/crewtrace.yml")).data
    assert {"pull_request", "schedule", "push"} <= workflow["on"].keys()
    commands = "".join(step.get("run", "") for step in workflow["jobs"]["check"]["steps"])
    assert "-- crewai run\n" in commands and "uv sync\n" in commands
    assert 'uv pip install "crewtrace @ $CREWTRACE_SOURCE"' in commands


def test_rules_from_stored_runs_pass_on_them_and_catch_a_regression():
    invented = ("made_up", {}, {"outcome": "error"})
    save("store", *(calling("lookup", case=str(n)) for n in range(6)))
    save("store", calling("lookup", invented), calling("x", name="other"))
    result = crewtrace("init", "--store", "store")
    assert "no rules for other" in result.stderr
    assert "2 tools in 8 stored runs: lookup, x." in result.stderr
    suggested = crewtrace("suggest", "--store", "store").stdout
    assert all(line in Path("rules/starter.yaml").read_text() for line in suggested.splitlines())
    assert "tokens stay near the baseline" in starter()
    assert check("rules", store="store").passed
    save("store", calling("delete", experiment="v2"))
    failed = [rule.name for rule in check("rules", store="store").rules if rule.verdict == "fail"]
    assert failed == ["in support, every run calls lookup"]


def test_too_few_runs_still_give_their_tools():
    save(".crewtrace", calling("lookup", ("made_up", {}, {"outcome": "error"})), calling("quote"))
    assert "crewtrace suggest > rules/suggested.yaml" in crewtrace("init").stderr
    assert allowed_tools() == {"lookup", "quote"}


def test_later_suggestions_can_stand_beside_the_general_rules():
    save(".crewtrace", calling("lookup"))
    crewtrace("init")
    save(".crewtrace", *(calling("lookup", case=str(n)) for n in range(5)))
    write("rules/suggested.yaml", crewtrace("suggest").stdout)
    assert crewtrace("check").code == 0


@pytest.mark.parametrize(
    "name", ["null", "007", "a: b #c", 'q"\\', "two\nlines", "\x1b[2J\x85", "検索😀"]
)
def test_any_tool_name_stays_text(name):
    save(".crewtrace", calling(name))
    assert "\x1b" not in crewtrace("init").stderr
    assert allowed_tools() == {name}
    assert crewtrace("check").code == 0


@pytest.mark.parametrize("packs", [(), ("--pack", "baseline")])
def test_a_saving_in_tokens_passes_and_growth_blocks_by_one_rule(packs):
    write("baseline.json", "{}")
    crewtrace("init", *packs)
    for experiment, tokens in {"old": 1000, "less": 300, "more": 2000}.items():
        save(".crewtrace", spending(tokens, experiment=experiment))
    assert crewtrace("check", "--baseline", "old", "--experiment", "less").code == 0
    grown = check("rules", baseline="old")
    assert (grown.exit_code, sum(rule.verdict == "fail" for rule in grown.rules)) == (1, 1)


def test_more_calls_for_the_same_tokens_only_warn():
    crewtrace("init", "--pack", "baseline")
    for experiment, tools in {"old": "a", "new": "abc"}.items():
        run = RunBuilder(experiment=experiment)
        for tool in tools:
            run.llm(input_tokens=900 // len(tools), output_tokens=0)
            run.tool(tool)
        save(".crewtrace", run.finish())
    report = check("rules", baseline="old")
    failed = {rule.name for rule in report.rules if rule.verdict == "fail"}
    assert {"model calls do not grow", "tool calls do not grow"} <= failed
    assert report.passed


def test_the_workflow_runs_a_golden_set_if_there_is_one():
    write("tests/my crew.suite.yml", "")
    command = "crewtrace test 'tests/my crew.suite.yml'"
    assert f"{command} --repeat auto --save-baseline" in crewtrace("init").stderr
    steps = YamlFile(Path(".github/workflows/crewtrace.yml")).data["jobs"]["check"]["steps"]
    assert [f"{command} --repeat" in step["run"] for step in steps if "id" in step] == [True]


def test_the_general_packs_pass_a_healthy_crew_and_catch_a_loop():
    assert crewtrace("init", "--pack", "Health", "--pack", "loops", "--pack", "budgets").code == 0
    save(".crewtrace", calling("lookup", "quote"))
    assert crewtrace("check").code == 0
    save(".crewtrace", calling(*["lookup"] * 5))
    assert crewtrace("check", "rules/loops.yaml").code == 1


@pytest.mark.parametrize("stored", [0, 12])
def test_every_pack_can_be_added_beside_the_starter_rules(stored):
    save(".crewtrace", *(calling("lookup", case=str(n)) for n in range(stored)))
    crewtrace("init")
    crewtrace("init", *(f"--pack={name}" for name in pack_names()))
    assert len(list(Path("rules").glob("*.yaml"))) == len(pack_names()) + 1
    result = crewtrace("check")
    assert result.code != 2, result.stderr


def test_nothing_is_overwritten():
    write("rules/starter.yaml", "mine")
    assert "kept  rules/starter.yaml" in crewtrace("init").stdout
    assert "wrote" not in crewtrace("init").stdout
    assert Path("rules/starter.yaml").read_text() == "mine"


def test_mistakes_say_what_to_do():
    assert "crewtrace init" in crewtrace("check").stderr
    result = crewtrace("init", "--pack", "helth")
    assert (result.code, list(Path().iterdir())) == (2, [])
    assert "Did you mean 'health'" in result.stderr
    write("rules", "a file")
    assert "cannot write rules/starter.yaml" in crewtrace("init").stderr


CREW_CLASS = "@CrewBase\nclass Support: ...\n@CrewBase\nclass Billing: ...\n"


def test_a_first_suite_is_made_of_the_distinct_good_runs():
    write("src/desk/crew.py", CREW_CLASS)
    asked = [("a", "Oslo"), ("a", "Oslo"), ("b", "7: #1"), ("c", "7: #1")]
    save(
        ".crewtrace",
        *(calling("lookup", name="Support", case=c, inputs={"q": q}) for c, q in asked),
    )
    save(".crewtrace", RunBuilder("Support", "d", inputs={"q": "x"}).finish(error="broke"))
    assert "wrote support.suite.yaml" in crewtrace("init").stdout
    suite = loader.load("support.suite.yaml")
    assert suite.target == "desk.crew:Support" and suite.rules
    assert {n: c.setup.inputs["q"] for n, c in suite.cases.items()} == {"a": "Oslo", "c": "7: #1"}
    assert "crewtrace test support.suite.yaml" in Path(project_files.WORKFLOW).read_text()
    assert "suite.yaml" not in crewtrace("init").stdout


@pytest.mark.parametrize(
    ("files", "target"),
    [
        ({"pyproject.toml": '[tool.crewai]\ndefinition = "crew.jsonc"'}, "crew.jsonc"),
        ({"src/a/main.py": CREW_CLASS + "class Main(Flow[State]): ..."}, "a.main:Main"),
        ({"my app.py": "desk = Crew(name='x')\nother = Crew()"}, "my app.py:desk"),
        ({"app.py": "def make():\n    return Crew()"}, "app:make"),
        ({"app.py": CREW_CLASS}, None),
    ],
)
def test_the_target_is_found_in_the_source_or_asked_for(files, target):
    for name, text in files.items():
        write(name, text)
    save(".crewtrace", calling("lookup", name="x", inputs={}))
    said = crewtrace("init").stderr
    assert YamlFile(Path("x.suite.yaml")).data["target"] == (target or "your_module:YourCrew")
    assert ("Name it as the `target`" in said) == (target is None)


def test_runs_with_no_inputs_stored_give_no_suite():
    save(".crewtrace", calling("lookup"))
    assert "no suite is written, as the inputs" in crewtrace("init").stderr
    assert not list(Path().glob("*.suite.yaml"))


def test_the_workflow_keeps_off_node_20_and_off_a_local_path():
    write("pyproject.toml", '[dependency-groups]\ndev = ["crewtrace"]')
    crewtrace("init")
    steps = YamlFile(project_files.WORKFLOW).data["jobs"]["check"]["steps"]
    used = dict(step["uses"].split("@v") for step in steps if "uses" in step)
    oldest = {"actions/checkout": 5, "astral-sh/setup-uv": 7, "actions/upload-artifact": 6}
    assert used.keys() == oldest.keys() and all(int(used[n]) >= oldest[n] for n in oldest)
    assert "uv sync --frozen --no-install-package crewtrace\n" in steps[2]["run"]
