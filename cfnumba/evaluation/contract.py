"""`check_model`: what every model promises, ours and yours alike.

Each check's docstring is its promise, and its errors say how that was broken.
"""

import pickle
import random
import tempfile
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from sklearn.base import clone

from cfnumba.checks import check_value
from cfnumba.data.ratings import as_ratings
from cfnumba.data.splits import random_split
from cfnumba.data.synthetic import make_ratings
from cfnumba.errors import CannotGrowError, Notice, ParameterError
from cfnumba.evaluation.trial import (
    ARRIVAL,
    NEWCOMER,
    NOBODY,
    NOTHING,
    UNRATED,
    Trial,
    neighbor_lists,
    require,
    require_close,
)
from cfnumba.models.core.model import Model
from cfnumba.models.core.parameters import Range


def unknown_ids(trial: Trial) -> None:
    """An unknown user or item gets a finite score, which owes nothing to any known one."""
    model = trial.fitted
    model.predict(trial.strangers)
    require(model.predict([]).shape == (0,), "No pairs must give no scores.")
    lists = model.recommend([NOBODY, trial.users[0]], n=3)
    require(lists["fallback"].equals(lists["user"] == NOBODY), "The fallback is marked wrongly.")
    users, items = model.user_ids_.tolist(), model.item_ids_.tolist()
    for side, pairs in (
        ("user", [[(user, item) for item in items] for user in (NOBODY, users[-1], users[-2])]),
        ("item", [[(user, item) for user in users] for item in (NOTHING, items[-1], items[-2])]),
    ):
        unknown, last, other = (model.predict(each, clip=False) for each in pairs)
        require(
            not np.array_equal(unknown, last) or np.allclose(last, other) or np.ptp(last) == 0,
            f"An unknown {side} is scored as the last known one. Its code is cf.UNKNOWN, or -1, "
            "which NumPy takes for the last row.",
        )


def independent_rows(trial: Trial) -> None:
    """A pair's prediction is the same, whatever other pairs are asked for with it."""
    pairs = trial.test.to_frame()[["user", "item"]].to_numpy(object)[:12].tolist() + trial.strangers
    alone = np.array([trial.fitted.predict([pair])[0] for pair in pairs])
    order = np.random.default_rng(0).integers(len(pairs), size=50)
    together = trial.fitted.predict([pairs[at] for at in order])
    require_close(together, alone[order], "Predictions together and alone")


def one_score(trial: Trial) -> None:
    """predict, recommend and explain agree, and a list is the best of the unseen items."""
    model, user = trial.fitted, trial.users[0]
    trial.require_one_story(model, trial.users)
    rows = trial.train.to_frame()
    seen = set(rows["item"][rows["user"] == user])
    unseen = model._locate([(user, item) for item in model.item_ids_ if item not in seen])
    listed = model.recommend(user, n=5, min_ratings=0)
    require(seen.isdisjoint(listed["item"]), "A list holds an item that its user has seen.")
    best = np.sort(model._list_scores(unseen))[::-1][: len(listed)]
    require_close(listed["score"], best, "A list's scores and the best of all")


def vectors(trial: Trial) -> None:
    """If it has vectors, their products put a user's items in the order of their scores."""
    with suppress(ParameterError):
        model = trial.fitted
        products = model.user_vectors(trial.users) @ model.item_vectors().T
        for user, row in zip(trial.users, products, strict=True):
            scores = model._list_scores(model._locate([(user, item) for item in model.item_ids_]))
            require_close(scores[row.argsort()], np.sort(scores), "The two orders")


def neighbors(trial: Trial) -> None:
    """If it has similarities, they give some neighbours, with finite scores."""
    for frame in neighbor_lists(trial.fitted):
        require(len(frame) > 0 and np.isfinite(frame["score"]).all(), "Check _similarities.")


def implicit_pairs(trial: Trial) -> None:
    """It trains with unrated pairs, even of users and items that have no rating at all."""
    user, items = trial.users[0], trial.train.item_ids.tolist()
    extra = [(user, item) for item in [*items, "only viewed"]] + [("a viewer", items[0])]
    model = trial.fit(implicit=extra)
    model.predict([("a viewer", items[0]), ("a viewer", "only viewed"), (user, "only viewed")])
    require(len(model.recommend(user)) > 0, "Pairs given as implicit must still be offered.")
    trial.require_one_story(model, [user, "a viewer"])
    trial.require_survives_saving(model)


def clicks(trial: Trial) -> None:
    """Unless it says that it needs ratings, it trains on a log with none."""
    rows = trial.train.to_frame()
    log = as_ratings(rows.drop(columns="rating"))
    if trial.model._data_problem(log) is None:
        model = clone(trial.model).fit(log).fold_in([row[:2] for row in trial.newcomer])
        trial.require_one_story(model, [trial.users[0], NEWCOMER])


def weights(trial: Trial) -> None:
    """If it says that it uses weights, they change what it learns."""
    if trial.model.uses_weights:
        drawn = np.random.default_rng(0).choice([0.25, 1, 4], len(trial.train))
        model = trial.fit(sample_weight=drawn)
        require(trial.answers(model) != trial.answers(trial.fitted), "They changed nothing.")
        loaded = trial.require_survives_saving(model)
        grown, again = model.fold_in(trial.newcomer), loaded.fold_in(trial.newcomer)
        trial.require_one_story(grown, [trial.users[0], NEWCOMER])
        require(trial.answers(again) == trial.answers(grown), "A loaded copy folds in otherwise.")


def fold_in(trial: Trial) -> None:
    """fold_in gives a whole model that knows the newcomers, and leaves the original alone."""
    model = trial.fit()
    before = trial.answers(model)
    grown = model.fold_in(trial.newcomer)
    require(
        trial.answers(model) == before,
        "The original changed. _fold_in must replace what has no axis of users, not change it.",
    )
    trial.require_one_story(grown, [NEWCOMER, *trial.users])
    trial.require_survives_saving(grown)


def history(trial: Trial) -> None:
    """A list from a history is the list after a fold-in of the same rows."""
    model, asked = trial.fitted, [NEWCOMER, *trial.users]
    with suppress(CannotGrowError):
        expected = model.fold_in(trial.newcomer).recommend(asked, n=5)
        require_close(
            model.recommend(asked, n=5, history=trial.newcomer)["score"],
            expected["score"],
            "With reads_other_users = False, the scores with and without the other users",
        )


def add_items(trial: Trial) -> None:
    """If it has _add_items, that gives a whole model, and leaves the original alone."""
    log = as_ratings(trial.train.to_frame().drop(columns="rating"))
    with suppress(CannotGrowError):
        trial.require_adds_items(trial.fit())
        if trial.model._data_problem(log) is None:
            trial.require_adds_items(clone(trial.model).fit(log))


def features(trial: Trial) -> None:
    """If it says that it uses features, they serve items that have no ratings."""
    if not trial.model.uses_features:
        return
    # Tags that tell how well and how often an item is rated, which any model can learn from.
    by_item = trial.train.to_frame().groupby("item")["rating"].agg(["mean", "size"]).fillna(0)
    tags = (by_item > by_item.median()).map(lambda is_high: "high" if is_high else "low")
    unrated = pd.DataFrame([["high"] * 2, ["low"] * 2], [UNRATED, "its opposite"], tags.columns)
    model = trial.fit(item_features=pd.concat([tags, unrated]).rename_axis("item"))
    scores = model._list_scores(model._locate([(u, i) for u in trial.users for i in unrated.index]))
    require((scores[::2] != scores[1::2]).any(), "Opposite features get the same scores.")
    trial.require_one_story(model, trial.users, candidates=unrated.index)
    trial.require_one_story(model.fold_in(trial.newcomer), [NEWCOMER])
    trial.require_survives_saving(model)
    with suppress(CannotGrowError):
        trial.require_adds_items(model, unrated.set_axis([ARRIVAL, "a later item"]))


def saving(trial: Trial) -> None:
    """A saved, pickled or memory-mapped model gives the same bits, also after fold_in."""
    model = trial.fitted
    copies = [trial.require_survives_saving(model)]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        if "<locals>" not in type(model).__qualname__:  # Python can't pickle such a class.
            joblib.dump(model, Path(folder, "model"))
            copies += [pickle.loads(pickle.dumps(model)), joblib.load(Path(folder, "model"), "r")]
        same = {trial.answers(each) for each in (model, *copies)}
        require(len(same) == 1, "A pickled copy answers otherwise.")
        with suppress(ParameterError):
            same = {trial.answers(each.fold_in(trial.newcomer)) for each in (model, *copies)}
            require(len(same) == 1, "A copy folds in otherwise than the original.")


def repeatable(trial: Trial) -> None:
    """One random_state gives the same bits on any number of threads, whatever was fitted before."""
    expected = trial.answers(trial.fitted)
    for n_jobs in 1, -1:
        model = clone(trial.model).set_params(n_jobs=n_jobs).fit(trial.test).fit(trial.train)
        require(
            trial.answers(model) == expected,
            f"Another fit, with n_jobs={n_jobs}, answers otherwise. Draw random numbers from "
            "np.random.default_rng(self.random_state), and keep nothing between fits.",
        )


def surroundings(trial: Trial) -> None:
    """It leaves the training data and the global random state as they were."""

    def states() -> bytes:
        return pickle.dumps((random.getstate(), np.random.get_state()))  # noqa: NPY002

    before = states()
    model = trial.fit()
    trial.answers(model)
    require(states() == before, "It drew from a global generator. Use a random_state.")
    require(
        model.feedback_.digest
        == model.feedback_.from_ratings(trial.train, with_times=model._uses_time).digest,
        "_fit changed an array of its feedback. Work on a copy.",
    )


def search_space(trial: Trial) -> None:
    """Its search_space holds only values that it takes."""
    for name, values in trial.model.search_space.items():
        for value in values[:2] if isinstance(values, Range) else values:
            clone(trial.model).set_params(**{name: value})._check_parameters()


def own_rules(trial: Trial) -> None:
    """It keeps the rules of its own kind, as that an update follows the gradient."""
    trial.fit()._check_rules()


CHECKS: list[Callable[[Trial], None]] = [
    unknown_ids,
    independent_rows,
    one_score,
    vectors,
    neighbors,
    implicit_pairs,
    clicks,
    weights,
    fold_in,
    history,
    add_items,
    features,
    saving,
    repeatable,
    surroundings,
    search_space,
    own_rules,
]


def check_model(model: Model, ratings: Any = None) -> None:
    """Check that a model keeps every promise that cfnumba's own do. It says nothing of accuracy.

    Clones are fitted about a dozen times, and `AssertionError` lists each promise that was broken.

    Parameters
    ----------
    model
        The model, fitted or not.
    ratings
        A little data to try it on. By default, 1,200 synthetic ratings with times.

    Examples
    --------
    >>> cf.check_model(cf.Baseline())
    """
    check_value("check_model", "model", model, Model)
    ratings = make_ratings(1200, n_users=60, n_items=50) if ratings is None else as_ratings(ratings)
    trial, errors = Trial(model, *random_split(ratings, 0.15, 0)), {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", Notice)
        _ = trial.fitted  # If it can't be fitted, that error is all there is to say.
        for check in CHECKS:
            try:
                check(trial)
            except Exception as error:
                errors[check] = error
    if errors:
        broken = [f"- {check.__doc__}\n  {_told(error)}" for check, error in errors.items()]
        heading = f"{type(model).__name__} breaks {len(errors)} of {len(CHECKS)} promises:"
        raise AssertionError("\n".join([heading, *broken])) from next(iter(errors.values()))


def _told(error: Exception) -> str:
    return str(error) if isinstance(error, AssertionError) else f"{type(error).__name__}: {error}"
