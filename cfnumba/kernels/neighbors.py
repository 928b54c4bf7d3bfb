"""Choosing neighbours from rows of similarities, and averaging over them."""

from typing import NamedTuple

import numpy as np
from numba import prange

from cfnumba.arrays import Codes, Floats
from cfnumba.kernels.runtime import helper, kernel
from cfnumba.kernels.selection import offer, sort_best_first
from cfnumba.kernels.similarity import Rule, Workspace, compare, forget
from cfnumba.kernels.sparse import Offsets, Rows


class Lists(NamedTuple):
    """List r is `starts[r]:starts[r + 1]`. A kernel leaves the places it can't fill at weight 0."""

    starts: Offsets
    codes: Codes
    weights: Floats
    values: Floats


@helper
def _keep_best(codes: Codes, weights: Floats, kept: Codes, kept_weights: Floats) -> None:
    for place in range(len(kept)):
        kept[place], kept_weights[place] = -1, -np.inf
    for code in codes:
        offer(kept_weights, kept, weights[code], np.int32(code))
    sort_best_first(kept_weights, kept)


@helper
def _list_share(
    vectors: Rows,
    candidates: Rows,
    rule: Rule,
    asked: Codes,
    jobs: Offsets,
    space: Workspace,
    thread: int,
    out: Lists,
) -> None:
    for job in jobs[thread :: len(space.met)]:
        neighbors = space.met[
            thread, : compare(vectors, candidates, rule, asked[job], space, thread)
        ]
        start = out.starts[job]
        stop = min(out.starts[job + 1], start + len(neighbors))
        _keep_best(neighbors, space.weights[thread], out.codes[start:stop], out.weights[start:stop])
        for place in range(start, stop):
            out.values[place] = space.means[thread, out.codes[place]]
        forget(space, thread, neighbors)


@kernel
def list_neighbors(
    vectors: Rows,
    candidates: Rows,
    rule: Rule,
    asked: Codes,
    jobs: Offsets,
    space: Workspace,
    out: Lists,
) -> None:
    """Fill list j with the best neighbours of `asked[j]`, best first, for each j of `jobs`."""
    for thread in prange(len(space.met)):
        _list_share(vectors, candidates, rule, asked, jobs, space, np.int64(thread), out)
