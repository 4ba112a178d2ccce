"""Packs nested records as JSON in which equal values appear once. assets/unpack.js reads it."""

from __future__ import annotations

import json
from collections.abc import Hashable

from markupsafe import Markup

from crewtrace.report.html.page import visible

_LIST = -1


def packed(root: Hashable) -> Markup:
    """Pack strings, whole numbers, None, tuples and named tuples, for a <script> element.

    The result is a table whose last item is the root. A tuple is a list of places in the table,
    after the place of its field names, or after -1 if it has none.
    """
    table: list[object] = []
    places: dict[tuple[type, Hashable], int] = {}

    def place(value: Hashable) -> int:
        key = (type(value), value)
        if (known := places.get(key)) is not None:
            return known
        if isinstance(value, tuple):
            fields = getattr(value, "_fields", None)
            table.append([place(fields) if fields else _LIST, *map(place, value)])
        else:
            table.append(visible(value))
        places[key] = len(table) - 1
        return len(table) - 1

    place(root)
    text = json.dumps(table, ensure_ascii=False, separators=(",", ":"))
    return Markup(text.replace("<", "\\u003c"))  # so that no text can end the element
