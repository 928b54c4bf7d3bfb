"""A user's or an item's own bias and vector, and what its features predict of them.

A ridge regression over the trained items, each weighted by its ratings, maps features to b_i and
q_i. An item with no ratings gets that prediction, and a rarely rated one a share of it, since
training has shrunk its weights towards 0 and not towards those of its kind. Users are alike.
"""

import copy
from typing import Any

import numpy as np

from cfnumba.arrays import UNKNOWN, Codes, Floats, Integers
from cfnumba.data.feedback import Pairs
from cfnumba.errors import ParameterError
from cfnumba.models.core.coded import FEATURE_TERM
from cfnumba.models.core.feature_ridge import fit_ridge
from cfnumba.models.core.model import Contribution, Side
from cfnumba.models.koren.driver import scoring
from cfnumba.models.koren.terms.biases import Biases
from cfnumba.models.koren.terms.factors import ItemFactors, UserFactors

NO_FEATURES = np.empty((0, 0), dtype=np.float32)

# With this many ratings, the bias and the vector get half of what the features predict.
_HALF_BIAS_AT, _HALF_VECTOR_AT = 2.0, 15.0
_USUAL_REG = 0.05


def own_terms(model: Any, side: Side) -> tuple[Any, Any]:
    """The model's terms for b and for p_u or q_i. Either may be None."""
    kinds = Biases, UserFactors if side == "user" else ItemFactors
    biases, factors = (next((t for t in model.terms() if isinstance(t, k)), None) for k in kinds)
    return biases, factors


def fit_feature_weights(model: Any, side: Side) -> Floats:
    """A row for the intercept and then for each feature: its part of the bias, then the vector."""
    if (features := getattr(model.feedback_, f"{side}_features")) is None:
        return NO_FEATURES
    if own_terms(model, side)[1] is None:
        raise ParameterError(
            f"{type(model).__name__} can't use features of {side}s, as its terms have no "
            f"{side.capitalize()}Factors for them to predict. Leave them out."
        )
    counts = _counts(model, side)
    vectors = scoring.vectors_of(model, side, np.arange(len(counts), dtype=np.int32))
    biases = getattr(model, f"{side}_biases_", np.zeros(len(counts)))[:, np.newaxis]
    fits = [fit_ridge(features, targets, counts) for targets in (biases, vectors)]
    # Features that tell nothing must change nothing, so the intercept goes too.
    return np.hstack(
        [np.vstack([f.intercept, f.coefficients]) * (f.strength < np.inf) for f in fits]
    )


def add_from_features(model: Any, side: Side, codes: Codes) -> None:
    """Add to these users' or items' weights their share of what their features predict."""
    if len(weights := getattr(model, f"{side}_feature_weights_")):
        rows = getattr(model.feedback_, f"{side}_features").matrix[codes]
        described = np.diff(rows.indptr)[:, np.newaxis] > 0
        predicted = described * weights[0] + rows @ weights[1:]
        _add(model, side, codes, predicted * _shares(model, side, codes))


def explain_with_features(model: Any, user: int, item: int) -> list[Contribution]:
    """The terms of the model without its features' parts, and then a term for each feature."""
    whole, model, named = model, copy.copy(model), []
    sides: list[tuple[Side, int, Side, int]]
    sides = [("item", item, "user", user), ("user", user, "item", item)]
    for side, code, other_side, other in sides:
        if code == UNKNOWN or len(weights := getattr(model, f"{side}_feature_weights_")) == 0:
            continue
        features, codes = getattr(model.feedback_, f"{side}_features"), np.array([code], np.int32)
        row = features.matrix[codes]
        parts = row.data[:, np.newaxis] * weights[1 + row.indices] * _shares(model, side, codes)
        vector = scoring.vectors_of(model, other_side, np.array([other], np.int32))[0]
        for column, part in zip(row.indices, parts @ np.append(1, vector), strict=True):
            if part:
                named.append(Contribution(FEATURE_TERM + features.names[column], float(part)))
        for name in {f"{side}_biases_", f"{side}_factors_"} & vars(model).keys():
            setattr(model, name, getattr(model, name).copy())
        _add(model, side, codes, -parts.sum(axis=0, keepdims=True))
    named.sort(key=lambda term: -abs(term.contribution))
    terms = [*scoring.explain(model, user, item), *named]
    if named:  # A term of the user's own may also read the weights that the features have moved.
        score = float(scoring.score_pairs(whole, Pairs.one(user, item))[0])
        if abs(rest := score - sum(term.contribution for term in terms)) * whole.stretch_ > 1e-5:
            terms.append(Contribution("features in other terms", rest))
    return terms


def _counts(model: Any, side: Side) -> Integers:
    return model.item_counts_ if side == "item" else np.diff(model.feedback_.starts)


def _shares(model: Any, side: Side, codes: Codes) -> Floats:
    counts, biases = _counts(model, side)[codes, np.newaxis], own_terms(model, side)[0]
    if biases is None or not biases.γ:  # The vectors then carry the mean, and are hardly shrunk.
        return (counts == 0).astype(np.float32)
    # Strong biases, and vectors with a small λ, were shrunk less and so have less to get back.
    of_vector = _HALF_VECTOR_AT * np.clip(model.setting("reg") / _USUAL_REG, 0.01, 1)
    halves = np.repeat([_HALF_BIAS_AT / model.bias_signal_, of_vector], [1, model.n_factors])
    return (halves / (halves + counts)).astype(np.float32)


def _add(model: Any, side: Side, codes: Codes, parts: Floats) -> None:
    if own_terms(model, side)[0] is not None:
        getattr(model, f"{side}_biases_")[codes] += parts[:, 0]
    getattr(model, f"{side}_factors_")[codes] += parts[:, 1:]
