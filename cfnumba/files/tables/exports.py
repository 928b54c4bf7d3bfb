"""Ratings to fold into a model, which may be one person's export from a site."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cfnumba.data.columns.names import are_numbered, plain_name, usually_named
from cfnumba.data.ids import Vocabulary
from cfnumba.data.ratings import Ratings
from cfnumba.data.values import Scale
from cfnumba.errors import DataError, notify
from cfnumba.files.tables.ratings import open_ratings, read_table

# Each site is known by one of its columns.
_SITES: dict[str, dict[str, Any]] = {
    "const": {"scale": (1, 10)},  # IMDb
    "exclusiveshelf": {"scale": (1, 5), "unrated": 0},  # Goodreads
    "letterboxduri": {"scale": (0.5, 5)},
}


def read_newcomers(
    path: str | os.PathLike[str], scale: Scale | None, reading: dict[str, Any]
) -> Ratings:
    """Ratings for a model with this `scale`, read with the options of `read_ratings`.

    A file with no user column is one person's, who is named after the file. Their items are read
    by title and year, since a site's ids are not the model's, and their ratings put on `scale`.
    """
    with open_ratings(path, fewest_ones=np.inf, **reading) as (table, options):
        names = list(map(plain_name, table.names))
        has_users = options.grid or are_numbered(names) or usually_named(names, "user")
        alone = not has_users if options.user is None else plain_name(options.user) == "none"
        if alone:
            title = next((names.index(name) for name in ("title", "name") if name in names), None)
            site = next((each for column, each in _SITES.items() if column in names), {})
            usual = {"user": "none", "item": title, **site}
            options = replace(options, **{k: v for k, v in usual.items() if k not in reading})
        ratings = read_table(table, options, os.fspath(path)).ratings
        if reading.get("baskets"):  # The model's own baskets are numbered from 1 too.
            names = [f"{Path(path).name} #{number}" for number in ratings.user_ids]
            return replace(ratings, users=Vocabulary(np.array(names, dtype=object)))
        if not alone:
            return ratings
        ratings = replace(ratings, users=Vocabulary(np.array([Path(path).name], dtype=object)))
        if title is not None and "item" not in reading:  # The film "300" is not the id 300.
            titles = [f'"{each}"' if str(each).isdecimal() else each for each in ratings.item_ids]
            ratings = replace(ratings, items=Vocabulary(np.array(titles, dtype=object)))
        return _rescaled(ratings, scale, is_known=options.scale is not None)


def _rescaled(ratings: Ratings, scale: Scale | None, is_known: bool) -> Ratings:
    """Ratings on the model's `scale`. They are converted only if their own scale `is_known`."""
    if scale is None or ratings.scale is None or ratings.scale == scale:
        return ratings
    (low, high), (bottom, top) = ratings.scale, scale
    if is_known and low < high:
        notify(f"Converted ratings of {low:g} to {high:g} to the model's {bottom:g} to {top:g}.")
        values = bottom + (ratings.values - low) * ((top - bottom) / (high - low))
        return ratings.with_values(np.clip(values, bottom, top), scale)
    if low < bottom or high > top:
        raise DataError(
            f"The ratings run from {low:g} to {high:g}, and the model's from {bottom:g} to "
            f"{top:g}. Give the file's own scale with --scale LOW HIGH, to have them converted."
        )
    return ratings
