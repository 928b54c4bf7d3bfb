"""What a cell holds, as people write it: a number, a date or nothing."""

import re
from collections.abc import Iterable
from typing import Any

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

THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
"""A number whose mark may stand for thousands or for decimals."""

_PLAIN_INTEGER = r"(?:0|-?[1-9][0-9]{0,19})"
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


def typed_ids(texts: list[str]) -> list[Any]:
    """Integers if all are plain integers, or all come from a float column (7.0); else as typed.

    Among integers, a word such as NULL is no id.
    """
    present = [text for text in texts if not is_missing(text)]
    for ending in "", ".0":
        if present and all(map(re.compile(_PLAIN_INTEGER + re.escape(ending)).fullmatch, present)):
            return [int(t.removesuffix(ending)) if t[-1:].isdigit() else None for t in texts]
    return [text or None for text in texts]


def first_cells(frame: pd.DataFrame, at: int) -> list[str]:
    """The top of a column as text, without its empty cells: enough to tell what it holds."""
    return [cell for cell in map(str, frame.iloc[:SAMPLE_ROWS, at]) if not is_missing(cell)]
