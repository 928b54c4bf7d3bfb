"""The parts of a `Recommender` that only count rows: what is trending, and a user's own habits."""

import numpy as np

from cfnumba.arrays import Codes, Floats
from cfnumba.data.events import Events
from cfnumba.data.histories import of_users
from cfnumba.data.ids import Vocabulary
from cfnumba.data.times import latest_time
from cfnumba.jit.sparse import Rows
from cfnumba.models.baselines.popularity import ages
from cfnumba.models.core.epochs import Monitor
from cfnumba.models.core.model import Contribution
from cfnumba.models.core.state import learned
from cfnumba.models.lists.base import ListModel
from cfnumba.models.lists.preferences import damped, grades

_OLDEST = 60
"""In half-lives. Older rows count alike, so that their items still have an order."""


class Trending(ListModel):
    """Everyone's scores are the grades of each item's users, halved for each half-life of age."""

    trend_: Floats = learned("items")

    def _fit_preferences(self, X: Rows, monitor: Monitor) -> None:
        self.trend_ = self._trend()

    def _add_items(self, items: Codes) -> None:
        """Later rows move the present on, so every item ages."""
        self._recount(items)
        self.trend_ = self._trend()

    def _trend(self) -> Floats:
        feedback, times, half_life = self.feedback_, self.feedback_.times, self.half_life
        assert times is not None and half_life is not None
        age = ages(times, latest_time(times, half_life), half_life).clip(0, _OLDEST)
        age[np.isnan(times)] = _OLDEST
        counts = grades(feedback.values, self._grading) * 0.5**age
        return np.bincount(feedback.item_codes, counts, feedback.n_items).astype(np.float32)

    def _scores(self, users: Codes) -> Floats:
        return np.tile(self.trend_, (len(users), 1))

    def _reasons(self, user: int, item: int) -> list[Contribution]:
        return [Contribution("trending", float(self.trend_[item]))]

    def _similar_items(self, items: Codes) -> Floats:
        return np.full((len(items), len(self.trend_)), -np.inf, dtype=np.float32)


class Habits(ListModel):
    """An item's score is how often the user has had it, as a share of their highest such count."""

    quantities: bool = False
    """Whether an occasion counts log₂(1 + its weight / the median weight), and not 1."""

    def _fit_preferences(self, X: Rows, monitor: Monitor) -> None:
        """It reads each user's own rows alone."""

    def _occasions(self, users: Codes) -> Events:
        """A row for each time that they had an item that they like, by place in `users`."""
        ids = Vocabulary(self.feedback_.users.labels[users])
        theirs = of_users(self.feedback_, users, ids)
        events = theirs.events()
        had = np.append(theirs.seen, False)[events.entries]
        events = events.select(had & (events.amounts() > 0))
        if events.times is None or len(events.times) == 0:
            return events
        is_first = np.append(True, (np.diff(events.entries) != 0) | (np.diff(events.times) != 0))
        totals = np.add.reduceat(events.amounts(), np.flatnonzero(is_first))
        return events.select(is_first)._replace(weights=totals)

    def _scores(self, users: Codes) -> Floats:
        rows, grading = self._occasions(users), self._grading
        counts = damped(rows.amounts(), grading) if self.quantities else np.ones(len(rows.users))
        if self.half_life is not None:
            counts *= 0.5 ** ages(rows.times, grading.latest_time, self.half_life).clip(0, _OLDEST)
        counts, highest = np.bincount(rows.entries, counts)[rows.entries], np.zeros(len(users))
        np.maximum.at(highest, rows.users, counts)
        scores = np.zeros((len(users), self.feedback_.n_items), dtype=np.float32)
        scores[rows.users, rows.items] = counts / highest[rows.users]
        return scores

    def _reasons(self, user: int, item: int) -> list[Contribution]:
        users = np.array([user], dtype=np.int32)
        is_habit = np.count_nonzero(self._occasions(users).items == item) > 1
        return [
            Contribution("habit" if is_habit else "had once", self._scores(users)[0, item].item())
        ]
