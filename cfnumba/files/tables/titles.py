"""`read_titles`: the names to show beside item ids."""

import os
import re
from collections.abc import Iterator
from itertools import islice

from cfnumba.data.columns import listing, plain_name, role_of
from cfnumba.data.ids import id_text
from cfnumba.errors import DataError, notify
from cfnumba.files.tables.cells import typed_ids
from cfnumba.files.tables.delimited import DelimitedTable
from cfnumba.files.tables.formats import open_table
from cfnumba.files.tables.numbers import is_number
from cfnumba.files.tables.table import SAMPLE_ROWS, Row, Table, quoted

_USUAL_MEMBER = r"u\.item|(movies|movie_titles|titles|items)\.\w+"
_YEAR = re.compile(r"(1[89]|20)\d\d|NULL|")


def read_titles(path: str | os.PathLike[str]) -> dict[str, str]:
    """Each item's title, by the text of its id.

    The file has a header that names both columns, or starts with id and title (MovieLens), or
    with id, year and title (Netflix).
    """
    titles: dict[str, str] = {}
    n_renamed = 0
    with open_table(path, _USUAL_MEMBER, header=False) as table:
        rows, id_at, title_at = _locate(table)
        for line, cells in rows:
            item, title = id_text(table.text_of(cells[id_at])), table.text_of(cells[title_at])
            if title and not item:
                raise DataError(f"{table.unit} {line:,} has no id for {quoted(title)}. Fill it in.")
            if title:
                n_renamed += titles.get(item, title) != title
                titles[item] = title
        if not titles:
            raise DataError("Found no titles. Each row needs an item's id and its title.")
    if n_renamed:
        notify(f"{os.fspath(path)}: {n_renamed:,} rows give an id a second title; kept the last.")
    return dict(zip(map(str, typed_ids(list(titles))), titles.values(), strict=True))


def _locate(table: Table) -> tuple[Iterator[Row], int, int]:
    """The rows, and the positions of the id and the title in them."""
    if not isinstance(table, DelimitedTable):
        return table.rows(), *_named_columns(table.names)
    top = [cells for _, cells in islice(table.ragged_rows(), SAMPLE_ROWS)]
    named = any(map(_is_id_name, top[0])) and not any(map(is_number, top[0]))
    if named:
        (id_at, title_at), width = _named_columns(top[0]), len(top[0])
    else:
        width = max(min(map(len, top)), 2)
        has_years = width > 2 and all(_YEAR.fullmatch(cells[1]) for cells in top)
        id_at, title_at, width = (0, 2, 3) if has_years else (0, 1, width)
    # Netflix doesn't quote its titles, nor do people who type such a file.
    rows = table.reshaped(width=width, open_ended=title_at == width - 1).rows()
    return islice(rows, 1 if named else 0, None), id_at, title_at


def _named_columns(names: list[str]) -> tuple[int, int]:
    plain = list(map(plain_name, names))
    ids = [at for at, name in enumerate(names) if _is_id_name(name)]
    titles = [at for word in ("title", "name") for at, n in enumerate(plain) if n.endswith(word)]
    titles.sort(key=lambda at: plain[at] != "title")
    titles += ids[1:] if len(names) == 2 else []  # as in id,film
    if not ids or not titles:
        raise DataError(f"Of the columns ({listing(names)}), name one id and one title.")
    return min(set(ids) - {titles[0]}, key=lambda at: (plain[at] == "id", at)), titles[0]


def _is_id_name(name: str) -> bool:
    plain = plain_name(name)
    return plain == "id" or (role_of(name) == "item" and not plain.endswith(("title", "name")))
