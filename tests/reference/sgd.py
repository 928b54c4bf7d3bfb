"""Koren's formula and its update rules: one rating at a time, literally, in float64."""

import copy
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np


@dataclass
class Koren:
    """A term that is None is off. Users and items are numbers from 0."""

    mean: float
    user_biases: np.ndarray
    item_biases: np.ndarray
    residuals: list  # For each user, {j: d_uj} over R(u).
    known: list  # For each user, N(u).
    q: np.ndarray | None = None
    p: np.ndarray | None = None
    x: np.ndarray | None = None
    y: np.ndarray | None = None
    neighbors: list | None = None  # For each item, S^k(i).
    use_c: bool = True
    normalize: bool = True
    exponent: float = -0.5  # Of |N(u)|.
    w: dict = field(default_factory=lambda: defaultdict(float))
    c: dict = field(default_factory=lambda: defaultdict(float))
    time: "Time | None" = None
    private: dict | None = None  # Within a wave, each user's own copy of x and y.

    def start_wave(self, users):
        self.before_wave = {name: getattr(self, name) for name in "xy"}
        self.private = {u: copy.deepcopy(self.before_wave) for u in users}
        self.kept = dict.fromkeys(users, 1.0)  # How much of an x_j or y_j has survived so far.

    def end_wave(self, pairs):
        """One pair after another, each v_j decays as the user's copy did, and gains what it did."""
        for name, before in self.before_wave.items():
            if before is not None:
                merged = before.copy()
                for u, j in pairs:
                    if name == "y" or j in self.residuals[u]:
                        own = self.private[u][name][j]
                        merged[j] = own + self.kept[u] * (merged[j] - before[j])
                setattr(self, name, merged)
        self.private = None

    def z(self, u, leave_out=None):
        z = np.zeros(self.q.shape[1])
        if self.x is not None:
            for j, d in self.residuals[u].items():
                if j != leave_out:
                    z += len(self.residuals[u]) ** -0.5 * d * self.x[j]
        if self.y is not None:
            for j in self.known[u]:
                z += len(self.known[u]) ** self.exponent * self.y[j]
        return z

    def user_vector(self, u, day, leave_out=None):
        vector = self.z(u, leave_out)
        if self.p is not None:
            vector += self.p[u]
        if self.time is not None:
            vector += self.time.factor_drifts[u] * self.time.deviation(u, day)
        return vector

    def neighbor_sets(self, u, i):
        """R^k and N^k."""
        nearest = self.neighbors[i] if self.neighbors is not None else []
        rated = [j for j in nearest if j in self.residuals[u]]
        return rated, [j for j in nearest if j in self.known[u] and self.use_c]

    def norm(self, members):
        return len(members) ** -0.5 if self.normalize else 1.0

    def predict(self, u, i, day=None, leave_out=None):
        score = self.mean + self.user_biases[u] + self.item_biases[i]
        if self.q is not None:
            score += self.q[i] @ self.user_vector(u, day, leave_out)
        rated, known = self.neighbor_sets(u, i)
        score += sum(self.norm(rated) * self.residuals[u][j] * self.w[i, j] for j in rated)
        score += sum(self.norm(known) * self.c[i, j] for j in known)
        if self.time is not None:
            score += self.time.biases(u, i, day)
        return score

    def learn(self, u, i, rating, day, rates, leave_own_out=False, weight=1):
        """One step, with every right-hand side at its old value. `rates` holds (γ, λ) by name."""

        def step(name, weight, gradient):
            rate, reg = rates[name]
            return weight + rate * (gradient - reg * weight)

        if self.private is not None:
            self.x, self.y = self.private[u]["x"], self.private[u]["y"]
            self.kept[u] *= step("implicit", 1, 0)
        leave_out = i if leave_own_out else None
        error = rating - self.predict(u, i, day, leave_out)
        e = weight * error
        self.user_biases[u] = step("bias", self.user_biases[u], e)
        self.item_biases[i] = step("bias", self.item_biases[i], e)
        if self.q is not None:
            q = self.q[i].copy()
            self.q[i] = step("factor", q, e * self.user_vector(u, day, leave_out))
        if self.p is not None:
            self.p[u] = step("factor", self.p[u], e * q)
        if self.x is not None:
            for j, d in self.residuals[u].items():
                gradient = 0 if j == leave_out else e * len(self.residuals[u]) ** -0.5 * d * q
                self.x[j] = step("implicit", self.x[j], gradient)
        if self.y is not None:
            for j in self.known[u]:
                gradient = e * len(self.known[u]) ** self.exponent * q
                self.y[j] = step("implicit", self.y[j], gradient)
        rated, known = self.neighbor_sets(u, i)
        for j in rated:
            gradient = e * self.norm(rated) * self.residuals[u][j]
            self.w[i, j] = step("neighbor", self.w[i, j], gradient)
        for j in known:
            self.c[i, j] = step("neighbor", self.c[i, j], e * self.norm(known))
        if (time := self.time) is not None:
            deviation, item_bin = time.deviation(u, day), (i, time.bin(day))
            time.day_biases[u, day] = step("day", time.day_biases[u, day], e)
            time.bin_biases[item_bin] = step("bin", time.bin_biases[item_bin], e)
            time.bias_drifts[u] = step("drift", time.bias_drifts[u], e * deviation)
            time.factor_drifts[u] = step("drift", time.factor_drifts[u], e * deviation * q)
        return error


class Time:
    """The terms of timeSVD++."""

    def __init__(self, days_by_user, n_bins, n_factors):
        self.days, self.n_bins = days_by_user, n_bins
        self.first = min(day for days in days_by_user for day in days)
        self.last = max(day for days in days_by_user for day in days)
        self.day_biases, self.bin_biases = defaultdict(float), defaultdict(float)
        self.bias_drifts = np.zeros(len(days_by_user))
        self.factor_drifts = np.zeros((len(days_by_user), n_factors))

    def deviation(self, u, day):
        offset = min(max(day, min(self.days[u])), max(self.days[u])) - np.mean(self.days[u])
        return np.sign(offset) * abs(offset) ** 0.4

    def bin(self, day):
        elapsed = min(max(day, self.first), self.last) - self.first
        return elapsed * self.n_bins // (self.last - self.first + 1)

    def biases(self, u, i, day):
        drift = self.bias_drifts[u] * self.deviation(u, day)
        own_days = [day] if day in self.days[u] else set(self.days[u])
        day_bias = np.mean([self.day_biases[u, each] for each in own_days])
        return day_bias + self.bin_biases[i, self.bin(day)] + drift
