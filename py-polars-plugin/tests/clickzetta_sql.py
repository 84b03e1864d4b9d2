"""The test server's tables, and the few statements that the vendor's bulk loaders send.

A statement outside their grammar, or a file that differs from its declaration, is a `Violation`.
"""

import io
import json
import re
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.parquet as pq

PLAIN_TYPES = {
    "boolean": pa.bool_(),
    **dict.fromkeys(["tinyint", "smallint", "int"], pa.int32()),
    "bigint": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    **dict.fromkeys(["string", "varchar", "char", "json"], pa.string()),
    **dict.fromkeys(["binary", "bitmap"], pa.binary()),
    "date": pa.date32(),
    **dict.fromkeys(["timestamp", "timestamp_ltz"], pa.timestamp("us", "UTC")),
    "timestamp_ntz": pa.timestamp("us"),
    "interval_day_time": pa.duration("us"),
}
LOAD_HINTS = {
    "cz.sql.allow.insert.table.with.pk": "true",
    "cz.sql.copy.write.history.table.enabled": "false",
    "cz.storage.parquet.enable.read.vector.from.binary": "true",
}
NAME = r"`(?:[^`]|``)+`"
TABLE = r"(?P<table>`\w+`\.`\w+`)"
PATHS = r"(?P<paths>'[^']+'(?:,'[^']+')*)"
SOURCE = (
    r"select (?P<selected>.+) from table volume (?P=table)\((?P<declared>.+)\) "
    rf"using parquet files\({PATHS}\)"
)
GRAMMAR = {
    "show": rf"show create table {TABLE}",
    "describe": rf"desc extended {TABLE}",
    "put": rf"put {PATHS} to table volume {TABLE} subdirectory '(?P<folder>[\w-]+)' parallel = \d",
    "copy": rf"copy (?P<verb>into|overwrite) {TABLE} from\({SOURCE}\) purge = true",
    "merge": (
        rf"merge into {TABLE} as dst using\({SOURCE}\) src on (?P<on>.+) when matched then update "
        r"set (?P<set>.+) when not matched then insert\((?P<insert>.+)\) values\((?P<values>.+)\)"
    ),
    "truncate": rf"truncate table {TABLE}",
    "remove": rf"remove table volume {TABLE} regexp '(?P<pattern>[^']+)'",
}


class Violation(Exception):
    """A request that the vendor's clients would not send."""


class JobFailure(Exception):
    """A statement that the service understands, and that fails."""


def require(condition, complaint):
    if not condition:
        raise Violation(complaint)


def normalized(sql):
    """`sql` without what means nothing: letter case, and spaces next to parentheses."""
    text = " ".join(sql.lower().split()).removesuffix(";").strip()
    return re.sub(r" ?\( ?", "(", text).replace(" )", ")")


def parse(sql):
    """The statement's kind and its parts."""
    for kind, pattern in GRAMMAR.items():
        if match := re.fullmatch(pattern, normalized(sql)):
            return kind, match.groupdict()
    raise Violation(f"unknown statement: {sql}")


def quoted(name):
    return "`" + name.replace("`", "``") + "`"


def names_in(text):
    return [name[1:-1].replace("``", "`") for name in re.findall(NAME, text)]


def items(text):
    """`text` cut at the commas outside brackets."""
    parts, depth = [""], 0
    for character in text:
        depth += (character in "<(") - (character in ">)")
        if character == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return parts


def arrow_type(declared):
    name, inner = re.fullmatch(r"(\w+)(?:[<(](.*)[>)])?", declared).groups()
    parts = items(inner or "")
    if name == "decimal":
        return pa.decimal128(*map(int, parts))
    if name == "vector":
        return pa.binary(4 * int(parts[1]))
    if name == "array":
        return pa.list_(arrow_type(inner))
    if name == "map":
        return pa.map_(*map(arrow_type, parts))
    if name == "struct":
        members = [part.split(":", 1) for part in parts]
        return pa.struct([(member, arrow_type(text)) for member, text in members])
    return PLAIN_TYPES[name]


@dataclass
class Table:
    columns: dict
    """Each name's type, perhaps with ` not null`."""
    primary_key: tuple = ()
    partition_by: tuple = ()
    clauses: dict = field(default_factory=dict)
    """What follows a column's type in the DDL."""
    computed: tuple = ()
    """The columns that the table fills, here with the row's number."""
    volume: dict = field(default_factory=dict)

    def __post_init__(self):
        self.types = {name: text.removesuffix(" not null") for name, text in self.columns.items()}
        self.schema = pa.schema({name: arrow_type(text) for name, text in self.types.items()})
        self.rows = self.schema.empty_table()

    def show(self, table):
        lines = [
            f"  {quoted(name)} {text} {self.clauses.get(name, '')}"
            for name, text in self.columns.items()
        ]
        return pa.table({"sql": [f"CREATE TABLE {table}(\n" + ",\n".join(lines) + ")"]})

    def describe(self, table):
        rows = list(self.columns.items())
        if self.partition_by:
            rows += [("# Partition Information", ""), ("# col_name", "data_type")]
            rows += [(name, self.types[name]) for name in self.partition_by]
        rows += [("", ""), ("# detailed table information", ""), ("name", table)]
        if self.primary_key:
            rows.append(("primary_key", f"PRIMARY KEY ({', '.join(self.primary_key)}) RELY"))
        names, types = zip(*rows, strict=True)
        return pa.table({"column_name": names, "data_type": types, "comment": [None] * len(rows)})

    def put(self, table, paths, folder, presign):
        local = paths[1:-1].split("','")
        require(all(path.startswith("/") for path in local), "a local path is not absolute")
        targets = [f"{folder}/{path.rsplit('/', 1)[1]}" for path in local]
        answer = {
            "status": "SUCCESS",
            "request": {
                "command": "PUT",
                "localPaths": local,
                "subdirectory": folder,
                "options": [],
            },
            "ticket": {"presignedUrls": [presign(self, p) for p in targets], "paths": targets},
        }
        return pa.table({"result": [json.dumps(answer)]})

    def copy(self, table, verb, **source):
        rows = self._read(**source)
        writable = [name for name in self.types if name not in self.computed]
        require(rows.column_names == writable, "COPY takes the table's columns by position")
        kept = self.rows if verb == "into" else self.schema.empty_table()
        self.rows = pa.concat_tables([kept, self._completed(rows)])
        for path in source["paths"][1:-1].split("','"):
            del self.volume[path]

    def merge(self, table, on, set, insert, values, **source):
        rows = self._read(**source)
        keys, updated, inserted = names_in(on)[::2], names_in(set)[::2], names_in(insert)
        for text, names, form, separator in [
            (on, keys, "dst.{0} = src.{0}", " and "),
            (set, updated, "dst.{0} = src.{0}", ", "),
            (values, inserted, "src.{0}", ", "),
        ]:
            require(text == separator.join(form.format(quoted(n)) for n in names), text)
        require(rows.group_by(keys).aggregate([]).num_rows == len(rows), "a key is repeated")

        def numbered(side, name):
            return side.select(keys).append_column(name, pa.arange(0, len(side)))

        old, new = numbered(self.rows, "#old"), numbered(rows, "#new")
        pairs = old.join(new, keys, join_type="inner")
        matched = self.rows.take(pairs["#old"])
        for name in updated:
            position = self.schema.get_field_index(name)
            matched = matched.set_column(position, name, rows[name].take(pairs["#new"]))
        kept = self.rows.take(old.join(new, keys, join_type="left anti")["#old"])
        added = rows.take(new.join(old, keys, join_type="left anti")["#new"].sort())
        self.rows = pa.concat_tables([kept, matched, self._completed(added.select(inserted))])

    def truncate(self, table):
        self.rows = self.schema.empty_table()

    def remove(self, table, pattern):
        for path in [path for path in self.volume if re.fullmatch(pattern, path)]:
            del self.volume[path]

    def _read(self, selected, declared, paths):
        names = names_in(declared)
        require(all(name in self.types for name in names), f"unknown column in {declared}")
        values, declarations = [], []
        for name in names:
            text, is_bitmap = quoted(name), self.types[name] == "bitmap"
            values.append(f"{f'rb64_to_bitmap({text})' if is_bitmap else text} as {text}")
            declarations.append(f"{text} {'binary' if is_bitmap else self.types[name]}")
        require((selected, declared) == (", ".join(values), ", ".join(declarations)), declared)

        expected = pa.schema([self.schema.field(name) for name in names])
        files = []
        for path in paths[1:-1].split("','"):
            if path not in self.volume:
                raise JobFailure(f"file not found: {path}")
            file = pq.ParquetFile(io.BytesIO(self.volume[path])).read(names)
            require(file.schema.types == expected.types, f"a file has the types {file.schema}")
            files.append(file.cast(expected))
        return pa.concat_tables(files)

    def _completed(self, rows):
        def column(name):
            if name in self.computed:
                return pa.arange(len(self.rows), len(self.rows) + len(rows))
            return rows[name] if name in rows.column_names else pa.nulls(len(rows))

        complete = pa.table({name: column(name) for name in self.types}).cast(self.schema)
        for name, text in self.columns.items():
            if text.endswith(" not null") and complete[name].null_count:
                raise JobFailure(f"null in the NOT NULL column {name}")
        return complete
