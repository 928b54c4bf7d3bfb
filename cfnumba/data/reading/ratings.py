"""`read_ratings`: a file to `Ratings`."""

import os
from typing import Any

import pandas as pd
import pyarrow as pa

from cfnumba.data.duplicates import Duplicates
from cfnumba.data.ratings import Ratings
from cfnumba.data.values import Scale


def read_ratings(
    path: str | os.PathLike[str], *, scale: Scale | None = None, duplicates: Duplicates = "last"
) -> Ratings:
    """Read a file whose columns are user, item, rating and time, in that order."""
    with pa.input_stream(os.fspath(path)) as stream:
        text = stream.read().replace(b"::", b"\t")
    first = text.partition(b"\n")[0].decode()
    separator = next(mark for mark in "\t,; " if mark in first)
    header = 0 if first.lower().startswith("user") else None
    frame = pd.read_csv(pa.BufferReader(text), sep=separator, header=header)
    columns: list[Any] = [frame[name] for name in frame.columns[:4]]
    return Ratings.from_arrays(*columns, scale=scale, duplicates=duplicates)
