"""Training w and c together: side by side in memory, and a register of matches at a time."""

from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from cfnumba.arrays import Floats
from cfnumba.jit.packing import if_below, lane_numbers, look_up_pairs, put_pairs, run_of
from cfnumba.jit.simd import LANES, aligned_zeros, load, next_column, padded, splat, store, total
from cfnumba.jit.structs import PerWorker
from cfnumba.models.koren.driver.batch import TrainingBatch
from cfnumba.models.koren.driver.interface import Term
from cfnumba.models.koren.driver.match_finder import SPACING, MatchFinder
from cfnumba.models.koren.terms import ImplicitNeighbors, RatedNeighbors


class _InHand(PerWorker):
    """The w and c that a worker's last score read, so that its update need not gather them."""

    w: Floats
    c: Floats


class NeighborLanes(Term):
    """What stands for both terms in training. It runs their own `norm` and `rule`.

    A list's last register reads on into whatever follows, and puts those weights back as they were.
    So it is written first, since some of them may be the list's own.
    """

    _: KW_ONLY
    rated: Any
    implicit: Any
    pairs: Any
    """w_ij and c_ij as one float64 or, in a model with no c, just w_ij."""
    in_hand: _InHand

    def class_name(self) -> str:
        terms = self.rated, self.implicit
        return " + ".join(term.class_name() for term in terms if term.matches is not None)

    def score(self, u: int, i: int, row: int) -> float:
        lists, held = self.rated.matches, self.in_hand
        (R, _), (N, _), first = lists.rated(), lists.known(), lists.first()
        of_w, of_c, place = splat(0), splat(0), lane_numbers()
        n = 0
        while n < len(N):
            lists.fetch_beyond(first + n)
            w, c = look_up_pairs(self.pairs[i], lists.columns, first + n)
            of_w += if_below(place, len(R), run_of(lists.residuals, first + n) * w, 0)
            of_c += if_below(place, len(N), c, 0)
            store(held.w, held.worker, n, w)
            store(held.c, held.worker, n, c)
            n, place = next_column(held.w, n), place + LANES
        return total(self.rated.norm(R) * of_w + self.implicit.norm(N) * of_c)

    def update(self, u: int, i: int, row: int, e: float) -> None:
        lists, held = self.rated.matches, self.in_hand
        (R, _), (N, _), first = lists.rated(), lists.known(), lists.first()
        norm_R, norm_N, n = self.rated.norm(R), self.implicit.norm(N), (len(N) - 1) & -LANES
        place, (later_i, later_first) = lane_numbers() + n, lists.later()
        while n >= 0:
            if later_i >= 0:  # A few at a time, since a whole row's fetches would stall.
                lists.fetch_weights(self.pairs[later_i], later_first + n)
            w, c = load(held.w, held.worker, n), load(held.c, held.worker, n)
            d = run_of(lists.residuals, first + n)
            w = if_below(place, len(R), self.rated.rule(w, norm_R, d, e), w)
            c = if_below(place, len(N), self.implicit.rule(c, norm_N, e), c)
            put_pairs(self.pairs[i], lists.columns, first + n, w, c)
            n, place = next_column(held.w, n, -LANES), place - LANES


def on_lanes(terms: list[Any], weights: dict[str, Floats], batch: TrainingBatch) -> list[Any]:
    """The bound terms, with one in place of those for w and c, whose `weights` become its views."""
    rated, implicit = (_plain(kind, terms) for kind in (RatedNeighbors, ImplicitNeighbors))
    if rated is None:
        return terms
    (n_items, k), joined = rated.w.shape, [(rated, "w"), (implicit, "c")][: 1 + bool(implicit)]
    table = aligned_zeros(n_items, len(joined) * padded(k))
    for half, (term, field) in enumerate(joined):
        view = table[:, half :: len(joined)][:, :k]
        view[:] = getattr(term, field)
        weights[term.declared_weights()[field].name] = vars(term)[field] = view
    both = NeighborLanes(
        0.0,
        rated=rated,
        implicit=implicit or ImplicitNeighbors(0.0),
        pairs=table.view(np.float64) if implicit else table,
        in_hand=_InHand(0, *(aligned_zeros(batch.schedule.n_blocks, k + SPACING) for _ in "wc")),
    )
    if isinstance(batch.found_matches, MatchFinder):
        batch.found_matches.weights = both.pairs
    return [both if term is rated else term for term in terms if term is not implicit]


def _plain(kind: type[Term], terms: list[Any]) -> Any:
    """A term of this kind with its usual `score` and `update`, and weights that no other uses."""
    names = [each.name for term in terms for each in term.declared_weights().values()]
    for term in terms:
        is_usual = isinstance(term, kind) and type(term).score is kind.score
        is_usual = is_usual and type(term).update is kind.update
        if is_usual and all(names.count(w.name) == 1 for w in term.declared_weights().values()):
            return term
    return None
