"""A weight and a code as one integer, so that long lists are cut and sorted without branching.

A higher key is a higher weight or, in a tie, a lower code. For lists of a hundred neighbours this
is several times as fast as a heap, whose comparisons the CPU can't predict.
"""

import numpy as np
from numba import int64, uint32, uint64
from numpy.typing import NDArray

from cfnumba.jit.compiling import helper, inlined

Keys = NDArray[np.int64]

LOWEST_KEY = -(0x7F7FFFFF << 32)
"""Below the key of every finite weight, and above those of −inf."""
STACK = 64
"""The spare places that `sort_keys` needs after the keys."""

_CODE_BITS = 2**32 - 1
_SHORT = 12


@inlined
def _flip_if_negative(bits: int) -> int:
    """Float bits order like integers, except that the negative ones run backwards from −0."""
    return bits if bits >= 0 else -(2**31) - bits


@inlined
def make_key(weight: np.float32, code: int) -> int:
    bits = int64(np.float32(weight).view(np.int32))
    return _flip_if_negative(bits) << 32 | _CODE_BITS - int64(code)


@inlined
def key_weight(key: int) -> np.float32:
    return np.int32(_flip_if_negative(key >> 32)).view(np.float32)


@inlined
def key_code(key: int) -> int:
    return uint32(_CODE_BITS - (key & _CODE_BITS))


@helper
def _partition(keys: Keys, start: int, stop: int, wanted: int) -> int:
    """Move the keys above a pivot before it, and return its place: ideally just past `wanted`."""
    chosen, size = start, stop - start
    for sample in range(max(size // (3 * wanted), 1)):
        # Scattered, so that no natural order of the keys gives a run of bad pivots.
        place = start + ((sample + stop) * 2654435761 & _CODE_BITS) * size // 2**32
        if sample == 0 or keys[place] > keys[chosen]:
            chosen = place
    pivot, keys[chosen] = keys[chosen], keys[stop - 1]
    border = uint64(start)
    for place in range(uint64(start), uint64(stop - 1)):
        key = keys[place]
        keys[place], keys[border] = keys[border], key
        border += uint64(key > pivot)
    keys[stop - 1], keys[border] = keys[border], pivot
    return int64(border)


@helper
def move_best_to_front(keys: Keys, count: int, k: int) -> None:
    """Quickselect: afterwards the first `k` of the first `count` keys are the highest."""
    start, stop = int64(0), count
    while start < k < stop:
        place = _partition(keys, start, stop, k - start)
        start, stop = (place + 1, stop) if place < k else (start, place)


@helper
def sort_keys(keys: Keys, count: int) -> None:
    """Quicksort the first `count` keys, highest first. The places after them are its stack."""
    start, top = int64(0), count
    keys[top] = count
    while start < count:
        stop = keys[top]
        if stop - start > _SHORT and top + 1 < len(keys):
            top += 1
            keys[top] = _partition(keys, start, stop, stop - start)
            continue
        for last in range(uint64(start + 1), uint64(stop)):
            key = keys[last]
            for place in range(uint64(start), last):
                keys[place], key = max(keys[place], key), min(keys[place], key)
            keys[last] = key
        start, top = stop + 1, top - 1
