"""Maps each key of a rule to the assertion that owns it."""

from __future__ import annotations

import importlib
import inspect
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, ValidationError, ValidationInfo

from crewtrace.rules.assertions.base import Assertion
from crewtrace.rules.fields import Problem, normalise_keys, problems_of, raise_all
from crewtrace.yaml_file import normalise_key

FAMILIES = ("calls", "order", "health", "budgets", "output", "path", "sources", "quality", "escape")


@cache
def owners(families: Sequence[str] = FAMILIES) -> dict[str, type[Assertion]]:
    modules = [importlib.import_module(f"{__package__}.{family}") for family in families]
    return {
        key: member
        for module in modules
        for member in vars(module).values()
        if inspect.isclass(member) and issubclass(member, Assertion)
        if not inspect.isabstract(member)
        for key in member.own_keys()
    }


def parse(
    mapping: dict[str, Any], context: Any, other_keys: Collection[str] = ()
) -> tuple[tuple[Assertion, ...], list[Problem]]:
    """Parse the assertions in a mapping. `other_keys` are the caller's to read."""
    known = _owners_of({normalise_key(key) for key in mapping}.difference(other_keys))
    plain, problems = normalise_keys(mapping, [*known, *other_keys])
    shares: dict[type[Assertion], dict[str, Any]] = defaultdict(dict)
    for key, value in plain.items():
        if key in known and key not in other_keys:
            shares[known[key]][key] = value
    assertions = []
    for owner, share in shares.items():
        try:
            assertions.append(owner.model_validate(share, context=context))
        except ValidationError as error:
            first = next(iter(share))
            for location, message in problems_of(error):
                is_given = location and location[0] in share
                problems.append((location if is_given else (first,), message))
    if not shares and not problems:
        problems.append(((), "this asserts nothing. Add a key such as `completes: true`"))
    return tuple(assertions), problems


def _owners_of(keys: set[str]) -> dict[str, type[Assertion]]:
    """Import families until these keys are known. Importing all takes longer than a small check."""
    for enough in range(1, len(FAMILIES)):
        if keys <= (known := owners(FAMILIES[:enough])).keys():
            return known
    if keys <= owners().keys():
        return owners()
    from crewtrace.rules.assertions.plugins import installed

    return installed() | owners()


def written(assertions: Iterable[Assertion]) -> dict[str, Any]:
    """Dump the assertions as plain values, in one canonical spelling."""
    return {
        key: value
        for assertion in assertions
        for key, value in assertion.model_dump(by_alias=True, exclude_unset=True).items()
    }


def _nested(value: object, info: ValidationInfo) -> tuple[Assertion, ...]:
    if not isinstance(value, dict):
        raise ValueError("expected assertions here, such as {calls: policy_lookup}")
    assertions, problems = parse(value, info.context)
    for assertion in assertions:
        if assertion.needs_baseline:
            problem = "a baseline is compared over all runs, so this needs a rule of its own"
            problems.append(((assertion.own_keys()[0],), problem))
    raise_all(problems)
    return assertions


Assertions = Annotated[
    tuple[Assertion, ...],
    PlainValidator(_nested, json_schema_input_type=dict[str, Any]),
    PlainSerializer(written),
]
