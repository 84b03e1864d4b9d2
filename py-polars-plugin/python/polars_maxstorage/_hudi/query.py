"""Which of a table's states is asked for."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import TypeAlias

from hudi import HudiQueryType, HudiReadOptions

Instant: TypeAlias = str | int | datetime

_BATCH_ROWS = 65_536


@dataclass(frozen=True)
class Query:
    """Times are 17-digit instants, or datetimes until the timeline's zone is known."""

    start: str | datetime | None
    end: str | datetime | None
    read_optimized: bool

    @classmethod
    def parse(
        cls, as_of: Instant | None, start: Instant | None, end: Instant | None, read_optimized: bool
    ) -> Query:
        if as_of is not None and (start is not None or end is not None):
            raise ValueError("give as_of or a range of changes, not both")
        if start is None and end is not None:
            raise ValueError(
                "to_timestamp_inclusive needs from_timestamp_exclusive; "
                "for the whole table at a time, use as_of"
            )
        last = _time("to_timestamp_inclusive", end) or _time("as_of", as_of)
        return cls(_time("from_timestamp_exclusive", start), last, read_optimized)

    def instants(self, zone: str) -> tuple[str | None, str | None]:
        """The start and the end on a timeline whose `zone` is `utc` or `local`."""

        def instant(time: str | datetime | None) -> str | None:
            if not isinstance(time, datetime):
                return time
            there = time.astimezone(timezone.utc if zone.lower() == "utc" else None)
            return f"{there.year:04}{there:%m%d%H%M%S}{there.microsecond // 1000:03}"

        start, end = instant(self.start), instant(self.end)
        if start and end and start > end:
            raise ValueError(f"the range of changes starts at {start}, after its end at {end}")
        return start, end


def read_options(start: str | None, end: str | None, read_optimized: bool) -> HudiReadOptions:
    mode = {"hoodie.read.use.read_optimized.mode": str(bool(read_optimized)).lower()}
    options = HudiReadOptions(hudi_options=mode).with_batch_size(_BATCH_ROWS)
    if start is None:
        return options.with_as_of_timestamp(end) if end else options
    options = options.with_query_type(HudiQueryType.Incremental).with_start_timestamp(start)
    return options.with_end_timestamp(end) if end else options


def _time(argument: str, value: Instant | None) -> str | datetime | None:
    if value is None:
        return None
    text = str(value).strip()
    if re.fullmatch("0+", text):
        return "19700101000000000"
    try:
        if re.fullmatch("[0-9]{14}([0-9]{3})?", text):
            datetime.strptime(text[:14], "%Y%m%d%H%M%S")
            # Hudi reads an instant without milliseconds as the end of its second.
            return (text + "999")[:17]
        time = datetime.fromisoformat(re.sub("[zZ]$", "+00:00", text))
        if time.tzinfo is not None:
            return time
    except ValueError:
        pass
    raise ValueError(
        f'{argument} must be an instant of the timeline, such as "20270101093000000", '
        f'or a time with a zone, such as "2027-01-01T09:30:00+08:00", not {value!r}'
    )
