"""`BPR`: matrix factorisation that learns to put what a user liked above the rest."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal, cast

import numpy as np
from scipy.optimize import minimize

from cfnumba.arrays import UNKNOWN, Codes, Doubles, Floats
from cfnumba.data.feedback import Pairs
from cfnumba.errors import ParameterError
from cfnumba.jit.sparse import Rows
from cfnumba.jit.threads import one_blas_thread
from cfnumba.models.baselines.biases import or_zero
from cfnumba.models.core.epochs import Monitor, run_epochs
from cfnumba.models.core.model import Contribution
from cfnumba.models.core.parameters import Count, Positive, Range, SearchSpace, Seed
from cfnumba.models.core.state import item_cache, learned
from cfnumba.models.core.vectors import VectorTable
from cfnumba.models.koren.driver.batch import TermModel
from cfnumba.models.koren.driver.interface import Loss
from cfnumba.models.koren.driver.term_checks import checked_loss, naming_compile_errors
from cfnumba.models.lists.base import FactorListModel, liked_terms
from cfnumba.models.lists.bpr_terms import PairwiseEpochs, PairwiseLogistic
from cfnumba.models.lists.sparse import n_rows, owners, some_columns, some_rows

_FOLD_IN_SAMPLE, _ADDING_SAMPLE = 1000, 2000
"""How many others a new user's items, and a new item, are set against. They bound the cost."""


class BPR(FactorListModel):
    """Bayesian personalised ranking, from Rendle et al. (2009). Scores are b_i + p_u · q_i.

    For each liked item i, negative sampling draws an item j that u doesn't like, and gradient
    descent raises ln σ(r̂_ui − r̂_uj). A stronger preference takes a longer step. A subclass may
    give another `loss` of that margin.

    Examples
    --------
    >>> clicks = [("ann", "tea"), ("ann", "jam"), ("bob", "tea"), ("cy", "ham")]
    >>> len(cf.BPR(n_epochs=5).fit(clicks).recommend("bob"))
    2
    """

    n_factors: Count = 64
    """The length of p_u and q_i."""
    n_epochs: Count = 100
    """Passes over the preferences, each with new draws."""
    learning_rate: Positive = 0.15
    """The first epoch's step. It falls to a tenth of that by the last."""
    reg: Positive | Literal["auto"] = "auto"
    """λ. "auto" is lower for larger and sparser data."""
    random_state: Seed = 0
    """Seeds the first factors, the order and the draws."""

    reg_: float = learned()
    item_biases_: Floats = learned("items")

    reads_other_users: ClassVar[bool] = False
    search_space: ClassVar[SearchSpace] = {
        "n_factors": Range(16, 256),
        "learning_rate": Range(0.02, 0.3),
        "reg": Range(0.0005, 0.1),
    }

    def loss(self) -> Loss:
        """What training minimises. Its r̂ is the margin r̂_ui − r̂_uj, and its r is 1."""
        return PairwiseLogistic()

    def setting(self, name: str) -> Any:
        """A parameter's value, with "auto" worked out for the training data."""
        return self.reg_ if name == "reg" else getattr(self, name)

    def _checked_loss(self) -> Loss:
        return checked_loss(self.loss(), cast(TermModel, self))

    def _fit_preferences(self, X: Rows, monitor: Monitor) -> None:
        if hasattr(self, "terms"):
            raise ParameterError(
                f"{type(self).__name__}.terms would be ignored: BPR's are fixed. Change its "
                "loss(), or derive from FactorModel."
            )
        n_users, n_items, n_liked = n_rows(X), self.feedback_.n_items, max(len(X.values), 1)
        # λ acts at each step, so more rows need less of it, and rarely met weights need less too.
        # The numbers are a power law through the best λ on validation splits of five data sets.
        density = n_liked / (n_users * n_items)
        usual_reg = min(max(0.9 * density**0.15 * n_liked**-0.3, 0.001), 0.02)
        self.reg_ = usual_reg if self.reg == "auto" else self.reg
        if len(X.values):
            epochs = PairwiseEpochs(cast(TermModel, self), X, self._checked_loss())
            with naming_compile_errors(type(self).__name__):
                self.history_ = run_epochs(self, epochs, monitor, n_epochs=self.n_epochs)
        else:
            self.item_biases_ = np.zeros(n_items, dtype=np.float32)
            self.user_factors_ = np.zeros((n_users, self.n_factors), dtype=np.float32)
            self.item_factors_ = np.zeros((n_items, self.n_factors), dtype=np.float32)

    @item_cache
    def _item_table(self) -> VectorTable:
        return VectorTable(self.item_factors_, self.item_biases_ + self._tie_breaks)

    def _pair_scores(self, pairs: Pairs) -> Floats:
        return super()._pair_scores(pairs) + or_zero(self.item_biases_, pairs.items)

    def _user_vectors(self, users: Codes) -> Floats:
        return self._with_ones(users)

    def _with_ones(self, users: Codes) -> Floats:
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

    # Newcomers get the minimum of the loss, against a sample of the other items.

    @item_cache
    def _loss_table(self) -> "_LossTable":
        return _LossTable(self._checked_loss())

    @item_cache
    def _negatives(self) -> Codes:
        items = np.random.default_rng(0).permutation(self.feedback_.n_items)
        return np.sort(items[:_FOLD_IN_SAMPLE]).astype(np.int32)

    def _fold_in(self, users: Codes) -> None:
        with one_blas_thread():
            for user in users:
                x = self._preferences_of(user)
                others = self._negatives[~np.isin(self._negatives, x.columns)]
                self.user_factors_[user] = self._best_vector(x, others)

    def _best_vector(self, x: Rows, others: Codes) -> Doubles:
        """The p_u that minimises the loss of every liked item against every one of `others`."""
        q_i, q_j = (self.item_factors_[each].astype(np.float64) for each in (x.columns, others))
        biases = self.item_biases_[x.columns, np.newaxis] - self.item_biases_[others]
        shares = x.values[:, np.newaxis] / max(float(x.values.sum()) * len(others), 1e-30)
        reg = self.reg_ + 0.5 / max(len(q_i), 1)  # A few items can't be trusted as far as many.

        def loss_and_gradient(p: Doubles) -> tuple[float, Doubles]:
            margins = biases + (q_i @ p)[:, np.newaxis] - q_j @ p
            losses, errors = self._loss_table.at(margins)
            loss, e = np.sum(shares * losses) + reg / 2 * p @ p, shares * errors
            return loss, reg * p - e.sum(axis=1) @ q_i + e.sum(axis=0) @ q_j

        return _minimum(loss_and_gradient, q_i.shape[1])

    def _add_items(self, items: Codes) -> None:
        if len(changed := self._recount(items)):
            self._learn_items(self._preferences(), changed)

    def _learn_items(self, X: Rows, items: Codes) -> None:
        """Each item should beat what its own users haven't met, and lose to others' favourites."""
        rng, n_items = np.random.default_rng(0), self.feedback_.n_items
        columns = some_columns(X, n_items, items)
        is_trained = self.item_biases_ != 0
        sample = rng.permutation(np.flatnonzero(is_trained[X.columns]))[:_ADDING_SAMPLE]
        if len(sample) == 0:
            return
        trained = np.flatnonzero(is_trained).astype(np.int32)
        liked = Pairs(owners(X)[sample], X.columns[sample].view(np.int32))
        # In an epoch, an item is drawn against this many preferences.
        n_draws = len(X.values) / len(trained)
        draws = X.values[sample] * (n_draws / len(sample))
        liked_scores, solutions = self._pair_scores(liked), []
        for place in range(len(items)):
            _, fans, x = some_rows(columns, slice(place, place + 1))
            n_rivals = 1 + _ADDING_SAMPLE // max(len(fans), 1)
            users = fans.view(np.int32).repeat(n_rivals)
            rivals = Pairs(users, rng.choice(trained, len(users)))
            wins = x.repeat(n_rivals) / n_rivals * (self.feedback_.find(rivals) == UNKNOWN)
            losses = draws * ~np.isin(liked.users, fans)
            solutions.append(
                self._best_item(
                    np.vstack([self._with_ones(users), -self._with_ones(liked.users)]),
                    np.concatenate([-self._pair_scores(rivals), liked_scores]),
                    np.concatenate([wins, losses]),
                    self.reg_ * (wins.sum() + losses.sum()),
                )
            )
        vectors = np.array(solutions)
        self.item_factors_[items], self.item_biases_[items] = vectors[:, :-1], vectors[:, -1]

    def _best_item(self, design: Floats, offsets: Floats, weights: Floats, reg: float) -> Doubles:
        """The v that minimises ½ `reg` ‖v‖² + Σ weight × loss(row · v + offset)."""
        rows = design.astype(np.float64)

        def loss_and_gradient(v: Doubles) -> tuple[float, Doubles]:
            losses, errors = self._loss_table.at(rows @ v + offsets)
            return float(weights @ losses + reg / 2 * v @ v), reg * v - (weights * errors) @ rows

        with one_blas_thread():
            return _minimum(loss_and_gradient, rows.shape[1])


class _LossTable:
    """A `Loss` gives only its slope, for one margin. This has its integral too, for arrays.

    The slope is taken as straight between margins that are 0.01 apart, and beyond ±20.
    """

    def __init__(self, loss: Loss) -> None:
        self._margins, self._step = np.linspace(-20, 20, 4001, retstep=True)
        self._errors = np.array([loss.error(1.0, m) for m in self._margins.tolist()], np.float64)
        self._rises = np.diff(self._errors)
        self._losses = self._step * (self._errors[:-1] + self._rises / 2)[::-1].cumsum()[::-1]

    def at(self, margins: Doubles) -> tuple[Doubles, Doubles]:
        """The losses, and their errors."""
        places = (margins - self._margins[0]) / self._step
        below = places.astype(np.intp).clip(0, len(self._rises) - 1)
        places -= below
        first = self._errors.take(below)
        errors = first + places * self._rises.take(below)
        return self._losses.take(below) - self._step / 2 * places * (first + errors), errors


def _minimum(loss_and_gradient: Callable[[Doubles], tuple[float, Doubles]], size: int) -> Doubles:
    return minimize(loss_and_gradient, np.zeros(size), jac=True, method="L-BFGS-B", tol=1e-4).x
