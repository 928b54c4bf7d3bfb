"""`read_features`: tags and numbers, from a file or a frame."""

import os
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from cfnumba.data.columns.cells import DATE, is_missing, is_number
from cfnumba.data.columns.feature_cells import Cells, is_id_name
from cfnumba.data.columns.names import are_numbered, plain_name, refuse_totals
from cfnumba.data.columns.options import Column
from cfnumba.data.features import (
    Choices,
    Columns,
    Features,
    by_name,
    choose_readings,
    frame_cells,
    identified,
    matrix_features,
    unnamed,
)
from cfnumba.data.frames import as_frame
from cfnumba.data.values import quoted
from cfnumba.errors import DataError, ParameterError, notify
from cfnumba.files.tables.formats import open_table
from cfnumba.files.tables.layout import (
    bare_lines,
    below_header,
    is_caption,
    separators_to_try,
    usual_width,
)
from cfnumba.files.tables.table import Layout, Row, Table, id_notices, read_cells
from cfnumba.memory import require_memory

_USUAL_FILE = r"u\.item|(movies|items|products|.*features)\.\w+"
_USUAL_NAME = re.compile("genres?|tags?|categor(y|ies)|brand|gender|sex|title|name|description")
_BYTES_PER_CELL = 50
_N_GENRES = 19
_OF_A_PRODUCT = "title", "vendor", "productcategory", "type", "tags"

# MovieLens has no headers. Its tables are known by a row, with a bar for each separator.
_MOVIELENS = {
    r"\d+\|.*\(\d{4}\)\|[^\d]*": ["item", "title", "genres"],
    r"\d+\|[MF]\|\d\d?\|\d\d?\|[^|]*": ["user", "sex", "age band", "occupation", "postcode"],
    r"\d+\|\d\d?\|[MF]\|[a-z]+\|[^|]*": ["user", "age", "sex", "occupation", "postcode"],
    rf"\d+\|.*\|http.*(\|[01]){{{_N_GENRES}}}": [
        *("item", "title", "release date", "video release date", "url"),
        *(f"genre {number}" for number in range(_N_GENRES)),
    ],
}


def read_features(
    source: Any,
    *,
    id: Column | None = None,
    columns: Columns | None = None,
    tags: Columns = (),
    numbers: Columns = (),
    separator: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
) -> Features:
    """Read tags and numbers that describe items or users. An ordinary table needs no option.

    Parameters
    ----------
    source : path, frame or matrix
        A table with a column of ids, in any format that `read_ratings` or `Ratings.from_frame`
        takes. An id may have several rows, and a cell may hold a list of tags. A NumPy or SciPy
        matrix has no ids: its row i is column (or row) i of ratings that came as a matrix.
    id : str or int, optional
        The column of ids, by name or by position counting from 0.
    columns : list, optional
        The only columns to use, besides any under `tags` and `numbers`.
    tags, numbers : list, optional
        Columns to read as tags, or as numbers, whatever they look like.
    separator, encoding, header
        As in `read_ratings`.

    Examples
    --------
    >>> films = {"film": ["Up", "Heat"], "minutes": [96, 170], "studio": [7, 12]}
    >>> cf.read_features(films, tags=["studio"])
    <Features of 2 ids: minutes (number), studio (tags)>
    """
    choices = Choices(id, columns, tags, numbers)
    if isinstance(source, Features):
        if choices != Choices():
            raise ParameterError("These features are read already. Give their file or frame.")
        return source
    features, notices = load_features(source, choices, separator, encoding, header)
    for notice in notices:
        notify(notice)
    return features


def load_features(
    source: Any,
    choices: Choices,
    separator: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    expected: Collection[str] = (),
) -> tuple[Features, list[str]]:
    """The features, and notices. A first row with a name that is `expected` is a header."""
    is_numbers = isinstance(source, np.ndarray) and source.dtype.kind in "iufb"
    if scipy.sparse.issparse(source) or (is_numbers and choices.id is None):
        if choices._replace(columns=choices.columns or None) != Choices():
            raise ParameterError("A matrix is read whole. To choose columns, make it a frame.")
        return matrix_features(source), []
    if not isinstance(source, str | os.PathLike):
        cells, has_header = frame_cells(_as_frame(source))
        cells, choices, _ = _without_variant_gaps(cells, choices)
        features = identified(cells, has_header, choices.id)
        return features, choose_readings(features, choices)
    separators = separators_to_try(separator, header)
    layout = partial(_find_layout, header=header, expected=set(map(plain_name, expected)))
    with open_table(source, _USUAL_FILE, layout, separators, encoding, _find_separator) as table:
        features, notices = _read_table(table, choices, Path(source).expanduser())
    return features, [f"{os.fspath(source)}: {notice}" for notice in notices]


def _as_frame(source: Any) -> pd.DataFrame:
    with suppress(DataError):
        return as_frame(source)
    raise DataError(
        f"Features must be a path, or a frame with a column of ids, not this "
        f"{type(source).__name__}. A row for each id and tag will do, as in [('Up', 'Comedy')]."
    )


def _read_table(table: Table, choices: Choices, path: Path) -> tuple[Features, list[str]]:
    n_bytes = table.most_rows * table.width * _BYTES_PER_CELL
    require_memory(n_bytes, f"Reading {table.most_rows:,} rows", "Read part of the file.")
    columns, lines = read_cells(table, range(table.width), None, 1, "features")
    kept = np.asarray(columns[0] != "```")  # The end of a table that was pasted from Markdown.
    cells, lines = [Cells.of(pd.Series(column[kept])) for column in columns], lines[kept]
    has_header = not are_numbered(table.names)
    if table.format == "a list for each user":  # Its columns are called "user" and "item".
        has_header, choices = False, Choices(tags=1) if choices == Choices() else choices
    names = table.names if has_header else _movielens_names(table, path)
    if names and not has_header and choices.columns is None:
        choices = choices._replace(columns=[n for n in names if n not in ("postcode", "url")])

    def place(row: int) -> str:
        return f"{table.unit} {lines[row]:,}"

    named, choices, rows = _without_variant_gaps(
        by_name(names or unnamed(table.width), cells), choices
    )
    lines = lines[rows]
    features = identified(named, has_header, choices.id, place)
    labels, owners = features.ids.labels, features.owners
    if len(labels) > 1 and np.count_nonzero(owners == owners[-1]) == 1:
        refuse_totals(labels[owners[-1]], place(-1))
    notices = [*id_notices("id", list(map(str, labels)))] if labels.dtype == object else []
    return features, notices + choose_readings(features, choices, place)


def _without_variant_gaps(
    cells: dict[str, Cells], choices: Choices
) -> tuple[dict[str, Cells], Choices, Any]:
    """Shopify describes a product on its first row, and adds a row for each variant and image.

    Gives every variant its product's cells, and which rows were kept. Other tables are left alone.
    """
    names = {plain_name(name): name for name in cells}
    of_variants = [name for plain, name in names.items() if plain in ("variantsku", "variantprice")]
    if "handle" not in names or not of_variants:
        return cells, choices, slice(None)
    handles = cells[names["handle"]].codes
    _, firsts, products = np.unique(handles, return_index=True, return_inverse=True)
    kept = np.isin(np.arange(len(handles)), firsts)
    for column in (cells[name] for name in of_variants):
        kept |= np.append(column.present, False)[column.codes]
    of_products = [names[plain] for plain in _OF_A_PRODUCT if plain in names]
    filled = {}
    for name, column in cells.items():
        codes = column.codes[firsts[products]] if name in of_products else column.codes
        filled[name] = Cells.of(
            pd.Series(np.append(column.distinct, np.array([None]))[codes[kept]])
        )
    if choices.columns is None:
        price = [name for name in of_variants if plain_name(name) == "variantprice"]
        numbers = price if (choices.tags, choices.numbers) == ((), ()) else choices.numbers
        choices = choices._replace(columns=of_products, numbers=numbers)
    return filled, choices._replace(id=names["handle"] if choices.id is None else choices.id), kept


def _movielens_names(table: Table, path: Path) -> list[str] | None:
    rows = ["|".join(cells) for cells in table.sample[:20].to_numpy()]
    for pattern, names in _MOVIELENS.items():
        are_alike = (re.fullmatch(pattern, row) is not None for row in rows)
        if len(names) == table.width and sum(are_alike) > len(rows) / 2:
            if len(names) > _N_GENRES and (legend := path.with_name("u.genre")).is_file():
                genres = re.findall(r"(.+)\|\d+", legend.read_text("latin-1"))
                return names[:-_N_GENRES] + genres if len(genres) == _N_GENRES else names
            return names
    return None


def _find_separator(head: str, candidates: Sequence[str]) -> str:
    """The one that cuts the most lines evenly. Lists may too, so of equals take the earliest."""
    lines = bare_lines(head)

    def merit(separator: str) -> tuple[bool, bool, int, int]:
        counts = Counter(line.count(separator) for line in lines if separator in line)
        is_common = counts.total() >= len(lines) / 2
        start = sum(line.find(separator) if separator in line else len(line) for line in lines)
        is_named = any(map(is_id_name, lines[0].split(separator)[:-1] if lines else []))
        n_even = max(counts.values(), default=0)
        return is_common and separator != " ", is_common and is_named, n_even, -start

    return max(candidates, key=merit)


def _find_layout(rows: list[Row], header: bool | None, expected: set[str]) -> Layout:
    if not rows:
        raise DataError("The file is empty. It needs a row for each id.")
    table = [cells for _, cells in rows]
    if (width := usual_width(table)) < 2:
        raise DataError(
            f"Line {rows[0][0]} is one cell, {quoted(table[0][0])}, and a row needs an id and a "
            "feature. If the line has a separator, name it with separator= in read_features."
        )
    top = next((at for at, cells in enumerate(table) if not is_caption(cells, width)), 0)
    if header is not False and _heads_groups(*table[top : top + 2]):
        top += 1
    if header is None:
        header = _is_header(rows[top:], expected)
    if header:
        # People who type a list of tags after an id don't quote it.
        return below_header(rows[top])._replace(open_ended=len(table[top]) == 2)
    # One word alone may be an id that has no features.
    top = next((at for at in range(top) if re.fullmatch(r"[\w.-]+", table[at][0])), top)
    # Netflix writes id, year and title, and quotes no title.
    has_years = all(re.fullmatch(r"\d{4}|NULL", "".join(cells[1:2])) for cells in table[top:])
    width = 2 if _are_lists_of_tags(table[top:]) else width
    return Layout(None, width, rows[top][0], open_ended=width == 2 + has_years)


def _are_lists_of_tags(rows: list[list[str]]) -> bool:
    """Whether rows of any length hold words that keep to no one column."""
    placed = {(at, cell) for cells in rows for at, cell in enumerate(cells[1:]) if cell}
    words = {cell for _, cell in placed}
    is_ragged = len(set(map(len, rows))) > 1
    return is_ragged and len(placed) > 1.2 * len(words) and not any(map(is_number, words))


def _heads_groups(upper: list[str], lower: Sequence[str] = ()) -> bool:
    """Whether a row with gaps only names groups of the columns that the next row names."""
    is_names = all(lower) and any(map(is_id_name, lower)) and not any(map(is_number, lower))
    return is_names and "" in upper[1:] and not any(is_number(c) or is_id_name(c) for c in upper)


def _is_header(rows: list[Row], expected: set[str]) -> bool:
    """Whether the first row holds names. With no sign, or signs of both, it is refused."""
    line, first = rows[0]
    rest = [cells for _, cells in rows if cells != first]
    below = [{cells[at] for cells in rest if at < len(cells)} for at in range(len(first))]
    words = {c: column for c, column in zip(first, below, strict=True) if not is_number(c)}
    recurs = any(word and word in column for word, column in words.items())
    for word, name in ((w, plain_name(w)) for w, column in words.items() if w not in column):
        # Only the first cell is sure to be no value, such as "Book".
        is_id = is_id_name(word) and (word == first[0] or name.endswith("id"))
        if is_id or name in expected - {""} or (_USUAL_NAME.fullmatch(name) and not recurs):
            return True
    if not first[0] and are_numbered(first[1:]):  # pandas writes its index with no name.
        return True
    has_digit = re.compile(r"\d").search
    for_names = not first[0] or (len(first) > 2 and are_numbered(first))
    if not (is_number(first[0]) or "|" in "".join(first)):
        for_names |= bool(rest) and all(map(has_digit, below[0])) and not has_digit(first[0])
        for_names |= any(_are_numbers(c) for word, c in words.items() if not is_missing(word))
    for_data = recurs or any(is_number(c) or DATE.match(c) or "|" in c for c in first)
    for_data |= not for_names and bool(has_digit(first[0]) or expected or not rest)
    if for_names == for_data:
        raise DataError(
            f"Line {line}, {quoted(', '.join(first))}, could be a header or a row of data. Say "
            "which with header= in read_features, or put a header with the name 'id' at the top."
        )
    return for_names


def _are_numbers(cells: set[str]) -> bool:
    return any(map(is_number, cells)) and all(is_number(c) or is_missing(c) for c in cells)
