"""What a cell holds, as people write it: a number, a date or nothing."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from cfnumba.arrays import Doubles

MISSING = {"", "-", "?", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n"}
SAMPLE_ROWS = 1000

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE = re.compile(
    r"(?i)(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?([-/.])\d\d?\2(\d\d){1,2}|\d\d \d\d?, \d{4}"
    rf"|([a-z]+,? )?(\d\d?[-/ ]{_MONTH}[-/, ]+|{_MONTH} \d\d?,? )(\d\d){{1,2}})(?=$|[ ,T:])"
)
"""How a date starts, in most of its spellings."""

_NUMBER = re.compile(r"[-+−]?(\d++[.,]?\d*+|[.,]\d+)([eE][-+]?\d+)?")


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def to_numbers(cells: Iterable[str]) -> Doubles:
    """Each cell's value, with a point or a comma for decimals. NaN where it is no number."""
    return np.array(
        [float(c.replace(",", ".").replace("−", "-")) if is_number(c) else np.nan for c in cells]
    )


def first_cells(frame: pd.DataFrame, at: int) -> list[str]:
    """The top of a column as text, without its empty cells: enough to tell what it holds."""
    return [cell for cell in map(str, frame.iloc[:SAMPLE_ROWS, at]) if not is_missing(cell)]
