"""A small model that uses features, and files in which a tag decides the rating."""

from pathlib import Path

import numpy as np

import cfnumba as cf
from cfnumba.models.core.model import FEATURE_TERM

MODEL = "tests.runner.tagged:Tagged"


class Tagged(cf.Model):
    """The mean, and for each feature of the item the mean deviation of the ratings that have it."""

    damping: float = 0.0
    effects_: np.ndarray = cf.learned("features", optional=True)

    uses_features = True
    search_space = {"damping": [1.0, 1000.0]}  # noqa: RUF012

    def _fit(self, feedback, monitor):
        self.effects_ = np.zeros(0, np.float32)
        if feedback.item_features:
            rows = feedback.item_features.matrix[feedback.item_codes].toarray()
            sums = (feedback.values - feedback.mean) @ rows
            self.effects_ = np.float32(sums / ((rows**2).sum(axis=0) + self.damping + 1e-9))

    def _add_items(self, items):
        pass

    def _parts(self, items):
        if not (rows := self.feedback_.item_features):
            return np.zeros((len(items), 0))
        return rows.matrix.toarray()[items] * self.effects_ * (items != cf.UNKNOWN)[:, np.newaxis]

    def _score_pairs(self, pairs):
        return self.feedback_.mean + self._parts(pairs.items).sum(axis=1)

    def _explain(self, user, item):
        names = [FEATURE_TERM + name for name in self.feedback_.item_features.names]
        parts = self._parts(np.array([item]))[0]
        return [cf.Contribution("mean", self.feedback_.mean), *map(cf.Contribution, names, parts)]


def write_files(good="Comedy", column="genres"):
    """ratings.csv and films.csv. Even items have the `good` tag, and get 4 or 5 stars."""
    rng = np.random.default_rng(0)
    rows = [
        f"{user},{item},{rng.integers(1, 3) + 3 * (item % 2 == 0)}\n"
        for user in range(40)
        for item in rng.choice(60, 20, replace=False)
    ]
    films = [f"{item},Film {item},{'Horror' if item % 2 else good}\n" for item in range(60)]
    Path("ratings.csv").write_text("".join(["user,item,rating\n", *rows]))
    Path("films.csv").write_text("".join([f"item,title,{column}\n", *films]))
