"""The ways in which dates are written, as `strptime` formats."""

import re
from contextlib import suppress
from datetime import datetime
from itertools import product

EPOCH, ISO, SPREADSHEET = "epoch", "ISO8601", "spreadsheet"

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE = re.compile(
    r"(?i)(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?([-/.])\d\d?\2(\d\d){1,2}|\d\d \d\d?, \d{4}"
    rf"|([a-z]+,? )?(\d\d?[-/ ]{_MONTH}[-/, ]+|{_MONTH} \d\d?,? )(\d\d){{1,2}})(?=$|[ ,T:])"
)
"""How a date starts, in most of the formats below."""

UTC_SUFFIX = " ?(?:UTC|GMT)$"
_CLOCKS = "%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p", "%H:%M:%S.%f", "%H:%M:%S %z"
CLOCKS = ["", *(gap + clock for gap, clock in product((" ", ", "), _CLOCKS))]

DIGITS_ONLY = {
    4: ["%Y"],
    6: ["%Y%m", "%m%Y", "%y%m%d", "%d%m%y", "%m%d%y"],
    8: ["%Y%m%d", "%d%m%Y", "%m%d%Y"],
    10: ["%Y%m%d%H"],
    12: ["%Y%m%d%H%M", "%d%m%Y%H%M", "%m%d%Y%H%M", "%y%m%d%H%M%S"],
    14: ["%Y%m%d%H%M%S", "%d%m%Y%H%M%S", "%m%d%Y%H%M%S"],
}
"""By their number of digits."""

_DAYS_IN_FIGURES = ["%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%Y/%m/%d"]
_DAYS_IN_WORDS = [
    *("%d %b %Y", "%d %b, %Y", "%d-%b-%Y", "%d-%b-%y", "%d %b %y", "%d/%b/%Y", "%Y-%b-%d"),
    *("%b %d, %Y", "%b %d %Y", "%a, %d %b %Y", "%A, %d %b %Y", "%A %d %b %Y", "%A, %b %d, %Y"),
    *("%a %b %d %H:%M:%S %Y", "%a %b %d %H:%M:%S %z %Y"),
]
_DAYS = [
    *(day.replace("/", mark) for day, mark in product(_DAYS_IN_FIGURES, "/-.")),
    *(day.replace("%b", month) for day, month in product(_DAYS_IN_WORDS, ("%b", "%B"))),
    *("%y-%m-%d", "%m %d, %Y"),
]


def formats_of(text: str) -> list[str]:
    """The formats that a column with this date in it could have, each without its clock."""
    if re.match(r"\d{4}-\d\d-\d\d(?!.*[AP]M)", text):
        return [ISO]
    text = re.sub(UTC_SUFFIX, "", text)
    return [day for day in _DAYS if any(_fits(text, day, clock) for clock in CLOCKS)] or [ISO]


def _fits(text: str, day: str, clock: str) -> bool:
    # Each attempt compiles a pattern, so the hopeless ones are left out.
    if (day + clock).count(":") <= text.count(":") and set(re.sub("%.", "", day)) <= set(text):
        with suppress(ValueError, re.error):
            return bool(datetime.strptime(text, day + clock))
    return False
