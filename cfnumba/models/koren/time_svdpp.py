"""`TimeSVDpp`: SVD++ with biases and tastes that move with time, from Koren (2009)."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from cfnumba.arrays import UNKNOWN, Codes, Doubles, Floats, Integers
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.data.times import LARGEST_SECONDS, SECONDS_PER_DAY
from cfnumba.models.baselines.signals import Signals
from cfnumba.models.core.defaults import Auto, ByDensity
from cfnumba.models.core.epochs import Monitor
from cfnumba.models.core.parameters import NonNegative, Range, SearchSpace
from cfnumba.models.core.state import learned
from cfnumba.models.koren.driver.batch import Batch, TermModel
from cfnumba.models.koren.driver.interface import (
    AnyTerm,
    Term,
    UserVector,
    Vector,
    prepared,
    weights,
)
from cfnumba.models.koren.sgd_model import BIAS_REG, Defaults
from cfnumba.models.koren.svdpp import SVDpp


class ItemBinBias(Term):
    """b_i,Bin(t)."""

    b: Any = weights("bin_biases_", "items", "bins", power=1)
    bin: Any = prepared()

    reads_other_users = False
    separable = True

    def prepare(self, batch: Batch) -> None:
        self.bin = _calendar(batch.model).bins(batch.pairs, self.b.shape[1])

    def score(self, u: int, i: int, row: int) -> float:
        return self.b[i, self.bin[row]]

    def update(self, u: int, i: int, row: int, e: float) -> None:
        self.b[i, self.bin[row]] += self.γ * (e - self.λ * self.b[i, self.bin[row]])


class DayBias(Term):
    """b_u,t: a bias for each day on which the user rated."""

    b: Any = weights("day_biases_", "user days", power=1, owner="users")
    day: Any = prepared()

    newcomers = "leave"
    reads_other_users = False
    separable = True

    def prepare(self, batch: Batch) -> None:
        self.day = _calendar(batch.model).user_days(batch.pairs)

    def score(self, u: int, i: int, row: int) -> float:
        return self.b[self.day[row]]

    def update(self, u: int, i: int, row: int, e: float) -> None:
        self.b[self.day[row]] += self.γ * (e - self.λ * self.b[self.day[row]])


class BiasDrift(Term):
    """α_u dev_u(t)."""

    α: Any = weights("bias_drifts_", "users", power=1)
    dev: Any = prepared()

    newcomers = "leave"
    reads_other_users = False
    separable = True

    def prepare(self, batch: Batch) -> None:
        self.dev = _calendar(batch.model).deviations(batch.pairs)

    def score(self, u: int, i: int, row: int) -> float:
        return self.α[u] * self.dev[row]

    def update(self, u: int, i: int, row: int, e: float) -> None:
        self.α[u] += self.γ * (e * self.dev[row] - self.λ * self.α[u])


class FactorDrift(UserVector):
    """α'_u dev_u(t), by which p_u moves."""

    α: Any = weights("factor_drifts_", "users", "factors", power=0.5)
    dev: Any = prepared()

    newcomers = "leave"
    reads_other_users = False
    separable = True

    def prepare(self, batch: Batch) -> None:
        self.dev = _calendar(batch.model).deviations(batch.pairs)

    def vector(self, u: int, row: int) -> Vector:
        return self.dev[row] * self.α[u]

    def update(self, u: int, row: int, e: float, q_i: Vector) -> None:
        self.α[u] += self.γ * (e * self.dev[row] * q_i - self.λ * self.α[u])


class TypicalTaste(UserVector):
    """The mean user's vector, for an unknown user. It holds the part of b_i that shrank away."""

    p: Any = weights("user_factors_", "users", "factors", power=0.5)

    newcomers = "leave"
    trained = False
    reads_other_users = False
    separable = True

    def prepare(self, batch: Batch) -> None:
        typical = batch.model.typical_taste_ * np.sqrt(batch.model.stretch_)
        self.p = np.zeros_like(self.p)
        self.p[batch.users == UNKNOWN, : len(typical)] = typical

    def vector(self, u: int, row: int) -> Vector:
        return self.p[u]


class Calendar(NamedTuple):
    """When each pair happened, in the forms that the terms use."""

    first_day: int
    last_day: int
    days_by_user: Doubles
    user_numbers: Codes
    day_keys: Integers

    @property
    def n_days(self) -> int:
        return self.last_day - self.first_day + 1

    def days(self, pairs: Pairs) -> Doubles:
        if pairs.times is None:
            return np.full(len(pairs.users), float(self.last_day))
        return np.nan_to_num(np.floor(pairs.times / SECONDS_PER_DAY), nan=self.last_day)

    def deviations(self, pairs: Pairs) -> Floats:
        """dev_u(t), with Koren's exponent."""
        first, mean, last = (column[pairs.users] for column in self.days_by_user.T)
        offsets = np.where(pairs.users == UNKNOWN, 0, self.days(pairs).clip(first, last) - mean)
        return np.copysign(np.abs(offsets) ** 0.4, offsets).astype(np.float32)

    def bins(self, pairs: Pairs, n_bins: int) -> Integers:
        elapsed = (self.days(pairs) - self.first_day).clip(0, self.n_days - 1).astype(np.int64)
        return (elapsed * n_bins // self.n_days).astype(np.uint16)

    def keys_of(self, pairs: Pairs) -> Integers:
        """One number for each user and day. It is negative for one that training can't have met."""
        elapsed = (self.days(pairs) - self.first_day).astype(np.int64)
        is_within = (elapsed >= 0) & (elapsed < self.n_days) & (pairs.users != UNKNOWN)
        users = self.user_numbers[pairs.users].astype(np.int64) - 1
        return np.where(is_within, users * self.n_days + elapsed, UNKNOWN)

    def user_days(self, pairs: Pairs) -> Codes:
        """Each pair's place in `day_biases_`, or `UNKNOWN`."""
        keys = self.keys_of(pairs)
        places = np.searchsorted(self.day_keys, keys).clip(max=len(self.day_keys) - 1)
        return np.where(self.day_keys[places] == keys, places, UNKNOWN).astype(np.int32)


def _calendar(model: TermModel) -> Calendar:
    return Calendar(
        model.first_day_, model.last_day_, model.user_days_, model.user_numbers_, model.day_keys_
    )


def _typical_taste(state: Mapping[str, Any]) -> Floats:
    return (state["user_factors_"] + state["user_sums_"]).mean(axis=0)


def _reg_bias(model: "TimeSVDpp") -> float:
    """As far as a user's day biases can stand in for their own, that is better kept small."""
    share = model.time_signal_ * model.taste_signal_
    plain, beside_days = BIAS_REG, ByDensity(0.03, 0.8, 0.1)
    return (1 - share) * plain.at(model.density_) + share * beside_days.at(model.density_)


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
    user_numbers_: Codes = learned("users", dtype=np.int32)
    """Each user's number in training, from 1. It is 0 for one who came later."""
    day_keys_: Integers = learned("user days", dtype=np.int64)
    """One number for each user and day that training met, in rising order."""
    typical_taste_: Floats = learned("factors")
    """The mean vector of the users in training."""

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

    def _fit(self, feedback: Feedback, monitor: Monitor) -> None:
        super()._fit(feedback, monitor)
        self.typical_taste_ = _typical_taste(vars(self))  # Features may have moved the users.

    def _measure(self, signals: Signals) -> None:
        super()._measure(signals)
        self.time_signal_ = signals.time()

    def _share_of_default(self, name: str) -> float:
        is_timed = name in ("learning_rate_day", "learning_rate_drift")
        return self.time_signal_ if is_timed else super()._share_of_default(name)

    def _fit_inputs(self) -> None:
        feedback, pairs = self.feedback_, self.feedback_.pairs()
        assert feedback.times is not None
        self.first_day_ = int(np.nanmin(feedback.times) // SECONDS_PER_DAY)
        self.last_day_ = int(np.nanmax(feedback.times) // SECONDS_PER_DAY)
        self.user_numbers_ = np.arange(1, feedback.n_users + 1, dtype=np.int32)
        self.user_days_, self.day_keys_ = np.zeros((feedback.n_users, 3)), np.empty(0, np.int64)
        self.day_keys_ = np.unique(_calendar(self).keys_of(pairs))
        days, sizes = _calendar(self).days(pairs), np.diff(feedback.starts)
        active = sizes > 0
        starts = feedback.starts[:-1][active]
        self.user_days_[active, 0] = np.minimum.reduceat(days, starts)
        self.user_days_[active, 1] = np.add.reduceat(days, starts) / sizes[active]
        self.user_days_[active, 2] = np.maximum.reduceat(days, starts)

    def _axis_sizes(self) -> dict[str, int]:
        return super()._axis_sizes() | {"bins": self.n_bins, "user days": len(self.day_keys_)}

    def _publish(self, weights: dict[str, Floats]) -> None:
        """Move each user's mean day bias into b_u, which is all that a new day gets."""
        super()._publish(weights)
        owners, n_users = self.day_keys_ // _calendar(self).n_days, self.feedback_.n_users
        counts = np.maximum(np.bincount(owners, minlength=n_users), 1)
        means = (np.bincount(owners, self.day_biases_, n_users) / counts).astype(np.float32)
        self.user_biases_[:] += means
        self.day_biases_[:] -= means[owners]
        self.typical_taste_ = _typical_taste(vars(self))

    def _fold_in(self, users: Codes) -> None:
        """A newcomer has no days in training, so their zeros stay: no drift, and no day biases."""
        super()._fold_in(users)

    reads_other_users = SVDpp.reads_other_users

    def _upgrade_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        state = super()._upgrade_state(state, version)
        if "user_numbers_" not in state:  # Before version 3.
            state["user_numbers_"] = np.arange(1, len(state["user_days_"]) + 1, dtype=np.int32)
            state["typical_taste_"] = _typical_taste(state)
        return state | {"time_signal_": 1.0} if version == 1 else state

    def _check_state(self) -> None:
        super()._check_state()
        largest = LARGEST_SECONDS // SECONDS_PER_DAY + 1
        in_order = -largest <= self.first_day_ <= self.last_day_ <= largest
        if self.user_days_.shape[1] != 3 or len(self.day_keys_) == 0 or not in_order:
            raise ValueError(
                "TimeSVDpp should have three days for each user, some day_keys_, and a first day "
                f"before its last. It has the shapes {self.user_days_.shape} and "
                f"{self.day_keys_.shape}, and the days {self.first_day_} to {self.last_day_}"
            )
