"""`BPR`: matrix factorisation that learns to put what a user liked above the rest."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from cfnumba.arrays import UNKNOWN, Codes, Doubles, Floats
from cfnumba.data.feedback import Pairs
from cfnumba.jit.sparse import Rows
from cfnumba.jit.structs import Constants
from cfnumba.models.baselines.biases import or_zero
from cfnumba.models.core.epochs import Monitor, run_epochs
from cfnumba.models.core.model import Contribution
from cfnumba.models.core.parameters import Count, Positive, Range, SearchSpace, Seed
from cfnumba.models.core.state import learned
from cfnumba.models.koren.driver.interface import AnyTerm, Loss
from cfnumba.models.koren.driver.training import Training
from cfnumba.models.koren.factor_model import FactorModel
from cfnumba.models.koren.terms.factors import UserFactors
from cfnumba.models.lists.base import FactorListModel, liked_terms
from cfnumba.models.lists.bpr_terms import (
    BiasDifference,
    FactorDifference,
    PairwiseLogistic,
    draw_unliked,
)
from cfnumba.models.lists.dense import one_blas_thread
from cfnumba.models.lists.sparse import n_rows, owners, some_columns, some_rows

_EPOCHS_PER_DEAL = 10
_LAST_STEP_SHARE = 0.1
_FOLD_IN_SAMPLE = 1000
_ADDING_SAMPLE = 2000
_FOLD_IN_PRIOR = 0.5


class BPR(FactorListModel):
    """Bayesian personalised ranking, from Rendle et al. (2009). Scores are b_i + p_u · q_i.

    For each liked item i and a drawn item j that u doesn't like, gradient descent raises
    ln σ(r̂_ui − r̂_uj). A stronger liking takes a longer step.

    Examples
    --------
    >>> clicks = [("ann", "tea"), ("ann", "jam"), ("bob", "tea"), ("cy", "ham")]
    >>> len(cf.BPR(n_epochs=5).fit(clicks).recommend("bob"))
    2
    """

    n_factors: Count = 64
    """The length of p_u and q_i."""
    n_epochs: Count = 100
    """Passes over the likings, each with new draws."""
    learning_rate: Positive = 0.15
    """The first epoch's step. It falls to a tenth of that by the last."""
    reg: Positive | Literal["auto"] = "auto"
    """λ. "auto" is lower for larger and sparser data."""
    random_state: Seed = 0
    """Seeds the first factors, the order and the draws."""

    reg_: float = learned()
    item_biases_: Floats = learned("items")

    search_space: ClassVar[SearchSpace] = {
        "n_factors": Range(16, 256),
        "learning_rate": Range(0.02, 0.3),
        "reg": Range(0.0005, 0.1),
    }

    def _fit_preferences(self, X: Rows, monitor: Monitor) -> None:
        n_users, n_items, n_likings = n_rows(X), self.feedback_.n_items, max(len(X.values), 1)
        # This rule was fitted to validation cuts of five data sets.
        density = n_likings / (n_users * n_items)
        usual_reg = min(max(0.9 * density**0.15 * n_likings**-0.3, 0.001), 0.02)
        self.reg_ = usual_reg if self.reg == "auto" else self.reg
        if len(X.values):
            self.history_ = run_epochs(self, _Epochs(self, X), monitor, n_epochs=self.n_epochs)
        else:
            self.item_biases_ = np.zeros(n_items, dtype=np.float32)
            self.user_factors_ = np.zeros((n_users, self.n_factors), dtype=np.float32)
            self.item_factors_ = np.zeros((n_items, self.n_factors), dtype=np.float32)

    def _scores(self, users: Codes) -> Floats:
        return super()._scores(users) + self.item_biases_

    def _score_pairs(self, pairs: Pairs) -> Floats:
        return super()._score_pairs(pairs) + or_zero(self.item_biases_, pairs.items)

    def _user_vectors(self, users: Codes) -> Floats:
        return np.column_stack([self.user_factors_[users], np.ones(len(users), np.float32)])

    def _item_vectors(self) -> Floats:
        return np.column_stack([self.item_factors_, self.item_biases_])

    def _explain(self, user: int, item: int) -> list[Contribution]:
        bias = Contribution("item bias", float(or_zero(self.item_biases_, item)))
        return [bias, *(self._reasons(user, item) if min(user, item) >= 0 else [])]

    def _reasons(self, user: int, item: int) -> list[Contribution]:
        """p_u as a ridge regression on the vectors of the liked items, and what that leaves."""
        x, p, q = self._preferences_of(user), self.user_factors_[user], self.item_factors_[item]
        liked = self.item_factors_[x.columns].astype(np.float64)
        with one_blas_thread():
            products = liked.T @ liked
            ridge = (0.1 * np.trace(products) / len(p) + 1e-12) * np.eye(len(p))
            shares = (liked @ np.linalg.solve(products + ridge, p)) * (liked @ q)
        return [Contribution("factors", float(p @ q - shares.sum())), *liked_terms(x, shares)]

    def _fold_in(self, users: Codes) -> None:
        n_items = self.feedback_.n_items
        sample = np.random.default_rng(0).permutation(n_items)[:_FOLD_IN_SAMPLE]
        with one_blas_thread():
            for user in users:
                x = self._preferences_of(user)
                self.user_factors_[user] = self._best_vector(x, np.setdiff1d(sample, x.columns))

    def _best_vector(self, x: Rows, others: Codes) -> Doubles:
        """The p_u that minimises the loss of every liked item against every one of `others`."""
        q_i, q_j = (self.item_factors_[each].astype(np.float64) for each in (x.columns, others))
        biases = self.item_biases_[x.columns, np.newaxis] - self.item_biases_[others]
        shares = x.values[:, np.newaxis] / max(float(x.values.sum()) * len(others), 1e-30)
        # A few likings can't be trusted as far as many.
        reg = self.reg_ + _FOLD_IN_PRIOR / max(len(q_i), 1)

        def loss_and_gradient(p: Doubles) -> tuple[float, Doubles]:
            margins = biases + (q_i @ p)[:, np.newaxis] - q_j @ p
            e = shares * expit(-margins)
            loss = np.sum(shares * np.logaddexp(0, -margins)) + reg / 2 * p @ p
            return loss, reg * p - e.sum(axis=1) @ q_i + e.sum(axis=0) @ q_j

        return _minimum(loss_and_gradient, q_i.shape[1])

    def _add_items(self, items: Codes) -> None:
        if len(changed := self._recount(items)):
            self._learn_items(self._preferences(), changed)

    def _learn_items(self, X: Rows, items: Codes) -> None:
        """Each item should beat what its own users haven't met, and lose to others' likings."""
        rng, n_items = np.random.default_rng(0), self.feedback_.n_items
        columns = some_columns(X, n_items, items)
        is_trained = self.item_biases_ != 0
        sample = rng.permutation(np.flatnonzero(is_trained[X.columns]))[:_ADDING_SAMPLE]
        if len(sample) == 0:
            return
        trained = np.flatnonzero(is_trained).astype(np.int32)
        likings = Pairs(owners(X)[sample], X.columns[sample].view(np.int32))
        # In an epoch, an item is drawn against this many likings.
        n_draws = len(X.values) / len(trained)
        draws = X.values[sample] * (n_draws / len(sample))
        liked_scores, solutions = self._score_pairs(likings), []
        for place in range(len(items)):
            _, fans, x = some_rows(columns, slice(place, place + 1))
            n_rivals = 1 + _ADDING_SAMPLE // max(len(fans), 1)
            users = fans.view(np.int32).repeat(n_rivals)
            rivals = Pairs(users, rng.choice(trained, len(users)))
            wins = x.repeat(n_rivals) / n_rivals * (self.feedback_.find(rivals) == UNKNOWN)
            losses = draws * ~np.isin(likings.users, fans)
            solutions.append(
                _logistic_regression(
                    np.vstack([self._user_vectors(users), -self._user_vectors(likings.users)]),
                    np.concatenate([-self._score_pairs(rivals), liked_scores]),
                    np.concatenate([wins, losses]),
                    self.reg_ * (wins.sum() + losses.sum()),
                )
            )
        vectors = np.array(solutions)
        self.item_factors_[items], self.item_biases_[items] = vectors[:, :-1], vectors[:, -1]


def _logistic_regression(design: Floats, offsets: Floats, weights: Floats, reg: float) -> Doubles:
    """The v that minimises ½ `reg` ‖v‖² − Σ weight × ln σ(row · v + offset)."""
    rows = design.astype(np.float64)

    def loss_and_gradient(v: Doubles) -> tuple[float, Doubles]:
        margins = rows @ v + offsets
        loss = weights @ np.logaddexp(0, -margins) + reg / 2 * v @ v
        return float(loss), reg * v - (weights * expit(-margins)) @ rows

    with one_blas_thread():
        return _minimum(loss_and_gradient, rows.shape[1])


def _minimum(loss_and_gradient: Callable[[Doubles], tuple[float, Doubles]], size: int) -> Doubles:
    return minimize(loss_and_gradient, np.zeros(size), jac=True, method="L-BFGS-B", tol=1e-4).x


class _Pairwise(FactorModel):
    """What the driver trains: r̂_ui − r̂_uj, on a row for each liking."""

    def terms(self) -> Sequence[AnyTerm]:
        step: dict[str, Any] = {"γ": "learning_rate", "λ": "reg"}
        return [BiasDifference(**step), FactorDifference(**step), UserFactors(**step)]

    def loss(self) -> Loss:
        return PairwiseLogistic()


class _Epochs:
    """An item meets only those of its own block, so the blocks are dealt again now and then."""

    def __init__(self, model: BPR, X: Rows) -> None:
        self.model, self.rng = model, np.random.default_rng(model.random_state)
        self.pairwise = inner = _Pairwise(
            n_factors=model.n_factors,
            learning_rate=model.learning_rate,
            learning_rate_decay=_LAST_STEP_SHARE ** (1 / model.n_epochs),
            reg=model.reg_,
            init_std=0.1 / model.n_factors**0.5,
        )
        inner.global_mean_, inner.stretch_ = 0.0, 1.0
        inner.feedback_ = replace(
            model.feedback_,
            starts=X.starts,
            item_codes=X.columns,
            values=np.ones_like(X.values),
            seen=np.ones(len(X.values), dtype=bool),
            times=None,
            weights=None if (X.values == X.values[0]).all() else X.values,
        )
        self._deal(resume=False)

    def _deal(self, *, resume: bool) -> None:
        self.pairwise.random_state = int(self.rng.integers(2**31))
        self.training = Training(self.pairwise, self.pairwise.terms(), resume=resume)
        self.drawn = np.empty_like(self.training.batch.schedule.items)
        biases, factors, _ = self.training.bound
        biases.j, factors.j = self.drawn, Constants(self.drawn)

    def run_epoch(self, epoch: int) -> float:
        if epoch > 1 and epoch % _EPOCHS_PER_DEAL == 1:
            self.training.publish()
            self._deal(resume=True)
        seed = self.rng.integers(2**64, dtype=np.uint64)
        draw_unliked(self.training.batch.schedule, seed, self.drawn)
        return self.training.run_epoch(epoch)

    def publish(self) -> None:
        for name in self.training.declared:
            setattr(self.model, name, self.training.learned(name))
