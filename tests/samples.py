"""Small rating sets for the tests."""

import numpy as np
from hypothesis import strategies as st

import cfnumba as cf


def rows(*triples, **options):
    """Ratings from (user, item, rating) rows."""
    return cf.Ratings.from_arrays(*map(list, zip(*triples, strict=True)), **options)


def clicks(ratings):
    frame = ratings.to_frame()
    return cf.Ratings.from_arrays(frame.user, frame.item)


def triples(ratings):
    return list(ratings.to_frame()[["user", "item", "rating"]].itertuples(index=False, name=None))


def stars(n_users=60, n_items=40, n_ratings=1000, seed=0):
    """One to five stars with tastes, skew and times, from users "u0"... on items 100..."""
    rng = np.random.default_rng(seed)
    weights = np.outer(rng.lognormal(0, 0.5, n_users), rng.lognormal(0, 0.8, n_items)).ravel()
    cells = rng.choice(len(weights), n_ratings, replace=False, p=weights / weights.sum())
    users, items = np.divmod(cells, n_items)
    tastes, traits = rng.normal(0, 0.7, (n_users, 3)), rng.normal(0, 0.7, (n_items, 3))
    liking = (
        (tastes[users] * traits[items])[:, 1:].sum(axis=1) + tastes[users, 0] + traits[items, 0]
    )
    values = np.round(3.4 + liking + rng.normal(0, 0.3, n_ratings)).clip(1, 5)
    times = 10**9 + 86_400 * rng.integers(0, 400, n_ratings)
    return cf.Ratings.from_arrays([f"u{user}" for user in users], 100 + items, values, times)


def small_ratings(values=(1.0, 2.0, 3.5, 5.0), n_users=6, n_items=8):
    """A Hypothesis strategy. A value of NaN makes an implicit row."""
    pairs = st.tuples(st.integers(0, n_users - 1), st.integers(0, n_items - 1))
    cells = st.dictionaries(pairs, st.sampled_from(values), min_size=1, max_size=30)
    return cells.map(lambda cells: rows(*((*p, v) for p, v in cells.items()), duplicates="keep"))


class Costly(cf.Term):
    """A term that takes most of an epoch."""

    b = cf.weights("costly_biases_", "users")

    def score(self, u, i, row):
        return self.b[u]

    def update(self, u, i, row, e):
        for _ in range(300):
            self.b[u] += self.γ * (np.sin(e) - self.b[u])
