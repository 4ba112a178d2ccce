"""Proposes rules on the fields of a JSON output, and on those that hold one of a few words."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal

from crewtrace.suggest.candidate import Candidate, Rank, in_words
from crewtrace.suggest.miners.tools import in_most_runs
from crewtrace.suggest.sample import Crew, SampledRun, parsed
from crewtrace.suggest.support import FEWEST_CASES

# These values are printed, so they must look like a program's words and not like a person's data.
_CATEGORY = re.compile(r"[^\W\d_]{1,20}([ _-][^\W\d_]{1,20})?")
_MOST_CATEGORIES = 5

Objects = dict[SampledRun, dict[str, Any]]


def propose(crew: Crew) -> Iterator[Candidate]:
    outputs = objects(crew, "output")
    for fields in in_most_runs(crew, lambda run: outputs.get(run, ())):
        body = {"output": {"schema": {"type": "object", "required": fields}}}
        yield Candidate(Rank.OUTPUT, f"the output has {in_words(fields)}", body)
    for field, values in categories(outputs).items():
        if words := [value for value in values if isinstance(value, str)]:
            yield Candidate(
                Rank.OUTPUT,
                f"the output's {in_words([field])} is {in_words(words, 'or')}",
                {"output": {"fields": {field: {"one_of": words}}}},
            )


def objects(crew: Crew, field: Literal["output", "state"]) -> Objects:
    values = ((run, parsed(getattr(run.stored, field))) for run in crew.runs)
    return {run: value for run, value in values if isinstance(value, dict)}


def categories(found: Objects) -> dict[str, list[str | bool]]:
    """Find fields with a few values, each seen in several cases: a rare one hints at more."""
    chosen = {}
    for field in next(iter(found.values()), ()):
        cases: dict[str | bool, set[str]] = defaultdict(set)
        for run, fields in found.items():
            value = fields.get(field)
            if not isinstance(value, bool | str) or not _CATEGORY.fullmatch(str(value)):
                break
            cases[value].add(run.case)
        else:
            is_settled = all(len(seen) >= FEWEST_CASES for seen in cases.values())
            if is_settled and 2 <= len(cases) <= _MOST_CATEGORIES:
                chosen[field] = sorted(cases, key=str)
    return chosen
