"""The best n of many scores, by a small heap. Ties go to the lower index."""

from numba import int32, prange

from cfnumba.arrays import Codes, Flags, Floats
from cfnumba.jit.compiling import helper, inlined, kernel


@inlined
def _worse(score: float, index: int, other_score: float, other_index: int) -> bool:
    return score < other_score or (score == other_score and index > other_index)


@helper
def _sink(scores: Floats, indices: Codes, size: int, score: float, index: int) -> None:
    """Put an entry in place of the root of a heap that has its worst entry on top."""
    parent = 0
    while 2 * parent + 1 < size:
        child, right = 2 * parent + 1, 2 * parent + 2
        if right < size and _worse(scores[right], indices[right], scores[child], indices[child]):
            child = right
        if not _worse(scores[child], indices[child], score, index):
            break
        scores[parent], indices[parent] = scores[child], indices[child]
        parent = child
    scores[parent], indices[parent] = score, index


@inlined
def offer(scores: Floats, indices: Codes, score: float, index: int) -> None:
    """Keep an entry if it is among the best so far. Start from scores of −inf and indices of −1."""
    if _worse(scores[0], indices[0], score, index):
        _sink(scores, indices, len(scores), score, index)


@helper
def sort_best_first(scores: Floats, indices: Codes) -> None:
    """Turn the heap that `offer` kept into a list. Unfilled places come last."""
    for last in range(len(scores) - 1, 0, -1):
        score, index = scores[last], indices[last]
        scores[last], indices[last] = scores[0], indices[0]
        _sink(scores, indices, last, score, index)


@kernel
def select_best(scores: Floats, eligible: Flags, best_scores: Floats, best: Codes) -> None:
    """For each row of `scores`, its best eligible columns. A score of −inf is never chosen."""
    for row in prange(len(scores)):
        kept_scores, kept = best_scores[row], best[row]
        for column in range(len(eligible)):
            if scores[row, column] > kept_scores[0] and eligible[column]:
                offer(kept_scores, kept, scores[row, column], int32(column))
        sort_best_first(kept_scores, kept)
