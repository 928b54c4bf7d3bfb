"""`read_features`: tags and numbers, from a file or a frame."""

import os
from functools import partial
from typing import Any

import pandas as pd

from cfnumba.data.features import Features, features_of
from cfnumba.data.frames import as_frame
from cfnumba.files.tables.cells import read_cells, to_ids
from cfnumba.files.tables.formats import open_table
from cfnumba.files.tables.layout import find_layout

_MOVIELENS = {
    3: ["item", "title", "genres"],
    5: ["user", "sex", "age band", "occupation", "postcode"],
}


def read_features(source: Any) -> Features:
    """Read tags and numbers that describe items or users.

    Parameters
    ----------
    source : path or frame
        A table with a column of ids.

    Examples
    --------
    >>> cf.read_features({"item": ["Up", "Heat"], "minutes": [96, 170]})
    <Features of 2 ids: minutes (number)>
    """
    if isinstance(source, Features):
        return source
    if not isinstance(source, str | os.PathLike):
        return features_of(as_frame(source))
    is_dat = os.fspath(source).endswith(".dat")
    layout = partial(find_layout, header=False if is_dat else None)
    with open_table(source, r"movies\.\w+", layout) as table:
        columns, _ = read_cells(table, range(table.width), None, 1)
        columns[0] = to_ids(columns[0])
        names = table.header or _MOVIELENS.get(table.width, table.names)
        return features_of(pd.DataFrame(dict(zip(names, columns, strict=True))))
