"""The Markov chain: every unknown's current value, and the sweep that draws each one afresh."""

import numpy as np
from scipy.sparse import csr_array

from cfnumba.arrays import Floats, Integers
from cfnumba.data.feedback import Feedback
from cfnumba.jit.sorting import group_by
from cfnumba.jit.sparse import Rows
from cfnumba.models.bayesian.gibbs_kernels import Groups, draw_group_biases, find_errors
from cfnumba.models.bayesian.sampler import OVERRELAXATION, Sampler
from cfnumba.models.bayesian.side import Side

# The priors on a user's and an item's reliability are worth this many ratings.
USER_STRENGTH, ITEM_STRENGTH = 20.0, 60.0

# Over-relaxing from the random start would only overshoot.
_PLAIN_SWEEPS = 3
_FIRST_TIME_PRECISION = 100.0


class Chain:
    """A draw from the posterior, given `targets`: the standardised rating of each entry."""

    def __init__(self, feedback: Feedback, targets: Floats, n_factors: int, seed: int | None):
        self.feedback, self.dice, self.n_sweeps = feedback, Sampler(seed), 0
        self.users = Side(feedback.by_user(targets), feedback.n_items, n_factors + 1, self.dice)
        self.items = Side(feedback.by_item(targets), feedback.n_users, n_factors + 1, self.dice)
        self.noise_precision = 1.0
        self.time_groups: list[Groups] = []
        self.time_precisions = np.empty(0)
        self.errors = np.empty_like(targets)
        self._rated = ~np.isnan(targets)
        self._squares = entry_matrix(
            self.users.rows, feedback.n_items, self._rated.astype(np.float32)
        )
        self._user_counts = self._squares.sum(axis=1, dtype=np.float64)
        self._item_counts = feedback.item_counts()

    def add_time_biases(self, keys: list[Integers]) -> Integers:
        """Give the entries a bias for each array of `keys`. Returns the keys of all the biases."""
        distinct = []
        for each in keys:
            found, of_entry = np.unique(each, return_inverse=True)
            biases = np.zeros(len(found), dtype=np.float32)
            self.time_groups.append(Groups(of_entry.astype(np.uint32), biases))
            distinct.append(found)
        self.time_precisions = np.full(len(keys), _FIRST_TIME_PRECISION)
        _, self._item_order = group_by(self.feedback.pairs().items, self.feedback.n_items)
        return np.concatenate(distinct)

    def sweep(self) -> float:
        """Draw everything once, and return the new draw's RMSE on the targets."""
        self.n_sweeps += 1
        self.dice.carry = OVERRELAXATION if self.n_sweeps > _PLAIN_SWEEPS else 0.0
        users, items = self.users, self.items
        for side, other in (users, items), (items, users):
            side.draw_vectors(other, self.noise_precision)
            side.draw_prior_means(other)
            side.draw_precisions()
        for parts in users.calls:
            find_errors(users.rows, users.vectors, items.vectors, self.errors, parts)
        if self.time_groups:
            self._draw_time_biases()
        np.square(self.errors, out=self._squares.data)
        self._draw_noise()
        return float(self._squares.data.sum() / self.feedback.n_ratings) ** 0.5

    def _draw_time_biases(self) -> None:
        """The biases are kept out of both sides' targets, so the other steps never see them."""
        rows = self.users.rows
        precisions = np.repeat(self.users.reliabilities, np.diff(rows.starts))
        precisions *= self.items.reliabilities.take(rows.columns)
        precisions *= np.float32(self.noise_precision) * self._rated
        for term, groups in enumerate(self.time_groups):
            step, prior = self.dice.step(len(groups.biases), 1), self.time_precisions[term]
            draw_group_biases(groups, prior, step, precisions, self.errors, rows.values)
            squares = np.square(groups.biases).sum()
            self.time_precisions[term] = self.dice.precision(len(groups.biases), squares)
        self.errors *= self._rated
        rows.values.take(self._item_order, out=self.items.rows.values, mode="clip")

    def _draw_noise(self) -> None:
        users, items, draw = self.users, self.items, self.dice.precision
        by_user = self.noise_precision * (self._squares @ items.reliabilities)
        users.reliabilities[:] = draw(self._user_counts, by_user, USER_STRENGTH)
        by_item = users.reliabilities @ self._squares
        scaled = self.noise_precision * by_item
        items.reliabilities[:] = draw(self._item_counts, scaled, ITEM_STRENGTH)
        squares = float(np.sum(by_item * items.reliabilities))
        self.noise_precision = draw(self.feedback.n_ratings, squares)


def entry_matrix(rows: Rows, n_columns: int, values: Floats) -> csr_array:
    """A SciPy matrix with one of `values` at each entry of `rows`."""
    shape = len(rows.starts) - 1, n_columns
    return csr_array((values, rows.columns.view(np.int32), rows.starts), shape=shape)
