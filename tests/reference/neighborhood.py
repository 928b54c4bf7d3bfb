"""The neighbourhood formulas, literally, in float64.

Data is a dict from (user, item) to a rating, or to None for feedback with no value. A centre is a
function of (user, item).
"""

from itertools import combinations
from math import sqrt
from statistics import fmean

import numpy as np
from scipy.optimize import nnls


def flipped(data):
    return {(item, user): rating for (user, item), rating in data.items()}


def rated(data):
    return {pair: rating for pair, rating in data.items() if rating is not None}


def ratings_of_item(data, item):
    return {u: rating for (u, i), rating in rated(data).items() if i == item}


def ratings_of_user(data, user):
    return {i: rating for (u, i), rating in rated(data).items() if u == user}


def _cosine(first, second, common):
    norms = sqrt(sum(x * x for x in first.values()) * sum(x * x for x in second.values()))
    dot = sum(first[c] * second[c] for c in common)
    return dot / norms if abs(dot) > 1e-12 * norms > 0 else 0.0


def similarity(data, a, b, measure, shrinkage=0.0, min_support=1, baseline=None):
    """Between the items a and b. For users, flip the data and the baseline."""
    if measure == "jaccard" or not rated(data):
        data = dict.fromkeys(data, 1.0)
    first, second = ratings_of_item(data, a), ratings_of_item(data, b)
    common = first.keys() & second.keys()
    n = len(common)
    if n == 0 or n < min_support:
        return 0.0

    def less(center, over=None):
        return [
            {user: r - center(user, item) for user, r in own.items() if user in (over or own)}
            for item, own in ((a, first), (b, second))
        ]

    def item_mean(user, item):
        return fmean(ratings_of_item(data, item).values())

    def user_mean(user, item):
        return fmean(ratings_of_user(data, user).values())

    squared_distance = sum((first[c] - second[c]) ** 2 for c in common)
    value = {
        "cosine": lambda: _cosine(first, second, common),
        "centered_cosine": lambda: _cosine(*less(item_mean), common),
        "adjusted_cosine": lambda: _cosine(*less(user_mean, common), common),
        "pearson": lambda: _cosine(*less(item_mean, common), common),
        "pearson_baseline": lambda: _cosine(*less(baseline, common), common),
        "euclidean": lambda: 1 / (1 + sqrt(squared_distance)),
        "msd": lambda: 1 / (1 + squared_distance / n),
        "jaccard": lambda: n / len(first.keys() | second.keys()),
    }[measure]()
    return value * n / (n + shrinkage)


def nearest(item, among, similar, k, floor=0.0):
    """Up to k of `among` by `similar(item, other)`, best first. Ties go to the lower id."""
    others = [other for other in among if other != item and similar(item, other) > floor]
    return sorted(others, key=lambda other: (-round(similar(item, other), 10), other))[:k]


def item_knn(data, user, item, similar, k, center, fallback=None, floor=0.0, damping=0.0):
    """`center=None` is the plain weighted mean, with `fallback` when there is no neighbour."""
    own = ratings_of_user(data, user)
    weights = {j: similar(item, j) for j in nearest(item, own, similar, k, floor)}
    if not weights:
        return (center or fallback)(user, item)
    total = damping + sum(weights.values())
    if center is None:
        return (
            damping * fallback(user, item) + sum(s * own[j] for j, s in weights.items())
        ) / total
    excess = sum(s * (own[j] - center(user, j)) for j, s in weights.items())
    return center(user, item) + excess / total


def _liking(data, user, item, min_rating):
    if (user, item) not in data:
        return 0.0
    if data[user, item] is None:
        return 1.0
    return data[user, item] if min_rating is None or data[user, item] >= min_rating else 0.0


def item_sum(data, user, item, similar, k, min_rating=None):
    items = {i for _, i in data}
    sources = [h for h in items if item in nearest(h, items, similar, k)]
    return sum(similar(h, item) * _liking(data, user, h, min_rating) for h in sources)


def user_sum(data, user, item, similar, k, min_rating=None):
    neighbors = nearest(user, {u for u, _ in data}, similar, k)
    return sum(similar(user, v) * _liking(data, v, item, min_rating) for v in neighbors)


def slope_one(data, user, item, fallback, weighted=True, min_support=1, damping=0.0):
    target, total, weight = ratings_of_item(data, item), 0.0, 0.0
    for other, rating in ratings_of_user(data, user).items():
        source = ratings_of_item(data, other)
        differences = [target[v] - source[v] for v in target.keys() & source.keys()]
        if other != item and len(differences) >= max(min_support, 1):
            count = len(differences) if weighted else 1
            total += count * (fmean(differences) + rating)
            weight += count
    prior = fallback(user, item)
    return (total + damping * prior) / (weight + damping) if weight else prior


def shrunk_products(data, center, beta):
    """Â, as a function of two items."""
    residuals = {pair: rating - center(*pair) for pair, rating in rated(data).items()}
    columns = {i: ratings_of_item(residuals, i) for _, i in residuals}

    def products(j, k):
        return [columns[j][v] * columns[k][v] for v in columns[j].keys() & columns[k].keys()]

    diagonal = fmean(fmean(products(j, j)) for j in columns)
    elsewhere = fmean(
        [fmean(p) for pair in combinations(columns, 2) if (p := products(*pair))] or [0]
    )

    def entry(j, k):
        typical, terms = diagonal if j == k else elsewhere, products(j, k)
        return (sum(terms) + beta * typical) / (len(terms) + beta) if terms else typical

    return entry


def interpolation_weights(matrix, target):
    """The θ ≥ 0 that minimises θᵀAθ − 2bᵀθ, with A's diagonal raised until A is definite."""
    if np.trace(matrix) == 0:
        return np.zeros(len(target))
    identity, ridge = np.eye(len(target)), 0.0
    while np.linalg.eigvalsh(matrix + ridge * identity)[0] <= 0:
        ridge = max(2 * ridge, np.trace(matrix) / len(target) / 64)
    root = np.linalg.cholesky(matrix + ridge * identity)
    return nnls(root.T, np.linalg.solve(root, target))[0]


def joint_knn(data, user, item, similar, k, center, entry):
    own = ratings_of_user(data, user)
    neighbors = nearest(item, own, similar, k)
    if not neighbors:
        return center(user, item)
    matrix = np.array([[entry(j, other) for other in neighbors] for j in neighbors])
    weights = interpolation_weights(matrix, np.array([entry(item, j) for j in neighbors]))
    return center(user, item) + weights @ [own[j] - center(user, j) for j in neighbors]
