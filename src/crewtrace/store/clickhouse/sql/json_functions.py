"""Translates DuckDB's JSON functions. See `terms.MARK` for how a JSON value is held."""

from __future__ import annotations

import re
from typing import NamedTuple

from crewtrace.store.clickhouse.sql.terms import (
    BOOL,
    FLOAT,
    INT,
    JSON,
    LIST,
    MARK,
    NULL,
    STRUCT,
    TEXT,
    TIME,
    Term,
    Untranslatable,
    as_kind,
    constant_text,
    let,
    quoted,
)

_STEP = re.compile(
    r'\[(?P<index>\d{1,9}|\*)]|\."(?P<quoted>(?:[^"\\]|\\[\\"])*)"|\.(?P<bare>[^."\[*][^.\[]*|\*)'
)
_MARK = quoted(MARK)
_MARKED = quoted(f'"{MARK}')
_AS_TEXT = (
    "multiIf(JSONType(x) = 'Null', NULL, JSONType(x) = 'String',"
    f" replaceOne(JSONExtractString(x), {_MARK}, ''),"
    f" {as_kind(Term('JSONExtractRaw(x)', JSON), TEXT)})"
)
_ITEMS = "JSONExtractArrayRaw(ifNull({}, ''))"
_MEMBERS = "JSONExtractKeysAndValuesRaw(ifNull({}, '')).2"


class _Step(NamedTuple):
    key: str | None = None  # of an object
    item: int | None = None  # of an array. A JSON pointer's number is either.
    every: str | None = None  # a wildcard: _ITEMS or _MEMBERS


def _steps(path: Term) -> list[_Step]:
    if isinstance(path.constant, int):
        return [_Step(item=path.constant)]
    text = constant_text(path)
    if text.startswith("/"):
        keys = (key.replace("~1", "/").replace("~0", "~") for key in text.split("/")[1:])
        return [_Step(k, int(k) if re.fullmatch(r"0|[1-9][0-9]{0,8}", k) else None) for k in keys]
    if not text.startswith("$"):
        if not re.fullmatch(r"[^\W\d][\w -]*", text):
            raise Untranslatable(f"the JSON path {text!r}, which does not begin with $ or /,")
        return [_Step(text)]
    steps, place = [], 1
    while place < len(text):
        if not (step := _STEP.match(text, place)):
            raise Untranslatable(f"the JSON path {text!r}")
        place = step.end()
        if "*" in (step["index"], step["bare"]):
            steps.append(_Step(every=_ITEMS if step["index"] else _MEMBERS))
        elif step["index"]:
            steps.append(_Step(item=int(step["index"])))
        else:
            steps.append(_Step(step["bare"] or re.sub(r"\\(.)", r"\1", step["quoted"])))
    return steps


def _down(value: str, step: _Step) -> str:
    """Take one step into JSON, to raw JSON or ''. A number must not count an object's members."""
    if step.item is None:
        return f"JSONExtractRaw({value}, {quoted(step.key or '')})"
    by_key = "''" if step.key is None else _down("x", _Step(step.key))
    return let(value, f"if(JSONType(x) = 'Array', JSONExtractRaw(x, {step.item + 1}), {by_key})")


def _follow(value: str, steps: list[_Step]) -> Term:
    if not steps:
        return Term(f"nullIf(JSONExtractRaw({value}), '')", JSON)
    for place, step in enumerate(steps):
        if step.every:
            items, rest = step.every.format(value), steps[place + 1 :]
            if not rest:
                return Term(items, JSON + LIST)
            below = _follow("x", rest)
            found = f"arrayMap(x -> {below.sql}, {items})"
            if below.is_list:
                return Term(f"arrayFlatten({found})", JSON + LIST)
            return Term(f"arrayFilter(x -> isNotNull(x), {found})", JSON + LIST)
        value = _down(value, step)
    return Term(f"nullIf({value}, '')", JSON)


def json_extract(value: Term, path: Term) -> Term:
    whole, absent = as_kind(value, JSON), f"isNull({value.sql})"
    if isinstance(path.constant, tuple):
        parts = [_follow("x", _steps(each)) for each in path.constant]
        if any(part.is_list for part in parts):
            raise Untranslatable("a wildcard in a list of JSON paths")
        return Term(let(whole, f"[{', '.join(part.sql for part in parts)}]"), JSON + LIST, absent)
    found = _follow(whole, _steps(path))
    return Term(found.sql, found.kind, absent if found.is_list else None)


def json_extract_string(value: Term, path: Term) -> Term:
    found = value if path.constant == "$" and value.kind == JSON else json_extract(value, path)
    if found.is_list:
        return Term(f"arrayMap(x -> {_AS_TEXT}, {found.sql})", TEXT + LIST, found.absent)
    return Term(let(found.sql, _AS_TEXT), TEXT)


def _at(value: Term, path: Term | None) -> str:
    found = value if path is None else json_extract(value, path)
    return as_kind(found, JSON)


def json_exists(value: Term, path: Term) -> Term:
    return Term(f"if(isNull({value.sql}), NULL, isNotNull({_at(value, path)}))", BOOL)


def json_valid(value: Term) -> Term:
    return Term(f"isValidJSON({as_kind(value, JSON)})", BOOL)


def valid(value: Term) -> Term:
    """Convert text to JSON, or fail as DuckDB does. ClickHouse would silently find nothing."""
    if value.kind != TEXT:
        return value
    check = f"throwIf(ifNull(NOT isValidJSON(x), 0), {quoted('Malformed JSON')})"
    return Term(let(as_kind(value, JSON), f"if({check}, NULL, x)"), JSON)


def json_type(value: Term, path: Term | None = None) -> Term:
    names = (
        "transform(toString(JSONType(x)), ['Object', 'Array', 'String', 'Double', 'Bool', 'Null'],"
        " ['OBJECT', 'ARRAY', 'VARCHAR', 'DOUBLE', 'BOOLEAN', 'NULL'],"
        f" if(position(x, {quoted('-')}) > 0, 'BIGINT', 'UBIGINT'))"
    )
    is_marked = f"match(x, concat({quoted(r'^[[:space:]]*')}, {_MARKED}))"
    return Term(
        let(_at(value, path), f"multiIf(isNull(x), NULL, {is_marked}, 'DOUBLE', {names})"), TEXT
    )


def json_keys(value: Term, path: Term | None = None) -> Term:
    found = _at(value, path)
    return Term(f"JSONExtractKeys(ifNull({found}, ''))", TEXT + LIST, f"isNull({found})")


def json_array_length(value: Term, path: Term | None = None) -> Term:
    length = "toInt64(JSONLength(x)) * (JSONType(x) = 'Array')"
    return Term(let(_at(value, path), length), INT)


def to_json(value: Term) -> Term:
    if value.kind in (JSON, STRUCT):
        return Term(value.sql, JSON)
    if value.is_list:
        item = to_json(Term("x", value.item_kind)).sql
        items = f"arrayStringConcat(arrayMap(x -> ifNull({item}, 'null'), {value.sql}), ',')"
        return Term(f"if({value.absent or 0}, NULL, concat('[', {items}, ']'))", JSON)
    if value.kind == FLOAT:
        return Term(as_kind(spelt(value), JSON), JSON)
    if value.kind in (INT, BOOL, NULL):
        return Term(spelt(value).sql, JSON)
    return Term(f"nullIf(toJSONString({spelt(value).sql}), 'null')", JSON)


def struct(fields: dict[str, Term]) -> Term:
    members = (
        f"toJSONString({quoted(name)}), ':', ifNull({to_json(term).sql}, 'null')"
        for name, term in fields.items()
    )
    between = ", ',', "
    return Term(f"concat('{{', {between.join(members)}, '}}')", STRUCT)


def spelt(value: Term) -> Term:
    """Translate CAST AS VARCHAR."""
    if value.kind == INT:
        return Term(f"toString({value.sql})", TEXT)
    if value.kind == BOOL:
        return Term(f"['false', 'true'][1 + toUInt8({value.sql})]", TEXT)
    if value.kind == TIME:
        zeros = quoted(r"\.?0*$")
        return Term(f"replaceRegexpOne(toString({value.sql}), {zeros}, '')", TEXT)
    if value.kind == FLOAT:
        return Term(let(value.sql, _FLOAT_TEXT), TEXT)
    return Term(as_kind(value, TEXT), TEXT, constant=value.constant)


# DuckDB writes 7.0, and turns to exponents sooner than ClickHouse: 1e-05 and 1e+16.
_DIGITS = f"replaceRegexpAll(toString(abs(x)), {quoted(r'e.*|[.]')}, '')"
_SIGNIFICANT = f"replaceRegexpAll({_DIGITS}, '^0+|0+$', '')"
_POWER = (
    "multiIf(position(toString(x), 'e') > 0, toInt64OrZero(extract(toString(x), 'e(.*)')),"
    " abs(x) < 1, -1 - toInt64(length(extract(toString(x), '[.](0*)'))),"
    " toInt64(length(toString(abs(x)))) - 1)"
)
_FLOAT_TEXT = (
    "if(x = 0 OR NOT isFinite(x) OR (abs(x) >= 1e-4 AND abs(x) < 1e16),"
    " concat(toString(x), if(isFinite(x) AND x = floor(x), '.0', '')),"
    f" concat(if(x < 0, '-', ''), replaceRegexpOne({_SIGNIFICANT}, '^(.)(.+)', '\\\\1.\\\\2'),"
    f" if(abs(x) < 1, 'e-', 'e+'), if(abs({_POWER}) < 10, '0', ''), toString(abs({_POWER}))))"
)
