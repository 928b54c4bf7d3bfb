"""Equation 1 of Koren (2008), a rating at a time."""

from statistics import mean


def baseline(ratings, users, items, reg_user, reg_item, n_epochs):
    """μ, and the biases by id. `ratings` maps (user, item) to a value."""
    mu = mean(ratings.values())
    b_user, b_item = dict.fromkeys(users, 0.0), dict.fromkeys(items, 0.0)
    for _ in range(n_epochs):
        for item in items:
            left = [r - mu - b_user[u] for (u, i), r in ratings.items() if i == item]
            b_item[item] = sum(left) / (reg_item + len(left)) if left else 0.0
        for user in users:
            left = [r - mu - b_item[i] for (u, i), r in ratings.items() if u == user]
            b_user[user] = sum(left) / (reg_user + len(left)) if left else 0.0
    return mu, b_user, b_item
