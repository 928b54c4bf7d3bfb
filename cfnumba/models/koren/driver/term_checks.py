"""Finding the mistakes in a user's terms, in plain Python, where they can't crash the process."""

import copy
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numba.core.errors import NumbaError

from cfnumba.arrays import UNKNOWN, Doubles
from cfnumba.data.feedback import Pairs
from cfnumba.errors import ParameterError
from cfnumba.models.koren.driver.batch import ScoringBatch
from cfnumba.models.koren.driver.formula import bind, declared_weights, shape_of, with_settings
from cfnumba.models.koren.driver.interface import ItemSum, Loss, Term, UserVector
from cfnumba.models.koren.driver.scoring import fitted_terms

_N_ROWS = 8
_STEP = 0.01
_NUDGE = 1e-5


def try_out(model: Any) -> None:
    """Run the loss, and each term that isn't ours, once. Compiled code checks no index."""
    if not isinstance(loss := model.loss(), Loss):
        raise ParameterError(f"loss() must give an instance, such as Huber(δ=1), not {loss}.")
    if (loss := with_settings(loss, model)).error(2.0, -2.0) <= loss.error(-2.0, 2.0):
        raise ParameterError(f"{type(loss).__name__}.error has the wrong sign: it is −∂loss/∂r̂.")
    declared = declared_weights(model.terms())
    own = [term for term in model.terms() if not type(term).__module__.startswith("cfnumba.")]
    # In the last row u, i and row all differ, and the largest fits only its own axis.
    several, one = np.array([[UNKNOWN, 0, 0], [0, 0, 0]], dtype=np.int32)
    times = None if model.feedback_.times is None else np.full(3, np.nanmax(model.feedback_.times))
    for pairs in (Pairs(several, one, times), Pairs(one, several, times)) if own else ():
        batch, rng = ScoringBatch(model, pairs), np.random.default_rng(0)
        zeros = {
            name: batch._in_slots(np.zeros(shape_of(declared[name], model), "f4"), each.axes)
            for name, each in declared_weights(own).items()
        }
        for term in bind(own, batch, zeros):
            try:
                score, update = _score_and_update(term, *batch.indices(2), rng)
                float(score(term))
                update(term, 0.0)
            except Exception as error:
                hint = " Check each array's axes." if isinstance(error, IndexError) else ""
                raise ParameterError(
                    f"The term {type(term).__name__} fails. {type(error).__name__}: {error}.{hint}"
                ) from error


@contextmanager
def naming_compile_errors(model: Any) -> Iterator[None]:
    """Numba's message lists every call on the way to the line. This gives the line and why."""
    try:
        yield
    except NumbaError as error:
        parts = re.findall(r"(?:TypingError|Failed in).*\n *(?!Failed|- Res)(\w.*)", str(error))
        place = re.search(r'File "(?!.*numba/)(.*)", line (\d+)', str(error))
        where = f", at line {place[2]} of {place[1]}" if place else ""
        raise ParameterError(
            f"Numba can't compile the terms or the loss of {type(model).__name__}{where}. "
            f"{parts[0][:300] if parts else error}"
        ) from error


def rule_faults(model: Any) -> list[str]:
    """Each rule against a numerical gradient of its term's score, on random weights."""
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
