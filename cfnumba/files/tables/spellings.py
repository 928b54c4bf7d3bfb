"""The ways in which dates are written, as `strptime` formats."""

import re
from contextlib import suppress
from datetime import datetime
from itertools import product

from cfnumba.data.columns import plain_name
from cfnumba.files.tables.numbers import is_number, to_numbers

EPOCH, ISO, SPREADSHEET = "epoch", "ISO8601", "spreadsheet"

UTC_SUFFIX = " ?(UTC|GMT)$"
CLOCKS = [
    "",
    *(
        gap + clock
        for gap in (" ", ", ")
        for clock in ("%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p", "%H:%M:%S.%f", "%H:%M:%S %z")
    ),
]

_DAYS_IN_FIGURES = ["%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%Y/%m/%d"]
_DAYS_IN_WORDS = [
    *("%d %b %Y", "%d %b, %Y", "%d-%b-%Y", "%d-%b-%y", "%d %b %y", "%d/%b/%Y", "%Y-%b-%d"),
    *("%b %d, %Y", "%b %d %Y", "%a, %d %b %Y", "%A, %d %b %Y", "%A %d %b %Y", "%A, %b %d, %Y"),
    "%a %b %d %H:%M:%S %Y",
]
_DAYS = [
    *(day.replace("/", mark) for day, mark in product(_DAYS_IN_FIGURES, "/-.")),
    *(day.replace("%b", month) for day, month in product(_DAYS_IN_WORDS, ("%b", "%B"))),
    *("%y-%m-%d", "%m %d, %Y"),
]
_COMPACT = {8: "%Y%m%d", 14: "%Y%m%d%H%M%S"}
_COMPACT_DAY = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{6})?")

# A spreadsheet counts days from 1899, and these are 1954 and 2064.
_EARLIEST_SERIAL, _LATEST_SERIAL = 20_000, 60_000


def spellings_of(sample: list[str], column_name: str) -> list[str]:
    """The spellings that a column could be in, given its first few times."""
    first = sample[0]
    if is_number(first):
        numbers = to_numbers(sample)
        if _EARLIEST_SERIAL < numbers.min() <= numbers.max() < _LATEST_SERIAL:
            return [SPREADSHEET] if "date" in plain_name(column_name) else [SPREADSHEET, EPOCH]
        return [_COMPACT[len(first)] if all(map(_COMPACT_DAY.fullmatch, sample)) else EPOCH]
    if re.match(r"\d{4}-\d\d-\d\d(?!.*[AP]M)", first):
        return [ISO]
    first = re.sub(UTC_SUFFIX, "", first)
    return [day for day in _DAYS if any(_fits(first, day, clock) for clock in CLOCKS)] or [ISO]


def _fits(text: str, day: str, clock: str) -> bool:
    # Each attempt compiles a pattern, so the hopeless ones are left out.
    if (day + clock).count(":") <= text.count(":") and all(
        c in text for c in re.sub("%.", "", day)
    ):
        with suppress(ValueError, re.error):
            return bool(datetime.strptime(text, day + clock))
    return False
