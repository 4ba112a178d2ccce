"""Writes and reads the YAML of cassettes, which holds only JSON's kinds of value."""

from __future__ import annotations

import io
import re
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.representer import SafeRepresenter
from ruamel.yaml.resolver import VersionedResolver

_TAG = "tag:yaml.org,2002:"
# Older cassettes are YAML 1.1, in which `1e3` and `0o7` are text. These forms are the ones
# that both versions read alike, and the only ones that are written.
_NOT_TEXT = [
    (f"{_TAG}null", re.compile(r"(null|~|)$")),
    (f"{_TAG}bool", re.compile(r"(true|false)$")),
    (f"{_TAG}int", re.compile(r"-?(0|[1-9][0-9]*)$")),
    (f"{_TAG}float", re.compile(r"(-?[0-9]+\.[0-9]+(e[-+][0-9]+)?|-?\.inf|\.nan)$")),
]


class _Resolver(VersionedResolver):
    @property
    def versioned_resolver(self) -> dict[None, Any]:
        return {None: _NOT_TEXT}


class _Representer(SafeRepresenter):
    def represent_str(self, data: str) -> ScalarNode:
        is_block = data.replace("\n", "").isprintable()
        style = "|" * ("\n" in data) if is_block else '"'
        return self.represent_scalar(f"{_TAG}str", data, style or None)

    def represent_float(self, data: float) -> ScalarNode:
        node = super().represent_float(data)
        node.value = re.sub(r"^(-?\d+)e", r"\1.0e", node.value)
        return node


_Representer.add_representer(str, _Representer.represent_str)
_Representer.add_representer(float, _Representer.represent_float)


def dump(document: Any) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer, yaml.default_flow_style = _Representer, False
    yaml.width = 2**30  # the library can change a text when it folds a line
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(document, text)
    return text.getvalue()


def load(text: bytes) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.Resolver = _Resolver
    return yaml.load(text)
