"""Running the chain on a model's feedback, and turning its draws into the model's learned state."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cfnumba.arrays import Codes, Doubles, Floats, Integers
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.data.times import SECONDS_PER_DAY
from cfnumba.jit.sparse import Rows
from cfnumba.models.baselines.baseline import Baseline
from cfnumba.models.baselines.biases import numbered
from cfnumba.models.baselines.signals import Signals
from cfnumba.models.bayesian.chain import Chain, Shares, Unknowns
from cfnumba.models.bayesian.posterior import Averages, Posterior
from cfnumba.models.bayesian.unrated import (
    allow_for_choice,
    choice_biases,
    fill_unrated,
    regression_of,
)

# The priors suit ratings with this standard deviation, as five stars usually have.
_PRIOR_STD = 1.1
# The range of the bias signal in which the priors stay those of stars.
_STARS_BIASES = 0.5, 4.0
# Enough entries to tell a mean product by.
_SAMPLED = 100_000

TIME_TERMS = ("day bias", "session bias", "item bin bias")
"""There is one for each user's day, each user's ten minutes, and each item's bin of time."""
_SECONDS_PER_SESSION = 600
_ITEM_BINS = 30  # As in Koren (2009).
# A bias's key is its term, its period and its user's or item's code, in 63 bits.
_CODE_BITS, _PERIOD_BITS = 31, 30


class Sampling:
    """Runs a sweep for each epoch, and hands the learned state, by name, to `take`.

    `baseline` has been fitted on the feedback. Users and items with no entries stay out of the
    chain, which they would only slow down.
    """

    def __init__(
        self,
        baseline: Baseline,
        n_factors: int,
        averages: Averages,
        seed: int | None,
        take: Callable[[dict[str, Any]], None],
    ) -> None:
        self.feedback = feedback = baseline.feedback_
        self.baseline, self.averages, self.take = baseline, averages, take
        self.unit = feedback.std / _PRIOR_STD
        self.counts = entry_counts(feedback)
        users, items = (np.flatnonzero(each) for each in self.counts)
        places = np.cumsum(self.counts[1] > 0, dtype=np.uint32) - np.uint32(1)
        targets = Rows(
            np.append(feedback.starts[users], len(feedback)),
            places[feedback.item_codes],
            standardized(feedback.values, feedback.mean, self.unit),
        )
        sides = (feedback.user_features, users), (feedback.item_features, items)
        features = [None if rows is None else rows.normalized()[codes] for rows, codes in sides]
        signals = Signals(baseline)
        (least, most), biases = _STARS_BIASES, signals.biases()
        shares = Shares(min(biases / least, 1), signals.taste(), even_noise=signals.tails() ** -2)
        self.heavy_tailed = shares.even_noise < 1
        self.chain = Chain(targets, len(items), n_factors, seed, shares, *features)
        self.time_range = np.zeros(2)
        self.time_keys: Integers = np.empty(0, dtype=np.int64)
        if feedback.times is not None:
            self.time_range[:] = np.nanmin(feedback.times), np.nanmax(feedback.times)
            keys = period_keys(feedback.pairs(), self.time_range)
            # The time signal is the users'. Items can drift only by what the biases leave.
            of_users, of_items = signals.time(), min(most / biases, 1)
            self.time_keys = self.chain.add_time_biases(keys, [of_users, of_users, of_items])

    def run_epoch(self, epoch: int) -> float:
        chain, averages = self.chain, self.averages
        rmse = chain.sweep()
        time_biases = [groups.biases for groups in chain.time_groups]
        averages.begin_sweep(epoch)
        for side, unknowns in ("user", chain.users), ("item", chain.items):
            vectors = unknowns.centered_vectors()
            implicit, *described = (term.vectors for term in unknowns.sums)
            features = described[0] if described else implicit[:0]
            averages.add_by_stretch(
                **{side: vectors, f"{side}_implicit": implicit, f"{side}_features": features}
            )
            overall = {
                "squares": vectors**2,
                "precisions": unknowns.prior.precisions,
                "noise": 1 / unknowns.reliabilities,
            }
            averages.add_overall(**{f"{side}_{name}": each for name, each in overall.items()})
        averages.add_overall(
            offset=chain.users.mean_bias + chain.items.mean_bias,
            noise=1 / chain.noise_precision,
            time_biases=np.concatenate([np.empty(0, dtype=np.float32), *time_biases]),
            time_variances=1 / chain.time_precisions,
        )
        if self.heavy_tailed:
            averages.add_overall(errors=chain.errors)
        return rmse * self.unit

    def publish(self) -> None:
        feedback, chain, averages = self.feedback, self.chain, self.averages
        mean, usual_noise = averages.mean, chain.users.usual_noise * chain.items.usual_noise
        user_counts, item_counts = self.counts
        users, items = self._posterior("user", user_counts), self._posterior("item", item_counts)
        offset = mean("offset")
        if self.heavy_tailed:
            offset += self._restore_means(users.biases, items.biases)
        met = feedback.pairs().select(slice(None, None, len(feedback) // _SAMPLED + 1))
        of_items = self._state_of("item", items, users, item_counts, chain.items, met[1::-1])
        self.take(
            {
                "global_mean_": feedback.mean + self.unit * offset,
                "rating_unit_": self.unit,
                **self._state_of("user", users, items, user_counts, chain.users, met[:2]),
                **of_items,
                "choice_biases_": choice_biases(
                    feedback, users, items, of_items["item_regression_"]
                ),
                "implicit_vectors_": _scattered(averages.samples("user_implicit"), item_counts),
                "rater_vectors_": _scattered(averages.samples("item_implicit"), user_counts),
                "noise_variance_": mean("noise") * usual_noise,
                "user_numbers_": numbered(feedback.n_users),
                "time_range_": self.time_range,
                "time_keys_": self.time_keys,
                "time_biases_": mean("time_biases"),
                "time_variances_": mean("time_variances"),
            }
        )

    def _restore_means(self, user_biases: Floats, item_biases: Floats) -> float:
        """Add to the biases what the errors still show of them, and return what they show of μ.

        The chain heeds noisy users and items less. Where the noise is a long tail on one side, as
        with prices, that leaves it nearer the usual value than the mean.
        """
        baseline, rated = self.baseline, ~np.isnan(self.feedback.values)
        users, items, _ = self.feedback.pairs().select(rated)
        left = self.averages.mean("errors")[rated].astype(np.float64)
        left -= (offset := float(left.mean()))
        residuals = baseline.residuals()[rated] / self.unit
        sides = (item_biases, items, baseline.reg_item_), (user_biases, users, baseline.reg_user_)
        for biases, codes, reg in sides:
            counts = np.bincount(codes, minlength=len(biases))
            shifts = _shrunk_means(left, codes, counts)
            # That hardly moves the few biases far out in the tail, which the baseline gets right.
            excess = left - shifts[codes] - residuals
            shifts += np.bincount(codes, excess, len(counts)) / (counts + reg)
            biases += shifts
            left -= shifts[codes]
        return offset

    def _posterior(self, name: str, counts: Integers) -> Posterior:
        drawn = self.averages.posterior(name, f"{name}_squares")
        return Posterior(*(_scattered(each, counts) for each in drawn))

    def _state_of(
        self,
        side: str,
        known: Posterior,
        others: Posterior,
        counts: Integers,
        unknowns: Unknowns,
        met: tuple[Codes, Codes],
    ) -> dict[str, Floats]:
        features = getattr(self.feedback, f"{side}_features")
        regression = regression_of(known, features, counts)
        allow_for_choice(regression, features, known, others, counts, met)
        fill_unrated(known, regression, features, counts)
        noise = np.log(self.averages.mean(f"{side}_noise") / unknowns.usual_noise)
        parts = known._asdict() | {
            "regression": regression,
            "noise": _scattered(noise, counts),
            "feature_vectors": self.averages.samples(f"{side}_features"),
            "precisions": self.averages.mean(f"{side}_precisions"),
        }
        return {f"{side}_{name}_": part for name, part in parts.items()}


def period_keys(pairs: Pairs, time_range: Doubles) -> list[Integers]:
    """For each of `TIME_TERMS`, the key of every pair's bias. A later term has larger keys."""
    first, last = time_range
    times = np.full(len(pairs.users), np.nan) if pairs.times is None else pairs.times
    times = np.nan_to_num(times, nan=last)
    periods = (
        (pairs.users, times // SECONDS_PER_DAY),
        (pairs.users, times // _SECONDS_PER_SESSION),
        (pairs.items, (times.clip(first, last) - first) * _ITEM_BINS // (last - first + 1)),
    )
    # Periods count from the middle of their bits, since those before 1970 are negative.
    middles = [(2 * term + 1) << (_PERIOD_BITS - 1) for term in range(len(periods))]
    return [
        ((middle + period.astype(np.int64)) << _CODE_BITS) + codes
        for middle, (codes, period) in zip(middles, periods, strict=True)
    ]


def entry_counts(feedback: Feedback) -> tuple[Integers, Integers]:
    """Those of each user, and of each item."""
    return np.diff(feedback.starts), np.bincount(feedback.item_codes, minlength=feedback.n_items)


def standardized(ratings: Floats, mean: float, unit: float) -> Floats:
    return ((ratings.astype(np.float64) - mean) / (unit or 1.0)).astype(np.float32)


def _scattered(rows: Floats, counts: Integers) -> Floats:
    """The chain's rows under the model's codes, with zeros for those that have no entries."""
    every = np.zeros((len(counts), *rows.shape[1:]), dtype=np.float32)
    every[counts > 0] = rows
    return every


def _shrunk_means(values: Doubles, codes: Codes, counts: Integers) -> Doubles:
    """Each code's mean, shrunk by how little two values of one code have in common."""
    sums = np.bincount(codes, values, len(counts))
    variance = float(np.mean(values**2))
    n_pairs = np.sum(counts * (counts - 1.0))
    shared = (np.sum(sums**2) - np.sum(values**2)) / max(n_pairs, 1)
    return sums / (counts + variance / shared) if shared > 0 else np.zeros(len(counts))
