"""Prices model calls: by the user's own prices first, then by the list in genai-prices.

Capture reads the user's prices inside the crew's environment, which may hold only CrewAI's
dependencies. So genai-prices is imported late, and the price file is read with PyYAML.
"""

from __future__ import annotations

import logging
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from crewtrace.errors import CrewtraceError
from crewtrace.pricing import price_list
from crewtrace.pricing.price_list import SpecialUsage as SpecialUsage

if TYPE_CHECKING:
    from ruamel.yaml.nodes import Node

PRICES_VARIABLE = "CREWTRACE_PRICES"
_ORDINARY = SpecialUsage()
_MOST_BYTES = 1_000_000
_RATE_NAMES = ("input", "output", "cached", "cache_write", "cache_write_1h")
_EXAMPLE = "prices: {my-model: {input: 2.5, output: 10}}"


@dataclass(frozen=True)
class Rates:
    """Dollars per million tokens."""

    input: float
    output: float
    cached: float
    cache_write: float
    cache_write_1h: float

    def cost(
        self, input_tokens: int, output_tokens: int, cached: int, cache_write: int, for_an_hour: int
    ) -> float:
        return (
            max(input_tokens - cached - cache_write, 0) * self.input
            + cached * self.cached
            + (cache_write - for_an_hour) * self.cache_write
            + for_an_hour * self.cache_write_1h
            + output_tokens * self.output
        ) / 1e6


@dataclass(frozen=True)
class Prices:
    """A price file."""

    models: dict[str, Rates] = field(default_factory=dict)  # by lower-case name or glob, in order
    tools: dict[str, float] = field(default_factory=dict)  # dollars for one use of a hosted tool


def cost_usd(
    model: str | None,
    provider: str | None,
    input_tokens: int | None,
    output_tokens: int | None,
    cached_tokens: int | None,
    cache_write_tokens: int | None,
    at_ns: int,
    asked_for: str | None = None,
    special: SpecialUsage = _ORDINARY,
) -> float | None:
    """Price a model call, or return None if usage or price is unknown.

    Input includes both cache counts. `model` is the version that answered, which may be too new to
    be listed.
    """
    if not model or input_tokens is None or output_tokens is None:
        return None
    counts = (input_tokens, output_tokens, cached_tokens or 0, cache_write_tokens or 0)
    own = _usable_prices(os.environ.get(PRICES_VARIABLE, ""))
    if own is None or min(counts) < 0:
        return None  # a broken file may hold this model, so the list price could be wrong
    if own.models and (rates := own_rates(asked_for, model)):
        return rates.cost(*counts, special.hour_cache_write)
    return price_list.of_tokens((model, asked_for), provider, counts, special, at_ns)


def hosted_tool_price(
    tools: Sequence[str | None], models: Iterable[str | None], provider: str | None, at_ns: int
) -> float | None:
    """Price one use of a tool that the provider runs, which may have several names."""
    own = own_tool_price(*tools)
    return price_list.of_hosted_tool(tools, models, provider, at_ns) if own is None else own


def own_tool_price(*tools: str | None) -> float | None:
    """Return the user's price for the first of these names that has one."""
    prices = _usable_prices(os.environ.get(PRICES_VARIABLE, "")) or Prices()
    return next((prices.tools[tool] for tool in tools if tool in prices.tools), None)


def own_rates(*models: str | None) -> Rates | None:
    """Return the user's rates for the first of these models that has some."""
    prices = _usable_prices(os.environ.get(PRICES_VARIABLE, ""))
    if prices is None or not prices.models:
        return None
    return next(filter(None, (_match(prices.models, model) for model in models if model)), None)


def configured_prices() -> Prices:
    """Load the prices in the file that the environment names, if it names one."""
    return _prices_named(os.environ.get(PRICES_VARIABLE, ""))


def _prices_named(setting: str) -> Prices:
    if not setting.strip():
        return Prices()
    # Path.expanduser() raises for a user who does not exist.
    return read_prices(Path(os.path.expanduser(setting.strip())))  # noqa: PTH111


def read_prices(path: Path) -> Prices:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import MarkedYAMLError, YAMLError

    try:
        if path.stat().st_size > _MOST_BYTES:
            raise ValueError("it is over 1 MB")
        text = path.read_text("utf-8-sig").expandtabs()  # JSON is YAML, but for its tabs
        return _prices(YAML(typ="safe", pure=True).compose(text))
    except OSError as error:
        problem = f"{error.strerror}. Correct {PRICES_VARIABLE} or unset it"
    except UnicodeError:
        problem = "it is not UTF-8. Save it as UTF-8"
    except RecursionError:
        problem = f"it is nested too deeply. Write {_EXAMPLE}"
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = f"line {line}: {error.problem}. Write YAML or JSON, and quote names that hold *"
    except (ValueError, YAMLError) as error:
        problem = str(error).splitlines()[0]
    raise CrewtraceError(f"Cannot use the price file {path}: {problem}.")


@lru_cache(maxsize=8)
def _usable_prices(setting: str) -> Prices | None:
    """Load the price file once a process. Warn and return None if it is unusable."""
    try:
        return _prices_named(setting)
    except CrewtraceError as error:
        logging.getLogger("crewtrace").warning("crewtrace: %s None of its prices apply.", error)
        return None


def _match(prices: dict[str, Rates], model: str) -> Rates | None:
    """Find a model's rates by exact name, then by glob. A `provider/` prefix may be left out."""
    names = (model.lower(), model.lower().partition("/")[2] or model.lower())
    for name in names:
        if name in prices:
            return prices[name]
    for pattern, rates in prices.items():
        if any(fnmatchcase(name, pattern) for name in names):
            return rates
    return None


def _prices(top: Node | None) -> Prices:
    if top is None:
        raise ValueError(f"it is empty. Write {_EXAMPLE}")
    sections = dict(_entries(top))
    if (version := sections.pop("version", None)) and version.value not in ("1", "1.0"):
        raise _mistake(version, "this crewtrace reads version 1 only. Upgrade it")
    if not sections or not sections.keys() <= {"prices", "tools"}:
        raise _mistake(top, f"the top level takes only version, prices and tools. Write {_EXAMPLE}")
    models, tools = (
        _entries(sections[key]) if key in sections else () for key in ("prices", "tools")
    )
    return Prices(
        {model: _rates(model, node) for model, node in models},
        {tool: _dollars(node, "dollars a use, as 0.01") for tool, node in tools},
    )


def _rates(model: str, node: Node) -> Rates:
    given = {}
    for name, value in _entries(node):
        if name not in _RATE_NAMES:
            raise _mistake(value, f"{name!r} is not a rate. Use {', '.join(_RATE_NAMES)}")
        given[name] = _dollars(value)
    for name in ("input", "output"):
        if name not in given:
            raise _mistake(node, f"{model!r} has no {name} rate. Add one, even if it is 0")
    written = given.setdefault("cache_write", given["input"])
    return Rates(**{"cached": given["input"], "cache_write_1h": written, **given})


def _dollars(node: Node, form: str = "dollars per million tokens, as 2.5") -> float:
    text = node.value if isinstance(node.value, str) else "..."
    try:
        amount = float(text.strip().removeprefix("$"))
    except ValueError:
        amount = math.nan
    if not 0 <= amount < math.inf:
        raise _mistake(node, f"{text!r} is not a price. Write {form}")
    return amount


def _entries(node: Node) -> Iterator[tuple[str, Node]]:
    from ruamel.yaml.nodes import MappingNode

    if not isinstance(node, MappingNode) or not all(
        isinstance(k.value, str) for k, _ in node.value
    ):
        raise _mistake(node, f"expected names with values. Write {_EXAMPLE}")
    seen = set()
    for key, value in node.value:
        name = key.value.strip().lower()
        if name in seen:
            raise _mistake(key, f"{name!r} appears twice. Remove one")
        seen.add(name)
        yield name, value


def _mistake(node: Node, problem: str) -> ValueError:
    return ValueError(f"line {node.start_mark.line + 1}: {problem}")
