"""Prices from the list that genai-prices bundles."""

from __future__ import annotations

from bisect import bisect_left
from datetime import datetime, timezone
from decimal import Decimal
from functools import lru_cache
from operator import mul
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

Counts = tuple[int, int, int, int]  # input, output, cached and written to the cache

# Provider names in the GenAI conventions and LiteLLM that genai-prices spells differently.
_LISTED_AS = {
    "azure.ai.inference": "azure",
    "azure.ai.openai": "azure",
    "azure_ai": "azure",
    "x_ai": "x-ai",
    "together_ai": "together",
    "fireworks_ai": "fireworks",
}


def list_price(
    model: str, asked_for: str | None, provider: str | None, counts: Counts, at_ns: int
) -> float | None:
    listed = _model(model, provider) or _model(asked_for or model, provider)
    if listed is None:
        return None
    try:
        prices = listed.prices
        if isinstance(prices, list):  # they depend on the date or the hour
            prices = listed.get_prices(datetime.fromtimestamp(at_ns / 1e9, timezone.utc))
        if id(prices) not in _tariffs:
            _tariffs[id(prices)] = _Tariff(prices)
        return _tariffs[id(prices)].cost(counts)
    except ValueError:  # counts that contradict each other, such as more cached than input
        return None


class _Tariff:
    """The library takes longer to price a call than a fold takes to store it. Within a tier a
    price is linear in the counts, so the library is asked a few times and the line is kept."""

    def __init__(self, prices: ModelPrice) -> None:
        self._prices = prices
        tiers = (tier for price in vars(prices).values() for tier in getattr(price, "tiers", ()))
        self._thresholds = sorted({tier.start for tier in tiers})
        self._lines: dict[int, tuple[float, list[float]]] = {}

    def cost(self, counts: Counts) -> float:
        if counts[2] + counts[3] > counts[0]:
            return float(self._asked(counts))
        tier = bisect_left(self._thresholds, counts[0])
        if tier not in self._lines:
            self._lines[tier] = self._line(self._thresholds[tier - 1] + 1 if tier else 1)
        fixed, rates = self._lines[tier]
        return round(fixed + sum(map(mul, counts, rates)), 12)

    def _line(self, least: int) -> tuple[float, list[float]]:
        base = self._asked((least, 0, 0, 0))
        one_more = ((least + 1, 0, 0, 0), (least, 1, 0, 0), (least, 0, 1, 0), (least, 0, 0, 1))
        rates = [self._asked(counts) - base for counts in one_more]
        return float(base - least * rates[0]), [float(rate) for rate in rates]

    def _asked(self, counts: Counts) -> Decimal:
        from genai_prices import Usage

        usage = Usage(
            input_tokens=counts[0],
            output_tokens=counts[1],
            cache_read_tokens=counts[2],
            cache_write_tokens=counts[3],
        )
        return self._prices.calc_price(usage)["total_price"]


_tariffs: dict[int, _Tariff] = {}  # by id, as prices cannot be hashed; a tariff keeps them alive


@lru_cache(maxsize=1024)
def _model(model: str, provider: str | None) -> ModelInfo | None:
    """Never borrows another provider's price: deepseek-r1 on Ollama does not cost DeepSeek's."""
    try:
        from genai_prices.data_snapshot import get_snapshot
    except ImportError:
        return None

    prefix, slash, rest = model.partition("/")
    if provider and provider.lower() != "litellm":
        readings = [(provider, model), (provider, rest or model)]
    else:
        readings = [(prefix, rest)] if slash and prefix != "models" else [("", rest or model)]
    for seller, name in readings:
        seller_id = _LISTED_AS.get(seller.lower(), seller) or None
        try:
            return get_snapshot().find_provider_model(name, None, seller_id, None)[1]
        except LookupError:
            continue
    return None
