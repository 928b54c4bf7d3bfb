"""A model on trial, and the comparisons that the checks of contract.py are made of."""

import hashlib
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from cfnumba.data.ratings import Ratings
from cfnumba.errors import ParameterError
from cfnumba.models.core.model import Model
from cfnumba.models.core.storage import load_model

NOBODY, NOTHING, NEWCOMER = "an unknown user", "an unknown item", "a newcomer"
ARRIVAL, UNRATED = "a new item", "an item with only features"


class Trial:
    """A model with data to try it on. Checks share `fitted`, and leave it as it is."""

    def __init__(self, model: Model, train: Ratings, test: Ratings) -> None:
        self.model, self.train, self.test = clone(model), train, test
        if getattr(model, "random_state", 0) is None:
            self.model.set_params(random_state=0)
        self.users = train.user_ids[:3].tolist()
        user, (item, *items) = self.users[0], train.item_ids[:4].tolist()
        self.strangers = [(NOBODY, item), (user, NOTHING), (NOBODY, NOTHING)]
        low, high = train.scale or (np.nan, np.nan)
        self.newcomer = [*zip([NEWCOMER] * 3, items, (high, low, high), strict=False)]
        self.newcomer.append((user, item, low))
        self.arrival = [(each, ARRIVAL, high) for each in (*self.users[:2], NEWCOMER)]
        self.arrival.append((NEWCOMER, item, low))

    def fit(self, **options: Any) -> Model:
        return clone(self.model).fit(self.train, **options)

    @cached_property
    def fitted(self) -> Model:
        return self.fit()

    def answers(self, model: Model) -> str:
        """A hash of every bit of what a model answers."""
        explained = model.explain(self.users[0], self.train.item_ids[-1])
        frames = [model.recommend(n=5), explained, *neighbor_lists(model)]
        scores = [model.predict(each, clip=False).tolist() for each in (self.test, self.strangers)]
        answers = scores, [frame.to_dict("list") for frame in frames]
        return hashlib.sha256(repr(answers).encode()).hexdigest()

    def require_one_story(self, model: Model, users: list[Any], candidates: Any = None) -> None:
        lists = model.recommend([*users, NOBODY], n=8, candidates=candidates)
        require(len(lists) > 0, "The lists are empty.")
        pairs = lists[["user", "item"]]
        scores = model._list_scores(model._locate(pairs))
        require_close(lists["score"], scores, "_score_users and _score_pairs")
        if "rating" in lists:
            require_close(lists["rating"], model.predict(pairs), "The lists' ratings and predict")
        for pair in [*pairs.to_numpy(object)[::5].tolist(), *self.strangers]:
            total = model.explain(*pair)["contribution"].sum()
            score = model._list_scores(model._locate([pair]))
            require_close([total], score, "The sum of _explain's terms and the score")

    def require_adds_items(self, model: Model, features: Any = None) -> None:
        before, loaded = self.answers(model), self.require_survives_saving(model)
        rows = self.arrival if model.feedback_.scale else [row[:2] for row in self.arrival]
        grown = model.add_items(features, rows)
        require(
            self.answers(model) == before,
            "The original changed. _add_items must replace what has no axis of items.",
        )
        lists = grown.recommend([*self.users[:2], NEWCOMER], candidates=[ARRIVAL])
        require(len(lists) == 0, "The new item is offered to those who have rated it.")
        self.require_one_story(grown, [*self.users, NEWCOMER])
        self.require_one_story(grown, self.users[2:], candidates=[ARRIVAL])
        self.require_survives_saving(grown.fold_in(rows[-2:]))
        again = loaded.add_items(features, rows)
        require(self.answers(again) == self.answers(grown), "A loaded copy adds otherwise.")

    def require_survives_saving(self, model: Model) -> Model:
        with tempfile.TemporaryDirectory() as folder:
            model.save(Path(folder, "model.cfm"))
            loaded = load_model(Path(folder, "model.cfm"))
        require(repr(loaded) == repr(model), f"It was loaded as {loaded!r}.")
        require(
            self.answers(loaded) == self.answers(model),
            "The loaded model answers otherwise. Declare all that it learns with cf.learned.",
        )
        return loaded


def neighbor_lists(model: Model) -> Iterator[pd.DataFrame]:
    for method in model.similar_items, model.similar_users:
        with suppress(ParameterError):
            yield method(n=5)


def require(holds: Any, otherwise: str) -> None:
    if not holds:
        raise AssertionError(otherwise)


def require_close(first: Any, second: Any, both: str) -> None:
    first, second = np.asarray(first), np.asarray(second)
    if not (close := np.isclose(first, second, rtol=1e-4, atol=1e-4)).all():
        at = close.argmin()
        raise AssertionError(f"{both} differ, as in {first[at]:.5g} against {second[at]:.5g}.")
