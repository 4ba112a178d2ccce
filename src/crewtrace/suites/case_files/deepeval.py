"""Translates DeepEval's goldens, as far as their meaning is beyond doubt.

`expected_output` is not: a metric decides how it is compared. So `columns` must map it.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from crewtrace.suites.case_files import records
from crewtrace.suites.case_files.columns import Columns
from crewtrace.suites.case_files.records import Records
from crewtrace.suites.case_files.translation import Expectation, Translation, is_blank
from crewtrace.text import one_line
from crewtrace.yaml_file import normalise_key

# What an earlier run gave, and notes. None of them is an input or an expectation.
_LEFT_OUT = {
    *("actualoutput", "retrievalcontext", "toolscalled", "context", "comments", "sourcefile"),
    *("tokencost", "inputtokencount", "outputtokencount", "completiontime"),
    *("additionalmetadata", "customcolumnkeyvalues", "imagesmapping", "multimodal"),
}
_TRANSLATED = {"expectedtools", "expectations", "expectedoutcome", "turns", "persona"}
_USER = {"scenario": "goal", "userdescription": "persona"}


def wrote(file: Records) -> bool:
    keys = set(map(_key, file.headings))
    if {"scenario", "expectedoutcome"} <= keys:
        return bool(keys & {"userdescription", "persona", "turns"})
    has_its_own = keys & {"retrievalcontext", "sourcefile", "toolscalled", "expectedtools"}
    return {"input", "expectedoutput"} <= keys and bool(has_its_own or len(keys & _LEFT_OUT) > 1)


def translated(fields: Mapping[str, Any], mapped: Columns) -> Translation:
    golden, user = Translation({}), {}
    is_conversation = "expectedoutcome" in map(_key, fields)
    for heading, value in fields.items():
        key, meaning = _key(heading), mapped.meaning(heading)
        if key == "expectedtools" and meaning == ("expect", "calls"):
            meaning = None
        if meaning:
            golden.fields[heading] = value
        elif key in _LEFT_OUT or (key != "input" and is_blank(value)):
            continue
        elif is_conversation and key in _USER:
            user[_USER[key]] = value
        elif key in _TRANSLATED:
            try:
                _translate(key, value, golden, user)
            except (ValueError, TypeError, KeyError, AttributeError):
                golden.problems.append(
                    f"'{one_line(heading, 40)}' is not as DeepEval saves it. Map it under `columns`"
                )
        else:
            golden.fields[heading] = value
    if user:
        golden.keys["simulated_user"], golden.name = user, str(user.get("goal", ""))
    return golden


def _key(heading: str) -> str:
    """Give one key for `expected_output` and for Confident AI's `expectedOutput`."""
    return normalise_key(heading).replace("_", "")


def _translate(key: str, value: Any, golden: Translation, user: dict[str, Any]) -> None:
    if key == "expectedoutcome":
        golden.rules.append(_judged("Did the conversation have this outcome?", value))
        return
    value = records.from_json(value) if isinstance(value, str) else value
    if key == "expectedtools":  # by default, its metric compares only their names
        if tools := [tool if isinstance(tool, str) else tool["name"] for tool in value]:
            golden.rules.append({"calls": list(dict.fromkeys(tools))})
    elif key == "expectations":
        banned = value.get("must_not") or value.get("mustNot") or ()
        golden.rules += [_judged("Does the output do this?", e) for e in value.get("must") or ()]
        golden.rules += [_judged("Does the output avoid doing this?", each) for each in banned]
    elif key == "persona":
        user["persona"] = value["characteristics"]
    elif said := [turn["content"] for turn in value if turn["role"] == "user"]:
        golden.keys["turns"] = said


def _judged(question: str, about: object) -> Expectation:
    return {"judge": {"question": f"{question} {about}"}}
