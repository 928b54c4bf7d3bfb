"""The top-K protocol of Koren (2008): each favourite is ranked against random unrated items."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cfnumba.arrays import UNKNOWN, Codes, Doubles, Integers
from cfnumba.checks import Count, Seed, check_value
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.data.ratings import as_ratings
from cfnumba.errors import DataError
from cfnumba.evaluation.ranking import relevant_rows
from cfnumba.models.core.held_out import check_test_set
from cfnumba.models.core.model import Model
from cfnumba.models.core.ranking import SCORES_PER_BATCH
from cfnumba.models.sklearn_adapter import refuse_unadapted
from cfnumba.progress import batches


@dataclass(frozen=True, eq=False)
class TopKRanks:
    """What `top_k_ranks` finds."""

    ranks: Doubles
    """For each case, the share of its random items that were ranked ahead. A tie counts half."""
    n_available: int
    """How many cases the test set holds, of which `n_cases` were ranked."""
    n_random: int
    rows: Integers
    """Each case's position in the test set."""

    @property
    def n_cases(self) -> int:
        return len(self.ranks)

    def curve(self, at: ArrayLike | None = None) -> pd.DataFrame:
        """The `share` of cases at or ahead of each `rank`: by default 0 to 1 in steps of 0.001."""
        points = np.arange(1001) / 1000 if at is None else np.atleast_1d(at).astype(np.float64)
        # A rank of 3 in 1,000 is at 0.003, however the two were rounded.
        reached = np.searchsorted(np.sort(self.ranks), points + 1e-12, "right")
        return pd.DataFrame({"rank": points, "share": reached / self.n_cases})


def top_k_ranks(
    model: Model,
    test: Any,
    *,
    n_random: int = 1000,
    max_cases: int | None = None,
    relevant_from: float | None = None,
    random_state: int | None = 0,
    allow_cold: bool = False,
    allow_seen: bool = False,
) -> TopKRanks:
    """Rank each top-rated test row against `n_random` items that its user has not rated.

    This is the protocol of Koren (2008). Models with the same training data meet the same cases
    and the same items.

    Parameters
    ----------
    model, test, allow_cold, allow_seen
        As in `evaluate`, but the model need not predict ratings.
    n_random
        How many items each case is ranked against.
    max_cases
        Rank only a random sample of this many cases.
    relevant_from
        The lowest rating that makes a row a case: by default the highest in `test`. In data with
        no rating values, every row is one.
    random_state
        The seed for the sample and the items.

    Examples
    --------
    >>> train, test = cf.random_split(cf.make_ratings(5_000), random_state=0)
    >>> cf.top_k_ranks(cf.Baseline().fit(train), test, max_cases=20).curve([1.0])
       rank  share
    0   1.0    1.0
    """
    refuse_unadapted(model)
    check_value("top_k_ranks", "n_random", n_random, Count)
    check_value("top_k_ranks", "max_cases", max_cases, Count | None)
    check_value("top_k_ranks", "random_state", random_state, Seed)
    rows = as_ratings(test)
    if relevant_from is None and rows.n_ratings:
        relevant_from = float(np.nanmax(rows.values))
    cases = np.flatnonzero(relevant_rows(rows, relevant_from))
    pairs = model._locate(rows, allow_swapped=True)
    check_test_set(model.feedback_, rows, allow_cold=allow_cold, allow_seen=allow_seen)

    n_available, rng = len(cases), np.random.default_rng(random_state)
    if max_cases is not None and max_cases < n_available:
        cases = np.sort(rng.choice(cases, max_cases, replace=False))
    training, held_out = model.feedback_, Feedback.from_ratings(rows)
    model_codes, most = training.items.find(rows.items), min(n_random, training.n_items)

    def rivals(row: int) -> Codes:
        """Distinct items that the row's user has in neither the training nor the test set."""
        tested = model_codes[held_out.item_codes[held_out.span(rows.user_codes[row])]]
        trained = training.seen_items(pairs.users[row])
        taken = np.union1d(trained, tested[tested != UNKNOWN])
        return _draw_others(rng, training.n_items, taken, most)

    ranks = []
    for part in batches("Ranking favourites", len(cases), SCORES_PER_BATCH // most):
        ranks.append(_ranks(model, pairs.select(cases[part]), [*map(rivals, cases[part])]))
    ranked = np.concatenate(ranks)
    if not (has_rivals := ~np.isnan(ranked)).any():
        raise DataError("These users have rated every item, which leaves none to rank against.")
    return TopKRanks(ranked[has_rivals], n_available, int(n_random), cases[has_rivals])


def _draw_others(rng: np.random.Generator, n_items: int, taken: Integers, most: int) -> Codes:
    """Distinct codes that are not among the sorted `taken`, without listing the catalogue."""
    n_free = n_items - len(taken)
    places = rng.choice(n_free, min(most, n_free), replace=False, shuffle=False)
    skipped = np.searchsorted(taken - np.arange(len(taken)), places, "right")
    return (places + skipped).astype(np.int32)


def _ranks(model: Model, cases: Pairs, rivals: list[Codes]) -> Doubles:
    """The rank of each case, or NaN if it has no rivals."""
    sizes = np.array([len(items) for items in rivals])
    owners = np.repeat(np.arange(len(sizes)), sizes)
    contests = cases.select(owners)._replace(items=np.concatenate(rivals))
    own_scores = model._list_scores(cases)
    ahead = (1 + np.sign(model._list_scores(contests) - own_scores[owners])) / 2
    return np.bincount(owners, ahead, len(sizes)) / np.where(sizes, sizes, np.nan)
