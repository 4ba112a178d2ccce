"""Names cases without secrets, since the names go into reports, baselines and file names."""

from __future__ import annotations

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from dotenv import dotenv_values

from crewtrace import redaction
from crewtrace.redaction import known
from crewtrace.redaction.marks import MARKS, masked, stable_mark
from crewtrace.suites.suite import tidy_name
from crewtrace.yaml_file import normalise_key

_LONGEST_FROM_INPUTS = 60
_KEPT = 50  # characters of a longer one
_WORDS = re.compile(r"[a-z]+(?:[ _-][a-z]+)*")


class CaseName(NamedTuple):
    raw: str  # with its secrets: only to tell cases apart, and to find what refers to them
    safe: str


def typed(name: str, inputs: Mapping[str, Any], secrets: Iterable[str] = ()) -> CaseName:
    """Take out of a name its own secrets, those given, and any that the inputs hold."""
    return CaseName(tidy_name(name), _settled(_without(name, [*secrets_of(inputs), *secrets])))


def from_inputs(inputs: Mapping[str, Any], secrets: Iterable[str] = ()) -> CaseName:
    """Name a case so that, unlike its row's number, the name survives a sort of the file."""
    keys = sorted(inputs, key=normalise_key)
    secrets = [*secrets_of(inputs), *secrets]
    raw = _shortened([str(inputs[key]) for key in keys])
    # Redacted before the cut, which could leave a part of a secret that nothing recognises.
    safe = _shortened([_without(str(_redacted(key, inputs[key])), secrets) for key in keys])
    return CaseName(tidy_name(raw), _settled(safe))


def shortened(name: CaseName) -> CaseName:
    """Cut a name that is really a description. Its secrets are out already, so none is split."""
    return CaseName(name.raw, _settled(_shortened([name.safe])))


def distinct(names: Sequence[CaseName]) -> list[str]:
    """Give the safe names, with a number on those that differed only in a secret.

    A digest of a short secret would let it be guessed, so the number is only a place in a shuffle.
    """
    alike = defaultdict(list)
    for name in names:
        alike[name.safe].append(name.raw)
    taken, numbered = set(alike), {}
    for safe, twins in alike.items():
        if len(twins) == 1:
            continue
        seed = _digest("\n".join(sorted(twins)))
        shuffled = sorted({*twins} - {safe}, key=lambda raw: _digest(seed + raw))
        for number, raw in enumerate(shuffled, start=1):
            # With the count, a new twin renames them all, and none takes over another's baseline.
            suffix = f" ({number} of {len(twins)})"
            candidate = _settled(safe + suffix)
            while candidate in taken:
                candidate += suffix
            taken.add(candidate)
            numbered[raw] = candidate
    return [numbered.get(name.raw, name.safe) for name in names]


def dotenv_secrets(folder: Path) -> list[str]:
    """Give the secrets that CrewAI will load from `.env`, after the cases have been named."""
    secrets: list[str] = []
    for path in {Path(".env").absolute(), (folder / ".env").absolute()}:
        with suppress(OSError, UnicodeError):
            variables = dotenv_values(path) if path.is_file() else {}
            secrets += known.in_variables({key: value or "" for key, value in variables.items()})
    return list(filter(known.is_distinctive, secrets))


def _field(key: str, value: object) -> str:
    """Spell an input as JSON. A heading such as `API Key` is read as `api_key`."""
    return json.dumps({"_".join(key.split()): value}, ensure_ascii=False, default=str)


def _redacted(key: str, value: object) -> object:
    field = _field(key, value)
    clean = redaction.redact_case(field)
    return value if clean == field else next(iter(json.loads(clean).values()))


def secrets_of(inputs: Mapping[str, Any]) -> list[str]:
    """Give the inputs' secrets, less those such as "wrong" that a name may hold by chance."""
    found = (s for key in inputs for s in redaction.secrets_in(_field(str(key), inputs[key])))
    return [each for each in found if len(each) >= (16 if _WORDS.fullmatch(each) else 6)]


def _without(text: str, secrets: Sequence[str]) -> str:
    text = redaction.redact_case(text)
    spans = (m.span() for s in secrets if s in text for m in re.finditer(re.escape(s), text))
    return masked(text, spans, stable_mark)


def _shortened(values: Sequence[str]) -> str:
    words = " ".join(", ".join(values).split())
    if len(words) <= _LONGEST_FROM_INPUTS:
        return words
    end = next((m.end() for m in MARKS.finditer(words) if m.start() < _KEPT < m.end()), _KEPT)
    return f"{words[:end].strip()} {_digest(words)[:6]}"


def _settled(name: str) -> str:
    """Give the name as capture will store it, so that a case finds its runs."""
    return redaction.redact_case(tidy_name(name))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
