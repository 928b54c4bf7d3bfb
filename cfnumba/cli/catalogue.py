"""A model's items as a person names them: titles beside ids, and titles typed in place of ids."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import filterfalse, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cfnumba.data.ids import encode_ids, id_text
from cfnumba.data.ratings import Ratings
from cfnumba.errors import DataError, notify
from cfnumba.files.tables.exports import read_newcomers
from cfnumba.files.tables.titles import read_items, read_titles
from cfnumba.models.core.model import Model

_MOST_SUGGESTIONS = 8
_MOST_HINTS, _SUGGESTIONS_IN_A_HINT = 5, 3
_FOR_NAMES = "For a name, add --titles FILE."
_DIGIT = re.compile(r"\d")
_YEAR = re.compile(r"\((\d{4})\)")
_OTHER_TITLE = re.compile(r"\((?!\d{4}\))[^()]*\)")
_BRACKETED = re.compile(r"\([^()]*\)")
_LATE_ARTICLE = re.compile(r"(.*), (the|an?)\s*$")
_SILENT_MARKS = re.compile("[\u0300-\u036f'\u2018\u2019.]")
_PUNCTUATION = re.compile('[-\u2010-\u2015,:;!?()"\u201c\u201d\u00b7]')


class Catalogue:
    def __init__(self, model: Model, titles: Path | None) -> None:
        # The most rated first, as those are the likeliest to be meant.
        labels = model.item_ids_[np.argsort(-model.item_counts_, kind="stable")].tolist()
        self._ids = {id_text(label): label for label in labels}
        self._scale = model.feedback_.scale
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
        (item,) = self._translate_all([typed])
        if id_text(item) in self._ids:
            return item
        close = self._suggest(typed)
        if not close:
            remedy = "Check its spelling." if self._titles else _FOR_NAMES
            raise DataError(f"The model has no item {typed!r}. {remedy}")
        lines = (f"  {text}  {self._titles.get(text, '')}".rstrip() for text in close)
        raise DataError(f"The model has no item {typed!r}. Name one of these:\n" + "\n".join(lines))

    def _translate_all(self, items: Iterable[Any]) -> list[Any]:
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

    def with_ids(self, rows: Ratings) -> Ratings:
        """The same rows, with the model's ids for the items that are given by name."""
        items, codes = encode_ids(self._translate_file(rows.item_ids.tolist()), "item")
        return rows.with_items(items, codes)

    def newcomers(self, path: Path, reading: dict[str, Any]) -> Ratings:
        """The ratings in a file, which may be one person's export, ready to be folded in."""
        return self.with_ids(read_newcomers(path, self._scale, reading))

    def listed_in(self, path: Path) -> list[Any]:
        """The items that a file lists, by id or by name."""
        lines = read_items(path, self._ids)
        # A line of a file like movies.dat starts with the id.
        typed = [line if line in self._ids else line.partition("::")[0] for line in lines]
        items = self._translate_file(typed)
        if not any(id_text(item) in self._ids for item in items):
            raise DataError(
                f"{path} names none of the model's items. Write one on each line, or head their "
                f"column 'item'.{'' if self._titles else ' ' + _FOR_NAMES}"
            )
        return items

    def _translate_file(self, typed: list[Any]) -> list[Any]:
        """Also says what the first few names that are left may have meant."""
        items = self._translate_all(typed)
        left = (text for text in map(id_text, items) if text not in self._ids)
        for name in islice(filterfalse(str.isdecimal, left), _MOST_HINTS):
            if self._by_name and (close := self._suggest(name)[:_SUGGESTIONS_IN_A_HINT]):
                options = " or ".join(repr(self.name(text)) for text in close)
                notify(f"{name!r} names no one item. Did you mean {options}?")
        return items

    def _translate(self, item: Any) -> Any:
        typed = id_text(item)
        if typed in self._ids:
            return self._ids[typed]
        # A number is an id: the unknown item 2012 must not become the film of that name.
        matches = [] if typed.isdecimal() else self._by_name.get(_plain(typed), [])
        matches = [text for text in matches if self.name(text) == typed] or matches
        matches = matches or self._of_any_edition(typed)
        return self._ids[matches[0]] if len(matches) == 1 else item

    def _of_any_edition(self, typed: str) -> list[str]:
        """For "Heat (1995)", the items called Heat that have no year, or one next to it."""
        year, title = _YEAR.search(typed), typed
        while (title := title.rpartition(" (")[0]) != "":
            exact = [title] if title in self._ids and not title.isdecimal() else []
            found = exact or self._by_name.get(_plain(title), [])
            if matches := [text for text in found if _agrees(self.name(text), title, year)]:
                return matches
        return []

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        """Items under each spelling of their name. Codes such as "a-1" must be typed exactly."""
        ids_are_names = any(" " in text for text in self._ids)
        index = defaultdict(list)
        for text in self._ids:
            if text in self._titles or " " in text or (ids_are_names and not _DIGIT.search(text)):
                name = self.name(text)
                forms = name, _OTHER_TITLE.sub("", name), _BRACKETED.sub("", name)
                for spelling in set(map(_plain, set(forms))) - {""}:
                    index[spelling].append(text)
        return index

    @cached_property
    def _plain_names(self) -> dict[str, str]:
        return {text: _plain(self.name(text)) for text in self._ids}

    def _suggest(self, typed: str) -> list[str]:
        wanted, names = _plain(typed), self._plain_names
        if not wanted or (typed.isdecimal() and not self._titles):
            return []
        words = wanted.split()
        partial = [text for text, name in names.items() if all(word in name for word in words)]
        close = self._by_name.get(wanted, []) + partial
        if not close:
            spellings = {name: [text] for text, name in names.items()} | self._by_name
            alike = difflib.get_close_matches(wanted, spellings, _MOST_SUGGESTIONS, cutoff=0.75)
            close = [text for name in alike for text in spellings[name]]
        return list(dict.fromkeys(close))[:_MOST_SUGGESTIONS]


def _agrees(name: str, title: str, year: re.Match[str] | None) -> bool:
    """With no years to compare, nothing else may stand in brackets: "Mug (red)" is no other mug."""
    if year and (own := _YEAR.search(name)):
        return abs(int(year[1]) - int(own[1])) <= 1
    return year is not None or _plain(_YEAR.sub("", name)) == _plain(title)


def _plain(name: str) -> str:
    """Without case, accents or punctuation: "Godfather, The (1972)" is "the godfather 1972"."""
    bare = _SILENT_MARKS.sub("", unicodedata.normalize("NFKD", name)).casefold()
    title, _, rest = bare.partition("(")
    title = _LATE_ARTICLE.sub(r"\2 \1", title)
    return " ".join(_PUNCTUATION.sub(" ", f"{title} {rest}").split())
