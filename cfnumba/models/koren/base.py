"""The training that all the terms of Koren's formula share, starting with the biases."""

from typing import Any, ClassVar

import numpy as np

from cfnumba.arrays import Codes, Floats, Integers
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.models.baselines.baseline import Baseline
from cfnumba.models.baselines.biases import BiasModel
from cfnumba.models.core.defaults import Auto, Automatic, ByDensity
from cfnumba.models.core.epochs import Monitor, run_epochs
from cfnumba.models.core.model import Contribution
from cfnumba.models.core.parameters import Count, Fraction, NonNegative, Range, SearchSpace, Seed
from cfnumba.models.core.state import declared_state, learned
from cfnumba.models.koren.rules import Biases, Terms
from cfnumba.models.koren.training import Training
from cfnumba.progress import batches, stage

FIVE_STAR_STD = 1.1

# A user's few ratings can't be trusted as far as λ · n alone would trust them.
_FOLD_IN_PRIOR = 3.0


def item_terms(name: str, sources: Integers, shares: Floats) -> list[Contribution]:
    return [
        Contribution(name, *each) for each in zip(shares.tolist(), sources.tolist(), strict=True)
    ]


class SGDModel(BiasModel):
    """A model that learns by stochastic gradient descent.

    Each subclass adds one term. It extends `_terms`, `_prepare` and `_publish` for training, and
    `_score_pairs` and `_explain` for use.
    """

    n_epochs: Count = 30
    learning_rate_bias: Auto = "auto"
    learning_rate_decay: Fraction = 0.93
    reg_bias: Auto = "auto"
    normalize: bool = True
    tol: NonNegative | None = None
    # Small factors take a while to grow, and on sparse data nothing improves until they have.
    patience: Count | None = 20
    random_state: Seed = 0

    stretch_: float = learned()
    """What the ratings were multiplied by for training. All else is in the ratings' own units."""
    density_: float = learned()
    """That of the training data, which "auto" follows."""
    baseline_: Baseline = learned()

    search_space: ClassVar[SearchSpace] = {
        "learning_rate_bias": Range(0.0002, 0.02),
        "learning_rate_decay": Range(0.85, 1.0, log=False),
        "reg_bias": Range(0.002, 0.3),
    }
    _automatic: ClassVar[Automatic] = {
        # The biases start from `Baseline`, whose shrinkage suits rare ids better than λ · n does.
        "learning_rate_bias": ByDensity(0.0003, 0.006, 0.006),
        "reg_bias": ByDensity(0.06, 0.08, 0.04),
    }

    def _fit(self, feedback: Feedback, monitor: Monitor) -> None:
        self.global_mean_, self.density_ = feedback.mean, feedback.density
        self.stretch_ = self._stretch() if self.normalize else 1.0
        self.baseline_ = Baseline()._fitted_on(feedback, self.n_jobs)
        self._fit_fixed_parts()
        with stage("Scheduling"):
            training = Training(
                feedback,
                self._terms(),
                self.stretch_,
                self.learning_rate_decay,
                self.random_state,
                self._publish_finite,
            )
            self._prepare(training)
            training.end_preparation()
        self.history_ = run_epochs(
            self, training, monitor, n_epochs=self.n_epochs, tol=self.tol, patience=self.patience
        )

    def _stretch(self) -> float:
        return FIVE_STAR_STD / self.feedback_.std if self.feedback_.std else 1.0

    def _fit_fixed_parts(self) -> None:
        """Learn what gradient descent leaves alone."""

    def _terms(self) -> Terms:
        return Terms(p=False, x=False, y=False, leave_own_out=False, neighbors=False, time=False)

    def _starting_point(self) -> tuple[Floats, float, Floats, Floats]:
        """The values to predict, their offset, and the users' and items' first biases."""
        baseline = self.baseline_
        return (
            self.feedback_.values,
            self.global_mean_,
            baseline.user_biases_,
            baseline.item_biases_,
        )

    def _prepare(self, training: Training) -> None:
        values, offset, user_biases, item_biases = self._starting_point()
        training.targets = training.by_visit(values)
        training.targets -= offset
        training.targets *= self.stretch_
        training.biases = Biases(
            training.layout.users.place(user_biases * self.stretch_),
            training.layout.items.place(item_biases * self.stretch_),
        )
        if self._learns_biases:
            self._set_step(training, "bias", "learning_rate_bias", "reg_bias")

    @property
    def _learns_biases(self) -> bool:
        return True

    def _set_step(self, training: Training, step: str, rate: str, reg: str) -> None:
        training.rates[step] = self.setting(rate), self.setting(reg)
        training.step_sizes[rate] = self.setting(rate)

    def setting(self, name: str) -> Any:
        """A parameter's value, with "auto" worked out for the training data."""
        value = getattr(self, name)
        return self._automatic[name].at(self.density_) if value == "auto" else value

    def _publish(self, training: Training) -> None:
        self.user_biases_ = training.biases.users[training.layout.users.of_code] / self.stretch_
        self.item_biases_ = training.biases.items[training.layout.items.of_code] / self.stretch_

    @np.errstate(over="ignore", invalid="ignore")
    def _publish_finite(self, training: Training) -> None:
        """The last updates of an epoch can overflow without showing in its loss."""
        self._publish(training)
        for name, declared in declared_state(self).items():
            if declared.axes and not declared.gaps and not np.isfinite(getattr(self, name).sum()):
                raise training.divergence()

    def _check_state(self) -> None:
        if min(self.stretch_, self.density_) <= 0:
            raise ValueError("there is a fault in stretch_ or density_")

    def _fold_in(self, users: Codes) -> None:
        """The sums come straight from the ratings; a ridge regression fits what they leave."""
        self.baseline_ = self.baseline_._folded(self.feedback_, users)
        self._forget(users)
        for part in batches("Folding in", len(users), 1000):
            batch = users[part]
            owners, entries = self.feedback_.entries_of(batch)
            rated = ~np.isnan(self.feedback_.values[entries])
            owners, entries = owners[rated], entries[rated]
            times = None if self.feedback_.times is None else self.feedback_.times[entries]
            pairs = Pairs(batch[owners], self.feedback_.item_codes[entries].astype(np.int32), times)
            left = self.feedback_.values[entries] - self._score_pairs(pairs).astype(np.float64)
            bounds = np.searchsorted(owners, np.arange(len(batch) + 1))
            for user, first, end in zip(batch, bounds, bounds[1:], strict=False):
                self._solve_user(user, pairs.items[first:end], left[first:end])

    def _forget(self, users: Codes) -> None:
        """Zero what `_solve_user` will learn, and renew what follows from the users' feedback."""
        self.user_biases_[users] = 0

    def _solve_user(self, user: int, items: Codes, left: Any) -> None:
        if self._learns_biases:
            self.user_biases_[user] = left.sum() / (len(left) + self._ridge("reg_bias", len(left)))

    def _ridge(self, reg: str, n_ratings: int) -> float:
        return self.setting(reg) * n_ratings + _FOLD_IN_PRIOR
