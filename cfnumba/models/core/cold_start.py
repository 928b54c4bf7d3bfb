"""Cold start: guessing a user's or an item's weights from its features, where it has few rows.

A *regression* is an array whose first row is an intercept, and which then has a row for each
feature. A model keeps it as learned state, and decides how much its guesses count.

It is a ridge regression at a strength that it picks itself, solved by conjugate gradients, so the
work is linear in the features' non-zeros. SciPy's sparse products and `einsum` use one thread,
which keeps the bits the same.
"""

import math
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from scipy.sparse import csr_array

from cfnumba.arrays import Codes, Doubles, Flags, Floats, Integers
from cfnumba.data.feature_rows import FeatureRows
from cfnumba.jit.compiling import kernel
from cfnumba.models.core.model import FEATURE_TERM, Contribution

_STRENGTHS = 4.0 ** np.arange(7, -3, -1)
_N_FOLDS, _MOST_TARGETS_TRIED, _MOST_STEPS = 5, 8, 100
# How many standard errors the features must gain on held-out rows.
_EVIDENCE = 1.5


def has_features(features: FeatureRows, codes: Codes) -> Flags:
    starts = features.matrix.indptr
    return starts[codes + 1] > starts[codes]


def guesses(regression: Floats, features: FeatureRows, codes: Codes) -> Floats:
    """What their features predict for these users or items. It is 0 for one that has none."""
    matrix, width = features.matrix, math.prod(regression.shape[1:])
    rows = np.ascontiguousarray(regression).reshape(len(regression), width)
    sums = np.zeros((len(codes), width), dtype=np.float32)
    _add_guesses(rows, matrix.indptr, matrix.indices, matrix.data, codes, sums)
    return sums.reshape(len(codes), *regression.shape[1:])


@kernel
def _add_guesses(
    rows: Floats, starts: Integers, columns: Integers, values: Floats, codes: Codes, sums: Floats
) -> None:
    for place, code in enumerate(codes):
        for entry in range(starts[code], starts[code + 1]):
            for f in range(rows.shape[1]):
                sums[place, f] += values[entry] * rows[1 + columns[entry], f]
        if starts[code + 1] > starts[code]:
            for f in range(rows.shape[1]):
                sums[place, f] += rows[0, f]


def feature_terms(
    regression: Floats, features: FeatureRows, code: int, other: Floats | Doubles
) -> list[Contribution]:
    """Each feature's share in the product of a guess with `other`, largest first.

    The intercept's share is left out. `other` has the shape of a row of the regression.
    """
    matrix = features.matrix
    entries = slice(matrix.indptr[code], matrix.indptr[code + 1])
    terms = [
        Contribution(FEATURE_TERM + features.names[column], float(share))
        for column, value in zip(matrix.indices[entries], matrix.data[entries], strict=True)
        if (share := value * np.sum(regression[1 + column] * other))
    ]
    return sorted(terms, key=lambda term: -abs(term.contribution))


def regress(features: FeatureRows, targets: NDArray[Any], weights: NDArray[Any]) -> Floats:
    """The c and V that minimise Σ w ‖t − c − aV‖² + λ ‖V‖², where a is a row of features.

    `targets` has a number or an array for each code, and a code of weight 0 is left out. All share
    one λ, which is cross-validated, so regress targets of different kinds apart. If the features
    tell nothing, V is 0 and c is the mean.
    """
    n_features, shape = features.matrix.shape[1], targets.shape[1:]
    used = np.flatnonzero(weights > 0)
    solution = np.zeros((1 + n_features, math.prod(shape)))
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
    return solution.astype(np.float32).reshape(1 + n_features, *shape)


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
