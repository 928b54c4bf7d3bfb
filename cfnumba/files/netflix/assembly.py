"""From the blocks of the files to `Ratings`, with Probe taken out of training."""

from collections import defaultdict
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cfnumba.arrays import Codes, Integers
from cfnumba.data.ids import Vocabulary
from cfnumba.data.ratings import Ratings
from cfnumba.data.times import SECONDS_PER_DAY
from cfnumba.errors import DataError
from cfnumba.files.netflix.parsing import BLANK, LINE, Location, ParsedLines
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


class Lines:
    """The lines of every file of one kind."""

    def __init__(self) -> None:
        # One growing buffer goes back to the system when freed. Many small arrays would not.
        self._buffer = bytearray()
        self.places: dict[int, list[tuple[Location, slice]]] = defaultdict(list)
        """For each movie, where its lines are in the files and in the buffer."""

    def __len__(self) -> int:
        return len(self._buffer) // LINE.itemsize

    def add(self, batch: ParsedLines) -> None:
        start = len(self)
        for place in batch.places:
            self.places[place.movie].append((place, slice(start, start + place.n_lines)))
            start += place.n_lines
        self._buffer += batch.lines.tobytes()
        # Stop as soon as the result can't fit, however much more an archive would unpack to.
        require_memory(
            _BYTES_PER_RATING * len(self),
            f"The data as far as {batch.places[-1].file}",
            "Free some memory, or load fewer files.",
        )

    def filled(self, spans: list[slice]) -> NDArray[Any]:
        """These lines, but for the blank ones."""
        every = np.frombuffer(self._buffer, LINE)
        lines = np.frombuffer(b"".join(every[span].data for span in spans), LINE)
        return lines.compress(lines["customer"] != BLANK)

    def of_movie(self, movie: int) -> tuple[NDArray[Any], pd.Index]:
        """A movie's lines and an index of their customers, none of whom may repeat."""
        lines = self.filled([span for _, span in self.places[movie]])
        customers = pd.Index(np.ascontiguousarray(lines["customer"]))
        if not customers.is_unique:
            customer = customers[customers.duplicated()][0]
            first, second = self.where(movie, customer)[:2]
            raise DataError(
                f"{second}: customer {customer} and movie {movie} are already at {first}. "
                "Remove the repeated line or file."
            )
        return lines, customers

    def where(self, movie: int, customer: int) -> list[str]:
        customers = np.frombuffer(self._buffer, LINE)["customer"]
        return [
            f"{place.file}, line {place.first_line + offset}"
            for place, span in self.places[movie]
            for offset in np.flatnonzero(customers[span] == customer)
        ]


class _Builder:
    """Fills the final arrays of one set, so that no column ever exists twice."""

    def __init__(self, most_rows: int) -> None:
        # Pages that are never touched cost nothing.
        self.users, self.items, self.times = (np.empty(most_rows, np.int32) for _ in range(3))
        self.values = np.empty(most_rows, np.float32)
        self.n_done = 0

    def add(self, movie: int, lines: NDArray[Any]) -> None:
        rows = slice(self.n_done, self.n_done + len(lines))
        self.users[rows], self.items[rows] = lines["customer"], movie
        self.values[rows] = lines["rating"]
        self.times[rows] = lines["day"].astype(np.int32) * SECONDS_PER_DAY
        self.n_done = rows.stop

    def finish(self) -> list[NDArray[Any]]:
        """The ids and then the codes of users and items, the ratings, and the times."""
        rows = slice(self.n_done)
        users, items = self.users[rows], self.items[rows]
        user_ids, item_ids = _encode_in_place(users), _encode_in_place(items)
        return [user_ids, item_ids, users, items, self.values[rows], self.times[rows]]


def _encode_in_place(ids: Codes) -> Integers:
    """Turn ids into codes, and return the distinct ids."""
    used = np.zeros(ids.max(initial=0) + 1, dtype=bool)
    for part in batches("Collecting ids", len(ids), _STRETCH):
        used[ids[part]] = True
    codes = np.cumsum(used, dtype=np.int32) - 1
    for part in batches("Numbering ids", len(ids), _STRETCH):
        ids[part] = codes[ids[part]]
    return np.flatnonzero(used).astype(np.int64)


def assemble(training: Lines, probe: Lines, qualifying: Lines) -> list[NDArray[Any]]:
    """The columns of the three sets. The first two go by movie, whatever the files' order."""
    kept, held, unrated = (_Builder(len(each)) for each in (training, probe, qualifying))
    with stage("Taking out Probe", len(training)) as advance:
        for movie in sorted(training.places.keys() | probe.places.keys()):
            lines, raters = training.of_movie(movie)
            _, asked = probe.of_movie(movie)
            positions = raters.get_indexer(asked)
            if len(missing := asked[positions < 0]):
                raise DataError(
                    f"{probe.where(movie, missing[0])[0]}: customer {missing[0]} has no rating of "
                    f"movie {movie} in the training files. Add the missing training files or, to "
                    "load only those that you have, move probe.txt away."
                )
            held.add(movie, lines.take(positions))
            kept.add(movie, lines.take(np.delete(np.arange(len(lines)), positions)))
            advance(len(lines))
    if kept.n_done == 0:
        raise DataError("probe.txt lists every rating, leaving none to train on. Remove it.")
    for place, span in sorted(chain(*qualifying.places.values()), key=lambda each: each[1].start):
        unrated.add(place.movie, qualifying.filled([span]))
    unrated.values.fill(np.nan)
    return [*kept.finish(), *held.finish(), *unrated.finish()]


def to_data(columns: list[NDArray[Any]], synthetic: bool) -> NetflixData:
    """From the columns that `assemble` gives."""
    sets: list[Any] = []
    for first in range(0, len(columns), 6):
        user_ids, item_ids, users, items, values, times = columns[first : first + 6]
        ids = Vocabulary(user_ids), Vocabulary(item_ids)
        scale = None if np.isnan(values[:1]).all() else (1.0, 5.0)
        ratings = Ratings(*ids, users, items, values, scale=scale, times=times, synthetic=synthetic)
        sets.append(ratings if len(ratings) else None)
    return NetflixData(*sets)
