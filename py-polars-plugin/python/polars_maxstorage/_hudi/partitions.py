"""Leaving out the partitions in which no row can pass a query's filters."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote

import polars as pl
from hudi import HudiFileSlice

from polars_maxstorage import _filters
from polars_maxstorage._hudi.table import Snapshot

# Other key generators, such as the one for timestamps, do not put a column's value in the path.
_PLAIN_GENERATOR = re.compile(
    r"(SIMPLE|COMPLEX)(_AVRO)?|org\.apache\.hudi\.keygen\.(Simple|Complex)(Avro)?KeyGenerator"
)
_PLAIN_TYPES = (pl.String, pl.Int32, pl.Int64, pl.Date)
# Each holds nulls and empty strings alike.
_DEFAULT_PARTITIONS = ("__HIVE_DEFAULT_PARTITION__", "default", "")
_OPERATORS = {"Eq": "=", "Gt": ">", "GtEq": ">=", "Lt": "<", "LtEq": "<="}


class Partitioning:
    """The partition columns whose values can be told from a path."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        properties = snapshot.properties
        self._hive_style = snapshot.flag("hoodie.datasource.write.hive_style_partitioning")
        self._encoded = snapshot.flag("hoodie.datasource.write.partitionpath.urlencode")
        self._levels = properties.get("hoodie.table.partition.fields", "").split(",")
        generator = properties.get("hoodie.table.keygenerator.class") or properties.get(
            "hoodie.table.keygenerator.type", ""
        )
        is_plain = (
            _PLAIN_GENERATOR.fullmatch(generator)
            and self._hive_style is not None
            and not snapshot.flag("hoodie.datasource.write.slash.separated.date.partitioning")
        )
        types = {name: snapshot.schema.get(name) for name in self._levels if is_plain}
        self._keys: dict[str, Any] = {n: t for n, t in types.items() if t in _PLAIN_TYPES}

    def slices(self, filters: Sequence[_filters.Filter]) -> list[HudiFileSlice]:
        """hudi-rs skips the listing of what simple tests rule out, and Polars judges the rest."""
        tests = [test for part in filters if (test := part.restricted_to(self._keys)) is not None]
        if not tests:
            return self._snapshot.slices()
        slices = self._snapshot.slices(list(self._triples(_filters.predicate(filters))))
        paths = {each.partition_path for each in slices}
        known = {path: found for path in paths if (found := self._values(path))}
        texts = pl.DataFrame(list(known.values()), schema=dict.fromkeys(self._keys, pl.String))
        values = pl.DataFrame([_parse(texts[name], dtype) for name, dtype in self._keys.items()])
        spelt_alike = (
            a == b for a, b in zip(values.cast(pl.String).rows(), texts.rows(), strict=True)
        )
        verdicts = zip(known, spelt_alike, _filters.prune(values, tests), strict=True)
        ruled_out = {path for path, is_sure, may_pass in verdicts if is_sure and not may_pass}
        return [each for each in slices if each.partition_path not in ruled_out]

    def _values(self, path: str) -> dict[str, str] | None:
        parts = path.split("/") if len(self._levels) > 1 else [path]
        if len(parts) != len(self._levels):
            return None
        values = {}
        for name, part in zip(self._levels, parts, strict=True):
            if part.startswith(f"{name}=") != self._hive_style:
                return None
            value = part.removeprefix(f"{name}=")
            if value in _DEFAULT_PARTITIONS or ("%" in value and not self._encoded):
                return None
            values[name] = unquote(value)
        return {name: values[name] for name in self._keys}

    def _triples(self, predicate: Any) -> Iterator[tuple[str, str, str]]:
        match predicate:
            case {"And": operands}:
                for operand in operands:
                    yield from self._triples(operand)
            case {"Compare": [operand, op, literal]} if op in _OPERATORS:
                # An empty string is less than any text, but the name of its partition is not.
                text = self._text(operand, literal)
                if text and (op == "Eq" or "Number" in literal or op in ("Gt", "GtEq")):
                    yield operand["column"], _OPERATORS[op], text
            case {"In": {"operand": operand, "values": literals}} if literals:
                texts = [self._text(operand, literal) for literal in literals]
                if all(texts):
                    yield operand["column"], "IN", ",".join(texts)

    def _text(self, operand: Any, literal: Any) -> str:
        """The literal, if hudi-rs is sure to read it as Polars does."""
        dtype = None if "cast" in operand else self._keys.get(operand["column"])
        match literal:
            case {"String": text} if dtype == pl.String and re.fullmatch(r"[\w.-]+", text, re.A):
                return str(text)
            case {"Number": [number, 0]} if dtype in (pl.Int32, pl.Int64) and abs(number) < 2**31:
                return str(number)
        return ""


def _parse(texts: pl.Series, dtype: Any) -> pl.Series:
    if dtype == pl.Date:
        return texts.str.to_date("%Y-%m-%d", strict=False)
    return texts.cast(dtype, strict=False)
