"""Which models `Recommender` tries, and how large. The clock has no say, so every fit repeats."""

from typing import NamedTuple

from cfnumba.data.feedback import Feedback
from cfnumba.errors import notify
from cfnumba.memory import available_bytes
from cfnumba.models.lists.base import ListModel
from cfnumba.models.lists.ease import EASE, bytes_needed
from cfnumba.models.lists.graph_filter import GraphFilter
from cfnumba.models.lists.implicit_als import ImplicitALS
from cfnumba.models.lists.rp3beta import RP3beta
from cfnumba.models.lists.slim import SLIM

_LARGE = 3_000_000
"""Beyond this many rows, fewer settings are searched and the slower models are left out."""
_QUICK_INVERSION = 2e11
"""Operations, which take a few seconds."""
_MOST_EASE_BYTES = 2e9


class Dial(NamedTuple):
    """A setting to try higher and lower values of, each step a `factor` from the last."""

    name: str
    factor: float
    highest: float = 1e9
    needs_fit: bool = True


class Candidate(NamedTuple):
    model: ListModel
    dials: tuple[Dial, ...] = ()


def candidates_for(
    feedback: Feedback, half_life: float | None, seed: int | None
) -> list[Candidate]:
    """One model of each kind: weights between items, factors, and paths through the graph."""
    n_users, n_items, n_rows = feedback.n_users, feedback.n_items, len(feedback)
    is_large, lesser = n_rows > _LARGE, min(n_users, n_items)
    reg = () if is_large else (Dial("reg", 2.0),)
    if _can_afford_ease(feedback):
        weights = Candidate(EASE(half_life=half_life), reg if lesser**3 <= _QUICK_INVERSION else ())
    elif is_large:
        weights = Candidate(RP3beta(half_life=half_life), (Dial("beta", 1.5, highest=1.0),))
    else:
        weights = Candidate(SLIM(half_life=half_life), reg)

    # As many factors as the rows can support, and as a few seconds and 100 MB allow.
    n_factors = min(n_rows**0.5 / 3, lesser / 16, (5e9 / (n_users + n_items)) ** 0.5, 256)
    als = ImplicitALS(
        n_factors=_in_sixteens(max(n_factors, 64)),
        n_epochs=6,
        half_life=half_life,
        random_state=seed,
    )
    if is_large:
        return [weights, Candidate(als)]
    n_factors = min(n_rows**0.5 / 1.7, lesser / 16, 2.5e7 / n_items, 512)
    graph = GraphFilter(n_factors=_in_sixteens(n_factors), half_life=half_life)
    shape = Dial("beta", 1.5, highest=1.0, needs_fit=False), Dial("flatness", 2.0, needs_fit=False)
    return [weights, Candidate(als, reg), Candidate(graph, shape)]


def _can_afford_ease(feedback: Feedback) -> bool:
    """Its time and memory must be small, or else in proportion to the data."""
    n_users, n_items, n_rows = feedback.n_users, feedback.n_items, len(feedback)
    n_bytes = bytes_needed(n_users, n_items)
    if min(n_users, n_items) ** 3 > max(_QUICK_INVERSION, 4e5 * n_rows):
        return False
    if n_bytes > min(max(3e8, 200 * n_rows), _MOST_EASE_BYTES):
        return False
    if 3 * n_bytes > available_bytes():
        notify("Memory is short, so Recommender leaves out EASE. With more, lists may be better.")
        return False
    return True


def _in_sixteens(count: float) -> int:
    return int(count) // 16 * 16
