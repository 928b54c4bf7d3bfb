"""NMF and co-clustering, a rating at a time. `ratings` maps (user, item) to a value."""

from statistics import mean

import numpy as np


def mirrored(ratings):
    return {(item, user): r for (user, item), r in ratings.items()}


def nmf_users(ratings, p, q, mean_p, reg, shrinkage):
    """The factors of every user who has a rating, after one update."""
    updated = {}
    for user in {user for user, _ in ratings}:
        own = {i: r for (u, i), r in ratings.items() if u == user}
        above = sum(q[i] * r for i, r in own.items()) + shrinkage * mean_p
        below = sum(q[i] * (p[user] @ q[i]) for i in own) + (reg * len(own) + shrinkage) * p[user]
        updated[user] = np.maximum(p[user] * above / below, 1e-12)
    return updated


def mean_factors(ratings, p):
    return np.mean([p[user] for user in {user for user, _ in ratings}], axis=0)


def nmf(ratings, p, q, reg, shrinkage, n_epochs):
    by_item = mirrored(ratings)
    for _ in range(n_epochs):
        p = nmf_users(ratings, p, q, mean_factors(ratings, p), reg, shrinkage)
        q = nmf_users(by_item, q, p, mean_factors(by_item, q), reg, shrinkage)
    return p, q


class CoClusters:
    """The means that go with the users' clusters `g` and the items' clusters `h`."""

    def __init__(self, ratings, g, h, shrinkage):
        self.ratings, self.g, self.h, self.shrinkage = ratings, g, h, shrinkage
        self.mu = mean(ratings.values())

    def own(self, axis, name):
        """A user's (axis 0) or an item's (axis 1) mean, and how far it is trusted."""
        values = [r for pair, r in self.ratings.items() if pair[axis] == name]
        trust = len(values) / (len(values) + self.shrinkage) if values else 0
        return self.mu + trust * (mean(values or [0]) - self.mu), trust

    def effect(self, g, h):
        pairs = self.ratings
        a_gh = [r for (u, i), r in pairs.items() if (self.g[u], self.h[i]) == (g, h)]
        a_g = [self.own(0, u)[0] for u, _ in pairs if self.g[u] == g]
        a_h = [self.own(1, i)[0] for _, i in pairs if self.h[i] == h]
        a_gh, a_g, a_h = (mean(values or [self.mu]) for values in (a_gh, a_g, a_h))
        return a_gh - a_g - a_h + self.mu

    def predict(self, user, item):
        (user_mean, t_u), (item_mean, t_i) = self.own(0, user), self.own(1, item)
        effect = t_u * t_i and t_u * t_i * self.effect(self.g[user], self.h[item])
        return user_mean + item_mean - self.mu + effect

    def next_epoch(self, n_user_clusters, n_item_clusters):
        effects = np.array(
            [[self.effect(g, h) for h in range(n_item_clusters)] for g in range(n_user_clusters)]
        )
        left = {
            (u, i): r - (self.own(0, u)[0] + self.own(1, i)[0] - self.mu)
            for (u, i), r in self.ratings.items()
        }
        g = {user: best_cluster(user, left, effects, self.h) for user in self.g}
        h = {item: best_cluster(item, mirrored(left), effects.T, g) for item in self.h}
        return CoClusters(self.ratings, g, h, self.shrinkage)


def best_cluster(user, left, effects, h):
    own = [(d, h[i]) for (u, i), d in left.items() if u == user]
    return np.argmin([sum((d - row[cluster]) ** 2 for d, cluster in own) for row in effects])
