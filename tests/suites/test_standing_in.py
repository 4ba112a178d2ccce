"""Recordings, mocks, tasks alone and a tool alone, through `crewtrace test`."""

from tests.suites.project import Project


def test_a_replay_has_the_recorded_tokens_calls_nothing_and_shows_what_changed(tmp_path):
    suite = """
        target: targets:forecast
        cases:
          ../Oslo: {inputs: {city: Oslo}, expect: {calls: weather, output: {contains: Oslo}}}
          changed: {inputs: {city: Rome}}
    """
    spent = "select distinct input_tokens, output from runs where case_id = '../Oslo'"
    project = Project(tmp_path, suite).test("--record", "tapes", "--repeat", "2", "--jobs", "2")
    live = project.sql(spent)
    assert project.code == 0 and len(list((tmp_path / "tapes").glob("oslo-*"))) == 2

    (tmp_path / "events.log").unlink()
    project.write(suite.replace("Rome}}", "Lima}}\n          unrecorded: {inputs: {city: hang}}"))
    project.test("--replay", "tapes", "--repeat", "3", "--max-tokens", "1")
    assert project.verdicts == {"../Oslo": "pass", "changed": "fail", "unrecorded": "fail"}
    assert project.sql(spent) == live and not project.events("")
    assert (
        "- Current Task: Find the weather in Rome.\n+ Current Task: Find the weather in Lima."
    ) in project.reasons["changed"]
    assert "--record" in project.reasons["unrecorded"]


def test_mocks_answer_by_arguments_and_a_misspelt_one_fails_before_the_tool_runs(tmp_path):
    suite = """
        target: targets:forecast
        tools: {Weather: [{args: {city: Oslo}, returns: rain in Oslo}, {raises: snow in Bern}]}
        cases:
          returns: {inputs: {city: Oslo}, expect: {output: {contains: rain in Oslo}}}
          raises: {inputs: {city: Bern}, expect: {tool_errors: 1}}
          unfit: {inputs: {city: Rome}, tools: {weather: {args: {city: Lima}, returns: x}}}
    """
    project = Project(tmp_path, suite).test()
    assert project.verdicts == {"returns": "pass", "raises": "pass", "unfit": "fail"}
    assert 'no mock of weather fits the arguments {"city": "Rome"}' in project.reasons["unfit"]
    assert project.sql("select distinct mocked, executions from tool_calls") == [(True, 0)]
    project.write(suite.replace("Weather", "wether")).test("-k", "returns")
    assert "Did you mean 'weather'?" in project.reasons["returns"] and not project.events("tool")


def test_a_task_runs_alone_on_text_a_file_or_a_stored_run(tmp_path):
    project = Project(tmp_path, "{target: 'targets:forecast', cases: {a: {inputs: {city: Oslo}}}}")
    [(run,)] = project.test().sql("select run_id from runs")
    (tmp_path / "look.md").write_bytes(b"\xef\xbb\xbfsnow in Bern\r\n")
    suite = f"""
        target: targets:forecast
        cases:
          text: {{only_tasks: write, given: {{look: rain in Cork}}, expect: {{never_visits: look}}}}
          file: {{only_tasks: write, given: {{look: {{file: look.md}}}}}}
          run: {{only_tasks: write, given: {{look: {{run: {run[:12]}}}}}}}
          first: {{only_tasks: look, inputs: {{city: Lima}}}}
          nothing given: {{only_tasks: write}}
    """
    project.write(suite).test()
    assert dict(project.sql("select case_id, output from runs")) == {
        "text": "Report: rain in Cork",
        "file": "Report: snow in Bern",
        "run": "Report: sunny in Oslo, lookup 1",
        "first": "sunny in Lima, lookup 1",
    }
    assert list(project.verdicts.values()) == ["pass"] * 4 + ["fail"]
    assert "write reads the output of look" in project.reasons["nothing given"]
    assert project.events("tool") == ["Oslo", "Lima"]

    result = project.write(suite.replace("look: {run", "see: {run")).command("test", "suite.yaml")
    assert result.code == 2 and "finished no task 'see'" in result.stderr


def test_a_tool_is_a_target(tmp_path):
    (tmp_path / "cities.csv").write_text("name,City,expect.output.contains\ntable,Rome,in Rome\n")
    suite = """
        target: targets:weather
        cases:
          - cities.csv
          - known: {inputs: {city: Oslo}, expect: {calls: {tool: weather, args: {city: Oslo}}}}
            raises: {inputs: {city: Atlantis}}
            should raise: {inputs: {city: Atlantis}, expect: {completes: false}}
            misspelt: {inputs: {town: Oslo}}
    """
    project = Project(tmp_path, suite).test()
    assert list(project.verdicts.values()) == ["pass", "pass", "fail", "pass", "fail"]
    assert "LookupError: no such city (at src/targets.py:" in project.reasons["raises"]
    assert "city" in project.reasons["misspelt"]


def test_knowledge_that_is_loaded_as_the_target_is_imported_replays(tmp_path, monkeypatch):
    from tests.support.retrieval import embedder

    source = """
from crewai import Agent, Crew, Task
from crewai.knowledge.source.string_knowledge_source import StringKnowledgeSource
from crewtrace.testing import ScriptedLLM

model = ScriptedLLM(lambda prompt: "30 days" if "30 days" in prompt.text else "refunds")
clerk = Agent(role="Clerk", goal="Help", backstory="Exact", llm=model)
task = Task(description="Answer", expected_output="Text", agent=clerk)
policy = StringKnowledgeSource(content="Refunds take 30 days")
desk = Crew(agents=[clerk], tasks=[task], knowledge_sources=[policy], embedder={})
"""
    monkeypatch.setenv("CREWAI_STORAGE_DIR", str(tmp_path / "laptop"))
    project = Project(tmp_path, "{target: 'desk:desk', cases: {a: {expect: {output: 30 days}}}}")
    with embedder() as (settings, _):
        (tmp_path / "desk.py").write_text(source.format(settings))
        assert project.test("--record", "tapes").code == 0
    monkeypatch.setenv("CREWAI_STORAGE_DIR", str(tmp_path / "runner"))
    assert project.test("--replay", "tapes").code == 0

    (tmp_path / "desk.py").write_text(source.format(settings).replace("take 30", "take 9"))
    changed = project.command("test", "suite.yaml", "--replay", "tapes")
    assert changed.code == 2 and "If its knowledge has changed" in " ".join(changed.stderr.split())
