"""A model's items as a person names them: titles beside ids, and titles typed in place of ids."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cfnumba.data.ids import id_text
from cfnumba.data.reading.titles import read_titles
from cfnumba.errors import DataError, notify
from cfnumba.models.base import Model

_MOST_SUGGESTIONS = 8
_BRACKETED = re.compile(r"\([^()]*\)")
_LATE_ARTICLE = re.compile(r"(.*), (the|an?)\s*$")
_ACCENTS = re.compile("[\u0300-\u036f]")


class Catalogue:
    def __init__(self, model: Model, titles: Path | None) -> None:
        # The most rated first, as those are the likeliest to be meant.
        labels = model.item_ids_[np.argsort(-model.item_counts_, kind="stable")].tolist()
        self._ids = {id_text(label): label for label in labels}
        self._titles: dict[str, str] = {}
        if titles is not None:
            self._titles = read_titles(titles)
            if self._titles.keys().isdisjoint(self._ids):
                raise DataError(
                    f"{titles} names none of the model's items. Give the titles file that goes "
                    "with the ratings, with ids in one column and names in another."
                )

    def name(self, item: Any) -> str:
        """The item's title, or else its id."""
        return self._titles.get(id_text(item), id_text(item))

    def with_titles(self, frame: pd.DataFrame, **columns: str) -> pd.DataFrame:
        """If there are titles, put each of `columns` after the column of ids that it names."""
        frame = frame.copy(deep=False)
        for heading, of_ids in columns.items() if self._titles else ():
            codes, items = frame[of_ids].factorize()
            titles = np.array([*(self._titles.get(id_text(item)) for item in items), None])
            frame.insert(list(frame).index(of_ids) + 1, heading, titles[codes])
        return frame

    def require(self, typed: str) -> Any:
        """The id of the item meant, or an error that lists the likely ones."""
        (item,) = self.translate([typed])
        if id_text(item) in self._ids:
            return item
        close = self._suggest(typed)
        if not close:
            remedy = "Check its spelling." if self._titles else "For a name, add --titles FILE."
            raise DataError(f"The model has no item {typed!r}. {remedy}")
        lines = (f"  {text}  {self._titles.get(text, '')}".rstrip() for text in close)
        raise DataError(f"The model has no item {typed!r}. Name one of these:\n" + "\n".join(lines))

    def translate(self, items: Iterable[Any]) -> list[Any]:
        """The model's id for each id or name. What names no item, or several, is left as it is."""
        pairs = [(id_text(item), self._translate(item)) for item in items]
        inexact = [
            (typed, self.name(item))
            for typed, item in pairs
            if typed not in (id_text(item), self.name(item))
        ]
        if inexact:
            more = f", and {len(inexact) - 1:,} more likewise" * (len(inexact) > 1)
            notify(f"Took {inexact[0][0]!r} to mean {inexact[0][1]!r}{more}.")
        return [item for _, item in pairs]

    def _translate(self, item: Any) -> Any:
        typed = id_text(item)
        if typed in self._ids:
            return self._ids[typed]
        # A number is an id: the unknown item 2012 must not become the film of that name.
        matches = [] if typed.isdecimal() else self._by_name.get(_plain(typed), [])
        matches = [text for text in matches if self.name(text) == typed] or matches
        return self._ids[matches[0]] if len(matches) == 1 else item

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        """Items under their name, with and without its year. Ids such as "a-1" are not names."""
        index = defaultdict(list)
        for text in self._ids:
            name = self.name(text)
            if text in self._titles or " " in name:
                for spelling in {_plain(name), _plain(_BRACKETED.sub("", name))}:
                    index[spelling].append(text)
        return index

    def _suggest(self, typed: str) -> list[str]:
        if typed.isdecimal() and not self._titles:
            return []
        wanted = _plain(typed)
        names = {text: _plain(self.name(text)) for text in self._ids}
        words = wanted.split()
        close = [text for text, name in names.items() if all(word in name for word in words)]
        if not close:
            spellings = {name: [text] for text, name in names.items()} | self._by_name
            alike = difflib.get_close_matches(wanted, spellings, _MOST_SUGGESTIONS, cutoff=0.75)
            close = list(dict.fromkeys(text for name in alike for text in spellings[name]))
        return close[:_MOST_SUGGESTIONS]


def _plain(name: str) -> str:
    """Without case or accents, and with "Godfather, The (1972)" as "the godfather (1972)"."""
    title, bracket, rest = _ACCENTS.sub("", unicodedata.normalize("NFKD", name)).partition("(")
    title = _LATE_ARTICLE.sub(r"\2 \1 ", title.casefold())
    return " ".join(f"{title}{bracket}{rest.casefold()}".split())
