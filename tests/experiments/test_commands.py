"""The commands, on a real crew that talks HTTP to its model."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

from crewtrace.suites import loader
from tests.support.cli import crewtrace

LOOKS_UP = "rules: {looks it up: {calls: policy}}\n"
A_HAT = "cases: {hat: {inputs: {item: hat}}}\n"
EVERY_FORMAT = [word for end in ("txt", "md", "xml", "html") for word in ("-o", f"report.{end}")]


def named(edits):
    return [(each["where"], each["before"], each["after"]) for each in edits]


def test_bisect_finds_a_shared_setting_in_a_flow_and_resumes_after_its_cap(shop, monkeypatch):
    shop.suite("Shop", LOOKS_UP + A_HAT)
    shop.run("test", "--save-baseline", "baseline.json")
    source = Path("shop.py").read_text()
    monkeypatch.setenv("RULES", "Be <b>kind</b>. Look up the policy first.")
    monkeypatch.setenv("TEMPERATURE", "1.5")

    cut = shop.run("bisect", "--baseline", "baseline.json", "--max-tokens", "900")
    assert (shop.code, cut["verdict"], cut["culprits"]) == (3, "undecided", [])
    assert "--max-tokens is 900" in cut["summary"]
    assert "Not mocked, and so really run at each call: policy." in shop.stderr
    assert "Searching 2 edits on 1 broken case: about" in shop.stderr

    report = shop.run("bisect", "--baseline", "baseline.json", "--resume", *EVERY_FORMAT)
    assert (shop.code, report["experiment"]) == (0, cut["experiment"])
    assert named(report["culprits"]) == [
        ("agent Clerk, agent Signer: llm.temperature", "0.0", "1.5")
    ]
    assert f"[{cut['runs']}/" not in shop.stderr and f"[{cut['runs'] + 1}/" in shop.stderr
    assert Path("shop.py").read_text() == source

    # The trace of a variant tells what really ran, and `check` still takes the crew as it is.
    [culprit] = report["culprits"]
    stored = crewtrace("diff", report["experiment"], culprit["experiment"])
    assert "llm.temperature" in stored.stdout and ": description" not in stored.stdout
    Path("rules.yaml").write_text(LOOKS_UP)
    assert f"experiment {report['experiment']}." in crewtrace("check", "rules.yaml").stderr


def test_bisect_blames_no_edit_when_the_provider_changed(shop, monkeypatch):
    shop.suite("desk", LOOKS_UP + A_HAT)
    shop.run("test", "--save-baseline", "baseline.json")
    monkeypatch.setenv("RULES", "Be kind. Look up the policy first.")
    assert shop.run("bisect", "--baseline", "baseline.json")["verdict"] == "pass"

    shop.has_changed = True
    report = shop.run("bisect", "--baseline", "baseline.json")
    assert (shop.code, report["verdict"], report["culprits"]) == (1, "elsewhere", [])
    assert "in code, in data, or in the provider's model" in report["summary"]
    assert any("Be polite" in str(each) for each in shop.requests[-4:])


def test_bisect_goes_round_an_edit_whose_undoing_crashes_the_crew(shop, monkeypatch):
    shop.suite("desk", LOOKS_UP + "cases: {hat: {inputs: {item: hat, tone: kind}}}")
    monkeypatch.setenv("RULES", "Be {tone}.")
    shop.run("test", "--save-baseline", "baseline.json")
    shop.suite("desk", "rules: {newer: {calls: policy, completes: true}}\n" + A_HAT)
    monkeypatch.setenv("RULES", "Be kind.")

    report = shop.run("bisect", "--baseline", "baseline.json")
    assert (shop.code, report["edits"]) == (3, [])
    assert [each["before"] for each in report["not_undone"]] == ["Be {tone}."]
    assert "as the crew then crashes" in report["summary"] and "'tone'" in report["summary"]


def test_models_are_compared_with_the_other_settings_kept(shop, monkeypatch):
    shop.suite("Shop", LOOKS_UP + A_HAT)
    monkeypatch.setenv("TEMPERATURE", "0.3")
    models = "gpt-4o, gpt-4.1-nano,openai/gpt-4o-mini,claude-<i>proxy"
    report = shop.run("test", "--models", models, "--agent", "clerk", *EVERY_FORMAT)

    verdicts = [(each["name"], each["verdict"]) for each in report["variants"]]
    assert verdicts == [
        *(("gpt-4o", "pass"), ("gpt-4.1-nano", "fail")),
        *(("openai/gpt-4o-mini", "pass"), ("claude-<i>proxy", "pass")),
    ]
    assert (shop.code, report["cheapest"]) == (0, "openai/gpt-4o-mini")
    assert "The cost of claude-<i>proxy is not known" in report["messages"][0]
    assert {each["temperature"] for each in shop.requests} == {0.3}
    assert {each["model"] for each in shop.requests if "Sign the" in str(each)} == {"gpt-4o"}
    [rule] = [each for each in report["variants"][0]["rules"] if each["name"] == "looks it up"]
    assert (rule["rate"], rule["interval"]) == (1, [pytest.approx(0.2065, abs=1e-4), 1])
    page = Path("report.html").read_text()
    assert page.count("<circle") == 3 and "<i>proxy" not in page
    assert ElementTree.parse("report.xml").getroot().get("failures") == "0"


def test_a_misspelt_agent_stops_after_one_run(shop):
    shop.suite("desk", LOOKS_UP + "cases: {hat: {inputs: {item: hat}}, cap: {inputs: {item: cap}}}")
    result = crewtrace("test", "suite.yaml", "--models", "gpt-4o-mini,gpt-4o", "--agent", "Clerck")
    assert (result.code, len(shop.requests)) == (2, 2)
    assert "no case came to the agent 'Clerck'" in result.stderr
    assert "Did you mean 'Clerk'?" in result.stderr


def test_a_suites_own_variants_and_a_cap_that_leaves_them_undecided(shop):
    variants = """
        variants:
          terse: {agents: {Clerk: {backstory: Curt.}}, tools: {policy: {description: Rules.}}}
          hot: {temperature: 2}
        """
    shop.suite("desk", LOOKS_UP + A_HAT + variants.replace("\n        ", "\n"))
    cut = shop.run("test", "--variants", "--max-tokens", "1")
    assert [each["verdict"] for each in cut["variants"][1:]] == ["undecided", "undecided"]

    report = shop.run("test", "--variants", "--resume")
    verdicts = [(each["name"], each["verdict"]) for each in report["variants"]]
    assert verdicts == [("unchanged", "pass"), ("terse", "pass"), ("hot", "fail")]
    assert len(shop.requests) == 2 + 2 + 1
    assert "Curt." in str(shop.requests[2]) and "Rules." in str(shop.requests[2]["tools"])


def test_mutate_reports_what_the_suite_misses(shop):
    cases = "".join(f"  {n}: {{inputs: {{item: {n}}}}}\n" for n in "abcd")
    shop.suite("desk", f"rules: {{cites it: {{output: {{contains: policy}}}}}}\ncases:\n{cases}")
    only = [
        "--only",
        "description be polite",
        "--only",
        "description look",
        "--only",
        "tool policy policy",
    ]
    report = shop.run("mutate", *only, "--min-score", "80%", "-j", "2", *EVERY_FORMAT)

    found = {(m["kind"], m["before"]): m for m in report["mutants"]}
    assert {key: each["verdict"] for key, each in found.items()} == {
        ("drop_instruction", "Be polite."): "survived",
        ("drop_instruction", "Look up the policy first."): "caught",
        ("remove_tool", "policy"): "caught",
        ("tool_fails", "policy"): "survived",
        ("tool_returns_nothing", "policy"): "survived",
    }
    assert (shop.code, report["score"]) == (1, 0.4)
    assert found["remove_tool", "policy"]["runs"] < 4
    assert found["drop_instruction", "Be polite."]["behaviour_changed"] is False
    assert found["tool_fails", "policy"]["behaviour_changed"] is True
    assert "calls: policy" in found["tool_fails", "policy"]["suggested_rule"]


def test_mutate_runs_only_the_cases_that_reach_a_part_and_needs_a_passing_crew(shop):
    shop.suite("Shop", "cases: {noise: {inputs: {item: noise}}, hat: {inputs: {item: hat}}}")
    [mutant] = shop.run("mutate", "--only", "Brief")["mutants"]
    assert (shop.code, mutant["verdict"], mutant["cases"], mutant["runs"]) == (0, "survived", 1, 1)
    assert "Brief" not in str(shop.requests[-1]) and "Calm" in str(shop.requests[-2])

    shop.suite("desk", A_HAT)
    shop.varies = True
    report = shop.run("mutate", "--only", "Calm")
    assert (shop.code, report["verdict"]) == (0, "gaps")
    assert report["mutants"][0]["behaviour_changed"] is None

    shop.suite("Shop", LOOKS_UP + "cases: {noise: {inputs: {item: noise}}}")
    report = shop.run("mutate")
    assert (shop.code, report["mutants"]) == (1, [])
    assert "looks it up" in report["messages"][0]


def test_coverage_lists_gaps_by_traffic_and_added_cases_close_them(shop):
    items = {"one": "hat", "two": "cap", "three": "piano", "0123456789ab": "noise"}
    cases = "".join(f"  {name}: {{inputs: {{item: {item}}}}}\n" for name, item in items.items())
    shop.suite("Shop", f"cases:\n{cases}")
    shop.run("test", "--experiment", "live")
    shop.suite("Shop", "cases:\n  0123456789ab: {inputs: {item: noise}}\n")

    report = shop.run("coverage", "--add", "3", "--mock-tools", *EVERY_FORMAT)
    assert [(gap["kind"], gap["name"], gap["share"]) for gap in report["gaps"]] == [
        ("tool", "policy", 0.75),
        ("sequence", "policy", 0.75),
        ("branch", "refund in Shop", 0.75),
        ("error", "tool policy failed: TimeoutError: no answer from shelf *", 0.25),
    ]
    assert (shop.code, report["covered_share"], len(report["added"])) == (0, 0.25, 1)
    added = loader.load("suite.yaml").cases[report["added"][0]]
    assert added.setup.inputs == {"item": "piano"}
    assert shop.run("coverage")["verdict"] == "covered"

    refusal = crewtrace("coverage", "suite.yaml", "--user", "nobody")
    assert (refusal.code, "there is no production run" in refusal.stderr) == (2, True)


@pytest.mark.parametrize(
    ("words", "rest", "message"),
    [
        ("test --agent Clerk", "", "name the models to try"),
        ("test --models a,a", "", "a is named twice"),
        ("test --models a --save-baseline b.json", "", "--save-baseline is for one crew"),
        ("test --variants", "", "has no `variants:`"),
        ("test", "variants: {a: {temprature: 1}}", "Did you mean 'temperature'?"),
        ("test", "variants: {a: {}}", "suite.yaml:3:12: this variant changes nothing"),
        ("test", "variants: [a]", "expected keys with values"),
        ("mutate --min-score lots", "", "Give a share, such as 80%"),
        ("mutate --min-score 180", "", "Give a share, such as 80%"),
        ("bisect --baseline gone.json", "", "there is no baseline file gone.json"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(shop, words, rest, message):
    shop.suite("desk", A_HAT + rest)
    result = crewtrace(*words.split(), "suite.yaml")
    assert (result.code, shop.requests) == (2, [])
    assert message in result.stderr
