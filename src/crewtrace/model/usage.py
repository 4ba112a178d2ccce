"""Defines the tokens that a provider bills for one request."""

from __future__ import annotations

from typing import NamedTuple

from crewtrace import conventions as names


class Usage(NamedTuple):
    """Token counts.

    Input includes both cache counts, and output includes reasoning. None is unknown.
    """

    input: int | None = None
    output: int | None = None
    cached: int | None = None
    cache_write: int | None = None
    reasoning: int | None = None
    # Parts of those that have prices of their own.
    hour_cache_write: int | None = None
    audio_input: int | None = None
    audio_output: int | None = None
    image_input: int | None = None
    image_output: int | None = None

    def attributes(self) -> dict[str, int | None]:
        if not self.input and not self.output:
            return {}  # no real call is empty: zeros are a gateway's way to say "not counted"
        counts = {
            names.INPUT_TOKENS: self.input,
            names.OUTPUT_TOKENS: self.output,
            names.CACHED_TOKENS: self.cached,
            names.CACHE_WRITE_TOKENS: self.cache_write,
            names.REASONING_TOKENS: self.reasoning,
            names.HOUR_CACHE_WRITE_TOKENS: self.hour_cache_write,
            names.AUDIO_INPUT_TOKENS: self.audio_input,
            names.AUDIO_OUTPUT_TOKENS: self.audio_output,
            names.IMAGE_INPUT_TOKENS: self.image_input,
            names.IMAGE_OUTPUT_TOKENS: self.image_output,
        }
        return names.with_old_names(counts)


def total_of(usages: list[Usage]) -> Usage:
    """Add up each count's known values. A count with none is None."""
    known = ([n for n in counts if n is not None] for counts in zip(*usages, strict=True))
    return Usage(*(sum(counts) if counts else None for counts in known))
