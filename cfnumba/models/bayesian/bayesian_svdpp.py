"""`BayesianSVDpp`: SVD++ on both sides, with time biases, fitted by Gibbs sampling."""

from functools import cached_property
from itertools import product
from typing import Annotated, Any, ClassVar, Literal, overload

import numpy as np
from pydantic import Field

from cfnumba.arrays import UNKNOWN, Codes, Doubles, Flags, Floats, Integers
from cfnumba.data.feature_rows import FeatureRows
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.jit.sparse import Rows
from cfnumba.memory import require_memory
from cfnumba.models.baselines.baseline import Baseline
from cfnumba.models.baselines.biases import numbered, or_zero
from cfnumba.models.bayesian.chain import sum_norms, width_for
from cfnumba.models.bayesian.gibbs_kernels import Prior
from cfnumba.models.bayesian.posterior import (
    Averages,
    Posterior,
    Split,
    end_to_end,
    given_columns,
    reasons,
    score_variances,
    weighted_sums,
)
from cfnumba.models.bayesian.training import (
    TIME_TERMS,
    Sampling,
    entry_counts,
    period_keys,
    standardized,
)
from cfnumba.models.bayesian.unrated import expected, spread
from cfnumba.models.core.epochs import Monitor, run_epochs
from cfnumba.models.core.model import Contribution, Model, Side
from cfnumba.models.core.parameters import Count, Range, SearchSpace, Seed
from cfnumba.models.core.state import item_cache, learned
from cfnumba.models.core.vectors import Cosines, VectorTable, paired_dots
from cfnumba.progress import stage

MOST_FACTORS = 1_000

# From so many ratings for each user or item, so many factors. Each is two short of whole lanes.
_FACTORS_BY_DENSITY = {0: 6, 5: 14, 20: 30, 60: 46}


class BayesianSVDpp(Model):
    """SVD++ averaged over all the weights that could explain the ratings, by Gibbs sampling.

        r̂ = μ + b_u + b_i + p_u · q_i + time biases

    The prior mean of (b_u, p_u) is |N(u)|^-½ Σ y_j, and that of (b_i, q_i) is its mirror image: the
    "flipped" SVD++ of Rendle, Zhang & Koren (2019), "On the Difficulty of Evaluating Baselines".
    Features add Σ a_f v_f to those means, where a is the user's or item's row of features.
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
    choice_biases_: Floats = learned("users")
    """What a user adds to an item that has no ratings."""
    user_factors_: Floats = learned("users", "samples", "factors")
    item_factors_: Floats = learned("items", "samples", "factors")
    implicit_vectors_: Floats = learned("items", "samples", "components")
    """y. The components of a vector are the bias and then the factors."""
    rater_vectors_: Floats = learned("users", "samples", "components", optional=True)
    """The mirror image of y. Files of format 1 lack it, and `item_precisions_`."""
    user_feature_vectors_: Floats = learned("user features", "samples", "components")
    item_feature_vectors_: Floats = learned("item features", "samples", "components")
    """v, for the items' features."""
    user_regression_: Floats = learned("user regressors", "samples", "components")
    item_regression_: Floats = learned("item regressors", "samples", "components")
    """An unknown item's vector. Then, given features, an intercept and what each of them tells."""
    user_precisions_: Floats = learned("components")
    item_precisions_: Floats = learned("components", optional=True)
    user_variances_: Floats = learned("users", "components")
    item_variances_: Floats = learned("items", "components")
    noise_variance_: float = learned()
    user_noise_: Floats = learned("users")
    """The logarithm of what the user multiplies `noise_variance_` by."""
    item_noise_: Floats = learned("items")
    user_numbers_: Codes = learned("users", dtype=np.int32)
    """1 + the code under which a user's time biases are kept, and 0 for a later user."""
    time_range_: Doubles = learned("first, last", dtype=np.float64)
    time_keys_: Integers = learned("time biases", dtype=np.int64)
    time_biases_: Floats = learned("time biases")
    time_variances_: Doubles = learned("time terms", dtype=np.float64)

    uses_features: ClassVar[bool] = True
    reads_other_users: ClassVar[bool] = False
    search_space: ClassVar[SearchSpace] = {
        "n_factors": [6, 14, 22, 30, 46, 62],
        "n_epochs": Range(50, 400),
    }

    @property
    def n_factors_(self) -> int:
        return self.user_factors_.shape[2]

    @property
    def _uses_time(self) -> bool:
        return True

    @property
    def _users(self) -> Posterior:
        return Posterior(self.user_biases_, self.user_factors_, self.user_variances_)

    @property
    def _items(self) -> Posterior:
        return Posterior(self.item_biases_, self.item_factors_, self.item_variances_)

    def _fit(self, feedback: Feedback, monitor: Monitor) -> None:
        n_factors = _factors_for(feedback) if self.n_factors == "auto" else int(self.n_factors)
        averages = Averages(self.n_epochs, self.n_samples)
        self._require_memory(n_factors, averages.n_samples)
        baseline = Baseline()._fitted_on(feedback, self.n_jobs)
        with stage("Starting the chain"):
            training = Sampling(
                baseline, n_factors, averages, self.random_state, self.__dict__.update
            )
        self.history_ = run_epochs(self, training, monitor, n_epochs=self.n_epochs)

    def _require_memory(self, n_factors: int, n_samples: int) -> None:
        feedback = self.feedback_
        # The samples exist as sums, as means, and while they are split; the chain needs 8 more.
        n_vectors = (3 * n_samples + 8) * 2 * (feedback.n_users + feedback.n_items)
        for features in filter(None, (feedback.user_features, feedback.item_features)):
            n_vectors += 12 * n_samples * sum(features.matrix.shape)  # For the regression.
        bytes_per_entry = 52 if feedback.times is None else 152
        require_memory(
            4 * n_vectors * width_for(n_factors + 1) + bytes_per_entry * len(feedback),
            f"BayesianSVDpp with {n_samples:,} samples of {n_factors:,} factors",
            "Lower n_factors or n_samples, or use SVDpp.",
        )

    def _upgrade_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        state = {"user_numbers_": numbered(state["feedback_"].n_users)} | state
        if version > 1:
            return state
        zeros = np.zeros_like(state["implicit_vectors_"][:1])
        strangers = {"user_regression_": zeros, "item_regression_": zeros}
        empty = "rater_vectors_", "user_feature_vectors_", "item_feature_vectors_"
        missing = dict.fromkeys(empty, zeros[:0]) | {"item_precisions_": zeros[0, 0, :0]}
        return state | strangers | missing | {"choice_biases_": 0 * state["user_biases_"]}

    def _check_state(self) -> None:
        _, n_samples, n_factors = self.user_factors_.shape
        sides = self.feedback_.user_features, self.feedback_.item_features
        n_regressors = [2 + len(each.names) if each else 1 for each in sides]
        n_time_terms = len(TIME_TERMS) if len(self.time_keys_) else 0
        sizes = {
            "user_regression_": n_regressors[0],
            "item_regression_": n_regressors[1],
            "user_feature_vectors_": max(n_regressors[0] - 2, 0),
            "item_feature_vectors_": max(n_regressors[1] - 2, 0),
            "user_precisions_": n_factors + 1,
            "item_precisions_": n_factors + 1 if len(self.rater_vectors_) else 0,
            "time_range_": 2,
            "time_variances_": n_time_terms,
        }
        for name, size in sizes.items():
            if (found := len(getattr(self, name))) != size:
                raise ValueError(f"expected {size:,} rows in {name}, and found {found:,}")
        variances = self.user_variances_, self.item_variances_, self.time_variances_
        positive = n_samples, n_factors, *self.user_precisions_, *self.item_precisions_
        if (least := min(self.noise_variance_, *positive)) <= 0:
            raise ValueError(f"expected positive sizes, precisions and noise, and found {least}")
        if (least := min(each.min(initial=0) for each in variances)) < 0:
            raise ValueError(f"expected variances of 0 or more, and found {least}")
        if self.time_range_[0] > self.time_range_[1]:
            raise ValueError(f"expected a rising time_range_, and found {self.time_range_}")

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
        variances += score_variances(self._users, pairs.users, self._items, pairs.items)
        return self.rating_unit_ * np.sqrt(variances)

    def _time_terms(self, pairs: Pairs) -> list[tuple[Floats, Flags]]:
        """For each of `TIME_TERMS`, every pair's bias, and whether training met its period."""
        if len(self.time_keys_) == 0:
            return []
        terms, numbers = [], np.where(pairs.users == UNKNOWN, 0, self.user_numbers_[pairs.users])
        for keys in period_keys(pairs._replace(users=numbers - 1), self.time_range_):
            places = np.searchsorted(self.time_keys_, keys).clip(max=len(self.time_keys_) - 1)
            met = self.time_keys_[places] == keys
            terms.append((self.time_biases_[places] * met, met))
        return terms

    def _biases(self, pairs: Pairs) -> Floats:
        fixed = or_zero(self.user_biases_, pairs.users) + or_zero(self.item_biases_, pairs.items)
        return sum((biases for biases, _ in self._time_terms(pairs)), fixed)

    def _choice_biases(self, pairs: Pairs) -> Floats:
        unrated = (pairs.items == UNKNOWN) | (self.item_counts_[pairs.items] == 0)
        return or_zero(self.choice_biases_, pairs.users) * unrated

    @property
    def _product_unit(self) -> float:
        """Turns a product summed over the samples into its mean, as a rating."""
        return self.rating_unit_ / self.user_factors_.shape[1]

    def _score_pairs(self, pairs: Pairs) -> Doubles:
        biases, sides = self._biases(pairs) + self._choice_biases(pairs), []
        for factors, stranger, codes in (
            (self.user_factors_, self.user_regression_[:1], pairs.users),
            (self.item_factors_, self.item_regression_[:1], pairs.items),
        ):
            unknown = codes == UNKNOWN
            biases += unknown * stranger[0, 0, 0]
            as_stranger = np.where(unknown, np.int32(0), np.int32(UNKNOWN))
            sides.append([(factors, codes), (stranger[:, :, 1:].copy(), as_stranger)])
        # Each pair has just one of these four products, and 0 for the others.
        dots = sum(
            paired_dots(end_to_end(p), end_to_end(q), Pairs(users, items))
            for (p, users), (q, items) in product(*sides)
        )
        deviations = self.rating_unit_ * biases + self._product_unit * dots
        return self.global_mean_ + deviations.astype(np.float64)

    def _score_users(self, users: Codes) -> Floats:
        user_biases = self._biases(Pairs(users, np.full_like(users, UNKNOWN)))
        factors = self._product_unit * end_to_end(self.user_factors_).take(users, 0)
        scores = self._item_table.dots(factors, self.global_mean_ + self.rating_unit_ * user_biases)
        if len(unrated := self._unrated_items):
            scores[:, unrated] += self.rating_unit_ * self.choice_biases_[users, np.newaxis]
        return scores

    @item_cache
    def _item_table(self) -> VectorTable:
        return VectorTable(end_to_end(self.item_factors_), self._latest_item_biases())

    @item_cache
    def _unrated_items(self) -> Integers:
        return np.flatnonzero(self.item_counts_ == 0)

    def _latest_item_biases(self) -> Floats:
        items = np.arange(self.feedback_.n_items, dtype=np.int32)
        return self.rating_unit_ * self._biases(Pairs(np.full_like(items, UNKNOWN), items))

    def _user_vectors(self, users: Codes) -> Floats:
        factors = self._product_unit * end_to_end(self.user_factors_)[users]
        choices = self.rating_unit_ * self.choice_biases_[users]
        return np.column_stack([factors, choices, np.ones(len(users), dtype=np.float32)])

    def _item_vectors(self) -> Floats:
        return np.column_stack(
            [end_to_end(self.item_factors_), self.item_counts_ == 0, self._latest_item_biases()]
        )

    def _explain(self, user: int, item: int) -> list[Contribution]:
        feedback, p = self.feedback_, Split.of(self._users, self.user_regression_, user)
        q = Split.of(self._items, self.item_regression_, item)
        sources = feedback.item_codes[feedback.span(user)]
        if (rows := feedback.user_features) and len(sources):
            p = p.by_features(rows.normalized()[[user]], rows.names, self.user_feature_vectors_)
        elif rows and user != UNKNOWN:
            p = p.by_features(rows.matrix[[user]], rows.names, self.user_regression_[2:])
        if (rows := feedback.item_features) and item != UNKNOWN:
            q = q.by_features(rows.matrix[[item]], rows.names, self.item_regression_[2:])
        implicit = self.implicit_vectors_[sources] * sum_norms(np.array([0, len(sources)]))
        times = zip(TIME_TERMS, self._time_terms(Pairs.one(user, item)), strict=False)
        terms = [Contribution(name, biases[0]) for name, (biases, _) in times]
        if choice := self._choice_biases(Pairs.one(user, item))[0]:
            terms.append(Contribution("choice bias", choice))
        return [Contribution("mean", self.global_mean_)] + [
            term._replace(contribution=self.rating_unit_ * float(term.contribution))
            for term in reasons(p, q, sources, implicit) + terms
        ]

    def _similarities(self, side: Side, codes: Codes) -> Floats:
        return (self._user_cosines if side == "user" else self._item_cosines).of(codes)

    @cached_property
    def _user_cosines(self) -> Cosines:
        return Cosines(end_to_end(self.user_factors_))

    @item_cache
    def _item_cosines(self) -> Cosines:
        return Cosines(end_to_end(self.item_factors_))

    def _fold_in(self, users: Codes) -> None:
        """Noise levels, time biases and choice biases stay as they are."""
        feedback = self.feedback_
        owners, entries = feedback.entries_of(users)
        pairs = Pairs(users[owners], feedback.item_codes[entries].view(np.int32))
        targets = _as_rows(owners, len(users), pairs.items, self._targets(pairs, entries))
        means = _prior_means(
            targets,
            users,
            self.implicit_vectors_,
            feedback.user_features,
            self.user_feature_vectors_,
        )
        prior, noise = Prior(means, self.user_precisions_), self._noise(self.item_noise_)
        folded = given_columns(targets, self._items, prior, np.exp(-self.user_noise_[users]), noise)
        self.user_biases_[users], self.user_factors_[users], self.user_variances_[users] = folded

    def _add_items(self, items: Codes) -> None:
        """With several raters their prior is that of a fit, and else that of an unrated item."""
        feedback, features = self.feedback_, self.feedback_.item_features
        counts = entry_counts(feedback)[1]
        has_sum = (counts[items] > 1) & (len(self.rater_vectors_) > 0)
        if len(few := items[~has_sum]):
            counts *= self.item_factors_.any(axis=(1, 2))  # The new have nothing to tell yet.
            variances = spread(self._items, self.item_regression_, features, counts)
            means = expected(self.item_regression_, features, few)
            self._learn_items(few, self._item_targets(few), Prior(means, np.reciprocal(variances)))
        if len(many := items[has_sum]):
            targets = self._item_targets(many)
            means = _prior_means(
                targets, many, self.rater_vectors_, features, self.item_feature_vectors_
            )
            self._learn_items(many, targets, Prior(means, self.item_precisions_))

    def _item_targets(self, items: Codes) -> Rows:
        entries = np.flatnonzero(np.isin(self.feedback_.item_codes, items))
        entries = entries[np.argsort(self.feedback_.item_codes[entries], kind="stable")]
        pairs = self.feedback_.pairs().select(entries)
        owners = np.searchsorted(items, pairs.items)
        return _as_rows(owners, len(items), pairs.users, self._targets(pairs, entries))

    def _learn_items(self, items: Codes, targets: Rows, prior: Prior) -> None:
        noise = self._noise(self.user_noise_)
        added = given_columns(targets, self._users, prior, np.exp(-self.item_noise_[items]), noise)
        self.item_biases_[items], self.item_factors_[items], self.item_variances_[items] = added

    def _targets(self, pairs: Pairs, entries: Integers) -> Floats:
        """What these entries, of these pairs, leave for the vectors to explain."""
        times = None if self.feedback_.times is None else self.feedback_.times[entries]
        targets = standardized(self.feedback_.values[entries], self.global_mean_, self.rating_unit_)
        for biases, _ in self._time_terms(pairs._replace(times=times)):
            targets -= biases
        return targets

    def _noise(self, levels: Floats) -> Floats:
        return np.float32(self.noise_variance_) * np.exp(levels)


def _prior_means(
    rows: Rows, codes: Codes, implicit: Floats, features: FeatureRows | None, vectors: Floats
) -> Floats:
    """The sum over each row's columns, plus that over its features, for each sample."""
    norms = np.repeat(sum_norms(rows.starts), np.diff(rows.starts))
    means = weighted_sums(rows._replace(values=norms), implicit)
    if features is None:
        return means
    own = features.normalized()[codes]
    starts, columns = own.indptr.astype(np.int64), own.indices.astype(np.uint32)
    return means + weighted_sums(Rows(starts, columns, own.data), vectors)


def _as_rows(owners: Integers, n_rows: int, columns: Codes, values: Floats) -> Rows:
    return Rows(np.searchsorted(owners, np.arange(n_rows + 1)), columns.view(np.uint32), values)


def _factors_for(feedback: Feedback) -> int:
    """Never more than a handful of users or items could determine."""
    usual = max(n for least, n in _FACTORS_BY_DENSITY.items() if feedback.density >= least)
    fewest = min(int(np.count_nonzero(counts)) for counts in entry_counts(feedback))
    return max(min(usual, fewest // 2), 1)
