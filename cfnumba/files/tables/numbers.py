"""Numbers as people write them."""

import re

import numpy as np

from cfnumba.arrays import Doubles, Flags

MISSING = {"", "-", "?", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n"}
_NUMBER = re.compile(r"[-+−]?(\d++[.,]?\d*+|[.,]\d+)([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def to_numbers(cells: list[str]) -> Doubles:
    """Each cell's value, with a point or a comma for decimals. NaN where it is no number."""
    return np.array(
        [float(c.replace(",", ".").replace("−", "-")) if is_number(c) else np.nan for c in cells]
    )


def may_group_thousands(cells: list[str]) -> Flags:
    """Which cells, such as 1,234, have a mark that the other cells don't show to be decimal."""
    doubtful = [_THOUSANDS.fullmatch(cell) is not None for cell in cells]
    certain = "".join(cell for cell, doubt in zip(cells, doubtful, strict=True) if not doubt)
    decimal_marks = {mark for mark in ".," if mark in certain} or {"."}
    return np.array(
        [d and cell[-4] not in decimal_marks for cell, d in zip(cells, doubtful, strict=True)], bool
    )
