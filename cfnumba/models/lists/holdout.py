"""Holding out some of a `Recommender`'s training rows, and scoring lists on them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cfnumba.arrays import Codes, Doubles, Flags, Floats
from cfnumba.data.coded import SplitKind
from cfnumba.data.events import Events
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.data.times import SECONDS_PER_DAY
from cfnumba.jit.threads import slices
from cfnumba.models.core.ranking import SCORES_PER_BATCH
from cfnumba.models.lists.base import ListModel, best_unseen
from cfnumba.models.lists.preferences import Grading, grades
from cfnumba.models.lists.sparse import PANEL

LIST_LENGTH = 20
_RANDOM_SHARE, _LATEST_SHARES = 0.2, (0.1, 0.2)
_FEWEST_USERS, _ENOUGH_USERS, _MOST_SCORES = 20, 100, 300_000_000
MOST_USERS = {"random": 3000, "time": 3000, "last-n": 10_000}
"""Enough to tell models apart, and quick to score. One row each takes more of them."""
_WANTED_GRADE = 0.5
"""Four stars of five and up."""


class Holdout(NamedTuple):
    """Some users' rows, held out. The items that they liked well should be found."""

    kind: SplitKind
    rest: Feedback
    users: Codes
    wanted: Pairs
    """Each pair once, and by place in `users`."""

    @property
    def is_too_small(self) -> bool:
        return len(self.users) < _FEWEST_USERS

    def parts(self) -> list[slice]:
        """Of `users`, in whole panels, to score at once."""
        return slices(
            len(self.users), PANEL * max(SCORES_PER_BATCH // self.rest.n_items // PANEL, 1)
        )

    def hits(self, lists: Codes) -> Flags:
        """Which items of each user's list are wanted."""
        n_items = np.int64(self.rest.n_items)
        listed = np.arange(len(lists))[:, np.newaxis] * n_items + lists
        return np.isin(listed, self.wanted.users * n_items + self.wanted.items) & (lists >= 0)

    def ndcg(self, hits: Flags) -> Doubles:
        gains = 1 / np.log2(2 + np.arange(LIST_LENGTH))
        n_wanted = np.bincount(self.wanted.users).clip(max=LIST_LENGTH)
        return (hits * gains).sum(axis=1) / gains.cumsum()[n_wanted - 1]

    def ndcg_of_scores(self, scores: Floats, hits: Flags) -> Doubles:
        """Given a pool of items for each user, with their scores and which of them are wanted."""
        return self.ndcg(np.take_along_axis(hits, np.argsort(-scores)[:, :LIST_LENGTH], 1))

    def ndcg_of_model(self, model: ListModel) -> Doubles:
        batches = (self.users[part] for part in self.parts())
        lists = [
            best_unseen(self.rest, each, model._scores(each), LIST_LENGTH)[0] for each in batches
        ]
        return self.ndcg(self.hits(np.vstack(lists)))


def has_dates(feedback: Feedback) -> bool:
    """Not if its times are places in a sequence: small numbers, and most users start at one."""
    if (times := feedback.times) is None:
        return False
    firsts = np.fmin.reduceat(times, feedback.starts[:-1][np.diff(feedback.starts) > 0])
    start_together = np.mean(firsts <= np.nanmin(firsts) + 1) > 0.5
    return not (start_together and feedback.latest_time < 365 * SECONDS_PER_DAY)


def hold_out(
    feedback: Feedback, kind: SplitKind, grading: Grading, seed: int | None
) -> tuple[Holdout, Holdout | None]:
    """One cut, scored on the pairs that are new and, if enough users repeat an item, on all."""
    rng = np.random.default_rng(seed)
    n_users = min(MOST_USERS[kind], max(_MOST_SCORES // feedback.n_items, 200))
    if kind == "random":
        rest, held = _at_random(feedback, grading, n_users, rng)
    else:
        events = feedback.seen_events()
        is_held = _latest(events) if kind == "time" else _last_rows(events, n_users, rng)
        rest, held = _cut(feedback, events, is_held)
    has_likes = np.bincount(rest.user_codes(), grades(rest.values, grading), rest.n_users) > 0
    is_wanted = (grades(held.values, grading) >= _WANTED_GRADE) & (held.amounts() > 0)
    wanted = Pairs(held.users, held.items).select(is_wanted & has_likes[held.users])

    def scored_on(pairs: Pairs) -> Holdout:
        users = np.sort(rng.permutation(np.unique(pairs.users))[:n_users])
        pairs = pairs.select(np.isin(pairs.users, users))
        keys = np.unique(users.searchsorted(pairs.users) * rest.n_items + pairs.items)
        return Holdout(kind, rest, users, Pairs(*np.divmod(keys, rest.n_items)))

    is_repeat = rest.has_seen(wanted)
    are_habits = len(np.unique(wanted.users[is_repeat])) >= _FEWEST_USERS
    return scored_on(wanted.select(~is_repeat)), scored_on(wanted) if are_habits else None


def _cut(feedback: Feedback, events: Events, is_held: Flags) -> tuple[Feedback, Events]:
    # Through `replace`, which forgets the statistics of the whole.
    return replace(feedback.rebuilt(events.select(~is_held))), events.select(is_held)


def _latest(events: Events) -> Flags:
    """The latest tenth, or fifth if that gives more users where they are few."""

    def n_returning(is_held: Flags) -> int:
        n_held = np.bincount(events.users, is_held)
        return int(np.count_nonzero((n_held > 0) & (n_held < np.bincount(events.users))))

    firsts = np.nanquantile(events.times, 1 - np.array(_LATEST_SHARES), method="higher")
    cuts = (events.times >= first for first in firsts)
    return max(cuts, key=lambda is_held: min(n_returning(is_held), _ENOUGH_USERS))


def _last_rows(events: Events, n_users: int, rng: np.random.Generator) -> Flags:
    """The last row of some users who have several. Among equal times it is drawn by lot."""
    counts = np.bincount(events.users)
    latest = np.full(len(counts), -np.inf)
    np.fmax.at(latest, events.users, events.times)
    rows = rng.permutation(np.flatnonzero(events.times == latest[events.users]))
    rows = rows[np.unique(events.users[rows], return_index=True)[1]]
    is_held = np.zeros(len(events.users), dtype=bool)
    is_held[rng.permutation(rows[counts[events.users[rows]] > 1])[:n_users]] = True
    return is_held


def _at_random(
    feedback: Feedback, grading: Grading, n_users: int, rng: np.random.Generator
) -> tuple[Feedback, Events]:
    """A fifth of the pairs of some users, each with all its events, and of their other repeats."""
    users = rng.permutation(np.flatnonzero(np.diff(feedback.starts) > 1)).astype(np.int32)
    users = users[: 10 * n_users]
    owners, entries = feedback.entries_of(users)
    is_held = (rng.random(len(entries)) < _RANDOM_SHARE) & feedback.seen[entries]
    grade = grades(feedback.values[entries], grading)
    n_wanted, n_left = (
        np.bincount(owners[each], minlength=len(users))
        for each in (is_held & (grade >= _WANTED_GRADE), ~is_held & (grade > 0))
    )
    usable = (n_wanted > 0) & (n_left > 0)
    chosen = usable & (np.cumsum(usable) <= n_users)
    is_held &= chosen[owners]
    kept, entries = np.ones(len(feedback), dtype=bool), entries[is_held]
    kept[entries] = False
    items = feedback.item_codes[entries].view(np.int32)
    rest, held = (
        feedback.select(kept),
        Events(users[owners[is_held]], items, feedback.values[entries]),
    )
    if rest.merged_events is None:
        return rest, held
    events = rest.seen_events()
    is_repeat = np.append(False, (np.diff(events.users) == 0) & (np.diff(events.items) == 0))
    is_repeat &= np.isin(events.users, users[chosen]) & (events.amounts() > 0)
    rest, repeats = _cut(rest, events, is_repeat & (rng.random(len(is_repeat)) < _RANDOM_SHARE))
    return rest, held.followed_by(repeats)
