"""From the blocks of the files to `Ratings`, with Probe taken out of training."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cfnumba.arrays import Codes, Floats, Integers
from cfnumba.data.ids import Vocabulary
from cfnumba.data.ratings import Ratings
from cfnumba.data.times import SECONDS_PER_DAY
from cfnumba.errors import DataError
from cfnumba.files.netflix.parsing import BLANK, LINE, Batch, Place
from cfnumba.memory import require_memory
from cfnumba.progress import batches, stage

_STRETCH = 1 << 22
_BYTES_PER_RATING = 16


class NetflixData(NamedTuple):
    """The three sets of the Netflix Prize, as `load_netflix` gives them.

    Examples
    --------
    >>> train, probe, qualifying = cf.load_netflix("download")  # doctest: +SKIP
    """

    train: Ratings
    """The training files without Probe, by movie."""
    probe: Ratings | None
    """By movie. None if there is no probe.txt."""
    qualifying: Ratings | None
    """Pairs and dates with no ratings, in file order. None if there is no qualifying.txt."""


class Columns(NamedTuple):
    """One set as plain arrays, which is also how the cache keeps it."""

    user_ids: Integers
    item_ids: Integers
    user_codes: Codes
    item_codes: Codes
    values: Floats
    times: Integers

    def to_ratings(self, *, synthetic: bool) -> Ratings:
        return Ratings(
            Vocabulary(self.user_ids),
            Vocabulary(self.item_ids),
            self.user_codes,
            self.item_codes,
            self.values,
            scale=None if np.isnan(self.values[0]) else (1.0, 5.0),
            times=self.times,
            synthetic=synthetic,
        )


class _Span(NamedTuple):
    place: Place
    rows: slice


class Lines:
    """The lines of every file of one kind."""

    def __init__(self) -> None:
        # One growing buffer goes back to the system when freed. Many small arrays would not.
        self._buffer = bytearray()
        self._spans: list[_Span] = []
        self._spans_by_movie: dict[int, list[_Span]] = defaultdict(list)
        self.n_filled = 0

    def __len__(self) -> int:
        return len(self._buffer) // LINE.itemsize

    def add(self, batch: Batch) -> None:
        start = len(self)
        for place in batch.places:
            span = _Span(place, slice(start, start + place.n_lines))
            self._spans.append(span)
            self._spans_by_movie[place.movie].append(span)
            start = span.rows.stop
        self._buffer += batch.lines.tobytes()
        self.n_filled += int(np.count_nonzero(batch.lines["customer"] != BLANK))
        # Stop as soon as the result can't fit, however much more an archive would unpack to.
        require_memory(
            _BYTES_PER_RATING * len(self),
            f"The data as far as {batch.places[-1].file}",
            "Free some memory, or load fewer files.",
        )

    @property
    def movies(self) -> set[int]:
        return set(self._spans_by_movie)

    def in_file_order(self) -> Iterator[tuple[int, NDArray[Any]]]:
        return ((span.place.movie, self._filled([span])) for span in self._spans)

    def of_movie(self, movie: int) -> tuple[NDArray[Any], pd.Index]:
        """A movie's lines and an index of their customers, none of whom may repeat."""
        lines = self._filled(self._spans_by_movie.get(movie, []))
        customers = pd.Index(np.ascontiguousarray(lines["customer"]))
        if not customers.is_unique:
            customer = customers[customers.duplicated()][0]
            first, second = self.places_of(movie, customer)[:2]
            raise DataError(
                f"{second}: customer {customer} and movie {movie} are already at {first}. "
                "Remove the repeated line or file."
            )
        return lines, customers

    def places_of(self, movie: int, customer: int) -> list[str]:
        customers = np.frombuffer(self._buffer, LINE)["customer"]
        return [
            f"{span.place.file}, line {span.place.first_line + offset}"
            for span in self._spans_by_movie[movie]
            for offset in np.flatnonzero(customers[span.rows] == customer)
        ]

    def _filled(self, spans: list[_Span]) -> NDArray[Any]:
        every = np.frombuffer(self._buffer, LINE)
        lines = np.frombuffer(b"".join(every[span.rows].data for span in spans), LINE)
        return lines.compress(lines["customer"] != BLANK)


class _Builder:
    """Fills the final arrays of one set, so that no column ever exists twice."""

    def __init__(self, n_rows: int) -> None:
        self.users, self.items, self.times = (np.empty(n_rows, np.int32) for _ in range(3))
        self.values = np.empty(n_rows, np.float32)
        self.n_done = 0

    def add(self, movie: int, lines: NDArray[Any]) -> None:
        rows = slice(self.n_done, self.n_done + len(lines))
        self.users[rows], self.items[rows] = lines["customer"], movie
        self.values[rows] = lines["rating"]
        self.times[rows] = lines["day"].astype(np.int32) * SECONDS_PER_DAY
        self.n_done = rows.stop

    def finish(self) -> Columns:
        rows = slice(self.n_done)
        users, items = self.users[rows], self.items[rows]
        user_ids, item_ids = _encode_in_place(users), _encode_in_place(items)
        return Columns(user_ids, item_ids, users, items, self.values[rows], self.times[rows])


def _encode_in_place(ids: Codes) -> Integers:
    """Turn ids into codes, and return the distinct ids."""
    used = np.zeros(ids.max() + 1, dtype=bool)
    for part in batches("Collecting ids", len(ids), _STRETCH):
        used[ids[part]] = True
    codes = np.cumsum(used, dtype=np.int32) - 1
    for part in batches("Numbering ids", len(ids), _STRETCH):
        ids[part] = codes[ids[part]]
    return np.flatnonzero(used).astype(np.int64)


def separate_probe(training: Lines, probe: Lines) -> tuple[Columns, Columns | None]:
    """The training set and Probe, by movie, so that the order of the files doesn't matter."""
    # Sized for all of training until Probe is known to lie within it. Untouched pages are free.
    kept, held = _Builder(training.n_filled), _Builder(probe.n_filled)
    with stage("Taking out Probe", training.n_filled) as advance:
        for movie in sorted(training.movies | probe.movies):
            lines, raters = training.of_movie(movie)
            _, asked = probe.of_movie(movie)
            positions = raters.get_indexer(asked)
            if (positions < 0).any():
                raise _not_in_training(probe, movie, asked[positions.argmin()])
            held.add(movie, lines.take(positions))
            kept.add(movie, lines.take(np.delete(np.arange(len(lines)), positions)))
            advance(len(lines))
    if kept.n_done == 0:
        raise DataError("probe.txt lists every rating, leaving none to train on. Remove it.")
    return kept.finish(), held.finish() if held.n_done else None


def _not_in_training(probe: Lines, movie: int, customer: int) -> DataError:
    return DataError(
        f"{probe.places_of(movie, customer)[0]}: customer {customer} has no rating of movie "
        f"{movie} in the training files. Add the missing training files or, to load only those "
        "that you have, move probe.txt away."
    )


def unrated(qualifying: Lines) -> Columns | None:
    if qualifying.n_filled == 0:
        return None
    pairs = _Builder(qualifying.n_filled)
    for movie, lines in qualifying.in_file_order():
        pairs.add(movie, lines)
    pairs.values.fill(np.nan)
    return pairs.finish()
