"""A fitted model's scores and explanations, from the very terms that trained it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import int64, prange, uint64

from cfnumba.arrays import UNKNOWN, Codes, Floats
from cfnumba.data.feedback import Pairs
from cfnumba.jit.atomics import Reference, dereference, reference_to
from cfnumba.jit.compiling import helper, kernel
from cfnumba.jit.sparse import Indices
from cfnumba.jit.threads import thread_count
from cfnumba.models.core.model import Contribution
from cfnumba.models.koren.driver.batch import ScoringBatch
from cfnumba.models.koren.driver.formula import Formula, bind, declared_weights
from cfnumba.models.koren.driver.interface import AnyTerm, ItemSum, ItemVector, Term, UserVector
from cfnumba.models.koren.driver.running_sums import summands
from cfnumba.progress import batches

_PAIRS_PER_CALL = 1 << 21


def fitted_terms(terms: Sequence[AnyTerm], batch: ScoringBatch) -> list[Any]:
    """Terms with the model's weights for a batch, back in the units of training."""
    model, names = batch.model, declared_weights(terms)
    arrays = {
        name: batch._in_slots(getattr(model, name), each.axes, model.stretch_**each.power)
        for name, each in declared_weights(model.terms()).items()
        if name in names
    }
    return bind(terms, batch, arrays)


def score_pairs(model: Any, pairs: Pairs) -> Floats:
    """The sum of the model's terms for each pair, in the ratings' units."""
    terms, scores = model.terms(), np.empty(len(pairs.users), dtype=np.float32)
    in_turn = any(term.users_in_turn for term in terms)
    order = np.argsort(pairs.users, kind="stable") if in_turn else None
    for part in batches("Predicting", len(scores), _PAIRS_PER_CALL):
        rows = part if order is None else order[part]
        batch = ScoringBatch(model, pairs.select(rows))
        formula = Formula.of(fitted_terms(terms, batch), batch)
        found = np.empty(len(batch.u), dtype=np.float32)
        _score_rows(formula.compiled(), batch.u, batch.i, thread_count(), found)
        scores[rows] = found / np.float32(model.stretch_)
    return scores


@helper
def _score_share(shared: Reference, first: int, end: int, worker: int) -> None:
    formula, users, items, scores = dereference(shared)
    for row in range(uint64(first), uint64(end)):
        u, i = users[row], items[row]
        numbers = formula.numbers_for(u, i, row, worker)
        scores[row] = numbers.score(u, i, row) + formula.product(u, i, row)


@kernel
def _score_rows(formula: Formula, u: Indices, i: Indices, n_workers: int, scores: Floats) -> None:
    shared, n_rows = reference_to((formula, u, i, scores)), len(scores)
    for worker in prange(n_workers):
        first, end = worker * n_rows // n_workers, (worker + 1) * n_rows // n_workers
        _score_share(shared, int64(first), int64(end), int64(worker))


def one_sided(side: str, codes: Codes) -> Pairs:
    """Pairs of these users with an unknown item, or of these items with an unknown user."""
    nobody = np.full_like(codes, UNKNOWN)
    return Pairs(codes, nobody) if side == "user" else Pairs(nobody, codes)


def offsets_of(model: Any, side: str, codes: Codes) -> Floats:
    """What some users or items add to all of their scores, if the model's terms are separable."""
    batch, rows = ScoringBatch(model, one_sided(side, codes)), np.arange(len(codes))
    terms = fitted_terms([term for term in model.terms() if isinstance(term, Term)], batch)
    offsets = sum((term.score(batch.u, batch.i, rows) for term in terms), np.zeros(len(codes)))
    return (offsets / model.stretch_).astype(np.float32)


def vectors_of(model: Any, side: str, codes: Codes) -> Floats:
    """Some users' or items' whole vectors, in units whose products are ratings."""
    batch, kind = ScoringBatch(model, one_sided(side, codes)), _SIDES[side]
    owners, rows = batch.u if side == "user" else batch.i, np.arange(len(codes))
    vectors = np.zeros((len(codes), model.n_factors), dtype=np.float32)
    for term in fitted_terms([term for term in model.terms() if isinstance(term, kind)], batch):
        if term.separable:
            found = term.vector(owners, rows[:, np.newaxis])
        else:
            found = np.array(list(map(term.vector, owners, rows)))
        vectors += found[:, : model.n_factors]
    return vectors * np.float32(model.stretch_**-0.5)


_SIDES = {"user": UserVector, "item": ItemVector}


def explain(model: Any, user: int, item: int) -> list[Contribution]:
    """The named parts of what `score_pairs` gives, worked out in plain Python."""
    batch = ScoringBatch(model, Pairs.one(user, item))
    terms = fitted_terms(model.terms(), batch)
    u, i, row = batch.indices(0)
    q_i = sum(term.vector(i, row) for term in terms if isinstance(term, ItemVector))
    parts: list[Contribution] = []
    for term in terms:
        if isinstance(term, Term):
            parts += term.explain(u, i, row)
        elif isinstance(term, ItemSum) and np.any(q_i):
            sources, vectors = summands(term, model, user)
            shares = vectors @ np.asarray(q_i)[: vectors.shape[1]]
            parts += map(Contribution, [term.label] * len(shares), shares, sources.tolist())
        elif isinstance(term, UserVector) and np.any(q_i) and np.any(term.vector(u, row)):
            parts.append(Contribution(term.label, term.vector(u, row) @ q_i))
    return [part._replace(contribution=part.contribution / model.stretch_) for part in parts]
