"""For each MaxCompute type, the Polars type that it is read as, and its hardest values."""

from datetime import date
from decimal import Decimal
from math import inf, nan

import polars as pl
from scanning import map_of

ZONE = "Asia/Shanghai"
NANOSECONDS = [1_800_000_000_123_456_789, -1, 0]

SAMPLES = {
    "tinyint": (pl.Int8, [-128, 127, 0]),
    "smallint": (pl.Int16, [-(2**15), 2**15 - 1]),
    "int": (pl.Int32, [-(2**31), 2**31 - 1]),
    "bigint": (pl.Int64, [-(2**63) + 1, 2**63 - 1]),
    "float": (pl.Float32, [0.1, -inf, nan, -0.0]),
    "double": (pl.Float64, [0.1, 5e-324, inf, nan]),
    "boolean": (pl.Boolean, [True, False]),
    "decimal(9,2)": (pl.Decimal(9, 2), [Decimal("-9999999.99"), Decimal("0.01")]),
    "decimal(38,0)": (pl.Decimal(38, 0), [Decimal(10**38 - 1), Decimal(-7)]),
    "decimal": (pl.Decimal(38, 18), [Decimal("99999999999999999999.999999999999999999")]),
    "string": (pl.String, ["", "杭州 is longer than a view 😀", "a\x00 "]),
    "varchar(3)": (pl.String, ["杭州市", "", "a "]),
    "char(3)": (pl.String, ["杭州市", "abc", "", " a"]),
    "binary": (pl.Binary, [b"", bytes(range(256))]),
    "date": (pl.Date, [date.min, date.max, date(1582, 10, 10)]),
    "datetime": (pl.Datetime("ms", ZONE), [253_402_271_999_999, -1, -62_135_000_000_000]),
    "timestamp": (pl.Datetime("ns", ZONE), NANOSECONDS),
    "timestamp_ntz": (pl.Datetime("ns"), NANOSECONDS),
    "interval_day_time": (pl.Duration("ns"), [86_400 * 10**9 + 5, -1, 0]),
    "vector(float,2)": (pl.Array(pl.Float32, 2), [[0.1, -1.0], [0.0, 2.5]]),
    "vector(double,3)": (pl.Array(pl.Float64, 3), [[0.1, -1.0, 1e300]]),
}
NESTINGS = [["array"], ["map"], ["struct"], ["array", "array"], ["struct", "map", "array"]]


def column(sql):
    """The sample's values, with a null in second place."""
    dtype, (first, *rest) = SAMPLES[sql]
    return pl.Series("v", [first, None, *rest], dtype)


def nested(sql, values, levels):
    """The type and values inside each of `levels`, with a null and an empty one at each."""
    for level in levels:
        inner = values.dtype
        if level == "struct":
            sql = f"struct<v:{sql}>"
            values = values.to_frame("v").to_struct("v")
        elif level == "array":
            sql = f"array<{sql}>"
            values = pl.concat([values.implode(), values.clear().implode(), values[:1].implode()])
        else:
            sql = f"map<bigint,{sql}>"
            entries = values.to_frame("value").select(key=pl.int_range(pl.len()), value="value")
            listed = entries.to_struct("v")
            values = pl.concat([listed.implode(), listed.clear().implode()])
            values = values.cast(map_of(pl.Int64, inner))
        values = values.gather([0, None, *range(1, values.len())])
    return sql, values
