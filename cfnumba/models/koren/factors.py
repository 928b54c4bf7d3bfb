"""The term q_i · p_u."""

from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from cfnumba.arrays import UNKNOWN, Codes, Flags, Floats
from cfnumba.data.feedback import Pairs
from cfnumba.memory import require_memory
from cfnumba.models.core.defaults import Auto, Automatic, ByDensity, caution
from cfnumba.models.core.model import Contribution, Side
from cfnumba.models.core.parameters import Positive, Range, SearchSpace
from cfnumba.models.core.state import learned
from cfnumba.models.core.vectors import all_dots, cosines, paired_dots
from cfnumba.models.koren.base import SGDModel
from cfnumba.models.koren.factor_rules import Factors
from cfnumba.models.koren.layout import Slots
from cfnumba.models.koren.rules import Terms
from cfnumba.models.koren.training import NO_VECTORS, Training

MOST_FACTORS = 10_000


class FactorModel(SGDModel):
    """A model with a vector for each item, and one for each user to multiply it by."""

    n_factors: Annotated[int, Field(ge=1, le=MOST_FACTORS)] = 64
    learning_rate: Positive | Literal["auto"] = "auto"
    reg: Auto = "auto"
    init_std: Positive = 0.013

    item_factors_: Floats = learned("items", "factors")
    """q"""
    user_factors_: Floats = learned("users", "factors")
    """p. In a model that has none, it is zero for every user who was not folded in."""

    search_space: ClassVar[SearchSpace] = SGDModel.search_space | {
        "n_factors": Range(16, 200),
        "learning_rate": Range(0.005, 0.05),
        "reg": Range(0.01, 0.2),
        "init_std": Range(0.003, 0.1),
    }
    _automatic: ClassVar[Automatic] = SGDModel._automatic | {"reg": ByDensity(0.06, 0.047, 0.042)}
    _usual_rate: ClassVar[float] = 0.02

    def setting(self, name: str) -> Any:
        if name == "learning_rate" and self.learning_rate == "auto":
            return self._usual_rate * (caution(len(self.feedback_)) if self._terms().y else 1)
        return super().setting(name)

    def _terms(self) -> Terms:
        return super()._terms()._replace(p=True)

    def _prepare(self, training: Training) -> None:
        super()._prepare(training)
        feedback, layout = self.feedback_, training.layout
        # Each matrix exists as it trains and as it is published; the best epoch's is a third copy.
        n_matrices = 3 * (1 + training.terms.y + training.terms.x + training.terms.time)
        require_memory(
            4 * n_matrices * self.n_factors * (feedback.n_users + feedback.n_items),
            f"{type(self).__name__} with {self.n_factors:,} factors",
            "Lower n_factors.",
        )
        q = self._random_vectors(training, layout.items, self.item_counts_ > 0)
        p = NO_VECTORS
        if training.terms.p:
            p = self._random_vectors(training, layout.users, training.n_ratings > 0)
        training.factors = Factors(p, q, NO_VECTORS)
        self._set_step(training, "factor", "learning_rate", "reg")

    def _random_vectors(self, training: Training, slots: Slots, trained: Flags) -> Floats:
        """A vector that no rating will move starts at zero, so that it adds no noise."""
        vectors = training.rng.standard_normal((len(trained), self.n_factors), dtype=np.float32)
        vectors *= trained[:, np.newaxis] * np.float32(self.init_std)
        return slots.place_vectors(vectors)

    def _publish(self, training: Training) -> None:
        super()._publish(training)
        self.item_factors_ = self._published(training.factors.q, training.layout.items)
        self.user_factors_ = self._published(training.factors.p, training.layout.users)

    def _published(self, vectors: Floats, slots: Slots) -> Floats:
        """In id order, unpadded, and in units whose products are ratings."""
        if len(vectors) == 0:
            return np.zeros((len(slots.of_code), self.n_factors), dtype=np.float32)
        return vectors[slots.of_code, : self.n_factors] * self.stretch_**-0.5

    def _user_vectors(self, users: Codes) -> Floats:
        """What multiplies q_i, for some known users."""
        return self.user_factors_[users]

    def _score_pairs(self, pairs: Pairs) -> Floats:
        dots = paired_dots(self.user_factors_, self.item_factors_, pairs)
        return super()._score_pairs(pairs) + dots

    def _score_users(self, users: Codes) -> Floats:
        offsets = self.global_mean_ + self.user_biases_[users]
        return all_dots(self._user_vectors(users), offsets, self.item_factors_, self.item_biases_)

    def _explain(self, user: int, item: int) -> list[Contribution]:
        terms = super()._explain(user, item)
        if UNKNOWN not in (user, item) and (self._terms().p or self.user_factors_[user].any()):
            terms.append(
                Contribution("factors", self.user_factors_[user] @ self.item_factors_[item])
            )
        return terms

    def _similarities(self, side: Side, codes: Codes) -> Floats:
        vectors = self.item_factors_
        if side == "user":
            vectors = self._user_vectors(np.arange(self.feedback_.n_users, dtype=np.int32))
        return cosines(vectors, codes)

    def _forget(self, users: Codes) -> None:
        super()._forget(users)
        self.user_factors_[users] = 0

    def _solve_user(self, user: int, items: Codes, left: Any) -> None:
        root = self.stretch_**0.5
        bias_column = np.full((len(items), 1), float(self._learns_biases))
        design = np.hstack([bias_column, root * self.item_factors_[items]])
        ridge = np.full(design.shape[1], self._ridge("reg", len(items)))
        ridge[0] = self._ridge("reg_bias", len(items))
        solution = np.linalg.solve(design.T @ design + np.diag(ridge), design.T @ left)
        self.user_biases_[user], self.user_factors_[user] = solution[0], root * solution[1:]
