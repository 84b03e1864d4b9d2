"""Transcribing Polars filters into the core's predicate tree, which decides what to push.

Expressions are read as untyped JSON. Whatever is not recognised is `"Unknown"`, and stays local.
"""

from __future__ import annotations

import json
import struct
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property, reduce
from typing import Any

import polars as pl

_DEEPEST_FILTER = 32
_UNKNOWN = "Unknown"
_NANOS_PER = {"ns": 1, "us": 10**3, "ms": 10**6}
_NANOS_PER |= {"Nanoseconds": 1, "Microseconds": 10**3, "Milliseconds": 10**6}
_NANOS_PER_DAY = 86_400 * 10**9
_MIRRORED = {"Eq": "Eq", "NotEq": "NotEq", "Lt": "Gt", "LtEq": "GtEq", "Gt": "Lt", "GtEq": "LtEq"}
_BETWEEN = {
    "Both": ("GtEq", "LtEq"),
    "Left": ("GtEq", "Lt"),
    "Right": ("Gt", "LtEq"),
    "None": ("Gt", "Lt"),
}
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
        names = self.expr.meta.root_names()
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


def prune(partitions: pl.DataFrame, tests: Sequence[pl.Expr]) -> list[bool]:
    """For each row of `partitions`, whether it may pass all `tests`."""
    rows = pl.Series(range(partitions.height), dtype=pl.Int64)
    for test in tests:
        try:
            passed = partitions[rows].select(test).to_series()
        except Exception:  # The value that it fails on may belong to a partition without rows.
            continue
        if passed.dtype == pl.Boolean and passed.len() == rows.len():
            rows = rows.filter(passed)
    kept = set(rows)
    return [row in kept for row in range(partitions.height)]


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
    if "Literal" in left:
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


def _literal(node: Any) -> Any:
    match node:
        case {"Literal": {"Scalar": {"Null": _}}}:
            return "Null"
        case {"Literal": {"Scalar": {"Boolean": bool()} | {"String": str()} as scalar}}:
            return scalar
        # NaN and the infinities arrive as null, and so match none of these.
        case {"Literal": {"Scalar": {"Float64": float(value)}}}:
            return {"Float": value}
        case {"Literal": {"Scalar": {"Float32": float(value)}}}:
            return {"Float": struct.unpack("f", struct.pack("f", value))[0]}
        case {"Literal": {"Scalar": {"Decimal": [int(digits), _, int(scale)]}}}:
            return {"Number": [digits, scale]}
        case {"Literal": {"Scalar": {"Date": int(days)}}}:
            return {"Time": days * _NANOS_PER_DAY}
        case {"Literal": {"Scalar": {"Datetime": [int(count), unit, _]}}}:
            return {"Time": count * _NANOS_PER[unit]}
        case {"Literal": {"Scalar": dict(by_type)}}:
            for kind, number in by_type.items():
                if kind.startswith(("Int", "UInt")) and isinstance(number, int):
                    return {"Number": [number, 0]}
    raise _NotUnderstoodError


def _list(node: Any) -> list[Any]:
    match node:
        case {"Literal": {"Scalar": {"List": list(stream)}}}:
            values = pl.read_ipc_stream(bytes(stream)).to_series()
        case _:
            raise _NotUnderstoodError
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
