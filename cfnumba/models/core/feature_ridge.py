"""Ridge regression from features to what a model has learned, at a strength that it picks itself.

It is solved by conjugate gradients, so the work is linear in the features' non-zeros. SciPy's
sparse products and `einsum` use one thread, which keeps the bits the same.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from scipy.sparse import csr_array

from cfnumba.arrays import Doubles, Floats
from cfnumba.data.feature_rows import FeatureRows

_STRENGTHS = 4.0 ** np.arange(7, -3, -1)
_N_FOLDS, _MOST_TARGETS_TRIED, _MOST_STEPS = 5, 8, 100
# How many standard errors the features must gain on held-out rows.
_EVIDENCE = 1.5


class Ridge(NamedTuple):
    """targets ≈ `intercept` + `features.matrix @ coefficients`"""

    coefficients: Floats
    intercept: Floats
    strength: float
    """Infinite if the features told nothing, and then every coefficient is 0."""

    def predict(self, matrix: csr_array) -> Floats:
        return self.intercept + matrix @ self.coefficients


def fit_ridge(features: FeatureRows, targets: NDArray[Any], weights: NDArray[Any]) -> Ridge:
    """Minimise Σ w ‖t − c − aV‖² + λ ‖V‖², where a is a row of `features.matrix`.

    `targets` has a number or a row for each code, and a code of weight 0 is left out. All targets
    share one λ, which is cross-validated, so fit targets of different kinds apart.
    """
    n_features, shape = features.matrix.shape[1], targets.shape[1:]
    used = np.flatnonzero(weights > 0)
    solution, strength = np.zeros((1 + n_features, int(np.prod(shape)))), np.inf
    if len(used) and solution.size:
        w = (weights[used] / weights[used].mean(dtype=np.float64))[:, np.newaxis]
        goals = targets[used].reshape(len(used), -1).astype(np.float64)
        means = (w * goals).mean(axis=0)
        goals -= means
        parts = [csr_array(np.ones((len(used), 1))), features.matrix[used]]
        design = scipy.sparse.hstack(parts, format="csr", dtype=np.float64)
        if (strength := _choose_strength(design, goals, w)) < np.inf:
            solution = _solve(design, goals, w, strength, solution, tolerance=1e-5)
        solution[0] += means
    fitted = solution.astype(np.float32).reshape(1 + n_features, *shape)
    return Ridge(fitted[1:], fitted[0], strength)


def _choose_strength(design: csr_array, goals: Doubles, w: Doubles) -> float:
    """Weaken λ while the held-out error falls. The folds are solved side by side, as columns."""
    rng, n_rows = np.random.default_rng(0), len(goals)
    if n_rows < _N_FOLDS:
        return 1.0
    if goals.shape[1] > _MOST_TARGETS_TRIED:  # Random mixtures keep the sum of squared errors.
        goals = np.einsum("nk,km->nm", goals, rng.normal(size=(len(goals.T), _MOST_TARGETS_TRIED)))
    folds = rng.permutation(n_rows) % _N_FOLDS
    held = folds[:, np.newaxis] == np.arange(_N_FOLDS).repeat(goals.shape[1])
    goals, trained = np.tile(goals, _N_FOLDS), w * ~held
    solution = np.zeros((design.shape[1], goals.shape[1]))
    solution[0] = (trained * goals).sum(axis=0) / trained.sum(axis=0)

    def errors() -> Doubles:
        return (w * held * (goals - design @ solution) ** 2).sum(axis=1)

    plain = least = errors()
    best = np.inf
    for strength in _STRENGTHS:
        solution = _solve(design, goals, trained, strength, solution, tolerance=1e-3)
        if (tried := errors()).sum() < least.sum():
            best, least = float(strength), tried
        elif tried.sum() > 1.01 * least.sum():
            break
    gains = plain - least
    return best if gains.mean() > _EVIDENCE * gains.std() / np.sqrt(n_rows) else np.inf


def _solve(
    design: csr_array, goals: Doubles, w: Doubles, strength: float, start: Doubles, tolerance: float
) -> Doubles:
    """Conjugate gradients for each column, scaled by the diagonal. The intercept is not shrunk."""
    penalty = np.full((design.shape[1], 1), strength)
    penalty[0] = 0
    diagonal = design.power(2).T @ w + penalty

    def times(vectors: Doubles) -> Doubles:
        return design.T @ (w * (design @ vectors)) + penalty * vectors

    def dots(left: Doubles, right: Doubles) -> Doubles:
        return np.einsum("fk,fk->k", left, right) + 1e-300

    pull = design.T @ (w * goals)
    enough = tolerance**2 * dots(pull, pull / diagonal) + 1e-300
    solution, residual = start.copy(), pull - times(start)
    direction = residual / diagonal
    size = dots(residual, direction)
    for _ in range(_MOST_STEPS):
        if (size <= enough).all():
            break
        image = times(direction)
        step = np.where(size > enough, size / dots(direction, image), 0)
        solution += step * direction
        residual -= step * image
        scaled, previous = residual / diagonal, size
        size = dots(residual, scaled)
        direction = scaled + size / previous * direction
    return solution
