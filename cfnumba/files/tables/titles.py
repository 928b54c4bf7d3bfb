"""Files about items: their titles, and lists of them."""

import os
import re
from collections.abc import Container

from cfnumba.data.columns.cells import is_number, typed_ids
from cfnumba.data.columns.names import (
    is_title,
    listing,
    name_words,
    plain_name,
    refuse_totals,
    role_of,
    usually_named,
)
from cfnumba.data.ids import id_text
from cfnumba.data.values import quoted
from cfnumba.errors import DataError, notify
from cfnumba.files.tables.formats import open_table
from cfnumba.files.tables.layout import below_header, find_layout
from cfnumba.files.tables.table import Layout, Row

_USUAL_FILE = r"u\.item|(movies|movie_titles|titles|items)\.\w+"
_MOST_ABOVE_A_HEADER = 10
_YEAR = re.compile(r"(1[89]|20)\d\d|NULL|")


def read_titles(path: str | os.PathLike[str], encoding: str | None = None) -> dict[str, str]:
    """Each item's title, by the text of its id.

    Parameters
    ----------
    path : str or path
        A table whose header names both columns, or that starts with id and title (MovieLens), or
        with id, year and title (Netflix).
    encoding : str, optional
        Any of Python's.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = (path := pathlib.Path(folder, "movies.dat")).write_text("1::Heat::Crime")
    ...     cf.read_titles(path)
    {'1': 'Heat'}
    """
    titles: dict[str, str] = {}
    n_renamed = 0
    with open_table(path, _USUAL_FILE, _titles_layout, encoding=encoding) as table:
        id_at, title_at = _id_and_title(table.names)
        for line, cells in table.rows():
            item, title = id_text(cells[id_at]), cells[title_at]
            if title and not item:
                raise DataError(f"{table.unit} {line:,} has no id for {quoted(title)}. Fill it in.")
            if title:
                n_renamed += titles.get(item, title) != title
                titles[item] = title
        if not titles:
            raise DataError("Found no titles. Each row needs an item's id and its title.")
    if n_renamed:
        notify(f"{os.fspath(path)}: {n_renamed:,} rows give an id a second title; kept the last.")
    ids = zip(typed_ids(list(titles)), titles.values(), strict=True)
    return {str(item): title for item, title in ids if item is not None}


def read_items(path: str | os.PathLike[str], known: Container[str]) -> list[str]:
    """The ids or names in a file, as typed: one on a line, or in a column under a header.

    A first line that is `known`, such as "Wine", is no header.
    """

    def layout(rows: list[Row]) -> Layout:
        for line, cells in rows[:_MOST_ABOVE_A_HEADER]:
            if any(mark.join(cells) in known for mark in (",", ", ")):
                break
            if (at := _item_column(cells)) is not None:
                return below_header((line, cells))._replace(open_ended=at == len(cells) - 1)
        return Layout(["item"], 1, 1, open_ended=True)

    with open_table(path, r"items\.\w+", layout, ["::", "\t", ";", "|", ","]) as table:
        if (at := _item_column(table.names)) is None:
            raise DataError(f"None of the columns ({listing(table.names)}) is named 'item'.")
        items = [cells[at] for _, cells in table.rows() if cells[at][:3] not in ("", "```")]
        if table.width > 1 and items and items[-1] not in known:
            refuse_totals(items[-1], "The last row")
    return items


def _item_column(names: list[str]) -> int | None:
    vague = [at for at, name in enumerate(names) if plain_name(name) in ("id", "name")]
    return next(iter(usually_named(names, "item") + vague), None)


def _titles_layout(rows: list[Row]) -> Layout:
    first_line = find_layout(rows, header=None).first_line
    above = [row for row in rows if row[0] < first_line][-1:]
    top = [row for row in rows if row[0] >= first_line]
    for line, cells in above + top[:1]:
        if any(map(_is_id_name, cells)) and not any(map(is_number, cells)):
            layout = below_header((line, cells))
            break
    else:
        width = max(min((len(cells) for _, cells in top), default=2), 2)
        has_years = width > 2 and all(_YEAR.fullmatch(cells[1]) for _, cells in top)
        names = ["id", "year", "title"] if has_years else ["id", "title", *[""] * (width - 2)]
        layout = Layout(names, len(names), find_layout(rows, header=False).first_line)
    # Netflix doesn't quote its titles, nor do people who type such a file.
    return layout._replace(open_ended=_id_and_title(layout.names or [])[1] == layout.width - 1)


def _id_and_title(names: list[str]) -> tuple[int, int]:
    plain = list(map(plain_name, names))
    ids = [at for at, name in enumerate(names) if _is_id_name(name)]
    titles = [at for word in ("title", "name") for at, n in enumerate(names) if _ends_in(n, word)]
    titles.sort(key=lambda at: plain[at] != "title")
    titles += ids[1:] if len(names) == 2 else []  # as in id,film
    titles += [at for at, name in enumerate(names) if _ends_in(name, "description")]
    if not ids or not titles:
        raise DataError(f"Of the columns ({listing(names)}), name one id and one title.")
    return min(set(ids) - {titles[0]}, key=lambda at: (plain[at] == "id", at)), titles[0]


def _is_id_name(name: str) -> bool:
    plain = plain_name(name)
    is_words = plain.endswith(("title", "name", "description"))
    return plain == "id" or (role_of(name) == "item" and not is_words)


def _ends_in(name: str, word: str) -> bool:
    """As `movie_title` and `movietitle` end in "title", and `subtitle` does not."""
    return name_words(name)[-1] == word or (is_title(name) and plain_name(name).endswith(word))
