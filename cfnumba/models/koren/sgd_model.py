"""`SGDModel`: a list of terms and a loss, as a model."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from cfnumba.arrays import Codes, Floats
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.models.baselines.baseline import Baseline
from cfnumba.models.baselines.signals import Signals
from cfnumba.models.core.defaults import Auto, ByDensity
from cfnumba.models.core.epochs import Monitor, run_epochs
from cfnumba.models.core.model import Contribution, Model, Side
from cfnumba.models.core.parameters import Count, Fraction, NonNegative, Range, SearchSpace, Seed
from cfnumba.models.core.state import Learned, learned
from cfnumba.models.koren.driver import scoring
from cfnumba.models.koren.driver.formula import declared_weights, shape_of
from cfnumba.models.koren.driver.interface import AnyTerm, Loss, SquaredError
from cfnumba.models.koren.driver.term_checks import naming_compile_errors, rule_faults, try_out
from cfnumba.models.koren.driver.training import Training
from cfnumba.models.koren.fold_in import fold_in_items, fold_in_users
from cfnumba.models.koren.terms.biases import Biases
from cfnumba.progress import stage

Defaults = dict[str, ByDensity | Callable[[Any], float]]
"""What "auto" is for each parameter: a value that follows the density, or a rule of the model."""

BIAS_REG = ByDensity(0.06, 0.08, 0.04)

_FIVE_STAR_STD = 1.1
# The default steps are stable for errors and residuals of up to about this size.
_FURTHEST_FROM_MEAN = 6.0

# A newcomer's few ratings can't be trusted as far as λ · n alone would trust them.
_FOLD_IN_PRIOR = 3.0


class SGDModel(Model):
    """r̂ = μ + the sum of its `terms`, learned by stochastic gradient descent on its `loss`.

    Each rating moves every weight θ in its prediction by γ (e ∂r̂/∂θ − λθ): see Koren (2008).
    A subclass lists its terms, and gets all that a model does from them.

    Examples
    --------
    >>> class OnlyBiases(cf.SGDModel):
    ...     def terms(self):
    ...         return [cf.terms.Biases(γ="learning_rate_bias", λ="reg_bias")]
    >>> OnlyBiases(n_epochs=2).fit(cf.make_ratings(500)).history_.epoch.tolist()
    [1, 2]
    """

    n_epochs: Count = 30
    """Passes over the ratings."""
    learning_rate_bias: Auto = "auto"
    """γ for b_u and b_i. Here and below, "auto" follows the density of the data, and an automatic
    γ is also multiplied by `taste_signal_`."""
    learning_rate_decay: Fraction = 0.93
    """What every γ is multiplied by after each epoch."""
    reg_bias: Auto = "auto"
    """λ for b_u and b_i."""
    baseline: Baseline | None = None
    """Gives the first biases, and the b_uj in residuals and similarities. None is `Baseline()`."""
    normalize: bool = True
    """Train on ratings stretched to a standard deviation of 1.1, so that the defaults suit any
    scale. They are stretched less if that would put one over 6 from the mean."""
    tol: NonNegative | None = None
    """Stop when an epoch improves the training RMSE by less than this."""
    patience: Count | None = 20
    """With `validation=`, stop after this many epochs with no new best, and keep the best. It is
    high because small factors take a while to grow. None only watches."""
    random_state: Seed = 0
    """Seeds the order of the ratings, and the first factors."""

    global_mean_: float = learned()
    stretch_: float = learned()
    """What the ratings were multiplied by for training."""
    density_: float = learned()
    """That of the training data, which "auto" follows."""
    taste_signal_: float = learned()
    """How much the baseline leaves to learn: 1 for star ratings, and near 0 for noise."""
    bias_signal_: float = learned()
    """How much the biases explain against what they leave: about 1 for star ratings."""
    baseline_: Baseline = learned()

    uses_weights: ClassVar[bool] = True
    search_space: ClassVar[SearchSpace] = {
        "learning_rate_bias": Range(0.0002, 0.02),
        "learning_rate_decay": Range(0.85, 1.0, log=False),
        "reg_bias": Range(0.002, 0.3),
    }
    _defaults: ClassVar[Defaults] = {
        # The biases start from `Baseline`, whose shrinkage suits rare ids better than λ · n does.
        "learning_rate_bias": ByDensity(0.0001, 0.006, 0.006),
        "reg_bias": BIAS_REG,
    }

    if TYPE_CHECKING:  # The terms declare the rest of what is learned.

        def __getattr__(self, name: str) -> Any: ...

    def terms(self) -> Sequence[AnyTerm]:
        """The parts of the formula. They may depend on the parameters, but not on the data."""
        raise NotImplementedError

    def loss(self) -> Loss:
        """What training minimises."""
        return SquaredError()

    def setting(self, name: str) -> Any:
        """A parameter's value, with "auto" worked out for the training data."""
        if (value := getattr(self, name)) != "auto":
            return value
        rule = self._defaults[name]
        value = rule.at(self.density_) if isinstance(rule, ByDensity) else rule(self)
        return value * self._share_of_default(name)

    def _share_of_default(self, name: str) -> float:
        """How much of the value that suits star ratings suits this data."""
        if name == "reg_bias":  # λ takes the same share off any bias, however sure it is.
            return 1 / max(self.bias_signal_, 1) ** 2
        if name == "learning_rate_bias":  # Weak biases are best left as the baseline shrank them.
            return self.taste_signal_ * min(2 * self.bias_signal_, 1)
        return self.taste_signal_ if name.startswith("learning_rate") else 1.0

    # Training.

    def _fit(self, feedback: Feedback, monitor: Monitor) -> None:
        self.baseline_ = (self.baseline or Baseline())._fitted_on(feedback, self.n_jobs)
        self.global_mean_, self.density_ = self.baseline_.global_mean_, feedback.density
        self.stretch_ = self._stretch() if self.normalize else 1.0
        self._measure(Signals(self.baseline_))
        self._fit_inputs()
        try_out(self)
        with stage("Scheduling"):
            training = Training(self, self.terms())
        stopping: dict[str, Any] = {"tol": self.tol, "patience": self.patience}
        with naming_compile_errors(self):
            self.history_ = run_epochs(self, training, monitor, n_epochs=self.n_epochs, **stopping)

    def _stretch(self) -> float:
        mean, std, values = self.global_mean_, self.feedback_.std, self.feedback_.values
        furthest = max(float(np.nanmax(values)) - mean, mean - float(np.nanmin(values)))
        return min(_FIVE_STAR_STD / std, _FURTHEST_FROM_MEAN / furthest) if std else 1.0

    def _measure(self, signals: Signals) -> None:
        self.taste_signal_, self.bias_signal_ = signals.taste(), signals.biases()

    def _fit_inputs(self) -> None:
        """Learn what the terms read and gradient descent leaves alone, such as the neighbours."""

    def _targets(self) -> tuple[Floats, float]:
        """A value for each entry, and a constant. The terms learn their difference."""
        return self.feedback_.values, self.global_mean_

    def _axis_sizes(self) -> dict[str, int]:
        return {"users": self.feedback_.n_users, "items": self.feedback_.n_items}

    def _finish_weights(self) -> None:
        """Adjust the weights that an epoch has just published."""

    # Using it.

    def _score_pairs(self, pairs: Pairs) -> Floats:
        return self.global_mean_ + scoring.score_pairs(self, pairs)

    def _explain(self, user: int, item: int) -> list[Contribution]:
        return [Contribution("mean", self.global_mean_), *scoring.explain(self, user, item)]

    def _fold_in(self, users: Codes) -> None:
        self.baseline_ = self.baseline_._folded(self.feedback_, users)
        self._fold_in_inputs(users)
        fold_in_users(self, users)

    def _fold_in_inputs(self, users: Codes) -> None:
        """Renew what `_fit_inputs` learned, for these users."""

    def _add_items(self, items: Codes) -> None:
        self._add_item_inputs(items)
        fold_in_items(self, items)

    def _add_item_inputs(self, items: Codes) -> None:
        """Renew what `_fit_inputs` learned, for these items."""

    def _add_from_features(self, side: Side, codes: Codes) -> None:
        """Add what their features predict to these users' or items' weights."""

    def _ridge(self, term: AnyTerm, n_ratings: int) -> float:
        """The penalty on a newcomer's weights in `term`."""
        reg = self.setting(term.λ) if isinstance(term.λ, str) else term.λ
        signal = self.bias_signal_ if isinstance(term, Biases) else 1.0
        return reg * n_ratings + _FOLD_IN_PRIOR / signal

    # Saving and checking.

    def _state_of_parts(self) -> dict[str, Learned]:
        return {
            name: learned(*map(str, each.axes)).metadata["learned"]
            for name, each in declared_weights(self.terms()).items()
        }

    def _upgrade_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        return state | {"taste_signal_": 1.0, "bias_signal_": 1.0} if version == 1 else state

    def _check_state(self) -> None:
        if min(self.stretch_, self.density_, self.bias_signal_) <= 0:
            raise ValueError("there is a fault in stretch_, density_ or bias_signal_")
        for name, declared in declared_weights(self.terms()).items():
            if getattr(self, name).shape != shape_of(declared, self):
                raise ValueError(f"there is a fault in the shape of {name}")

    def _check_rules(self) -> None:
        if faults := rule_faults(self):
            raise AssertionError(" ".join(faults))
