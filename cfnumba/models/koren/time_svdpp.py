"""`TimeSVDpp`: SVD++ with biases and tastes that move with time."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from cfnumba.arrays import UNKNOWN, Codes, Doubles, Floats, Integers
from cfnumba.data.feedback import Pairs
from cfnumba.data.times import LARGEST_SECONDS, SECONDS_PER_DAY
from cfnumba.models.baselines.signals import Signals
from cfnumba.models.core.defaults import Auto, ByDensity
from cfnumba.models.core.parameters import NonNegative, Range, SearchSpace
from cfnumba.models.core.state import learned
from cfnumba.models.koren.driver.interface import AnyTerm
from cfnumba.models.koren.sgd_model import BIAS_REG, Defaults
from cfnumba.models.koren.svdpp import SVDpp
from cfnumba.models.koren.terms.time import (
    BiasDrift,
    DayBias,
    FactorDrift,
    ItemBinBias,
    TypicalTaste,
)

_DRIFT_EXPONENT = 0.4
_LARGEST_DAY = LARGEST_SECONDS // SECONDS_PER_DAY + 1
_REG_BESIDE_DAYS = ByDensity(0.03, 0.8, 0.1)


def _reg_bias(model: "TimeSVDpp") -> float:
    """As far as a user's day biases can stand in for their own, that is better kept small."""
    share = model.time_signal_ * model.taste_signal_
    plain = BIAS_REG.at(model.density_)
    return (1 - share) * plain + share * _REG_BESIDE_DAYS.at(model.density_)


class TimeSVDpp(SVDpp):
    """timeSVD++, from Koren (2009), "Collaborative Filtering with Temporal Dynamics".

        r̂ = μ + b_u + α_u dev_u(t) + b_u,t + b_i + b_i,Bin(t)
            + q_i · (p_u + α'_u dev_u(t) + |N(u)|^-½ Σ y_j)

    dev_u(t) = sign(t − t_u) |t − t_u|^0.4 in days, where t_u is the user's mean day. It stops
    growing at a user's first and last day in training. A pair with no time gets the latest one.

    Examples
    --------
    >>> model = cf.TimeSVDpp(n_factors=20).fit(cf.make_ratings(2_000))
    >>> model.predict([(model.user_ids_[0], model.item_ids_[0], "2005-06-01")]).shape
    (1,)
    """

    n_bins: Annotated[int, Field(ge=1, le=1000)] = 30
    """How many equal stretches of time each item has a bias for."""
    learning_rate_day: Auto = "auto"
    """γ for b_u,t. "auto" is 0.008 times `time_signal_`."""
    learning_rate_bin: NonNegative = 0.0003
    """γ for b_i,Bin(t)."""
    learning_rate_drift: Auto = "auto"
    """γ for α and α'. "auto" is 0.00003 times `time_signal_`."""
    reg_day: NonNegative = 0.02
    """λ for b_u,t."""
    reg_bin: NonNegative = 0.1
    """λ for b_i,Bin(t)."""
    reg_drift: NonNegative = 10.0
    """λ for α and α'."""

    time_signal_: float = learned()
    """How much a user's ratings move with time: 1 for star ratings, and near 0 if they don't."""
    first_day_: int = learned()
    last_day_: int = learned()
    user_days_: Doubles = learned("users", "first, mean, last", dtype=np.float64)
    day_keys_: Integers = learned("user days", dtype=np.int64)
    """One number for each user and day that training met, in rising order."""

    needs_time: ClassVar[bool] = True
    search_space: ClassVar[SearchSpace] = SVDpp.search_space | {
        "learning_rate_day": Range(0.0005, 0.03),
        "learning_rate_bin": Range(0.00003, 0.003),
        "learning_rate_drift": Range(0.000003, 0.0003),
        "reg_bias": Range(0.01, 2.0),
    }
    _defaults: ClassVar[Defaults] = SVDpp._defaults | {
        "learning_rate_day": lambda model: 0.008,
        "learning_rate_drift": lambda model: 0.00003,
        "reg_bias": _reg_bias,
        "reg_implicit": ByDensity(0.02, 0.0045, 0.0007),
    }

    def terms(self) -> Sequence[AnyTerm]:
        return [
            *super().terms(),
            DayBias(γ="learning_rate_day", λ="reg_day"),
            BiasDrift(γ="learning_rate_drift", λ="reg_drift"),
            ItemBinBias(γ="learning_rate_bin", λ="reg_bin"),
            FactorDrift(γ="learning_rate_drift", λ="reg_drift"),
            TypicalTaste(γ=0),
        ]

    def _measure(self, signals: Signals) -> None:
        super()._measure(signals)
        self.time_signal_ = signals.time()

    def _share_of_default(self, name: str) -> float:
        is_timed = name in ("learning_rate_day", "learning_rate_drift")
        return self.time_signal_ if is_timed else super()._share_of_default(name)

    def _fit_inputs(self) -> None:
        super()._fit_inputs()
        feedback, pairs = self.feedback_, self.feedback_.pairs()
        assert feedback.times is not None
        self.first_day_ = int(np.nanmin(feedback.times) // SECONDS_PER_DAY)
        self.last_day_ = int(np.nanmax(feedback.times) // SECONDS_PER_DAY)
        self.day_keys_ = np.unique(self._day_keys(pairs))
        days, sizes = self._days(pairs), np.diff(feedback.starts)
        active = sizes > 0
        starts = feedback.starts[:-1][active]
        self.user_days_ = np.zeros((feedback.n_users, 3))
        self.user_days_[active, 0] = np.minimum.reduceat(days, starts)
        self.user_days_[active, 1] = np.add.reduceat(days, starts) / sizes[active]
        self.user_days_[active, 2] = np.maximum.reduceat(days, starts)

    def _axis_sizes(self) -> dict[str, int]:
        return super()._axis_sizes() | {"bins": self.n_bins, "user days": len(self.day_keys_)}

    def _finish_weights(self) -> None:
        """Move each user's mean day bias into b_u, which is all that a new day gets."""
        owners, n_users = self.day_keys_ // self._n_days, self.feedback_.n_users
        counts = np.maximum(np.bincount(owners, minlength=n_users), 1)
        means = (np.bincount(owners, self.day_biases_, n_users) / counts).astype(np.float32)
        self.user_biases_[:] += means
        self.day_biases_[:] -= means[owners]

    def _upgrade_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        state = super()._upgrade_state(state, version)
        return state | {"time_signal_": 1.0} if version == 1 else state

    def _check_state(self) -> None:
        super()._check_state()
        in_order = -_LARGEST_DAY <= self.first_day_ <= self.last_day_ <= _LARGEST_DAY
        if self.user_days_.shape[1] != 3 or len(self.day_keys_) == 0 or not in_order:
            raise ValueError("there is a fault in TimeSVDpp's days")

    # When each pair happened, in the forms that the terms use.

    @property
    def _n_days(self) -> int:
        return self.last_day_ - self.first_day_ + 1

    def _days(self, pairs: Pairs) -> Doubles:
        if pairs.times is None:
            return np.full(len(pairs.users), float(self.last_day_))
        return np.nan_to_num(np.floor(pairs.times / SECONDS_PER_DAY), nan=self.last_day_)

    def _deviations(self, pairs: Pairs) -> Floats:
        first, mean, last = (column[pairs.users] for column in self.user_days_.T)
        offsets = np.where(pairs.users == UNKNOWN, 0, self._days(pairs).clip(first, last) - mean)
        return np.copysign(np.abs(offsets) ** _DRIFT_EXPONENT, offsets).astype(np.float32)

    def _bins(self, pairs: Pairs) -> Integers:
        elapsed = (self._days(pairs) - self.first_day_).clip(0, self._n_days - 1).astype(np.int64)
        return (elapsed * self.n_bins // self._n_days).astype(np.uint16)

    def _day_keys(self, pairs: Pairs) -> Integers:
        elapsed = (self._days(pairs) - self.first_day_).astype(np.int64)
        is_within = (elapsed >= 0) & (elapsed < self._n_days)
        return np.where(is_within, pairs.users.astype(np.int64) * self._n_days + elapsed, UNKNOWN)

    def _user_days(self, pairs: Pairs) -> Codes:
        """Each pair's place in `day_biases_`, or `UNKNOWN`."""
        keys = self._day_keys(pairs)
        places = np.searchsorted(self.day_keys_, keys).clip(max=len(self.day_keys_) - 1)
        return np.where(self.day_keys_[places] == keys, places, UNKNOWN).astype(np.int32)
