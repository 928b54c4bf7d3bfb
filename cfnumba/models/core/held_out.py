"""The ratings that a model is scored against, and the refusals that keep a score meaningful."""

import inspect
import warnings
from typing import Any, NamedTuple

import numpy as np

from cfnumba.arrays import UNKNOWN, Doubles, Flags, Floats, Integers
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.data.ratings import Ratings
from cfnumba.errors import DataError

MOST_UNKNOWN = 0.9
MOST_SEEN = 0.1
# A scikit-learn scorer can't leave trained pairs out. This many move an RMSE by under 0.001.
_MOST_SEEN_IN_A_SEARCH = 0.005
_MANY = 20


class UnsoundTestError(DataError):
    """A test set whose score would mislead. `finding` is the message without Python's remedy."""

    remedy = ""

    @property
    def finding(self) -> str:
        return self.args[0]

    def __str__(self) -> str:
        return f"{self.finding} {self.remedy}"


class ColdTestError(UnsoundTestError):
    """Nearly every test pair has a user or an item that is not in the training data."""

    remedy = (
        "In scikit-learn, use cv=KFold(shuffle=True). To score them as they are, pass "
        "allow_cold=True."
    )


class SeenTestError(UnsoundTestError):
    """Much of the test set is in the training data too."""

    remedy = "To score them all the same, pass allow_seen=True to evaluate or evaluate_ranking."


class Unchecked(NamedTuple):
    """As `validation`, rows that a study has already checked against its own settings."""

    rows: Any


class Overlap(NamedTuple):
    n_unknown: int
    """Test pairs with a user or an item that is not in the training data."""
    n_seen: int
    """Test pairs that were trained on."""


class HeldOut(NamedTuple):
    pairs: Pairs
    ratings: Floats
    n_unknown: int
    n_seen: int
    rows: Flags
    """Which of the test set's rated rows these are."""

    def rmse(self, predictions: Doubles, weights: Floats | None = None) -> float:
        return float(np.sqrt(np.average((predictions - self.ratings) ** 2, weights=weights)))


def check_test_set(
    training: Feedback, test: Ratings, *, allow_cold: bool = False, allow_seen: bool = False
) -> Overlap:
    """Count how `test` lies to the training data, and refuse it if its score would mislead.

    The whole training set passes, since whoever scores that means to. People come back in a log,
    so there a test set is refused only if nothing in it is new.
    """
    pairs = training.locate(test, with_times=False)
    n_unknown = count_unknown(pairs)
    if not allow_cold and n_unknown > MOST_UNKNOWN * len(test):
        raise ColdTestError(_describe_cold(training, test, pairs))
    trained_on, is_training_set = _trained_on(training, test, pairs)
    n_seen = int(np.count_nonzero(trained_on))
    most = MOST_SEEN * len(test) if training.scale else max(len(test) - 1, 0)
    if n_seen > most and not (allow_seen or is_training_set):
        raise _seen_error(n_seen, len(test))
    return Overlap(n_unknown, n_seen)


def rated_pairs(training: Feedback, test: Ratings, pairs: Pairs, *, keep_seen: bool) -> HeldOut:
    """The rows of `test` that were not trained on, or all if the training error is meant."""
    trained_on, is_training_set = _trained_on(training, test, pairs)
    if trained_on.all() and not is_training_set and in_search():
        raise _seen_error(len(test), len(test))
    rows = ~trained_on | (keep_seen or trained_on.all())
    pairs, ratings = (pairs, test.values) if rows.all() else (pairs.select(rows), test.values[rows])
    return HeldOut(pairs, ratings, count_unknown(pairs), int(np.count_nonzero(trained_on)), rows)


def _seen_error(n_seen: int, n_rows: int) -> SeenTestError:
    return SeenTestError(
        f"{n_seen:,} of the {n_rows:,} test pairs are in the training data too, so their score "
        "would mislead. Hold the test rows out of training."
    )


def _trained_on(training: Feedback, test: Ratings, pairs: Pairs) -> tuple[Flags, bool]:
    """Which test pairs were trained on, and whether they are just the training set."""
    entries = training.find(pairs)
    trained = ~np.isnan(training.values) if training.n_ratings else training.seen
    is_trained = (entries != UNKNOWN) & trained[entries]
    return is_trained, _is_all(entries[is_trained], trained, test)


def _is_all(entries: Integers, trained_on: Flags, test: Ratings) -> bool:
    """Whether the test rows, which were found at `entries`, are the training set itself."""
    n_trained = np.count_nonzero(trained_on)
    if len(entries) < max(int(n_trained), test.n_ratings or len(test)):
        return False
    return bool(len(np.unique(entries)) == n_trained)


def in_search() -> bool:
    """Whether scikit-learn's cross-validation is the caller. It tells an estimator no other way."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") != "sklearn.model_selection._validation":
        frame = frame.f_back
    return frame is not None


def stop_unscorable_search() -> None:
    """Make an error of the warning that scikit-learn gives when it can't score a fold.

    It would score every candidate NaN and pick the first. Only a missing y and our refusals are
    meant. From its version 1.7, it drops the filter again when the fold is done.
    """
    causes = r"missing .* 'y_true'|cfnumba\S*(Data|Test|Parameter)Error"
    warnings.filterwarnings("error", rf"(?s)Scoring failed.* nan\..*({causes})", module="sklearn")


def refuse_leaking_fold(training: Feedback, rows: Ratings, pairs: Pairs) -> None:
    """Folds of a table with repeated rows share pairs, and would reward a model for memorising."""
    trained_on, _ = _trained_on(training, rows, pairs)
    n_seen, n_distinct = trained_on.sum(), len(np.unique(training.find(pairs)[trained_on]))
    if n_seen > _MOST_SEEN_IN_A_SEARCH * len(rows) and n_distinct < training.n_ratings:
        raise DataError(
            f"{n_seen:,} of this fold's {len(rows):,} pairs were trained on, as the data repeats "
            "them. Search on ratings = cf.Ratings.from_frame(frame), with y=ratings.values."
        )


def count_unknown(pairs: Pairs) -> int:
    """How many pairs have an unknown user or item."""
    return int(((pairs.users == UNKNOWN) | (pairs.items == UNKNOWN)).sum())


def refuse_if_swapped(training: Feedback, rows: Ratings, pairs: Pairs) -> None:
    is_cold = len(rows) >= _MANY and count_unknown(pairs) > MOST_UNKNOWN * len(rows)
    if is_cold and _is_swapped(training, rows, pairs):
        raise DataError(_describe_cold(training, rows, pairs))


def _describe_cold(training: Feedback, rows: Ratings, pairs: Pairs) -> str:
    return (
        f"{count_unknown(pairs):,} of the {len(pairs.users):,} pairs to score have a user or item "
        f"that is not in the training data. {_why_cold(training, rows, pairs)}"
    )


def _is_swapped(training: Feedback, rows: Ratings, pairs: Pairs) -> bool:
    """Numbered ids overlap, so a new user's id may be an item's. That alone is no swap."""
    as_items = training.items.find(rows.users)[rows.user_codes]
    as_users = training.users.find(rows.items)[rows.item_codes]
    if count_unknown(Pairs(as_users, as_items)) > len(rows) / 4:
        return False
    gain = min(
        np.count_nonzero(given == UNKNOWN) - np.count_nonzero(swapped == UNKNOWN)
        for given, swapped in ((pairs.users, as_items), (pairs.items, as_users))
    )
    return bool(gain > 0 or (gain == 0 and min(rows.n_users, rows.n_items) >= _MANY))


def _why_cold(training: Feedback, rows: Ratings, pairs: Pairs) -> str:
    if _is_swapped(training, rows, pairs):
        return "Most are known the other way round, so the user and item columns are swapped."
    if (pairs.items == UNKNOWN).all() and (pairs.users != UNKNOWN).mean() > 0.5:
        return (
            "None of the items is known. If they are new, fit with their item_features= "
            "(--item-features); if not, check that both sets use the same ids."
        )
    for side, n_ids in ("users", training.n_users), ("items", training.n_items):
        if len(training) < 2 * n_ids:
            return (
                f"The data is too sparse to test: most {side} have only one row, so holding it "
                "out leaves nothing to learn them from. Gather more rows for each, or keep the "
                "busiest with filter_ratings."
            )
    return "Check that both sets use the same ids, and that the split leaves each user some rows."
