"""Products and cosines between users or items that are described by vectors."""

import numpy as np

from cfnumba.arrays import Codes, Floats
from cfnumba.data.feedback import Pairs
from cfnumba.jit.products import dot_all, dot_pairs


def paired_dots(user_vectors: Floats, item_vectors: Floats, pairs: Pairs) -> Floats:
    """0 for a pair with an unknown user or item."""
    dots = np.empty(len(pairs.users), dtype=np.float32)
    dot_pairs(user_vectors, pairs.users, item_vectors, pairs.items, dots)
    return dots


def all_dots(left: Floats, left_offsets: Floats, right: Floats, right_offsets: Floats) -> Floats:
    dots = np.empty((len(left), len(right)), dtype=np.float32)
    dot_all(left, left_offsets, right, right_offsets, dots)
    return dots


def cosines(vectors: Floats, codes: Codes) -> Floats:
    """Some of the vectors against all. A vector of zeros is nobody's neighbour."""
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    no_neighbor = np.where(norms > 0, np.float32(0), np.float32(-np.inf))
    norms[norms == 0] = 1
    queries = vectors[codes] / norms[codes, np.newaxis]
    return all_dots(queries, no_neighbor[codes], vectors, no_neighbor) / norms
