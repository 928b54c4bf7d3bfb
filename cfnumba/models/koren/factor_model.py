"""`FactorModel`: what the models with a vector for each item share, with their cold start.

A ridge regression over the trained items, each weighted by its ratings, maps features to b_i and
q_i. An item with no ratings gets that guess, and a rarely rated one a share of it, since training
has shrunk its weights towards 0 and not towards those of its kind. Users are alike.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from cfnumba.arrays import UNKNOWN, Codes, Floats, Integers
from cfnumba.data.feature_rows import FeatureRows
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.errors import ParameterError
from cfnumba.models.core.cold_start import feature_terms, guesses, regress
from cfnumba.models.core.defaults import ByDensity, caution
from cfnumba.models.core.epochs import Monitor
from cfnumba.models.core.model import Contribution, Side
from cfnumba.models.core.parameters import NonNegative, Positive, Range, SearchSpace
from cfnumba.models.core.state import item_cache, learned
from cfnumba.models.core.vectors import Cosines
from cfnumba.models.koren.driver.formula import declared_weights
from cfnumba.models.koren.driver.interface import AnyTerm, Term, Weights
from cfnumba.models.koren.fold_in import own_terms
from cfnumba.models.koren.sgd_model import Defaults, SGDModel

_NO_FEATURES = np.empty((0, 0), dtype=np.float32)
_SIDES: tuple[Side, Side] = "item", "user"


def cautious(step: float) -> Callable[[SGDModel], float]:
    """A default step for a model with sums, which would oscillate on large data if it stayed."""
    return lambda model: step * caution(model.n_entries_)


def _first_weights(terms: Sequence[AnyTerm], *axes: str) -> Weights | None:
    declared = declared_weights(terms).values()
    return next((each for each in declared if each.axes == axes and not each.is_state), None)


class FactorModel(SGDModel):
    """An `SGDModel` whose terms include vectors, such as q_i and p_u in Koren (2008).

    Examples
    --------
    >>> class Unbiased(cf.FactorModel):
    ...     def terms(self):
    ...         step = {"γ": "learning_rate", "λ": "reg"}
    ...         return [cf.terms.ItemFactors(**step), cf.terms.UserFactors(**step)]
    >>> Unbiased(n_factors=5).fit(cf.make_ratings(500)).item_factors_.shape[1]
    5
    """

    n_factors: Annotated[int, Field(ge=1, le=10_000)] = 64
    """The length of each vector."""
    learning_rate: Positive | Literal["auto"] = "auto"
    """γ for the vectors."""
    reg: NonNegative | Literal["auto"] = "auto"
    """λ for p and q."""
    init_std: Positive = 0.013
    """The standard deviation of the first p and q."""

    item_feature_weights_: Floats = learned("item features", "bias, factors", optional=True)
    """What each feature adds to b_i and then to q_i, after a first row for the intercept."""
    user_feature_weights_: Floats = learned("user features", "bias, factors", optional=True)
    """The same for b_u and p_u."""

    uses_features: ClassVar[bool] = True
    search_space: ClassVar[SearchSpace] = SGDModel.search_space | {
        "n_factors": Range(16, 200),
        "learning_rate": Range(0.005, 0.05),
        "reg": Range(0.01, 0.2),
        "init_std": Range(0.003, 0.1),
    }
    _defaults: ClassVar[Defaults] = SGDModel._defaults | {
        "learning_rate": cautious(0.02),
        "reg": ByDensity(0.06, 0.047, 0.042),
    }

    def _axis_sizes(self) -> dict[str, int]:
        return super()._axis_sizes() | {"factors": self.n_factors}

    # Vectors.

    def _vectors(self, side: Side, codes: Codes | None = None) -> Floats:
        codes = (
            np.arange(self._axis_sizes()[f"{side}s"], dtype=np.int32) if codes is None else codes
        )
        return self._scorer().vectors(self._inputs(), side, codes)

    @property
    def _has_vectors(self) -> bool:
        """A vector that prepares no data can only depend on its own user or item."""
        return all(
            term.separable or (not isinstance(term, Term) and type(term).prepare is AnyTerm.prepare)
            for term in self._formula.terms
        )

    def _user_vectors(self, users: Codes) -> Floats:
        if not self._has_vectors:
            return super()._user_vectors(users)
        return np.column_stack([self._vectors("user", users), np.ones(len(users), np.float32)])

    def _item_vectors(self) -> Floats:
        if not self._has_vectors:
            return super()._item_vectors()
        return np.column_stack([self._vectors("item"), self._item_offsets()])

    def _item_offsets(self) -> Floats:
        items = np.arange(self.feedback_.n_items, dtype=np.int32)
        return self._scorer().offsets(self._inputs(), "item", items)

    def _similarities(self, side: Side, codes: Codes) -> Floats:
        if not self._formula.item_side:
            return super()._similarities(side, codes)
        return (self._item_cosines if side == "item" else self._user_cosines).of(codes)

    @item_cache
    def _item_cosines(self) -> Cosines:
        return Cosines(self._vectors("item"))

    @cached_property
    def _user_cosines(self) -> Cosines:
        return Cosines(self._vectors("user"))

    # Cold start.

    def _fit(self, feedback: Feedback, monitor: Monitor) -> None:
        self.item_feature_weights_ = self.user_feature_weights_ = _NO_FEATURES
        super()._fit(feedback, monitor)
        for side in _SIDES:
            if (features := self._features(side)) is not None:
                setattr(self, f"{side}_feature_weights_", self._regression(side, features))
                self._add_guesses(side, np.arange(len(self._counts(side)), dtype=np.int32))

    def _features(self, side: Side) -> FeatureRows | None:
        return self.feedback_.item_features if side == "item" else self.feedback_.user_features

    def _counts(self, side: Side) -> Integers:
        return self.item_counts_ if side == "item" else np.diff(self.feedback_.starts)

    def _guessed_weights(self, side: Side) -> tuple[Weights | None, Weights]:
        """The bias and the vector that features predict: ours, or else a user's in their place."""
        formula, axis = self._formula, f"{side}s"
        biases, factors = own_terms(formula, side)
        vectors = formula.item_side if side == "item" else formula.user_side
        vectors = [factors] if factors else [term for term in vectors if term not in formula.sums]
        if (vector := _first_weights(vectors, axis, "factors")) is None:
            raise ParameterError(
                f"{type(self).__name__} can't use features of {axis}, as its terms have no "
                f"{side.capitalize()}Factors for them to predict. Leave them out."
            )
        return _first_weights([biases] if biases else formula.numbers, axis), vector

    def _regression(self, side: Side, features: FeatureRows) -> Floats:
        counts, (bias, vector) = self._counts(side), self._guessed_weights(side)
        b = np.zeros(len(counts)) if bias is None else getattr(self, bias.name)
        vectors = getattr(self, vector.name)
        if own_terms(self._formula, side)[1]:  # Ours also stands for the rest of the side's vector.
            everyone = np.arange(len(counts), dtype=np.int32)
            vectors = self._new_scorer().vectors(self._inputs(), side, everyone)
        fits = [regress(features, targets, counts) for targets in (b[:, np.newaxis], vectors)]
        # Features that tell nothing must change nothing, so the intercept goes too.
        return np.hstack([fit * fit[1:].any() for fit in fits])

    def _shares(self, side: Side, codes: Codes) -> Floats:
        """How much of the guess they get, for the bias and then for each factor."""
        counts, biases = self._counts(side)[codes, np.newaxis], own_terms(self._formula, side)[0]
        if (
            biases is None or not biases.γ
        ):  # The vectors then carry the mean, and are hardly shrunk.
            return np.repeat(counts == 0, 1 + self.n_factors, axis=1).astype(np.float32)
        # For stars, the bias gets half at 2 ratings, and the vector at 15. Strong biases, and
        # vectors with a λ under the usual 0.05, were shrunk less and so have less to get back.
        of_vector = 15 * np.clip(self.setting("reg") / 0.05, 0.01, 1)
        halves = np.repeat([2 / self.bias_signal_, of_vector], [1, self.n_factors])
        return (halves / (halves + counts)).astype(np.float32)

    def _add_guesses(self, side: Side, codes: Codes) -> None:
        if (features := self._features(side)) is not None:
            guessed = guesses(getattr(self, f"{side}_feature_weights_"), features, codes)
            guessed *= self._shares(side, codes)
            bias, vector = self._guessed_weights(side)
            if bias is not None:
                getattr(self, bias.name)[codes] += guessed[:, 0]
            getattr(self, vector.name)[codes] += guessed[:, 1:]

    def _start_afresh(self, side: Side, codes: Codes) -> None:
        super()._start_afresh(side, codes)
        self._add_guesses(side, codes)

    def _contributions(self, user: int, item: int) -> list[Contribution]:
        """The terms without the features' parts, and then a term for each feature."""
        pair, scorer, inputs = Pairs.one(user, item), self._scorer(), self._inputs()
        codes = {"user": pair.users, "item": pair.items}
        named: list[Contribution] = []
        left_out: dict[str, Floats] = {}
        for side, other_side in _SIDES, _SIDES[::-1]:
            if (features := self._features(side)) is None or (code := codes[side][0]) == UNKNOWN:
                continue
            regression = getattr(self, f"{side}_feature_weights_")
            shares = self._shares(side, codes[side])[0]
            other = scorer.vectors(inputs, other_side, codes[other_side])[0]
            other -= left_out.get(f"{other_side}_factors_", 0)
            guessed = shares * (features.matrix[codes[side]] @ regression[1:])[0]
            bias, vector = self._guessed_weights(side)
            left_out |= {vector.name: guessed[1:]} | ({bias.name: guessed[0]} if bias else {})
            to_ratings = np.append(
                self.stretch_ ** (bias.power - 1) if bias else 0,
                self.stretch_ ** (vector.power - 0.5) * other,
            )
            named += feature_terms(regression, features, code, shares * to_ratings)
        named.sort(key=lambda term: -abs(term.contribution))
        terms = [*scorer.explain(inputs, user, item, left_out), *named]
        if named:  # A term of the user's own may also read the weights that the features moved.
            rest = float(scorer.pairs(inputs, pair)[0]) - sum(term.contribution for term in terms)
            if abs(rest) * self.stretch_ > 1e-5:
                terms.append(Contribution("features in other terms", rest))
        return [Contribution("mean", self.global_mean_), *terms]

    def _upgrade_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        if version == 1:
            state["item_feature_weights_"] = state["user_feature_weights_"] = _NO_FEATURES
        return super()._upgrade_state(state, version)

    def _check_state(self) -> None:
        super()._check_state()
        for side in _SIDES:
            name, features = f"{side}_feature_weights_", self._features(side)
            expected = (0, 0) if features is None else (1 + len(features.names), 1 + self.n_factors)
            if (found := getattr(self, name).shape) != expected:
                raise ValueError(f"the shape of {name} should be {expected}, and is {found}")
