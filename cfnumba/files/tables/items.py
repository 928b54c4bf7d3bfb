"""A file that lists items: one on a line, or in a column under a header."""

import os
from collections.abc import Container

from cfnumba.data.columns import plain_name, usually_named
from cfnumba.files.spreadsheet import unescape_cell
from cfnumba.files.tables.formats import open_file
from cfnumba.files.tables.layout import SEPARATORS
from cfnumba.files.tables.splitting import RowShape, split_rows
from cfnumba.files.tables.text import Text

# No text holds this, so each line is one cell.
_NO_SEPARATOR = "\0"


def read_items(path: str | os.PathLike[str], known: Container[str]) -> list[str]:
    """The ids or names, as typed. A first line that is `known`, such as "Wine", is no header."""
    with open_file(path, r"items\.\w+") as source:
        lines = list(Text(source, None).from_start())
    cells = [row[0] for _, row in split_rows(lines, RowShape(_NO_SEPARATOR))]
    if cells and cells[0] not in known:
        cells = _item_column(lines) or cells[_item_position(cells[:1]) is not None :]
    return [unescape_cell(cell) for cell in cells if cell]


def _item_column(lines: list[str]) -> list[str]:
    """Nothing, unless the first row is a header of several columns."""
    for separator in (mark for mark in SEPARATORS.values() if mark != " "):
        _, names = next(split_rows(lines, RowShape(separator)), (0, [""]))
        if len(names) > 1 and (at := _item_position(names)) is not None:
            shape = RowShape(separator, len(names), open_ended=at == len(names) - 1)
            return [cells[at] for _, cells in split_rows(lines, shape) if len(cells) > at][1:]
    return []


def _item_position(names: list[str]) -> int | None:
    positions = list(range(len(names)))
    vague = [at for at in positions if plain_name(names[at]) in ("id", "name")]
    return next(iter(usually_named(names, positions, "item") + vague), None)
