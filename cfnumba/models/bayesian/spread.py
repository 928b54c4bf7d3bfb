"""The standard deviation of a rating around its prediction."""

from typing import TYPE_CHECKING

import numpy as np

from cfnumba.arrays import UNKNOWN, Codes, Doubles, Floats
from cfnumba.data.feedback import Pairs
from cfnumba.models.baselines.biases import or_zero
from cfnumba.progress import batches

if TYPE_CHECKING:
    from cfnumba.models.bayesian.bayesian_svdpp import BayesianSVDpp

_FACTORS_PER_BATCH = 1 << 21


class _Beliefs:
    """What the posterior says of one side's vectors."""

    def __init__(self, biases: Floats, factors: Floats, variances: Floats, asked: Codes) -> None:
        self.factors, self.variances = factors, variances
        self.stranger_variances = np.zeros(variances.shape[1])
        if (asked == UNKNOWN).any():
            # A stranger might be any of those that are known.
            squares = np.column_stack([biases**2, mean_squares(factors)])
            self.stranger_variances = (squares + variances).mean(axis=0, dtype=np.float64)

    def of(self, codes: Codes) -> tuple[Floats, Floats]:
        factors, variances = self.factors[codes], self.variances[codes]
        factors[codes == UNKNOWN], variances[codes == UNKNOWN] = 0, self.stranger_variances
        return factors, variances


def predictive_std(model: "BayesianSVDpp", pairs: Pairs) -> Doubles:
    """The noise, the doubt about both vectors, and the time biases of periods not yet met."""
    noise = or_zero(model.user_noise_, pairs.users) + or_zero(model.item_noise_, pairs.items)
    variances = model.noise_variance_ * np.exp(noise, dtype=np.float64)
    for variance, (_, met) in zip(model.time_variances_, model._time_terms(pairs), strict=True):
        variances += variance * ~met
    users = _Beliefs(model.user_biases_, model.user_factors_, model.user_variances_, pairs.users)
    items = _Beliefs(model.item_biases_, model.item_factors_, model.item_variances_, pairs.items)
    for part in batches("Spread", len(variances), _FACTORS_PER_BATCH // users.factors[0].size):
        variances[part] += _score_variances(
            *users.of(pairs.users[part]), *items.of(pairs.items[part])
        )
    return model.rating_unit_ * np.sqrt(variances)


def _score_variances(
    p: Floats, user_variances: Floats, q: Floats, item_variances: Floats
) -> Floats:
    """Between the samples, plus within one, where the components are taken as independent."""
    between = np.einsum("nsk,nsk->ns", p, q).var(axis=1)
    of_p, of_q = user_variances[:, 1:], item_variances[:, 1:]
    within = of_p * mean_squares(q) + of_q * mean_squares(p) + of_p * of_q
    return user_variances[:, 0] + item_variances[:, 0] + between + within.sum(axis=1)


def mean_squares(factors: Floats) -> Floats:
    return np.einsum("nsk,nsk->nk", factors, factors) / factors.shape[1]
