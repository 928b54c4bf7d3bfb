"""`BayesianSVDpp`: SVD++ on both sides, with time biases, fitted by Gibbs sampling."""

from typing import Annotated, Any, ClassVar, Literal, NamedTuple, overload

import numpy as np
from pydantic import Field

from cfnumba.arrays import UNKNOWN, Codes, Doubles, Flags, Floats, Integers
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.jit.sparse import Rows
from cfnumba.memory import require_memory
from cfnumba.models.baselines.biases import or_zero
from cfnumba.models.bayesian.chain import ITEM_STRENGTH, USER_STRENGTH, Chain, width_for
from cfnumba.models.bayesian.posterior import (
    Averages,
    Posterior,
    score_variances,
    users_given_items,
)
from cfnumba.models.bayesian.time_biases import TIME_TERMS, period_keys
from cfnumba.models.core.epochs import Monitor, run_epochs
from cfnumba.models.core.model import Contribution, Model, Side
from cfnumba.models.core.parameters import Count, Range, SearchSpace, Seed
from cfnumba.models.core.state import learned
from cfnumba.models.core.vectors import all_dots, cosines, paired_dots
from cfnumba.progress import stage

MOST_FACTORS = 1_000

# The priors suit ratings with this standard deviation, as five stars usually have.
_PRIOR_STD = 1.1

# From so many ratings for each user or item, so many factors. Each is two short of whole lanes.
_FACTORS_BY_DENSITY = {0: 6, 5: 14, 20: 30, 60: 46}


class BayesianSVDpp(Model):
    """SVD++ averaged over all the weights that could explain the ratings, by Gibbs sampling.

        r̂ = μ + b_u + b_i + p_u · q_i + time biases

    The prior mean of (b_u, p_u) is |N(u)|^-½ Σ y_j, and that of (b_i, q_i) is its mirror image: the
    "flipped" SVD++ of Rendle, Zhang & Koren (2019), "On the Difficulty of Evaluating Baselines".
    Every precision is sampled too, so there is no step size or penalty to tune.

    Examples
    --------
    >>> train, test = cf.random_split(cf.make_ratings(2_000))
    >>> model = cf.BayesianSVDpp(n_epochs=20).fit(train)
    >>> means, stds = model.predict(test, return_std=True)
    >>> bool((stds > 0).all())
    True
    """

    n_factors: Annotated[int, Field(ge=1, le=MOST_FACTORS)] | Literal["auto"] = "auto"
    """The length of p and q. "auto" is 6 to 46, more for denser data."""
    n_epochs: Count = 200
    """Sweeps, each of which draws every unknown once. The first fifth is discarded."""
    n_samples: Count = 8
    """The draws are kept as their means over this many stretches, which bounds the model's size."""
    random_state: Seed = 0
    """The seed of the draws."""

    global_mean_: float = learned()
    rating_unit_: float = learned()
    """The unit of all the arrays: the ratings' standard deviation over 1.1. It may be 0."""
    user_biases_: Floats = learned("users")
    item_biases_: Floats = learned("items")
    user_factors_: Floats = learned("users", "samples", "factors")
    item_factors_: Floats = learned("items", "samples", "factors")
    implicit_vectors_: Floats = learned("items", "samples", "components")
    """y. The components of a vector are the bias and then the factors."""
    user_precisions_: Floats = learned("components")
    user_variances_: Floats = learned("users", "components")
    item_variances_: Floats = learned("items", "components")
    noise_variance_: float = learned()
    user_noise_: Floats = learned("users")
    """The logarithm of what the user multiplies `noise_variance_` by."""
    item_noise_: Floats = learned("items")
    time_range_: Doubles = learned("first, last", dtype=np.float64)
    time_keys_: Integers = learned("time biases", dtype=np.int64)
    time_biases_: Floats = learned("time biases")
    time_variances_: Doubles = learned("time terms", dtype=np.float64)

    search_space: ClassVar[SearchSpace] = {
        "n_factors": [6, 14, 22, 30, 46, 62],
        "n_epochs": Range(50, 400),
    }

    @property
    def _uses_time(self) -> bool:
        return True

    def _fit(self, feedback: Feedback, monitor: Monitor) -> None:
        n_factors = _factors_for(feedback) if self.n_factors == "auto" else int(self.n_factors)
        averages = Averages(self.n_epochs, self.n_samples)
        self._require_memory(n_factors, averages.n_samples)
        self.global_mean_, self.rating_unit_ = feedback.mean, feedback.std / _PRIOR_STD
        self.time_range_, self.time_keys_ = np.zeros(2), np.empty(0, dtype=np.int64)
        with stage("Starting the chain"):
            targets = self._standardized(feedback.values)
            chain = Chain(feedback, targets, n_factors, self.random_state)
            if feedback.times is not None:
                self.time_range_[:] = np.nanmin(feedback.times), np.nanmax(feedback.times)
                keys = period_keys(feedback.pairs(), self.time_range_)
                self.time_keys_ = chain.add_time_biases(keys)
                del keys
        trainer = _ChainTrainer(self, chain, averages)
        self.history_ = run_epochs(self, trainer, monitor, n_epochs=self.n_epochs)

    def _require_memory(self, n_factors: int, n_samples: int) -> None:
        feedback = self.feedback_
        # The samples exist as sums, as means, and while they are split; the chain needs 8 more.
        n_vectors = (3 * n_samples + 8) * (feedback.n_users + 2 * feedback.n_items)
        bytes_per_entry = 40 if feedback.times is None else 140
        require_memory(
            4 * n_vectors * width_for(n_factors + 1) + bytes_per_entry * len(feedback),
            f"BayesianSVDpp with {n_samples:,} samples of {n_factors:,} factors",
            "Lower n_factors or n_samples, or use SVDpp.",
        )

    def _standardized(self, ratings: Floats) -> Floats:
        centered = ratings.astype(np.float64) - self.global_mean_
        return (centered / (self.rating_unit_ or 1.0)).astype(np.float32)

    def _check_state(self) -> None:
        _, n_samples, n_factors = self.user_factors_.shape
        if (
            min(n_samples, n_factors) < 1
            or len(self.user_precisions_) != n_factors + 1
            or self.time_range_.shape != (2,)
            or len(self.time_variances_) != (len(TIME_TERMS) if len(self.time_keys_) else 0)
        ):
            raise ValueError("there is a fault in the sizes of BayesianSVDpp's arrays")
        variances = self.user_variances_, self.item_variances_, self.time_variances_
        if (
            min(self.noise_variance_, self.user_precisions_.min()) <= 0
            or any((each < 0).any() for each in variances)
            or self.time_range_[0] > self.time_range_[1]
        ):
            raise ValueError("there is a fault in BayesianSVDpp's variances or times")

    @overload
    def predict(
        self, X: Any, *, clip: bool = True, return_std: Literal[False] = False
    ) -> Doubles: ...

    @overload
    def predict(
        self, X: Any, *, clip: bool = True, return_std: Literal[True]
    ) -> tuple[Doubles, Doubles]: ...

    def predict(
        self, X: Any, *, clip: bool = True, return_std: bool = False
    ) -> Doubles | tuple[Doubles, Doubles]:
        """A score for each row and, if asked, the standard deviation of its rating around it."""
        pairs = self._locate(X)
        scores = self._predict_codes(pairs, clip=clip)
        return (scores, self._rating_stds(pairs)) if return_std else scores

    def _rating_stds(self, pairs: Pairs) -> Doubles:
        """From the noise, the time biases of periods not yet met, and the doubt about vectors."""
        noise = or_zero(self.user_noise_, pairs.users) + or_zero(self.item_noise_, pairs.items)
        variances = self.noise_variance_ * np.exp(noise, dtype=np.float64)
        for variance, (_, met) in zip(self.time_variances_, self._time_terms(pairs), strict=True):
            variances += variance * ~met
        users = Posterior(self.user_biases_, self.user_factors_, self.user_variances_)
        items = Posterior(self.item_biases_, self.item_factors_, self.item_variances_)
        variances += score_variances(users, pairs.users, items, pairs.items)
        return self.rating_unit_ * np.sqrt(variances)

    def _time_terms(self, pairs: Pairs) -> list[tuple[Floats, Flags]]:
        """For each of `TIME_TERMS`, every pair's bias, and whether training met its period."""
        if len(self.time_keys_) == 0:
            return []
        terms = []
        for keys in period_keys(pairs, self.time_range_):
            places = np.searchsorted(self.time_keys_, keys).clip(max=len(self.time_keys_) - 1)
            met = self.time_keys_[places] == keys
            terms.append((self.time_biases_[places] * met, met))
        return terms

    def _biases(self, pairs: Pairs) -> Floats:
        fixed = or_zero(self.user_biases_, pairs.users) + or_zero(self.item_biases_, pairs.items)
        return sum((biases for biases, _ in self._time_terms(pairs)), fixed)

    @property
    def _product_unit(self) -> float:
        """Turns a product summed over the samples into its mean, as a rating."""
        return self.rating_unit_ / self.user_factors_.shape[1]

    def _score_pairs(self, pairs: Pairs) -> Doubles:
        dots = paired_dots(_end_to_end(self.user_factors_), _end_to_end(self.item_factors_), pairs)
        deviations = self.rating_unit_ * self._biases(pairs) + self._product_unit * dots
        return self.global_mean_ + deviations.astype(np.float64)

    def _score_users(self, users: Codes) -> Floats:
        user_biases = self._biases(Pairs(users, np.full_like(users, UNKNOWN)))
        return all_dots(
            self._product_unit * _end_to_end(self.user_factors_)[users],
            self.global_mean_ + self.rating_unit_ * user_biases,
            _end_to_end(self.item_factors_),
            self._latest_item_biases(),
        )

    def _latest_item_biases(self) -> Floats:
        items = np.arange(self.feedback_.n_items, dtype=np.int32)
        return self.rating_unit_ * self._biases(Pairs(np.full_like(items, UNKNOWN), items))

    def _user_vectors(self, users: Codes) -> Floats:
        factors = self._product_unit * _end_to_end(self.user_factors_)[users]
        return np.column_stack([factors, np.ones(len(users), dtype=np.float32)])

    def _item_vectors(self) -> Floats:
        return np.column_stack([_end_to_end(self.item_factors_), self._latest_item_biases()])

    def _explain(self, user: int, item: int) -> list[Contribution]:
        pair = Pairs.one(user, item)
        biases = [or_zero(self.user_biases_, pair.users), or_zero(self.item_biases_, pair.items)]
        biases += [bias for bias, _ in self._time_terms(pair)]
        terms = [Contribution("mean", self.global_mean_)]
        for name, bias in zip(("user bias", "item bias", *TIME_TERMS), biases, strict=False):
            terms.append(Contribution(name, self.rating_unit_ * float(bias[0])))
        return terms if UNKNOWN in (user, item) else terms + self._explain_factors(user, item)

    def _explain_factors(self, user: int, item: int) -> list[Contribution]:
        """p_u · q_i, as the share of each y_j in the prior mean of p_u, and the rest."""
        q = self._product_unit * self.item_factors_[item].astype(np.float64)
        sources = self.feedback_.item_codes[self.feedback_.span(user)]
        shares = np.einsum("jsk,sk->j", self.implicit_vectors_[sources, :, 1:], q)
        shares /= max(len(sources), 1) ** 0.5
        rest = np.sum(self.user_factors_[user] * q) - shares.sum()
        by_item = zip(shares.tolist(), sources.tolist(), strict=True)
        implicit = [Contribution("implicit factors", *each) for each in by_item]
        return [Contribution("factors", rest), *implicit]

    def _similarities(self, side: Side, codes: Codes) -> Floats:
        factors = self.item_factors_ if side == "item" else self.user_factors_
        return cosines(_end_to_end(factors), codes)

    def _fold_in(self, users: Codes) -> None:
        """Noise levels and time biases stay as they are."""
        feedback = self.feedback_
        owners, entries = feedback.entries_of(users)
        items = feedback.item_codes[entries]
        times = None if feedback.times is None else feedback.times[entries]
        targets = self._standardized(feedback.values[entries])
        for biases, _ in self._time_terms(Pairs(users[owners], items.view(np.int32), times)):
            targets -= biases
        folded = users_given_items(
            Rows(np.searchsorted(owners, np.arange(len(users) + 1)), items, targets),
            Posterior(self.item_biases_, self.item_factors_, self.item_variances_),
            self.implicit_vectors_,
            self.user_precisions_,
            user_reliabilities=np.exp(-self.user_noise_[users]),
            item_noise_variances=np.float32(self.noise_variance_) * np.exp(self.item_noise_),
        )
        self.user_biases_[users], self.user_factors_[users], self.user_variances_[users] = folded


class _ChainTrainer(NamedTuple):
    """Runs a sweep for each epoch, and hands the averages of the draws to the model."""

    model: BayesianSVDpp
    chain: Chain
    averages: Averages

    def run_epoch(self, epoch: int) -> float:
        model, chain, averages = self
        rmse = chain.sweep()
        users, items = chain.users.centered_vectors(), chain.items.centered_vectors()
        time_biases = [groups.biases for groups in chain.time_groups]
        averages.begin_sweep(epoch)
        averages.add_by_stretch(users=users, items=items, implicit=chain.users.implicit.vectors)
        averages.add_overall(
            offset=chain.users.mean_bias + chain.items.mean_bias,
            user_squares=users**2,
            item_squares=items**2,
            user_precisions=chain.users.prior.precisions,
            noise=1 / chain.noise_precision,
            user_noise=1 / chain.users.reliabilities,
            item_noise=1 / chain.items.reliabilities,
            time_biases=np.concatenate([np.empty(0, dtype=np.float32), *time_biases]),
            time_variances=1 / chain.time_precisions,
        )
        return rmse * model.rating_unit_

    def publish(self) -> None:
        model, averages, mean = self.model, self.averages, self.averages.mean
        model.global_mean_ = model.feedback_.mean + model.rating_unit_ * mean("offset")
        users = averages.posterior("users", "user_squares")
        model.user_biases_, model.user_factors_, model.user_variances_ = users
        items = averages.posterior("items", "item_squares")
        model.item_biases_, model.item_factors_, model.item_variances_ = items
        model.implicit_vectors_ = averages.samples("implicit")
        model.user_precisions_ = mean("user_precisions")
        model.time_biases_, model.time_variances_ = mean("time_biases"), mean("time_variances")
        # 1 / reliability has this mean under the prior, which is all that a stranger has.
        usual_user, usual_item = (n / (n - 2) for n in (USER_STRENGTH, ITEM_STRENGTH))
        model.noise_variance_ = mean("noise") * usual_user * usual_item
        model.user_noise_ = np.log(mean("user_noise") / usual_user)
        model.item_noise_ = np.log(mean("item_noise") / usual_item)


def _factors_for(feedback: Feedback) -> int:
    """Never more than a handful of users or items could determine."""
    usual = max(n for least, n in _FACTORS_BY_DENSITY.items() if feedback.density >= least)
    return max(min(usual, feedback.n_users // 2, feedback.n_items // 2), 1)


def _end_to_end(factors: Floats) -> Floats:
    """Each row's samples as one vector, whose products are sums over the samples."""
    return factors.reshape(len(factors), -1)
