"""The list models as their papers write them, on a dense X in float64."""

import itertools

import numpy as np
from scipy.optimize import nnls


def _weigh_users(X, user_damping):
    d = X.sum(axis=1, keepdims=True)
    return X * (d / d.mean()) ** (-user_damping / 2)


def ease(X, reg, reg_growth, user_damping, popularity_damping):
    n, weighed = X.sum(axis=0), _weigh_users(X, user_damping)
    P = np.linalg.inv(weighed.T @ weighed + np.diag(reg * (n / n.mean()) ** reg_growth))
    B = -P / np.diag(P)
    np.fill_diagonal(B, 0)
    return B * np.outer(n, 1 / n) ** popularity_damping


def slim(X, k, reg, reg_l1, user_damping):
    """Each column exactly: with G + λ₂I = LLᵀ, it is non-negative least squares on Lᵀ."""
    X = _weigh_users(X, user_damping)
    G, W = X.T @ X, np.zeros((X.shape[1], X.shape[1]))
    for j in range(len(G)):
        by_cosine = np.argsort(-G[j] / np.sqrt(np.diag(G)), kind="stable")
        near = [i for i in by_cosine if i != j][:k]
        L = np.linalg.cholesky(G[np.ix_(near, near)] + reg * np.eye(len(near)))
        W[near, j] = nnls(L.T, np.linalg.solve(L, G[near, j] - reg_l1))[0]
    return W


def rp3beta(X, k, alpha, beta):
    n, d = X.sum(axis=0), X.sum(axis=1, keepdims=True)
    W = ((X / n) ** alpha).T @ (X / d) ** alpha / n**beta
    np.fill_diagonal(W, 0)
    for row in W:
        row[np.argsort(-row, kind="stable")[k:]] = 0
    return W


def graph(X):
    normalized = X / np.sqrt(np.outer(X.sum(axis=1), X.sum(axis=0)))
    return normalized.T @ normalized


def graph_filter(X, flatness, order, n_factors, alpha, beta):
    s, U = np.linalg.eigh(graph(X))
    nodes = np.cos(np.pi * (np.arange(order + 1) + 0.5) / (order + 1))
    f = np.polyfit(nodes, 0.5 - 0.5 * np.sign(nodes) * abs(nodes) ** flatness, order)
    V, n = U[:, ::-1][:, :n_factors], X.sum(axis=0)
    middle = U @ np.diag(np.polyval(f, 1 - 2 * s)) @ U.T + alpha * V @ V.T
    return np.diag(n**-beta) @ middle @ np.diag(n**beta)


def als_side(X, Q, reg, alpha):
    """Equation 4 of Hu, Koren & Volinsky, for each row of X."""
    rows = []
    for x in X:
        C, liked = np.diag(1 + alpha * x), np.minimum(4 * x, 1)
        rows.append(np.linalg.solve(Q.T @ C @ Q + reg * np.eye(Q.shape[1]), Q.T @ C @ liked))
    return np.array(rows)


def transitions(sequences, n_items, window, backward, source_damping, target_damping, recency, k):
    """H and W, from each user's baskets of (item, x), as means over every order of the baskets."""
    F, H = np.zeros((n_items, n_items)), np.zeros((len(sequences), n_items))
    n = np.zeros(n_items)
    for user, baskets in enumerate(sequences):
        orders = list(itertools.product(*map(itertools.permutations, baskets)))
        for order in orders:
            rows = [row for basket in order for row in basket]
            for place, (i, x) in enumerate(rows):
                n[i] += x / len(orders)
                H[user, i] += x * (len(rows) - place) ** -recency / len(orders)
                for g, (j, y) in enumerate(rows[place + 1 :], 1):
                    F[i, j] += (g <= 4 * window) * x * y * np.exp(-(g - 1) / window) / len(orders)
    W = np.diag(n**-source_damping) @ (F + backward * F.T) @ np.diag(n**-target_damping)
    np.fill_diagonal(W, 0)
    for row in W:
        row[np.argsort(-row, kind="stable")[k:]] = 0
    return H, W
