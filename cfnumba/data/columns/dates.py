"""A column of times as people write them, to seconds since 1970. It is all read in one way."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cfnumba.arrays import Doubles, Flags
from cfnumba.data.columns.cells import MISSING, SAMPLE_ROWS
from cfnumba.data.columns.names import is_date_name
from cfnumba.data.times import LARGEST_SECONDS, SECONDS_PER_DAY
from cfnumba.data.values import ENOUGH_TO_JUDGE, Place, quoted
from cfnumba.errors import DataError, ParameterError
from cfnumba.progress import batches

Parser = Callable[[pa.Array], Doubles]
"""Gives seconds, or NaN for a time that doesn't fit its format."""

# A spreadsheet counts days from 1899. These are 1954, 1970 and 2064.
_FIRST_SERIAL, _SERIAL_OF_1970, _LAST_SERIAL = 20_000, 25_569, 60_000
_YEAR_1900, _YEAR_1973, _YEAR_2100 = -2_208_988_800, 1e8, 4_102_444_800
_ZONE = r"[T ][\d:.,]+ ?[Z+-]"
_REMEDY = "date_format= (--date-format)"
_BATCH = 100_000
# In a second. A float of today's seconds holds nothing finer.
_MICROSECONDS = 1_000_000

_EPOCH, _ISO, _SPREADSHEET = "epoch", "ISO8601", "spreadsheet"
_UTC_SUFFIX = " ?(?:UTC|GMT)$"
_DECIMAL_COMMA = r"(:\d\d:\d\d),(\d)"
_TIMES_OF_DAY: tuple[str, ...] = "%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p", "%H:%M:%S %z"
_TIMES_OF_DAY += tuple(clock.replace("%S", "%S.%f") for clock in _TIMES_OF_DAY if "%S" in clock)
_CLOCKS = ["", *(gap + clock for gap, clock in product((" ", ", "), _TIMES_OF_DAY))]

_DIGITS_ONLY = {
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


def check_date_format(date_format: str) -> None:
    try:
        _parser(date_format, np.ones(1))(pa.array(["1"]))
    except (ValueError, TypeError, re.error) as error:
        raise ParameterError(
            f"{date_format!r} is not a date format ({error}). Write it as in '%d/%m/%Y'."
        ) from None


def read_times(column: Any, date_format: str | None, place: Place) -> Doubles:
    """Seconds with their fractions, or NaN. One format must fit every row, and no other differ."""
    times = pd.Series(column).infer_objects()
    if times.dtype.kind == "M":
        return _seconds(pd.Series(pa.array(times).to_numpy(zero_copy_only=False)))  # In UTC.
    cells = _to_arrow(times)
    if not len(sample := _sample(cells)):
        return np.full(len(cells), np.nan)
    numbers = _numbers(sample)
    formats = [date_format] if date_format else _formats(sample, numbers, times.name)
    readings = {each: (_parser(each, numbers), np.empty(len(cells))) for each in formats}
    for rows in batches("Reading times", len(cells), _BATCH):
        batch, misfit = cells[rows].combine_chunks(), 0
        for each, (parse, seconds) in list(readings.items()):
            seconds[rows] = parse(batch)
            unread = ~(np.abs(seconds[rows]) < LARGEST_SECONDS)
            if unread.any() and (unread := unread & _present(batch)).any():
                misfit = max(misfit, rows.start + int(unread.argmax()))
                del readings[each]
        if not readings:
            raise DataError(
                f"{place(misfit)} has the time {quoted(cells[misfit].as_py())}, which is not a "
                f"date in the column's format. Correct it, or give the format with {_REMEDY}."
            )
    (first, (_, seconds)), *rivals = readings.items()
    for rival, (_, other) in rivals:
        if (differs := np.abs(seconds - other) > 0).any():
            row = int(differs.argmax())
            raise DataError(
                f"{place(row)} has the date {quoted(cells[row].as_py())}, and every row fits both "
                f"{first!r} and {rival!r}. Choose one with {_REMEDY}."
            )
    return seconds


def _to_arrow(times: pd.Series) -> pa.ChunkedArray:
    """As numbers or as text."""
    if times.dtype.kind not in "iufU":
        times = times.astype(object).map(str, na_action="ignore")
    cells = pa.array(times, pa.string() if times.dtype.kind == "O" else None, from_pandas=True)
    cells = cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells])
    return cells.cast(pa.string()) if times.dtype.kind == "U" else cells


def _sample(cells: pa.ChunkedArray) -> pa.Array:
    """Times from all over the column, so that no one part of it decides its format."""
    runs = range(0, len(cells), max(len(cells) // 20, SAMPLE_ROWS // 20))
    for size in SAMPLE_ROWS // 20, runs.step:
        parts = [cells[start : start + size].combine_chunks() for start in runs]
        if any(map(len, parts := [part.filter(_present(part)) for part in parts])):
            return pa.concat_arrays(parts)[:SAMPLE_ROWS]
    return cells[:0].combine_chunks()


def _formats(sample: pa.Array, numbers: Doubles, name: Any) -> list[str]:
    """The formats that the column could have. Only a named one can hold a spreadsheet's days."""
    if np.isnan(numbers).mean() > 0.5:
        return _formats_of(str(sample[int(np.isnan(numbers).argmax())]).strip())
    is_date, middle = is_date_name(name), _middle(numbers)
    if name is not None and _FIRST_SERIAL < np.nanmin(numbers) <= np.nanmax(numbers) < _LAST_SERIAL:
        return [_SPREADSHEET] if is_date else [_SPREADSHEET, _EPOCH]
    n_digits = (len(str(int(middle))) + 1) // 2 * 2  # A number loses its leading 0.
    # Short numbers often pass for dates by chance, so it takes more of them.
    enough = 0.5 if n_digits >= 8 or is_date else max(0.9, ENOUGH_TO_JUDGE / len(sample))
    formats = [each for each in _DIGITS_ONLY.get(n_digits, []) if _share(sample, each) >= enough]
    return formats or [_ISO if is_date and 1000 <= middle < _YEAR_1973 else _EPOCH]


def _formats_of(text: str) -> list[str]:
    """The formats that a column with this date in it could have, each without its clock."""
    if re.match(r"\d{4}-\d\d-\d\d(?!.*[AP]M)", text):
        return [_ISO]
    text = re.sub(_DECIMAL_COMMA, r"\1.\2", re.sub(_UTC_SUFFIX, "", text))
    return [day for day in _DAYS if any(_fits(text, day, clock) for clock in _CLOCKS)] or [_ISO]


def _fits(text: str, day: str, clock: str) -> bool:
    # Each attempt compiles a pattern, so the hopeless ones are left out.
    if (day + clock).count(":") <= text.count(":") and set(re.sub("%.", "", day)) <= set(text):
        with suppress(ValueError, re.error):
            return bool(datetime.strptime(text, day + clock))
    return False


def _share(sample: pa.Array, date_format: str) -> float:
    seconds = _from_text(sample, date_format)
    return float(np.mean((seconds >= _YEAR_1900) & (seconds < _YEAR_2100)))


def _middle(numbers: Doubles) -> float:
    sizes = np.sort(np.abs(numbers[np.isfinite(numbers) & (numbers != 0)]))
    return float(sizes[len(sizes) // 2]) if len(sizes) else 0.0


def _parser(date_format: str, numbers: Doubles) -> Parser:
    if date_format == _SPREADSHEET:
        return _from_spreadsheet
    if date_format != _EPOCH:
        return partial(_from_text, date_format=date_format)
    per_second = 1.0
    while _middle(numbers) / per_second >= LARGEST_SECONDS:
        per_second *= 1000
    return partial(_from_epoch, per_second=per_second)


def _from_spreadsheet(cells: pa.Array) -> Doubles:
    return np.round((_numbers(cells) - _SERIAL_OF_1970) * SECONDS_PER_DAY, 3)  # It keeps no finer.


def _from_epoch(cells: pa.Array, per_second: float) -> Doubles:
    seconds = _numbers(cells) / per_second
    if per_second > 1:
        seconds[(seconds > 0) & (seconds < _YEAR_1973 / 10)] = np.nan  # in a coarser unit
    return np.round(seconds, 6) if per_second > _MICROSECONDS else seconds


def _from_text(cells: pa.Array, date_format: str) -> Doubles:
    encoded = cells.dictionary_encode(null_encoding="encode")
    distinct = encoded.dictionary
    if pa.types.is_floating(distinct.type):
        distinct = pa.array([f"{number:.0f}" for number in np.floor(_numbers(distinct))])
    texts = pc.utf8_trim_whitespace(distinct.cast(pa.string()).fill_null("")).to_pandas()
    if "%Z" not in date_format:
        texts = texts.str.replace(_UTC_SUFFIX, "", regex=True)
    if ",%f" not in date_format:
        texts = texts.str.replace(_DECIMAL_COMMA, r"\1.\2", regex=True)
    # pandas would read "now" and "today" off the clock.
    unread = texts.str.contains(r"\d").to_numpy(dtype=bool, copy=True)
    for n_digits in (n for n, formats in _DIGITS_ONLY.items() if date_format in formats):
        texts = texts.str.removesuffix(".0").str.zfill(n_digits)
    # pandas 2 lends one row's zone to the next, so those with a zone are read apart.
    zoned = unread & (date_format == _ISO and texts.str.contains(_ZONE).to_numpy(dtype=bool))
    seconds = np.full(len(texts), np.nan)
    for clock in [""] if date_format == _ISO or re.search("%[HIXc]", date_format) else _CLOCKS:
        for rows in filter(np.any, (unread & zoned, unread & ~zoned)):
            moments = pd.to_datetime(
                texts[rows], format=date_format + clock, utc=True, errors="coerce"
            )
            seconds[rows] = _seconds(moments)
        unread &= np.isnan(seconds)
    return seconds[encoded.indices.to_numpy()]


def _seconds(moments: pd.Series) -> Doubles:
    whole = moments.dt.tz_localize(None).to_numpy().astype("datetime64[us]")
    return np.where(np.isnat(whole), np.nan, whole.astype(np.int64) / _MICROSECONDS)


def _numbers(cells: pa.Array) -> Doubles:
    if pa.types.is_string(cells.type):
        with suppress(pa.ArrowInvalid):
            cells = cells.cast(pa.int64())
    if pa.types.is_string(cells.type):
        points = pc.replace_substring(pc.utf8_trim_whitespace(cells), ",", ".").to_pandas()
        return pd.to_numeric(points, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    return cells.to_numpy(zero_copy_only=False).astype(np.float64)


def _present(cells: pa.Array) -> Flags:
    present = pc.invert(cells.is_null(nan_is_null=True))
    if pa.types.is_string(cells.type):
        plain = pc.ascii_lower(pc.utf8_trim_whitespace(cells))
        present = pc.and_not(present, pc.is_in(plain, pa.array(list(MISSING))))
    return present.to_numpy(zero_copy_only=False)
