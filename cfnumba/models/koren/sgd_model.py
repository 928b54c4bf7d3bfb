"""`SGDModel`: a list of terms and a loss, as a model."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from cfnumba.arrays import Codes, Floats
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.models.baselines.baseline import Baseline
from cfnumba.models.baselines.signals import Signals
from cfnumba.models.core.defaults import Auto, ByDensity
from cfnumba.models.core.epochs import Monitor, run_epochs
from cfnumba.models.core.model import Contribution, Model, Side
from cfnumba.models.core.parameters import Count, Fraction, NonNegative, Range, SearchSpace, Seed
from cfnumba.models.core.state import Learned, item_cache, learned
from cfnumba.models.koren.driver.batch import Inputs
from cfnumba.models.koren.driver.formula import Formula, declared_weights
from cfnumba.models.koren.driver.interface import AnyTerm, Loss, SquaredError
from cfnumba.models.koren.driver.matches import Neighborhood
from cfnumba.models.koren.driver.running_sums import renew_sums
from cfnumba.models.koren.driver.term_checks import (
    checked_loss,
    naming_compile_errors,
    rule_faults,
    try_out,
)
from cfnumba.models.koren.driver.training import Objective, Training
from cfnumba.models.koren.fold_in import FoldIn, keep_raters_vectors, own_terms
from cfnumba.models.koren.neighbor_lanes import on_lanes
from cfnumba.models.koren.neighborhood import (
    NEIGHBOR_STATE,
    NeighborSearch,
    upgrade_neighbor_weights,
)
from cfnumba.models.koren.scoring import Scorer
from cfnumba.models.koren.terms import Biases
from cfnumba.models.neighbors.similarities import check_similarity
from cfnumba.progress import stage

Defaults = dict[str, ByDensity | Callable[[Any], float]]
"""What "auto" is for each parameter: a value that follows the density, or a rule of the model.

They were chosen on validation splits, and experiments/defaults.py scores them.
"""

BIAS_REG = ByDensity(0.06, 0.08, 0.04)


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
    n_entries_: int = learned()
    """The density and the size of the training data, which "auto" follows."""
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
    _finds_neighbors: ClassVar[bool] = False
    """Whether it has `k`, `shrinkage` and `similarity`, and learns `NEIGHBOR_STATE` by them."""
    _defaults: ClassVar[Defaults] = {
        # The biases start from `Baseline`, whose shrinkage suits rare ids better than λ · n does.
        "learning_rate_bias": ByDensity(0.0001, 0.006, 0.006),
        "reg_bias": BIAS_REG,
    }

    def terms(self) -> Sequence[AnyTerm]:
        """The parts of the formula. They may depend on the parameters, but not on the data."""
        raise NotImplementedError

    def loss(self) -> Loss:
        """What training minimises."""
        return SquaredError()

    def setting(self, name: str) -> Any:
        """A parameter's value, with "auto" worked out for the training data."""
        value = getattr(self, name)
        if not (isinstance(value, str) and value == "auto"):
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

    def __getattr__(self, name: str) -> Any:
        """`reg_` is `setting("reg")`, and so for each parameter that may be "auto"."""
        if name.endswith("_") and name[:-1] in self._defaults and "density_" in vars(self):
            return self.setting(name[:-1])
        return object.__getattribute__(self, name)

    # What the driver is given.

    @item_cache
    def _formula(self) -> Formula:
        return Formula(self.terms(), self)

    def _inputs(self) -> Inputs:
        feedback, sizes, neighborhood = self.feedback_, self._axis_sizes(), None
        if self._finds_neighbors:
            residuals = feedback.by_user(self.residuals_)
            has_unrated = feedback.n_ratings < len(feedback)
            neighborhood = Neighborhood(self.neighbors_, residuals, feedback.n_items, has_unrated)
            sizes["k"] = neighborhood.k
        return Inputs(self, feedback.by_user(), sizes, self.stretch_, feedback.times, neighborhood)

    def _objective(self) -> Objective:
        return Objective(
            checked_loss(self.loss(), self),
            *self._targets(),
            self.feedback_.weights,
            self.baseline_.mean_weight_,
            self.learning_rate_decay,
        )

    def _axis_sizes(self) -> dict[str, int]:
        return {"users": self.feedback_.n_users, "items": self.feedback_.n_items}

    def _targets(self) -> tuple[Floats, float]:
        """A value for each entry, and a constant. The terms learn their difference."""
        return self.feedback_.values, self.global_mean_

    def _neighbor_search(self) -> NeighborSearch:
        settings = self.k, self.shrinkage, self.similarity
        return NeighborSearch(self.feedback_, self.baseline_, *settings)

    def _residuals(self) -> Floats:
        return self.baseline_.residuals()

    # Training.

    def _fit(self, feedback: Feedback, monitor: Monitor) -> None:
        self.baseline_ = (self.baseline or Baseline())._fitted_on(feedback, self.n_jobs)
        self.global_mean_, self.density_ = self.baseline_.global_mean_, feedback.density
        self.n_entries_, self.stretch_ = len(feedback), self._stretch() if self.normalize else 1.0
        self._measure(Signals(self.baseline_))
        self._fit_inputs()
        if self._finds_neighbors:
            self.neighbors_ = self._neighbor_search().nearest(type(self).__name__)
            self.residuals_ = self._residuals()
        formula, inputs, objective = self._formula, self._inputs(), self._objective()
        try_out(formula, inputs)
        with stage("Scheduling"):
            training = Training(
                formula, inputs, objective, self.random_state, publish=self._publish, fuse=on_lanes
            )
        stopping: dict[str, Any] = {"tol": self.tol, "patience": self.patience}
        with naming_compile_errors(type(self).__name__):
            self.history_ = run_epochs(self, training, monitor, n_epochs=self.n_epochs, **stopping)

    def _stretch(self) -> float:
        """The default steps suit the spread of five stars, and are stable for errors of up to 6."""
        mean, std, values = self.global_mean_, self.feedback_.std, self.feedback_.values
        furthest = max(float(np.nanmax(values)) - mean, mean - float(np.nanmin(values)))
        return min(1.1 / std, 6 / furthest) if std else 1.0

    def _measure(self, signals: Signals) -> None:
        self.taste_signal_, self.bias_signal_ = signals.taste(), signals.biases()

    def _fit_inputs(self) -> None:
        """Learn what the terms read and gradient descent leaves alone."""

    def _publish(self, weights: dict[str, Floats]) -> None:
        """Take the weights as they stand after an epoch."""
        self.__dict__.update(weights)
        renew_sums(self._formula, self._inputs(), np.arange(self.feedback_.n_users, dtype=np.int32))

    # Scoring. Our subclasses extend the three methods that these hooks call.

    @property
    def reads_other_users(self) -> bool:  # type: ignore[override]
        return self._formula.reads_other_users

    def _score_pairs(self, pairs: Pairs) -> Floats:
        return self._pair_scores(pairs)

    def _score_users(self, users: Codes) -> Floats:
        return self._row_scores(users)

    def _explain(self, user: int, item: int) -> list[Contribution]:
        return self._contributions(user, item)

    def _pair_scores(self, pairs: Pairs) -> Floats:
        return self._scorer().pairs(self._inputs(), pairs) + self._targets()[1]

    def _row_scores(self, users: Codes) -> Floats:
        return self._scorer().rows(self._inputs(), users, self._targets()[1])

    def _contributions(self, user: int, item: int) -> list[Contribution]:
        parts = self._scorer().explain(self._inputs(), user, item)
        return [Contribution("mean", self.global_mean_), *parts]

    def _scorer(self) -> Scorer:
        """What terms prepare for the items can be kept only if no fold-in would change it."""
        return self._new_scorer() if self._formula.reads_other_users else self._kept_scorer

    def _new_scorer(self) -> Scorer:
        return Scorer(self._formula, self._inputs())

    _kept_scorer = item_cache(_new_scorer)

    # New users and items.

    def _fold_in(self, users: Codes) -> None:
        """The sums come straight from the ratings, and b_u and p_u from what they leave."""
        if self._finds_neighbors:
            self.residuals_ = self._residuals()
        renew_sums(self._formula, self._inputs(), users)
        self._start_afresh("user", users)
        self._learn_newcomers(self._scorer(), "user", users)

    def _add_items(self, items: Codes) -> None:
        """A new item's x_j and y_j stay 0, and its raters keep the vectors that they had."""
        if self._finds_neighbors:
            self.residuals_ = self._residuals()
            self._neighbor_search().add_items(self._formula, self._inputs(), items)
        keep_raters_vectors(self._new_scorer(), self._inputs(), items)
        self._start_afresh("item", items)
        self._learn_newcomers(self._new_scorer(), "item", items)

    def _start_afresh(self, side: Side, codes: Codes) -> None:
        """Set their bias and their vector to what they are before any rating is seen."""
        biases, factors = own_terms(self._formula, side)
        if biases is not None and (biases.γ or biases.from_baseline):
            fixed = getattr(self.baseline_, f"{side}_biases_")[codes]
            getattr(self, f"{side}_biases_")[codes] = 0 if biases.γ else fixed
        if factors is not None:
            getattr(self, f"{side}_factors_")[codes] = 0

    def _learn_newcomers(self, scorer: Scorer, side: Side, codes: Codes) -> None:
        FoldIn(scorer, self._inputs(), self._objective(), side, self._ridge, self.n_epochs).learn(
            codes
        )

    def _ridge(self, term: AnyTerm, n_ratings: int) -> float:
        """The penalty on a newcomer's weights. λ · n alone would trust a few ratings too far."""
        return term.λ * n_ratings + 3 / (self.bias_signal_ if isinstance(term, Biases) else 1.0)

    # Saving and checking.

    def _state_of_parts(self) -> dict[str, Learned]:
        weights = declared_weights(self.terms()).items()
        state = {name: learned(*map(str, each.axes)) for name, each in weights}
        state |= NEIGHBOR_STATE if self._finds_neighbors else {}
        return {name: each.metadata["learned"] for name, each in state.items()}

    def _upgrade_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        if version == 1:
            state = upgrade_neighbor_weights(state) | {"taste_signal_": 1.0, "bias_signal_": 1.0}
        return {"n_entries_": len(state["feedback_"])} | state

    def _check_state(self) -> None:
        for name in "stretch_", "density_", "bias_signal_", "n_entries_":
            if getattr(self, name) <= 0:
                raise ValueError(f"{name} should be above 0, and is {getattr(self, name)}")
        inputs = self._inputs()
        if inputs.neighborhood and self.neighbors_.size == 0 and any(self.neighbors_.shape):
            raise ValueError(f"an empty neighbors_ should be 0 × 0, not {self.neighbors_.shape}")
        for name, declared in declared_weights(self.terms()).items():
            expected, found = inputs.shape(name, declared.axes), getattr(self, name).shape
            if found != expected:
                raise ValueError(f"the shape of {name} should be {expected}, and is {found}")

    def _check_rules(self) -> None:
        if self._finds_neighbors:
            check_similarity(self.similarity, self.feedback_, self.baseline_, "item")
        if faults := rule_faults(self._formula, self._inputs()):
            raise AssertionError(" ".join(faults))
