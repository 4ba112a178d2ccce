"""The generated reference and schema, and every rule that the docs and packs show."""

import json
import random
import re
import textwrap
from typing import get_args

import jsonschema
import pytest

from crewtrace.rules.assertions.registry import owners
from crewtrace.rules.fields import Model
from crewtrace.rules.loader import load
from crewtrace.rules.packs import pack_names, pack_path
from crewtrace.rules.rule import RuleSettings
from crewtrace.yaml_file import YamlFile
from scripts import rule_reference as generator
from tests.rules.test_properties import random_rules

VALIDATOR = jsonschema.Draft7Validator(json.loads(generator.SCHEMA.read_text("utf-8")))


def rule_examples():
    for page in [generator.ROOT / "README.md", *sorted(generator.ROOT.glob("docs/**/*.md"))]:
        for block in re.findall(r"```yaml\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
            if page == generator.REFERENCE:
                yield "rules:\n  example:\n" + textwrap.indent(block, "    ")
            elif re.match(r"(#.*\n)*rules:", block):
                yield block


def models_in(kind, found):
    is_class = isinstance(kind, type) and not get_args(kind)
    if is_class and issubclass(kind, Model) and kind not in found:
        found.add(kind)
        for field in kind.model_fields.values():
            models_in(field.annotation, found)
    for argument in get_args(kind):
        models_in(argument, found)
    return found


def test_the_generated_files_are_current():
    for path, text in generator.generated().items():
        assert path.read_text("utf-8") == text, "run: python scripts/rule_reference.py"
    VALIDATOR.check_schema(VALIDATOR.schema)


def test_every_key_is_documented():
    for assertion in generator.assertions():
        assert "```yaml" in assertion.__doc__
        for key in assertion.own_keys():
            assert re.search(rf"`{key}`|\b{key}:", assertion.__doc__), key
    reference = generator.reference()
    assert "| None |" not in reference
    models = set()
    for model in (RuleSettings, *owners().values()):
        models_in(model, models)
    assert [k for model in models for k in model.own_keys() if not documents(reference, k)] == []


def documents(text, key):
    return re.search(rf"`{key}`|`{{[\w, ]*\b{key}\b", text)


def test_every_example_in_the_docs_loads_and_fits_the_schema(judge):
    examples = list(rule_examples())
    assert len(examples) > len(generator.assertions())
    for example in examples:
        for file, name in re.findall(r"python: (\w+\.py):(\w+)", example):
            judge.file(f"{name} = bool", file)
        path = judge.file(example)
        assert load([path])
        VALIDATOR.validate(YamlFile(path).data)


def test_the_packs_load_together_and_fit_the_schema():
    assert pack_names() == ["baseline", "budgets", "health", "loops", "underwriting"]
    assert load(map(pack_path, pack_names()))
    for name in pack_names():
        VALIDATOR.validate(YamlFile(pack_path(name)).data)


def test_the_schema_accepts_random_rules():
    rules = random_rules(random.Random(0))
    VALIDATOR.validate({"rules": {str(n): rule for n, rule in enumerate(rules)}})


@pytest.mark.parametrize(
    "body",
    [
        "cals: a",
        "calls: {tool: a, tims: 2}",
        "calls: [{times: 2}]",
        "when: {any: [{not: {complets: true}}]}\ncompletes: true",
        "not: {completes: true, severity: warn}",
        "output: {contain: a}",
        "each_call: a\nargs: {n: {contains: a, other: b}}",
        "preceded_by: a",
        "sequence: {tools: [a], exact: true}",
        "completes: true\nseverity: fatal",
    ],
)
def test_the_schema_flags_what_the_loader_refuses(judge, body):
    assert "rules.yaml:" in judge.refusal(body)
    assert not VALIDATOR.is_valid(YamlFile(judge.rules(body)).data)
