"""Checking each term's rule against a numerical gradient of its score, in plain Python."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from cfnumba.arrays import Doubles
from cfnumba.models.koren.driver.batch import ScoringBatch
from cfnumba.models.koren.driver.interface import ItemSum, Term, UserVector
from cfnumba.models.koren.driver.scoring import fitted_terms

_N_ROWS = 8
_STEP = 0.01
_NUDGE = 1e-5


def rule_faults(model: Any) -> list[str]:
    """What is wrong with the rules of a fitted model's terms. It tries them on random weights."""
    rng, feedback = np.random.default_rng(0), model.feedback_
    rated = np.flatnonzero(~np.isnan(feedback.values))
    batch = ScoringBatch(model, feedback.pairs().select(rng.choice(rated, _N_ROWS)))
    faults = []
    for term in fitted_terms([term for term in model.terms() if term.trained], batch):
        term.γ = _STEP
        for name in term.declared_weights():
            setattr(term, name, rng.normal(0, 0.5, getattr(term, name).shape))
        for row in range(_N_ROWS):
            faults += _faults_at(term, *batch.indices(row), rng)
    return list(dict.fromkeys(faults))


def _faults_at(term: Any, u: int, i: int, row: int, rng: np.random.Generator) -> list[str]:
    score, update = _score_and_update(term, u, i, row, rng)
    names, title = list(term.declared_weights()), type(term).__name__

    def updated(e: float) -> Any:
        moved = copy.copy(term)
        vars(moved).update({name: getattr(term, name).copy() for name in names})
        update(moved, e)
        return moved

    faults, pushed, unpushed = [], updated(1.0), updated(0.0)
    for name in names:
        before, declared = getattr(term, name), term.declared_weights()[name]
        # With e = 0 only the regularisation acts, so the difference is γ ∂score/∂θ.
        found = (getattr(pushed, name) - getattr(unpushed, name)) / _STEP
        decay = getattr(unpushed, name) - before
        own = {"users": u, "items": i}.get(declared.axes[0])
        if own is not None and np.delete(getattr(pushed, name) != before, own, axis=0).any():
            faults.append(f"{title} writes to {name} of another user or item than the rating's.")
        elif not np.allclose(found, _gradient(lambda: score(term), before, own), 0.02, 0.02):
            faults.append(f"{title} doesn't move {name} by γ e times the gradient of its score.")
        elif (decay * before > 0).any():
            faults.append(f"{title}'s regularisation moves {name} away from zero.")
    return faults


def _score_and_update(
    term: Any, u: int, i: int, row: int, rng: np.random.Generator
) -> tuple[Callable[[Any], float], Callable[[Any, float], None]]:
    if isinstance(term, Term):
        return lambda t: t.score(u, i, row), lambda t, e: t.update(u, i, row, e)
    owner = u if isinstance(term, UserVector) else i
    other = rng.normal(size=len(term.vector(owner, row)))
    if not isinstance(term, ItemSum):
        return lambda t: t.vector(owner, row) @ other, lambda t, e: t.update(owner, row, e, other)
    name, weight = term.summed(), rng.normal()

    def apply_rule(t: Any, e: float) -> None:
        getattr(t, name)[i] = t.rule(getattr(t, name)[i], weight, e, other)

    return lambda t: weight * getattr(t, name)[i] @ other, apply_rule


def _gradient(score: Callable[[], float], weights: Doubles, only_row: int | None) -> Doubles:
    gradient = np.zeros_like(weights)
    for place in np.ndindex(weights.shape):
        if only_row in (None, place[0]):
            value, weights[place] = weights[place], weights[place] + _NUDGE
            above, weights[place] = score(), value - _NUDGE
            gradient[place], weights[place] = (above - score()) / (2 * _NUDGE), value
    return gradient
