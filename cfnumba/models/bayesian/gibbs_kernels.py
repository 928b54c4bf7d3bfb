"""The Gaussian steps of a Gibbs sweep: each row's vector, its prior mean, and time biases.

Rows are users and columns are items, or the other way round. A vector is a bias and then the
factors, padded with at least one zero to whole lanes. Random numbers come from the caller.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, prange, uint32, uint64

from cfnumba.arrays import Floats
from cfnumba.jit.cholesky import add_products, factorize, solve_upper
from cfnumba.jit.compiling import helper, inlined, kernel
from cfnumba.jit.simd import LANES, load, splat, store, total
from cfnumba.jit.sparse import Indices, Offsets, Rows

# Ratings are gathered this many at a time, so that they stay in the fastest cache.
GATHERED = 64


class Draw(NamedTuple):
    """The current draw of the users, or of the items."""

    values: Floats
    weights: Floats
    """A rating's noise has the standard deviation 1 / (its row's weight × its column's)."""


class Prior(NamedTuple):
    means: Floats
    precisions: Floats
    """One for each component, and none for the padding."""


class Gaussians(NamedTuple):
    """A draw is its conditional's mean + `relaxation` × (old − mean) + its spread × `noise`."""

    noise: Floats
    relaxation: float


@kernel
def draw_vectors(
    rows: Rows, own: Draw, other: Draw, prior: Prior, gaussians: Gaussians, parts: Offsets
) -> None:
    """Draw the vector of each row from `parts[0]` to `parts[-1]`, given the columns' vectors."""
    size, width = len(prior.precisions), own.values.shape[1]
    for part in prange(len(parts) - 1):
        design = np.empty((GATHERED, width), dtype=np.float32)
        system = np.empty((width, width), dtype=np.float32)
        solution = np.empty((1, width), dtype=np.float32)
        for row in range(parts[part], parts[part + 1]):
            _start_from_prior(system, prior, row)
            for start in range(rows.starts[row], rows.starts[row + 1], GATHERED):
                stop = min(start + GATHERED, rows.starts[row + 1])
                count = _gather(rows, start, stop, own.weights[row], other, size, design)
                add_products(system, design, count)
            factorize(system, prior.precisions)
            for k in range(size):
                relaxed = (1 - gaussians.relaxation) * system[k, size]
                system[k, size] = relaxed + gaussians.noise[row, k]
            solve_upper(system, size, solution)
            for k in range(0, width, LANES):
                kept = gaussians.relaxation * load(own.values, row, k)
                store(own.values, row, k, kept + load(solution, 0, k))


@helper
def _start_from_prior(system: Floats, prior: Prior, row: int) -> None:
    """The precision matrix, with the right-hand side as one more column."""
    for j in range(len(system)):
        for k in range(0, len(system), LANES):
            store(system, j, k, 0)
    size = len(prior.precisions)
    for k in range(size):
        system[k, k] = prior.precisions[k]
        system[k, size] = prior.precisions[k] * prior.means[row, k]


@helper
def _gather(
    rows: Rows, start: int, stop: int, row_weight: float, other: Draw, size: int, design: Floats
) -> int:
    """Write (1, the column's factors, r − its bias), weighted, for each rating, and count them."""
    count = uint32(0)
    for entry in range(uint64(start), uint64(stop)):
        if not np.isnan(rows.values[entry]):
            column = rows.columns[entry]
            weight = row_weight * other.weights[column]
            for k in range(0, design.shape[1], LANES):
                store(design, count, k, weight * load(other.values, column, k))
            design[count, 0] = weight
            design[count, uint32(size)] = weight * (rows.values[entry] - other.values[column, 0])
            count += uint32(1)
    return int64(count)


@kernel
def find_errors(rows: Rows, own: Floats, other: Floats, errors: Floats, parts: Offsets) -> None:
    """Each entry's r − both biases − the product of the factors; 0 where there is no rating."""
    for part in prange(len(parts) - 1):
        features = np.empty((1, own.shape[1]), dtype=np.float32)
        for row in range(parts[part], parts[part + 1]):
            for k in range(0, own.shape[1], LANES):
                store(features, 0, k, load(own, row, k))
            features[0, 0] = 1
            for entry in range(uint64(rows.starts[row]), uint64(rows.starts[row + 1])):
                products = splat(0)
                for k in range(0, own.shape[1], LANES):
                    products += load(features, 0, k) * load(other, rows.columns[entry], k)
                error = rows.values[entry] - own[row, 0] - total(products)
                errors[entry] = 0 if np.isnan(error) else error


class Sum(NamedTuple):
    """Σ_j a_uj y_j, a part of the prior mean of row u. Each j is a rated item, or a feature."""

    vectors: Floats
    precisions: Floats
    """Those of the prior of y, one for each component."""


@kernel
def draw_sum(
    columns: Rows, term: Sum, residuals: Floats, precisions: Floats, gaussians: Gaussians,
    first: int, last: int,
) -> None:  # fmt: skip
    """Draw each y_j from `first` to `last` in turn, and keep `residuals` up to date.

    `columns` lists a_uj for each j. A residual is a row's vector less its prior mean, and has the
    `precisions`. Components are independent, so each thread takes whole lanes of them: `residuals`
    is lanes × rows × `LANES`.
    """
    starts, rows, inputs = columns
    for lane in prange(len(residuals)):
        own, change = residuals[lane], np.zeros((1, LANES), dtype=np.float32)
        for j in range(first, last):
            entries = range(uint64(starts[j]), uint64(starts[j + 1]))
            gradient, curvature = splat(0), np.float32(0)
            for entry in entries:
                gradient += inputs[entry] * load(own, rows[entry], 0)
                curvature += inputs[entry] * inputs[entry]
            store(change, 0, 0, gradient)
            _draw_lane(term, j, lane * LANES, curvature, precisions, gaussians, change)
            moved = load(change, 0, 0)
            for entry in entries:
                store(own, rows[entry], 0, load(own, rows[entry], 0) - inputs[entry] * moved)


@inlined
def _draw_lane(
    term: Sum,
    j: int,
    start: int,
    curvature: np.float32,
    precisions: Floats,
    gaussians: Gaussians,
    change: Floats,
) -> None:
    """Draw a lane of y_j. `change` brings Σ a × residual, and takes back how far y_j moved."""
    for k in range(start, min(start + LANES, len(precisions))):
        old, gradient = term.vectors[j, k], precisions[k] * change[0, k - start]
        prior, noise = term.precisions[k], gaussians.noise[j, k]
        moved = _change(
            old, prior, gradient, precisions[k] * curvature, gaussians.relaxation, noise
        )
        term.vectors[j, k], change[0, k - start] = old + moved, moved


class Groups(NamedTuple):
    """Biases that ratings share, such as those that one user gave on one day."""

    of_entry: Indices
    biases: Floats


@kernel
def draw_group_biases(
    groups: Groups,
    precision: float,
    gaussians: Gaussians,
    precisions: Floats,
    errors: Floats,
    targets: Floats,
) -> None:
    """Draw biases whose prior has `precision`, from `errors` whose noise has the `precisions`.

    Both `errors` and `targets` have had the old biases taken out, and end with the new ones out.
    """
    gradients, curvatures = np.zeros(len(groups.biases)), np.zeros(len(groups.biases))
    for entry in range(len(errors)):
        gradients[groups.of_entry[entry]] += precisions[entry] * errors[entry]
        curvatures[groups.of_entry[entry]] += precisions[entry]
    moves = np.empty_like(groups.biases)
    for group in range(len(moves)):
        old, noise = groups.biases[group], gaussians.noise[group, 0]
        moves[group] = _change(
            old, precision, gradients[group], curvatures[group], gaussians.relaxation, noise
        )
        groups.biases[group] += moves[group]
    for entry in range(len(errors)):
        errors[entry] -= moves[groups.of_entry[entry]]
        targets[entry] -= moves[groups.of_entry[entry]]


@inlined
def _change(
    old: float, prior: float, gradient: float, curvature: float, relaxation: float, noise: float
) -> float:
    """How far a draw moves one coefficient, given gradient = Σ τ x e and curvature = Σ τ x².

    The sums are over its data, with the noise precision τ, the input x and the error e.
    """
    spread = np.float32(1) / np.sqrt(prior + curvature)
    return spread * ((1 - relaxation) * spread * (gradient - prior * old) + noise)
