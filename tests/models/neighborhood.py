"""What the tests of the neighbourhood methods share."""

from functools import cache

import numpy as np
import pytest
from hypothesis import strategies as st

import cfnumba as cf
from cfnumba.models.neighbors.search import Search
from tests.reference import neighborhood as reference
from tests.samples import triples

MEASURES = [
    "cosine",
    "centered_cosine",
    "adjusted_cosine",
    "pearson",
    "pearson_baseline",
    "euclidean",
    "msd",
    "jaccard",
]


def by_walks_and_by_tiles(compute):
    results = []
    for tiled in False, True:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Search, "_tiles_pay", lambda *_, tiled=tiled: tiled)
            results.append(compute())
    return results


@st.composite
def untied_ratings(draw):
    """Ratings at any density, some implicit, whose values make chance ties improbable."""
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    filled = rng.random((draw(st.integers(1, 7)), draw(st.integers(1, 7)))) < draw(
        st.floats(0.2, 1)
    )
    filled[0, 0] = True
    users, items = np.nonzero(filled)
    values = rng.uniform(-2, 5, len(users))
    values[1:][rng.random(len(users) - 1) < 0.15] = np.nan
    return cf.Ratings.from_arrays(users, items, values)


def as_dict(ratings):
    return {(user, item): None if np.isnan(r) else float(r) for user, item, r in triples(ratings)}


def every_pair(ratings):
    return [
        (user, item) for user in ratings.user_ids.tolist() for item in ratings.item_ids.tolist()
    ]


def as_function(model, ratings):
    """A fitted model's unclipped scores, as a centre for the reference formulas."""
    pairs = every_pair(ratings)
    scores = dict(zip(pairs, model.predict(pairs, clip=False).tolist(), strict=True))
    return lambda user, item: scores[user, item]


def baseline_of(ratings):
    """Summed in float64, so that a tiny residual is the same here as in the kernels."""
    model = cf.Baseline().fit(ratings)
    users = dict(zip(model.user_ids_.tolist(), model.user_biases_.tolist(), strict=True))
    items = dict(zip(model.item_ids_.tolist(), model.item_biases_.tolist(), strict=True))
    return lambda user, item: model.global_mean_ + users[user] + items[item]


def mirrored(function):
    return function and (lambda first, second: function(second, first))


def similarity_function(ratings, by, measure, shrinkage=0.0, min_support=1):
    data = as_dict(ratings)
    baseline = baseline_of(ratings) if measure == "pearson_baseline" else None
    if by == "user":
        data, baseline = reference.flipped(data), mirrored(baseline)
    settings = (measure, shrinkage, min_support, baseline)
    return cache(lambda a, b: reference.similarity(data, a, b, *settings))


def expected_matrix(ratings, by, *rule):
    ids = (ratings.item_ids if by == "item" else ratings.user_ids).tolist()
    similar = similarity_function(ratings, by, *rule)
    return np.array([[similar(a, b) if a != b else 0.0 for b in ids] for a in ids])


def checked_similarity(ratings, by, measure, shrinkage=0.0, min_support=1):
    """The formula's values, rounded as the models round them, since that can decide a tie."""
    found = cf.similarity_matrix(
        ratings, by=by, similarity=measure, shrinkage=shrinkage, min_support=min_support
    ).toarray()
    expected = expected_matrix(ratings, by, measure, shrinkage, min_support)
    np.testing.assert_allclose(found, expected, atol=1e-6)
    ids = (ratings.item_ids if by == "item" else ratings.user_ids).tolist()
    return lambda a, b: float(found[ids.index(a), ids.index(b)])
