"""A column of times as people write them, to seconds since 1970."""

import re
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cfnumba.arrays import Doubles, Flags
from cfnumba.data.times import LARGEST_SECONDS, SECONDS_PER_DAY, from_epoch, to_seconds
from cfnumba.errors import DataError, ParameterError
from cfnumba.files.tables.numbers import MISSING
from cfnumba.files.tables.spellings import CLOCKS, EPOCH, ISO, SPREADSHEET, UTC_SUFFIX, spellings_of
from cfnumba.files.tables.table import quoted
from cfnumba.progress import batches

_SPREADSHEET_DAY_OF_1970 = 25_569
_LAST_YEAR = 5000
_REMEDY = "date_format= (--date-format)"
_BATCH = 100_000
_SAMPLE_SIZE, _SAMPLE_SPAN = 100, 10_000


def check_date_format(date_format: str) -> None:
    try:
        _parse(pa.array(["1"]), date_format)
    except (ValueError, TypeError, re.error) as error:
        raise ParameterError(
            f"{date_format!r} is not a date format ({error}). Write it as in '%d/%m/%Y'."
        ) from None


def read_times(
    cells: pa.ChunkedArray, name: str, date_format: str | None, place: Callable[[int], str]
) -> Doubles:
    """Seconds, or NaN for no time. One spelling must fit every row, and no other may differ."""
    if not (sample := _first_times(cells)):
        return np.full(len(cells), np.nan)
    spellings = [date_format] if date_format else spellings_of(sample, name)
    readings = {spelling: np.empty(len(cells)) for spelling in spellings}
    for rows in batches("Reading times", len(cells), _BATCH):
        texts = cells[rows].combine_chunks()
        misfit = 0
        for spelling, seconds in list(readings.items()):
            seconds[rows] = _parse(texts, spelling)
            unread = np.isnan(seconds[rows])
            if unread.any() and (unread := unread & _present(texts)).any():
                misfit = max(misfit, rows.start + int(unread.argmax()))
                del readings[spelling]
        if not readings:
            raise DataError(
                f"{place(misfit)} has the time {quoted(cells[misfit].as_py())}, which is not a "
                f"date in the column's format. Correct it, or give the format with {_REMEDY}."
            )
    return _sole_reading(readings, cells, place)


def _first_times(cells: pa.ChunkedArray) -> list[str]:
    for start in range(0, len(cells), _SAMPLE_SPAN):
        texts = cells[start : start + _SAMPLE_SPAN].combine_chunks()
        if found := texts.filter(_present(texts))[:_SAMPLE_SIZE].to_pylist():
            return [text.strip() for text in found]
    return []


def _present(texts: pa.Array) -> Flags:
    missing = pc.is_in(pc.ascii_lower(pc.utf8_trim_whitespace(texts)), pa.array(list(MISSING)))
    return ~missing.to_numpy(zero_copy_only=False)


def _sole_reading(
    readings: dict[str, Doubles], cells: pa.ChunkedArray, place: Callable[[int], str]
) -> Doubles:
    (spelling, seconds), *rivals = readings.items()
    for rival, other in rivals:
        if (differs := np.abs(seconds - other) > 0).any():
            row = int(differs.argmax())
            raise DataError(
                f"{place(row)} has the date {quoted(cells[row].as_py())}, and every row fits both "
                f"{spelling!r} and {rival!r}. Choose one with {_REMEDY}."
            )
    return seconds


def _parse(texts: pa.Array, spelling: str) -> Doubles:
    """Seconds, or NaN where a text doesn't fit the spelling."""
    if spelling == EPOCH:
        return from_epoch(_numbers(texts))
    if spelling == SPREADSHEET:
        serials = np.round((_numbers(texts) - _SPREADSHEET_DAY_OF_1970) * SECONDS_PER_DAY)
        return np.where(np.abs(serials) < LARGEST_SECONDS, serials, np.nan)
    encoded = texts.dictionary_encode()
    distinct = pc.utf8_trim_whitespace(encoded.dictionary).to_pandas()
    if "%Z" not in spelling:
        distinct = distinct.str.replace(UTC_SUFFIX, "", regex=True)
    # pandas would read "now" and "today" off the clock.
    unread = distinct.str.contains(r"\d").to_numpy(dtype=bool, copy=True)
    seconds = np.full(len(distinct), np.nan)
    for clock in [""] if spelling == ISO or re.search("%[HIXc]", spelling) else CLOCKS:
        moments = pd.to_datetime(
            distinct[unread], format=spelling + clock, utc=True, errors="coerce"
        )
        # A date beyond what `Ratings` holds is one more time that doesn't fit.
        seconds[unread] = to_seconds(moments.where(moments.dt.year < _LAST_YEAR))
        unread &= np.isnan(seconds)
        if not unread.any():
            break
    return seconds[encoded.indices.to_numpy()]


def _numbers(texts: pa.Array) -> Doubles:
    with suppress(pa.ArrowInvalid):
        return texts.cast(pa.int64()).to_numpy().astype(np.float64)
    points = pc.replace_substring(pc.utf8_trim_whitespace(texts), ",", ".").to_pandas()
    numbers = pd.to_numeric(points, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    return np.where(np.isfinite(numbers), numbers, np.nan)
