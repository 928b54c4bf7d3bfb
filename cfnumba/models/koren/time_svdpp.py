"""`TimeSVDpp`: SVD++ with biases and tastes that move with time."""

from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from cfnumba.arrays import UNKNOWN, Codes, Doubles, Floats, Integers
from cfnumba.data.feedback import Pairs
from cfnumba.data.times import LARGEST_SECONDS, SECONDS_PER_DAY
from cfnumba.jit.simd import aligned_zeros
from cfnumba.models.core.defaults import Automatic, ByDensity
from cfnumba.models.core.model import Contribution
from cfnumba.models.core.parameters import NonNegative, Range, SearchSpace
from cfnumba.models.core.state import learned
from cfnumba.models.core.vectors import all_dots, paired_dots
from cfnumba.models.koren.rules import Terms
from cfnumba.models.koren.sums import ImplicitFactorModel
from cfnumba.models.koren.time_rules import Times
from cfnumba.models.koren.training import Training

_DRIFT_EXPONENT = 0.4
_LARGEST_DAY = LARGEST_SECONDS // SECONDS_PER_DAY + 1


class _Moments(NamedTuple):
    """When each of some pairs happened, in the forms that the formula uses."""

    deviations: Floats
    bins: Integers
    day_keys: Integers
    """One number for a user and a day."""


class TimeSVDpp(ImplicitFactorModel):
    """`SVDpp` with b_i + b_i,bin(t), b_u + α_u dev_u(t) + b_u,day and p_u + α'_u dev_u(t).

    This is timeSVD++ of Koren (2009), where dev_u(t) = sign(t − t_u) |t − t_u|^0.4 in days. Drift
    stops at a user's first and last day in training. A pair with no time gets the latest one.
    """

    n_bins: Annotated[int, Field(ge=1, le=1000)] = 30
    learning_rate_day: NonNegative = 0.008
    learning_rate_bin: NonNegative = 0.0003
    learning_rate_drift: NonNegative = 0.00003
    reg_day: NonNegative = 0.02
    reg_bin: NonNegative = 0.1
    reg_drift: NonNegative = 10.0

    first_day_: int = learned()
    last_day_: int = learned()
    user_days_: Doubles = learned("users", "first, mean, last", dtype=np.float64)
    day_keys_: Integers = learned("user days", dtype=np.int64)
    day_biases_: Floats = learned("user days")
    bin_biases_: Floats = learned("items", "bins")
    bias_drifts_: Floats = learned("users")
    """α"""
    factor_drifts_: Floats = learned("users", "factors")
    """α'"""

    needs_time: ClassVar[bool] = True
    search_space: ClassVar[SearchSpace] = ImplicitFactorModel.search_space | {
        "learning_rate_day": Range(0.0005, 0.03),
        "learning_rate_bin": Range(0.00003, 0.003),
        "learning_rate_drift": Range(0.000003, 0.0003),
        "reg_bias": Range(0.01, 2.0),
    }
    # A user's day biases can stand in for their own, which is then better kept small.
    _automatic: ClassVar[Automatic] = ImplicitFactorModel._automatic | {
        "reg_bias": ByDensity(0.03, 0.8, 0.1),
        "reg_implicit": ByDensity(0.02, 0.0045, 0.0007),
    }

    def _terms(self) -> Terms:
        return super()._terms()._replace(time=True)

    def _fit_fixed_parts(self) -> None:
        super()._fit_fixed_parts()
        feedback = self.feedback_
        assert feedback.times is not None
        self.first_day_ = int(np.nanmin(feedback.times) // SECONDS_PER_DAY)
        self.last_day_ = int(np.nanmax(feedback.times) // SECONDS_PER_DAY)
        days, sizes = self._days(feedback.pairs()), np.diff(feedback.starts)
        active = sizes > 0
        starts = feedback.starts[:-1][active]
        self.user_days_ = np.zeros((feedback.n_users, 3))
        self.user_days_[active, 0] = np.minimum.reduceat(days, starts)
        self.user_days_[active, 1] = np.add.reduceat(days, starts) / sizes[active]
        self.user_days_[active, 2] = np.maximum.reduceat(days, starts)

    def _check_state(self) -> None:
        super()._check_state()
        widths = self.user_days_.shape[1], self.bin_biases_.shape[1]
        in_order = -_LARGEST_DAY <= self.first_day_ <= self.last_day_ <= _LARGEST_DAY
        if widths != (3, self.n_bins) or len(self.day_keys_) == 0 or not in_order:
            raise ValueError("there is a fault in TimeSVDpp's days or bins")

    @property
    def _n_days(self) -> int:
        return self.last_day_ - self.first_day_ + 1

    def _days(self, pairs: Pairs) -> Doubles:
        if pairs.times is None:
            return np.full(len(pairs.users), float(self.last_day_))
        return np.nan_to_num(pairs.times // SECONDS_PER_DAY, nan=self.last_day_)

    def _moments(self, pairs: Pairs) -> _Moments:
        days = self._days(pairs)
        first, mean, last = (column[pairs.users] for column in self.user_days_.T)
        offsets = np.where(pairs.users == UNKNOWN, 0, days.clip(first, last) - mean)
        deviations = np.sign(offsets) * np.abs(offsets) ** _DRIFT_EXPONENT
        n_days = self._n_days
        elapsed = (days - self.first_day_).astype(np.int64)
        within = elapsed.clip(0, n_days - 1)
        day_keys = np.where(elapsed == within, pairs.users.astype(np.int64) * n_days + within, -1)
        return _Moments(deviations.astype(np.float32), within * self.n_bins // n_days, day_keys)

    def _prepare(self, training: Training) -> None:
        super()._prepare(training)
        pairs, layout = self.feedback_.pairs(), training.layout
        moments = self._moments(pairs)
        self.day_keys_, user_days = np.unique(moments.day_keys, return_inverse=True)
        item_bins = layout.items.of_code[pairs.items] * self.n_bins + moments.bins
        training.times = Times(
            deviations=training.by_visit(moments.deviations),
            user_days=training.by_visit(user_days.astype(np.uint32)),
            item_bins=training.by_visit(item_bins.astype(np.uint32)),
            day_biases=np.zeros(len(self.day_keys_), dtype=np.float32),
            bin_biases=np.zeros(layout.items.count * self.n_bins, dtype=np.float32),
            bias_drifts=np.zeros(layout.users.count, dtype=np.float32),
        )
        drifts = aligned_zeros(layout.users.count, self.n_factors)
        training.factors = training.factors._replace(drifts=drifts)
        for step in "day", "bin", "drift":
            self._set_step(training, step, f"learning_rate_{step}", f"reg_{step}")

    def _publish(self, training: Training) -> None:
        super()._publish(training)
        times, users, items = training.times, training.layout.users, training.layout.items
        self.day_biases_ = times.day_biases / self.stretch_
        self.bin_biases_ = times.bin_biases.reshape(-1, self.n_bins)[items.of_code] / self.stretch_
        self.bias_drifts_ = times.bias_drifts[users.of_code] / self.stretch_
        self.factor_drifts_ = self._published(training.factors.drifts, users)
        self._center_day_biases()

    def _center_day_biases(self) -> None:
        """Move each user's mean day bias into b_u, which is all that a new day gets."""
        owners, n_users = self.day_keys_ // self._n_days, self.feedback_.n_users
        counts = np.maximum(np.bincount(owners, minlength=n_users), 1)
        means = (np.bincount(owners, self.day_biases_, n_users) / counts).astype(np.float32)
        self.user_biases_ += means
        self.day_biases_ -= means[owners]

    def _typical_taste(self, pairs: Pairs) -> Floats:
        """q_i · the mean user, for unknown users. It holds the part of b_i that was shrunk away."""
        scores = np.zeros(len(pairs.users), dtype=np.float32)
        if (unknown := pairs.users == UNKNOWN).any():
            typical = (self.user_factors_ + self.user_sums_).mean(axis=0, keepdims=True)
            as_typical = Pairs(np.zeros(unknown.sum(), dtype=np.int32), pairs.items[unknown])
            scores[unknown] = paired_dots(typical, self.item_factors_, as_typical)
        return scores

    def _time_terms(self, pairs: Pairs) -> dict[str, Floats]:
        deviations, bins, day_keys = self._moments(pairs)
        days = np.searchsorted(self.day_keys_, day_keys).clip(max=len(self.day_keys_) - 1)
        drifts = paired_dots(self.factor_drifts_, self.item_factors_, pairs)
        return {
            "day bias": self.day_biases_[days] * (self.day_keys_[days] == day_keys),
            "bias drift": deviations * self.bias_drifts_[pairs.users],
            "item bin bias": self.bin_biases_[pairs.items, bins] * (pairs.items != UNKNOWN),
            "factor drift": deviations * drifts,
            "typical taste": self._typical_taste(pairs),
        }

    def _score_pairs(self, pairs: Pairs) -> Floats:
        return super()._score_pairs(pairs) + sum(self._time_terms(pairs).values())

    def _score_users(self, users: Codes) -> Floats:
        no_item = Pairs(users, np.full_like(users, UNKNOWN))
        deviations, bins, _ = self._moments(no_item)
        vectors = self._user_vectors(users) + deviations[:, np.newaxis] * self.factor_drifts_[users]
        item_offsets = self.item_biases_ + self.bin_biases_[:, bins[0]]
        return all_dots(vectors, self._score_pairs(no_item), self.item_factors_, item_offsets)

    def _explain(self, user: int, item: int) -> list[Contribution]:
        pair = Pairs(np.array([user], dtype=np.int32), np.array([item], dtype=np.int32))
        terms = [Contribution(name, values[0]) for name, values in self._time_terms(pair).items()]
        return super()._explain(user, item) + terms
