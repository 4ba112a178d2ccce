"""Proposes rules for one crew, one miner a family. None has to be right: the engine checks."""

from __future__ import annotations

from crewtrace.suggest.candidate import Candidate
from crewtrace.suggest.miners import branches, carried, limits, order, outputs, tools
from crewtrace.suggest.sample import Crew


def candidates(crew: Crew) -> list[Candidate]:
    miners = (order, tools, carried, branches, outputs, limits)
    return [candidate for miner in miners for candidate in miner.propose(crew)]
