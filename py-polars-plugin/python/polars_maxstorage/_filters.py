"""Transcribing Polars filters into the core's predicate tree, which decides what to push.

Expressions are read as untyped JSON. Whatever is not recognised is `"Unknown"`, and stays local.
"""

from __future__ import annotations

import io
import json
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property, reduce
from typing import Any

import polars as pl

_DEEPEST_FILTER = 32
# Each failure of a test halves a part of the partition list, so this finds dozens of odd values.
_MOST_FAILURES = 500
_UNKNOWN = "Unknown"
_NANOS_PER = {"ns": 1, "us": 10**3, "ms": 10**6}
_NANOS_PER_DAY = 86_400 * 10**9
_MIRRORED = {"Eq": "Eq", "NotEq": "NotEq", "Lt": "Gt", "LtEq": "GtEq", "Gt": "Lt", "GtEq": "LtEq"}
_BETWEEN = {
    "Both": ("GtEq", "LtEq"),
    "Left": ("GtEq", "Lt"),
    "Right": ("Gt", "LtEq"),
    "None": ("Gt", "Lt"),
}
# The nodes whose value may differ between rows or between runs.
_VARYING = ("Column", "AnonymousFunction", "FfiPlugin", "Random")
_JUNCTIONS = {"And": "And", "LogicalAnd": "And", "Or": "Or", "LogicalOr": "Or"}


class Filter:
    """An expression, and its JSON form if it has one."""

    def __init__(self, expr: pl.Expr, node: Any = None) -> None:
        self.expr = expr
        if node is not None:
            self.node = node

    @cached_property
    def node(self) -> Any:
        try:
            return json.loads(self.expr.meta.serialize(format="json"))
        except (pl.exceptions.PolarsError, RecursionError):  # A UDF, for one.
            return {}

    @property
    def columns(self) -> list[str]:
        return self.expr.meta.root_names()

    def operands(self, junction: str) -> list[Filter]:
        """The leaves of a chain of `And`s or of `Or`s."""
        found, pending = [], [self]
        while pending:
            part = pending.pop()
            if _junction(part.node) == junction:
                right, left = part.expr.meta.pop()
                binary = part.node["BinaryExpr"]
                pending += [Filter(right, binary["right"]), Filter(left, binary["left"])]
            else:
                found.append(part)
        return found

    def restricted_to(self, columns: Collection[str], depth: int = 0) -> pl.Expr | None:
        """A test of `columns` alone that this filter implies."""
        names = self.columns
        if not any(name in columns for name in names):
            return None
        if all(name in columns for name in names):
            return self.expr
        junction = _junction(self.node)
        if junction is None or depth > _DEEPEST_FILTER:
            return None
        tests = [part.restricted_to(columns, depth + 1) for part in self.operands(junction)]
        known = [test for test in tests if test is not None]
        if junction == "And":
            return reduce(pl.Expr.and_, known) if known else None
        return reduce(pl.Expr.or_, known) if len(known) == len(tests) else None


def conjuncts(exprs: Iterable[pl.Expr]) -> list[Filter]:
    """The operands of the filters' `And`s, without the hints of `top_k`, which cannot be run."""
    parts = [part for expr in exprs for part in Filter(expr).operands("And")]
    return [part for part in parts if "Display" not in part.node]


def predicate(filters: Sequence[Filter]) -> Any:
    """The predicate tree for all of `filters`, as data that `json.dumps` takes."""
    return {"And": [_predicate(part.node, 0) for part in filters]}


def prune(
    partitions: pl.DataFrame,
    tests: Sequence[pl.Expr],
    cast: Callable[[pl.DataFrame], pl.DataFrame] = lambda values: values,
) -> list[bool]:
    """For each row of `partitions`, whether it may pass all `tests` once it has been `cast`."""
    rows = pl.int_range(partitions.height, eager=True)
    for test in tests:
        tested = partitions[rows, list(set(test.meta.root_names()))]
        rows = rows.filter(_may_pass(tested, test, cast))
    kept = set(rows)
    return [row in kept for row in range(partitions.height)]


def _may_pass(
    values: pl.DataFrame, test: pl.Expr, cast: Callable[[pl.DataFrame], pl.DataFrame]
) -> pl.Series:
    """A value that the test fails on is kept: if its partition has rows, the query will fail."""
    outcomes, pending, failures = [], [values], 0
    while pending:
        part = pending.pop()
        try:
            outcomes.append(cast(part).with_columns(test.alias(part.columns[0])).to_series())
        except Exception:
            failures += 1
            if part.height > 1 and failures < _MOST_FAILURES:
                pending += [part[part.height // 2 :], part[: part.height // 2]]
            else:
                outcomes.append(pl.repeat(True, part.height, eager=True))
    return pl.concat(outcome.cast(pl.Boolean) for outcome in outcomes)


class _NotUnderstoodError(Exception):
    pass


def _junction(node: Any) -> str | None:
    binary = node.get("BinaryExpr") if isinstance(node, dict) else None
    return _JUNCTIONS.get(binary["op"]) if binary else None


def _predicate(node: Any, depth: int) -> Any:
    if depth > _DEEPEST_FILTER:
        return _UNKNOWN
    junction = _junction(node)
    if junction is None:
        return _or_unknown(lambda: _test(node, depth))
    operands, pending = [], [node]
    while pending:
        part = pending.pop()
        if _junction(part) == junction:
            pending += [part["BinaryExpr"]["right"], part["BinaryExpr"]["left"]]
        else:
            operands.append(_predicate(part, depth + 1))
    return {junction: operands}


def _or_unknown(transcribe: Callable[[], Any]) -> Any:
    try:
        return transcribe()
    except _NotUnderstoodError:
        return _UNKNOWN


def _test(node: Any, depth: int) -> Any:
    match node:
        case {"Column": _}:
            return {"Compare": [_operand(node), "Eq", {"Boolean": True}]}
        case {"Literal": {"Scalar": {"Boolean": bool(value)}}}:
            return {"Constant": value}
        case {"BinaryExpr": {"left": left, "op": op, "right": right}}:
            return _comparison(left, op, right)
        case {"Function": {"input": [inner], "function": {"Boolean": "Not"}}}:
            return {"Not": _predicate(inner, depth + 1)}
        case {"Function": {"input": [column], "function": {"Boolean": "IsNull"}}}:
            return {"IsNull": _operand(column)}
        case {"Function": {"input": [column], "function": {"Boolean": "IsNotNull"}}}:
            return {"Not": {"IsNull": _operand(column)}}
        case {"Function": {"input": [column, values], "function": {"Boolean": {"IsIn": how}}}}:
            return _membership(_operand(column), _list(values), how["nulls_equal"])
        case {"Function": {"input": [x, low, high], "function": {"Boolean": {"IsBetween": how}}}}:
            above, below = _BETWEEN[how["closed"]]
            lower = _or_unknown(lambda: _comparison(x, above, low))
            return {"And": [lower, _or_unknown(lambda: _comparison(x, below, high))]}
        case {"Function": {"input": [column, prefix], "function": {"StringExpr": "StartsWith"}}}:
            match _literal(prefix):
                case {"String": text}:
                    return {"StartsWith": [_operand(column), text]}
    raise _NotUnderstoodError


def _comparison(left: Any, op: str, right: Any) -> Any:
    if _is_constant(json.dumps(left)):
        left, op, right = right, _MIRRORED.get(op, op), left
    if op in _MIRRORED:
        return {"Compare": [_operand(left), op, _literal(right)]}
    if op not in ("EqValidity", "NotEqValidity"):
        raise _NotUnderstoodError
    equal = _membership(_operand(left), [_literal(right)], nulls_equal=True)
    return equal if op == "EqValidity" else {"Not": equal}


def _membership(operand: Any, values: list[Any], nulls_equal: bool) -> Any:
    return {"In": {"operand": operand, "values": values, "nulls_equal": nulls_equal}}


def _operand(node: Any) -> Any:
    match node:
        case {"Column": name}:
            return {"column": name}
        case {"Cast": {"expr": {"Column": name}, "dtype": {"Literal": dtype}}}:
            return {"column": name, "cast": _cast(dtype)}
        case {"Function": {"input": [{"Column": name}], "function": {"TemporalExpr": "Date"}}}:
            return {"column": name, "cast": "Time"}
    raise _NotUnderstoodError


def _cast(dtype: Any) -> Any:
    match dtype:
        case "Int16" | "Int32" | "Int64" | "Int128":
            return {"Integer": int(dtype.removeprefix("Int"))}
        case "Float64":
            return "Double"
        case {"Decimal": [int(precision), int(scale)]}:
            return {"Decimal": [precision, scale]}
        case "Date" | {"Datetime": ["Milliseconds" | "Microseconds", _]}:
            return "Time"
    raise _NotUnderstoodError


def _is_constant(text: str) -> bool:
    return not any(f'"{kind}":' in text for kind in _VARYING)


def _constant(node: Any) -> pl.Series:
    """The one value of an expression without columns. Polars folds only the simplest ones."""
    text = json.dumps(node)
    if not _is_constant(text):
        raise _NotUnderstoodError
    try:
        expr = pl.Expr.deserialize(io.StringIO(text), format="json")
        value = pl.select(expr).to_series()
    except pl.exceptions.PolarsError:  # NaN and the infinities, which JSON lacks, for one.
        raise _NotUnderstoodError from None
    if value.len() != 1:
        raise _NotUnderstoodError
    return value


def _literal(node: Any) -> Any:
    return _literals(_constant(node))[0]


def _list(node: Any) -> list[Any]:
    values = _constant(node).item()
    if not isinstance(values, pl.Series):
        raise _NotUnderstoodError
    return _literals(values)


def _literals(values: pl.Series) -> list[Any]:
    dtype, plain = values.dtype, values.drop_nulls().to_physical().to_list()
    nulls: list[Any] = ["Null"] if values.has_nulls() else []
    if dtype.is_integer() or isinstance(dtype, pl.Decimal):
        scale = getattr(dtype, "scale", 0)
        return nulls + [{"Number": [digits, scale]} for digits in plain]
    if dtype == pl.Date:
        return nulls + [{"Time": days * _NANOS_PER_DAY} for days in plain]
    if isinstance(dtype, pl.Datetime):
        return nulls + [{"Time": count * _NANOS_PER[dtype.time_unit]} for count in plain]
    if dtype.is_float() and values.is_finite().all():
        return nulls + [{"Float": value} for value in plain]
    if dtype in (pl.String, pl.Boolean, pl.Null):
        return nulls + [{str(dtype): value} for value in plain]
    raise _NotUnderstoodError
