"""Translates each scalar function that may be used, by its DuckDB name."""

from __future__ import annotations

from collections.abc import Callable

from crewtrace.store.clickhouse.sql import json_functions as json
from crewtrace.store.clickhouse.sql.terms import (
    BOOL,
    FLOAT,
    INT,
    JSON,
    LIST,
    TEXT,
    TIME,
    Term,
    Untranslatable,
    alike,
    as_kind,
    constant_text,
    let,
    number,
    quoted,
    texts,
)

Function = Callable[..., Term]
_SPACES = r"\p{Zs}"
_DIGITS = r"\d+(?:_\d+)*"
_NUMBER = (
    rf"^[\s\v]*(?:\+|(-))?((?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][+-]?{_DIGITS})?"
    r"|(?i:nan|inf(?:inity)?))[\s\v]*$|^(?s:.*)$"
)
_UNITS = ("second", "minute", "hour", "day", "week", "month", "quarter", "year")


def _plain(template: str, kind: str, *kinds: str) -> Function:
    def function(*terms: Term) -> Term:
        if len(terms) != len(kinds):
            raise TypeError
        return Term(template.format(*map(as_kind, terms, kinds)), kind)

    return function


def cast(value: Term, kind: str, *, lenient: bool) -> Term:
    if kind == TEXT:
        return json.spelt(value)
    if value.kind == JSON != kind:
        value = json.json_extract_string(value, Term("", TEXT, constant="$"))
    if kind == JSON and value.kind == TEXT and lenient:
        return Term(let(as_kind(value, JSON), "if(isValidJSON(x), x, NULL)"), JSON)
    if value.kind == TEXT and kind in (INT, FLOAT, BOOL):
        read = _read(Term("x", TEXT), kind)
        if not lenient:
            failure = quoted(f"Could not convert text to {kind}. TRY_CAST gives NULL instead")
            read = f"if(throwIf(isNotNull(x) AND isNull({read}), {failure}), NULL, {read})"
        return Term(let(value.sql, read), kind)
    if (value.kind, kind) == (FLOAT, INT):
        return Term(f"accurateCastOrNull(round({value.sql}), 'Int64')", INT)
    if kind == BOOL and value.kind in (INT, FLOAT):
        return Term(f"({value.sql} != 0)", BOOL)
    return Term(as_kind(number(value) if value.kind == BOOL != kind else value, kind), kind)


def _read(text: Term, kind: str) -> str:
    if kind == BOOL:
        true, false = "'true', 't', 'yes', 'y', '1'", "'false', 'f', 'no', 'n', '0'"
        word = f"lower({text.sql})"
        return f"multiIf({word} IN ({true}), 1, {word} IN ({false}), 0, NULL)"
    kept = quoted(r"\1\2")
    digits = f"replaceAll(replaceRegexpOne({text.sql}, {quoted(_NUMBER)}, {kept}), '_', '')"
    real = Term(f"toFloat64OrNull({digits})", FLOAT)
    if kind == FLOAT:
        return real.sql
    return f"ifNull(toInt64OrNull({digits}), accurateCastOrNull({_round(real).sql}, 'Int64'))"


def _round(value: Term, places: Term | None = None) -> Term:
    """Round halves away from zero, where ClickHouse would go to the even number."""
    if places is not None and not isinstance(places.constant, int):
        raise Untranslatable("rounding to a number of places that is negative or not a constant")
    if number(value).kind == INT:
        return value
    scale = f"1e{places.constant if places else 0}"
    scaled = f"abs(x) * {scale}"
    whole = f"floor({scaled}) + ({scaled} - floor({scaled}) >= 0.5)"
    return Term(let(value.sql, f"if(isFinite({scaled}), sign(x) * ({whole}) / {scale}, x)"), FLOAT)


def _coalesce(*terms: Term) -> Term:
    values, kind = alike(terms)
    if kind.endswith(LIST):
        return Term(f"arrayFirst(x -> notEmpty(x), [{', '.join(values)}])", kind)
    return Term(f"coalesce({', '.join(values)})", kind)


def _over_alike(name: str) -> Function:
    def function(*terms: Term) -> Term:
        values, kind = alike(terms)
        if kind.endswith(LIST):
            raise TypeError
        return Term(f"{name}({', '.join(values)})", kind)

    return function


def _length(value: Term) -> Term:
    if value.is_list:
        return Term(f"if({value.absent or 0}, NULL, toInt64(length({value.sql})))", INT)
    return Term(f"toInt64(lengthUTF8({as_kind(value, TEXT)}))", INT)


def _substring(text: Term, start: Term, length: Term | None = None) -> Term:
    """Translate substr, for a start from 1: only there do the engines agree."""
    first = as_kind(start, INT)
    size = "1000000000" if length is None else as_kind(length, INT)
    message = quoted("substr needs a start from 1 and a length from 0")
    checked = f"{first} + throwIf(ifNull({first} < 1 OR {size} < 0, 0), {message})"
    return Term(f"substringUTF8({as_kind(text, TEXT)}, ifNull({checked}, NULL), {size})", TEXT)


def _trim(*sides: str) -> Function:
    def function(text: Term, characters: Term | None = None) -> Term:
        listed = _SPACES
        if characters is not None:
            listed = "".join(rf"\x{{{ord(each):x}}}" for each in constant_text(characters))
        pattern = "|".join(side.format(f"[{listed}]+") for side in sides)
        return Term(f"replaceRegexpAll({as_kind(text, TEXT)}, {quoted(pattern)}, '')", TEXT)

    return function


def _pattern(pattern: Term, options: Term | None = None, shape: str = "{}") -> str:
    """Translate a regular expression. ClickHouse's dot matches a line break unless told not to."""
    letters = set("" if options is None else constant_text(options)) - {"g"}
    if letters - {"i", "s"}:
        raise Untranslatable(f"the pattern option {min(letters - {'i', 's'})}")
    flags = f"(?{''.join(sorted(letters))}{'' if 's' in letters else '-s'})"
    if isinstance(pattern.constant, str):
        return quoted(flags + shape.format(pattern.constant))
    before, after = shape.split("{}")
    return f"concat({quoted(flags + before)}, {as_kind(pattern, TEXT)}, {quoted(after)})"


def _matches(shape: str) -> Function:
    return lambda text, pattern, options=None: Term(
        f"match({as_kind(text, TEXT)}, {_pattern(pattern, options, shape)})", BOOL
    )


def _regexp_replace(text: Term, pattern: Term, by: Term, options: Term | None = None) -> Term:
    how = "All" if options and "g" in constant_text(options) else "One"
    subject, replacement = texts(text, by)
    return Term(f"replaceRegexp{how}({subject}, {_pattern(pattern, options)}, {replacement})", TEXT)


def _regexp_extract(text: Term, pattern: Term, group: Term | None = None) -> Term:
    index = as_kind(group, INT) if group else "0"
    return Term(f"regexpExtract({as_kind(text, TEXT)}, {_pattern(pattern)}, {index})", TEXT)


def _pieces(template: str, text: Term, how: str) -> Term:
    pieces = template.format(text="ifNull(x, '')", how=how)
    listed = let(as_kind(text, TEXT), f"if(isNull(x), [], {pieces})")
    return Term(listed, TEXT + LIST, f"isNull({text.sql})")


def _separator(term: Term) -> Term:
    if not constant_text(term):
        raise Untranslatable("an empty separator")
    return term


def _character(code: Term) -> Term:
    if not isinstance(code.constant, int) or code.constant > 0x10FFFF:
        raise Untranslatable("chr of anything but a code point")
    return Term(quoted(chr(code.constant)), TEXT, constant=chr(code.constant))


def _concat_ws(separator: Term, *terms: Term) -> Term:
    parts = ", ".join(json.spelt(term).sql for term in terms)
    return Term(f"arrayStringConcat([{parts}], {quoted(constant_text(separator))})", TEXT)


def list_value(*terms: Term) -> Term:
    values, kind = alike(terms)
    return Term(f"[{', '.join(values)}]", kind + LIST, constant=terms)


def _list_position(items: Term, wanted: Term) -> Term:
    place = f"nullIf(toInt64(indexOf({items.sql}, {as_kind(wanted, items.item_kind)})), 0)"
    return Term(place, INT)


def _range(first: Term, stop: Term) -> Term:
    start, end = as_kind(first, INT), as_kind(stop, INT)
    numbers = f"range(toInt64(ifNull({start}, 0)), toInt64(ifNull({end} + 0 * {start}, 0)))"
    return Term(numbers, INT + LIST, f"isNull({start} + {end})")


def date_trunc(unit: Term, moment: Term) -> Term:
    if (name := constant_text(unit).lower()) not in _UNITS:
        raise Untranslatable(f"date_trunc to a {name}")
    return Term(f"toDateTime64(dateTrunc('{name}', {as_kind(moment, TIME)}), 6, 'UTC')", TIME)


# ClickHouse changes case by context and by whole letters, and DuckDB code point by code point.
_LOWER = f"lowerUTF8(translateUTF8({{}}, {quoted('İΣ')}, {quoted('iσ')}))"  # noqa: RUF001
_UPPER = f"upperUTF8(translateUTF8({{}}, {quoted('ß')}, {quoted('ẞ')}))"

SCALARS: dict[str, Function] = {
    "abs": lambda value: Term(
        f"abs({value.sql})" if value.kind == FLOAT else f"toInt64(abs({as_kind(value, INT)}))",
        number(value).kind,
    ),
    "ceil": _plain("ceil({})", FLOAT, FLOAT),
    "chr": _character,
    "coalesce": _coalesce,
    "concat": lambda *terms: _concat_ws(Term("", TEXT, constant=""), *terms),
    "concat_ws": _concat_ws,
    "contains": _plain("(position({}, {}) > 0)", BOOL, TEXT, TEXT),
    "date_trunc": date_trunc,
    "ends_with": _plain("endsWith({}, {})", BOOL, TEXT, TEXT),
    "epoch": _plain("(toUnixTimestamp64Micro({}) / 1e6)", FLOAT, TIME),
    "epoch_ms": _plain("toUnixTimestamp64Milli({})", INT, TIME),
    "epoch_ns": _plain("(toUnixTimestamp64Micro({}) * 1000)", INT, TIME),
    "epoch_us": _plain("toUnixTimestamp64Micro({})", INT, TIME),
    "floor": _plain("floor({})", FLOAT, FLOAT),
    "greatest": _over_alike("greatest"),
    "ifnull": _coalesce,
    "isfinite": _plain("isFinite({})", BOOL, FLOAT),
    "json_array_length": json.json_array_length,
    "json_exists": json.json_exists,
    "json_extract": json.json_extract,
    "json_extract_string": json.json_extract_string,
    "json_keys": json.json_keys,
    "json_type": json.json_type,
    "json_valid": json.json_valid,
    "least": _over_alike("least"),
    "left": _plain("leftUTF8({}, {})", TEXT, TEXT, INT),
    "len": _length,
    "length": _length,
    "lower": _plain(_LOWER, TEXT, TEXT),
    "ltrim": _trim("^{}"),
    "make_timestamp": _plain("fromUnixTimestamp64Micro(toInt64({}), 'UTC')", TIME, INT),
    "now": _plain("now64(6, 'UTC')", TIME),
    "nullif": _over_alike("nullIf"),
    "range": _range,
    "regexp_extract": _regexp_extract,
    "regexp_full_match": _matches("^(?:{})$"),
    "regexp_matches": _matches("{}"),
    "regexp_replace": _regexp_replace,
    "replace": _plain("replaceAll({}, {}, {})", TEXT, TEXT, TEXT, TEXT),
    "right": _plain("rightUTF8({}, {})", TEXT, TEXT, INT),
    "round": _round,
    "rtrim": _trim("{}$"),
    "starts_with": _plain("startsWith({}, {})", BOOL, TEXT, TEXT),
    "string_split": lambda text, separator: _pieces(
        "splitByString({how}, {text})", text, _separator(separator).sql
    ),
    "strlen": _plain("toInt64(length({}))", INT, TEXT),
    "strpos": _plain("toInt64(positionUTF8({}, {}))", INT, TEXT, TEXT),
    "substr": _substring,
    "substring": _substring,
    "to_json": json.to_json,
    "trim": _trim("^{}", "{}$"),
    "upper": _plain(_UPPER, TEXT, TEXT),
}

# These give DuckDB's answer only as crewtrace's own queries use them: for instance, with no
# pattern that matches nothing, and where an empty list will do for a NULL one.
OWN_SCALARS: dict[str, Function] = {
    "array_to_string": lambda items, separator: Term(
        f"arrayStringConcat({items.sql}, {quoted(constant_text(separator))})", TEXT
    ),
    "flatten": lambda lists: Term(f"arrayFlatten({lists.sql})", lists.item_kind),
    "list_any_value": lambda items: Term(
        f"arrayFirstOrNull(x -> isNotNull(x), {items.sql})", items.item_kind
    ),
    "list_distinct": lambda items: Term(f"arrayDistinct({items.sql})", items.kind, items.absent),
    "list_position": _list_position,
    "list_sort": lambda items: Term(
        f"arraySort({items.sql})", items.item_kind + LIST, items.absent
    ),
    "list_value": list_value,
    "nfc_normalize": _plain("normalizeUTF8NFC({})", TEXT, TEXT),
    "regexp_extract_all": lambda text, pattern: _pieces(
        "extractAll({text}, {how})", text, _pattern(_separator(pattern), shape="({})")
    ),
    "string_split_regex": lambda text, pattern: _pieces(
        "splitByRegexp({how}, {text})", text, _pattern(_separator(pattern))
    ),
}
