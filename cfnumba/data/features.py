"""`Features`: what is known of items or users besides their ratings."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from cfnumba.arrays import Codes
from cfnumba.data.columns.kinds import Cells, Reading, guess_reading
from cfnumba.data.columns.names import are_numbered, plain_name, role_of
from cfnumba.data.ids import Vocabulary, encode_ids


@dataclass(frozen=True, eq=False, repr=False)
class Features:
    """Tags and numbers that describe items or users, as `read_features` gives them.

    Parameters
    ----------
    ids : Vocabulary
        The distinct ids, in `.labels`.
    owners : int32 array
        Each row's position among those ids.
    id_column : str
        The name of the column that they came from.
    cells : dict
        Every column as it was written, so that a fitted model can read it in its own way.
    readings : list
        How a fit reads each column that it uses.
    has_header : bool
        Whether the columns came with their names.

    Examples
    --------
    >>> cf.read_features({"item": ["Up", "Heat"], "genres": ["Comedy|Family", "Crime"]})
    <Features of 2 ids: genres (tags)>
    """

    ids: Vocabulary
    owners: Codes
    id_column: str
    cells: dict[str, Cells]
    readings: list[Reading]
    has_header: bool

    def __repr__(self) -> str:
        columns = ", ".join(f"{each.column} ({each.kind})" for each in self.readings)
        return f"<Features of {len(self.ids):,} ids: {columns}>"

    @cached_property
    def digest(self) -> str:
        """Differs between features that a fit could tell apart."""
        hashed = hashlib.sha256(repr((self.ids.labels.tolist(), self.readings)).encode())
        hashed.update(self.owners.tobytes())
        for cells in (self.cells[each.column] for each in self.readings):
            hashed.update(repr(cells.distinct.tolist()).encode() + cells.codes.tobytes())
        return hashed.hexdigest()


def features_of(frame: pd.DataFrame) -> Features:
    names = list(map(str, frame.columns))
    named = [n for n in names if plain_name(n) == "id" or role_of(n) in ("user", "item")]
    id_column = (named or names)[0]
    cells = {name: Cells.of(frame.iloc[:, at]) for at, name in enumerate(names)}
    readings = [guess_reading(name, each) for name, each in cells.items() if name != id_column]
    ids, owners = encode_ids(frame.iloc[:, names.index(id_column)], "id")
    return Features(
        ids, owners, id_column, cells, list(filter(None, readings)), not are_numbered(names)
    )
