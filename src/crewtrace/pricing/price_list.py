"""Looks up prices in the list that genai-prices bundles."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable
from datetime import datetime, timezone
from decimal import Decimal
from functools import lru_cache
from operator import mul
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

Counts = tuple[int, int, int, int]  # input, output, cached and written to the cache

# Provider names in the GenAI conventions and LiteLLM that genai-prices spells differently.
_LISTED_AS = {
    "azure.ai.inference": "azure",
    "azure.ai.openai": "azure",
    "azure_ai": "azure",
    "gcp.gen_ai": "google",
    "vertex_ai": "google",
    "x_ai": "x-ai",
    "together_ai": "together",
    "fireworks_ai": "fireworks",
}


# The library's names for the price of a thousand uses.
_HOSTED_TOOLS = {"web_search": "web_searches_kcount", "file_search": "storage_searches_kcount"}


class SpecialUsage(NamedTuple):
    """The parts of a call that are not billed as text at the standard rates."""

    hour_cache_write: int = 0
    audio_input: int = 0
    audio_output: int = 0
    service_tier: str | None = None
    image_input: int = 0
    image_output: int = 0


def of_tokens(
    models: Iterable[str | None],
    provider: str | None,
    counts: Counts,
    special: SpecialUsage,
    at_ns: int,
) -> float | None:
    """Price a call by the first of these models that is listed. None if a part has no price."""
    prices = _prices(models, provider, at_ns)
    if prices is None or special.service_tier:
        return None
    try:
        if any(special):
            units = zip(("cache_write_1h", "input_audio", "output_audio"), special[:3], strict=True)
            parts = {unit: count for unit, count in units if count}
            if any(vars(prices).get(f"{unit}_mtok") is None for unit in parts):
                return None
            # Where the list gives images no rate of their own, they have the ordinary one.
            images = {"input_image": special.image_input, "output_image": special.image_output}
            parts |= {unit: n for unit, n in images.items() if vars(prices).get(f"{unit}_mtok")}
            return float(_asked(prices, counts, **{f"{u}_tokens": n for u, n in parts.items()}))
        if id(prices) not in _linear_prices:
            _linear_prices[id(prices)] = _LinearPrice(prices)
        return _linear_prices[id(prices)].cost(counts)
    except ValueError:  # counts that contradict each other, such as more cached than input
        return None


def of_hosted_tool(
    tools: Iterable[str | None], models: Iterable[str | None], provider: str | None, at_ns: int
) -> float | None:
    unit = next((_HOSTED_TOOLS[tool] for tool in tools if tool in _HOSTED_TOOLS), None)
    prices = _prices(models, provider, at_ns)
    thousand = vars(prices).get(unit) if prices and unit else None
    return float(thousand / 1000) if isinstance(thousand, Decimal) else None


def _prices(models: Iterable[str | None], provider: str | None, at_ns: int) -> ModelPrice | None:
    for model in filter(None, models):
        if (listed := _model(model, provider)) is not None:
            if isinstance(listed.prices, list):  # they depend on the date or the hour
                return listed.get_prices(datetime.fromtimestamp(at_ns / 1e9, timezone.utc))
            return listed.prices
    return None


class _LinearPrice:
    """A model's prices, cached as a linear function of the token counts for each tier.

    The library takes longer to price a call than a fold takes to store it.
    """

    def __init__(self, prices: ModelPrice) -> None:
        self._prices = prices
        tiers = (tier for price in vars(prices).values() for tier in getattr(price, "tiers", ()))
        self._thresholds = sorted({tier.start for tier in tiers})
        self._lines: dict[int, tuple[float, list[float]]] = {}

    def cost(self, counts: Counts) -> float:
        if counts[2] + counts[3] > counts[0]:
            return float(_asked(self._prices, counts))
        tier = bisect_left(self._thresholds, counts[0])
        if tier not in self._lines:
            self._lines[tier] = self._line(self._thresholds[tier - 1] + 1 if tier else 1)
        fixed, rates = self._lines[tier]
        return round(fixed + sum(map(mul, counts, rates)), 12)

    def _line(self, least: int) -> tuple[float, list[float]]:
        base = _asked(self._prices, (least, 0, 0, 0))
        one_more = ((least + 1, 0, 0, 0), (least, 1, 0, 0), (least, 0, 1, 0), (least, 0, 0, 1))
        rates = [_asked(self._prices, counts) - base for counts in one_more]
        return float(base - least * rates[0]), [float(rate) for rate in rates]


def _asked(prices: ModelPrice, counts: Counts, **more: int) -> Decimal:
    from genai_prices import Usage

    usage = Usage(
        input_tokens=counts[0],
        output_tokens=counts[1],
        cache_read_tokens=counts[2],
        cache_write_tokens=counts[3],
        **more,
    )
    return prices.calc_price(usage)["total_price"]


_linear_prices: dict[
    int, _LinearPrice
] = {}  # by id, as prices cannot be hashed; a tariff keeps them alive


@lru_cache(maxsize=1024)
def _model(model: str, provider: str | None) -> ModelInfo | None:
    """Find a model in its own provider's list: deepseek-r1 on Ollama is not DeepSeek's price."""
    try:
        from genai_prices.data_snapshot import get_snapshot
    except ImportError:
        return None

    prefix, slash, rest = model.partition("/")
    if provider and provider.lower() != "litellm":
        readings = [(provider, model), (provider, rest or model)]
    else:
        readings = [(prefix, rest)] if slash and prefix != "models" else [("", rest or model)]
        if readings[0][1].startswith("text-embedding-"):  # which the list gives to no one provider
            readings += [("openai", readings[0][1]), ("google", readings[0][1])]
    for seller, name in readings:
        seller_id = _LISTED_AS.get(seller.lower(), seller) or None
        try:
            return get_snapshot().find_provider_model(name, None, seller_id, None)[1]
        except LookupError:
            continue
    return None
