"""Translates literals, operators, CASE and CAST."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from sqlglot import exp

from crewtrace.store.clickhouse.sql import functions
from crewtrace.store.clickhouse.sql.json_functions import spelt
from crewtrace.store.clickhouse.sql.parser import Node, only, refusal
from crewtrace.store.clickhouse.sql.terms import (
    BOOL,
    FLOAT,
    INT,
    JSON,
    LIST,
    NULL,
    TEXT,
    TIME,
    Term,
    alike,
    as_kind,
    number,
    quoted,
    texts,
)

Translate = Callable[[Node], Term]

_COMPARISONS = {
    exp.EQ: "({} = {})",
    exp.NEQ: "({} != {})",
    exp.GT: "({} > {})",
    exp.GTE: "({} >= {})",
    exp.LT: "({} < {})",
    exp.LTE: "({} <= {})",
    exp.NullSafeEQ: "isNotDistinctFrom({}, {})",
    exp.NullSafeNEQ: "(NOT isNotDistinctFrom({}, {}))",
}
_WHOLE_ARITHMETIC = {
    exp.Add: "({} + {})",
    exp.Sub: "({} - {})",
    exp.Mul: "(toInt128({}) * {})",
    exp.IntDiv: "intDiv({}, nullIf({}, 0))",
    exp.Mod: "({} % nullIf({}, 0))",
}
_REAL_ARITHMETIC = {exp.Add: "+", exp.Sub: "-", exp.Mul: "*", exp.Div: "/"}
_KINDS = {
    "TEXT": TEXT,
    "VARCHAR": TEXT,
    "INT": INT,
    "BIGINT": INT,
    "DOUBLE": FLOAT,
    "BOOLEAN": BOOL,
    "JSON": JSON,
    "TIMESTAMP": TIME,
    "TIMESTAMPNTZ": TIME,
}
_UNITS = ("SECOND", "MINUTE", "HOUR", "DAY", "WEEK", "MONTH", "YEAR")


def applied(node: Node, term: Translate) -> Term:
    if (translation := _TRANSLATIONS.get(type(node))) is None:
        raise refusal(node)
    return translation(node, term)


def chain(node: Node) -> Iterator[Node]:
    """Give the operands of `a AND b AND c`, without recursion: a chain can be any length."""
    operands, kind = [], type(node)
    while type(node) is kind:
        operands.append(node.expression)
        node = node.this
    yield from reversed([*operands, node])


def _literal(node: Node, _: Translate) -> Term:
    if node.is_string:
        return Term(quoted(node.this), TEXT, constant=node.this)
    digits = node.this.replace("_", "")
    if not digits.isdecimal():
        return Term(repr(float(digits)), FLOAT)
    whole = int(digits)
    sql = str(whole) if whole < 2**31 else f"toInt{64 if whole < 2**63 else 128}('{whole}')"
    return Term(sql, INT, constant=whole)


def _connected(node: Node, term: Translate) -> Term:
    parts = (as_kind(term(each), BOOL) for each in chain(node))
    return Term("(" + f" {node.key.upper()} ".join(parts) + ")", BOOL)


def _comparable(node: Node, terms: list[Term]) -> list[str]:
    values, kind = alike(terms)
    if kind.endswith(LIST) or any(each.kind == JSON for each in terms):
        raise refusal(node)
    return values


def _compared(node: Node, term: Translate) -> Term:
    sides = _comparable(node, [term(node.this), term(node.expression)])
    return Term(_COMPARISONS[type(node)].format(*sides), BOOL)


def _between(node: Node, term: Translate) -> Term:
    only(node, "this", "low", "high")
    sides = _comparable(node, [term(node.args[part]) for part in ("this", "low", "high")])
    return Term("({} BETWEEN {} AND {})".format(*sides), BOOL)


def _among(node: Node, term: Translate) -> Term:
    only(node, "this", "expressions")
    items = [term(each) for each in node.expressions]
    value, *listed = _comparable(node, [term(node.this), *items])
    if all(isinstance(item.constant, str | int) for item in items):
        return Term(f"({value} IN ({', '.join(listed)}))", BOOL)
    return Term("(" + " OR ".join(f"{value} = {item}" for item in listed) + ")", BOOL)


def _is(node: Node, term: Translate) -> Term:
    only(node, "this", "expression", "negate")
    value, wanted = term(node.this), node.expression
    if isinstance(wanted, exp.Null):
        test = f"({value.absent or 0})" if value.is_list else f"isNull({value.sql})"
    elif isinstance(wanted, exp.Boolean):
        test = f"ifNull({as_kind(value, BOOL)} = {int(wanted.this)}, 0)"
    else:
        raise refusal(node)
    return Term(f"(NOT {test})" if node.args.get("negate") else test, BOOL)


def _like(node: Node, term: Translate) -> Term:
    only(node, "this", "expression", "negate")
    sides = [term(node.this), term(node.expression)]
    if isinstance(node, exp.ILike):
        sides = [functions.SCALARS["lower"](side) for side in sides]
    text, pattern = texts(*sides)
    # To DuckDB a backslash is a character like any other.
    test = "like({}, replaceAll({}, {}, {}))".format(text, pattern, quoted("\\"), quoted("\\\\"))
    return Term(f"(NOT {test})" if node.args.get("negate") else test, BOOL)


def _arithmetic(node: Node, term: Translate) -> Term:
    if isinstance(node.expression, exp.Interval) and isinstance(node, exp.Add | exp.Sub):
        sign, interval = _REAL_ARITHMETIC[type(node)], node.expression
        size, unit = interval.text("this"), interval.text("unit").upper().removesuffix("S")
        if not size.isdecimal() or unit not in _UNITS:
            raise refusal(interval)
        return Term(f"({as_kind(term(node.this), TIME)} {sign} INTERVAL {int(size)} {unit})", TIME)
    sides = number(term(node.this)), number(term(node.expression))
    if all(side.kind == INT for side in sides) and type(node) in _WHOLE_ARITHMETIC:
        return Term(_WHOLE_ARITHMETIC[type(node)].format(*(side.sql for side in sides)), INT)
    if type(node) not in _REAL_ARITHMETIC:
        raise refusal(node)
    left, right = (as_kind(side, FLOAT) for side in sides)
    return Term(f"({left} {_REAL_ARITHMETIC[type(node)]} {right})", FLOAT)


def _negative(node: Node, term: Translate) -> Term:
    value = number(term(node.this))
    return Term(f"negate({value.sql})", value.kind)


def _joined(node: Node, term: Translate) -> Term:
    parts = [spelt(term(each)) for each in chain(node)]
    if all(isinstance(part.constant, str) for part in parts):
        text = "".join(str(part.constant) for part in parts)
        return Term(quoted(text), TEXT, constant=text)
    return Term(f"concat({', '.join(part.sql for part in parts)})", TEXT)


def _case(node: Node, term: Translate) -> Term:
    is_if = isinstance(node, exp.If)
    branches = [node] if is_if else node.args["ifs"]
    otherwise = node.args.get("false" if is_if else "default") or exp.Null()
    tests = [term(branch.this) for branch in branches]
    if not is_if and node.this:
        subject = term(node.this)
        tests = [Term("({} = {})".format(*_comparable(node, [subject, t])), BOOL) for t in tests]
    values, kind = alike([*(term(branch.args["true"]) for branch in branches), term(otherwise)])
    if kind.endswith(LIST):
        raise refusal(node)
    pairs = (f"{as_kind(test, BOOL)}, {value}" for test, value in zip(tests, values, strict=False))
    return Term(f"multiIf({', '.join(pairs)}, {values[-1]})", kind)


def _cast(node: Node, term: Translate) -> Term:
    only(node, "this", "to", "safe", "requires_string")
    only(node.to, "this")
    value, name = term(node.this), node.to.this.name
    if name == "DATE":
        day = functions.date_trunc(Term("", TEXT, constant="day"), value)
        return Term(day.sql, TIME)
    if name not in _KINDS:
        raise refusal(node)
    return functions.cast(value, _KINDS[name], lenient=isinstance(node, exp.TryCast))


_TRANSLATIONS: dict[type, Callable[[Node, Translate], Term]] = {
    **dict.fromkeys(_COMPARISONS, _compared),
    **dict.fromkeys([*_WHOLE_ARITHMETIC, *_REAL_ARITHMETIC], _arithmetic),
    exp.And: _connected,
    exp.Between: _between,
    exp.Boolean: lambda node, _: Term(str(int(node.this)), BOOL),
    exp.Case: _case,
    exp.Cast: _cast,
    exp.CurrentTimestamp: lambda *_: functions.SCALARS["now"](),
    exp.DPipe: _joined,
    exp.If: _case,
    exp.ILike: _like,
    exp.In: _among,
    exp.Is: _is,
    exp.Like: _like,
    exp.Literal: _literal,
    exp.Neg: _negative,
    exp.Not: lambda node, term: Term(f"(NOT {as_kind(term(node.this), BOOL)})", BOOL),
    exp.Null: lambda *_: Term("NULL", NULL),
    exp.Or: _connected,
    exp.Paren: lambda node, term: term(node.this),
    exp.TryCast: _cast,
}
