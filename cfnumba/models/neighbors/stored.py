"""Each item's m nearest items, which ranking works from."""

from typing import Literal

import numpy as np

from cfnumba.arrays import Codes, Floats
from cfnumba.data.feedback import Feedback
from cfnumba.jit.sorting import group_by
from cfnumba.jit.sparse import Rows
from cfnumba.models.core.parameters import Count
from cfnumba.models.neighbors.neighbor_kernels import Lists
from cfnumba.models.neighbors.search import Search

Stored = Count | Literal["auto"] | None

_AUTO_PLACES = 1 << 25
_AUTO_LEAST = 100


def stored_lists(search: Search, m: Stored) -> Lists:
    """Lists of `m`, best first. "auto" is all, or else as many as keep to 2²⁵ in total."""
    if m == "auto":
        m = search.n_candidates
        while m > _AUTO_LEAST and search.most_neighbors(m).sum() > _AUTO_PLACES:
            m = max(m * 7 // 8, _AUTO_LEAST)
    return search.all_lists(m, "Use a smaller m.", best_first=True)


def rated_by(feedback: Feedback, values: Floats, users: Codes) -> Rows:
    """A row for each item, holding the `values` that it has from `users`, by their places there."""
    places, entries = feedback.entries_of(users)
    starts, order = group_by(feedback.item_codes[entries].view(np.int32), feedback.n_items)
    return Rows(starts, places[order].astype(np.uint32), values[entries[order]])
