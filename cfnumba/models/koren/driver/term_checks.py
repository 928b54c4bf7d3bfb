"""Finding the mistakes in a user's terms, in plain Python, where they can't crash the process."""

import inspect
import itertools
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numba.core.errors import NumbaError

from cfnumba.arrays import UNKNOWN, Doubles
from cfnumba.data.feedback import Pairs
from cfnumba.errors import ParameterError
from cfnumba.jit.structs import Vectors
from cfnumba.models.koren.driver.batch import Inputs, PairBatch, TermModel
from cfnumba.models.koren.driver.formula import Formula, bind, declared_weights
from cfnumba.models.koren.driver.interface import (
    AnyTerm,
    ItemSum,
    ItemVector,
    Loss,
    Term,
    UserVector,
)

# What `fit` refuses.


def checked_loss(loss: Any, model: TermModel) -> Loss:
    """A model's loss, with its settings."""
    if not isinstance(loss, Loss):
        raise ParameterError(f"loss() must give an instance, such as Huber(δ=1), not {loss}.")
    loss = loss.with_settings(model)
    if loss.error(2.0, -2.0) <= loss.error(-2.0, 2.0):
        raise ParameterError(f"{type(loss).__name__}.error has the wrong sign: it is −∂loss/∂r̂.")
    return loss


def try_out(formula: Formula, inputs: Inputs) -> None:
    """Refuse what training would not do as it is written. Compiled code checks no index."""
    if bool(formula.user_side) != bool(formula.item_side):
        raise ParameterError(
            f"{(formula.user_side or formula.item_side)[0]} has no vector to be multiplied by. "
            "List both a UserVector and an ItemVector."
        )
    if len({term.declared_weights()["z"].name for term in formula.sums}) < len(formula.sums):
        raise ParameterError("Two ItemSums declare the same z. Give each weights of its own.")
    # Ours are tested, and finding their matches here would compile a further kernel.
    own = [term for term in formula.terms if not type(term).__module__.startswith("cfnumba.")]
    for term in own:
        _refuse_unused_methods(type(term))
    # In the last row u, i and row all differ, and the largest fits only its own axis.
    several, one = np.array([[UNKNOWN, 0, 0], [0, 0, 0]], dtype=np.int32)
    times = np.full(3, np.nanmax(inputs.times)) if own and inputs.times is not None else None
    for pairs in (Pairs(several, one, times), Pairs(one, several, times)) if own else ():
        batch = PairBatch.of(inputs, pairs, for_all=formula.reaches_others)
        zeros = {
            name: batch.in_slots(np.zeros(inputs.shape(name, each.axes), np.float32), each.axes)
            for name, each in declared_weights(own).items()
        }
        for term in bind(own, batch, zeros):
            try:
                fault = _fault_in_a_trial(term, *batch.indices(2), inputs.sizes.get("factors", 0))
            except Exception as error:
                hint = " Check each array's axes." if isinstance(error, IndexError) else ""
                raise ParameterError(
                    f"The term {type(term).__name__} fails. {type(error).__name__}: {error}.{hint}"
                ) from error
            if fault:
                raise ParameterError(f"{type(term).__name__}{fault}")


def _refuse_unused_methods(kind: type[AnyTerm]) -> None:
    """A method that belongs to another kind of term would never be called."""
    base = next(each for each in (ItemSum, UserVector, ItemVector, Term) if issubclass(kind, each))
    methods = dict(inspect.getmembers(kind, inspect.isfunction))
    # Overridden methods count too, since a subclass needn't use a `rule` that it only inherits.
    ever = (each for parent in kind.__mro__ for each in vars(parent).values())
    called = {name for each in ever if inspect.isfunction(each) for name in each.__code__.co_names}
    for name in "score", "explain", "vector", "update", "rule", "values":
        if base is ItemSum and name in ("vector", "update"):
            is_unused = methods[name] is not getattr(ItemSum, name)
        else:
            is_unused = name in methods and name not in called and not hasattr(base, name)
        if is_unused:
            raise ParameterError(
                f"{kind.__name__}.{name} would be ignored, since it derives from {base.__name__}. "
                f"See help(cf.{base.__name__}) for its methods, or derive from another kind."
            )
    if base is ItemSum and (len(weights := kind.declared_weights()) != 2 or "z" not in weights):
        raise ParameterError(
            f"{kind.__name__} must declare two arrays: v by items, and z by users."
        )


@np.errstate(all="ignore")
def _fault_in_a_trial(term: Any, u: int, i: int, row: int, n_factors: int) -> str | None:
    other_side = np.zeros(Vectors.width_for(n_factors))
    score, update = _score_and_update(term, u, i, row, other_side)
    float(score(term))
    update(term, 1.0)
    if isinstance(term, ItemSum) and not _is_linear(term):
        return (
            ".rule must be one multiple of v_j, plus weight times a multiple of q_i that follows "
            "from e. It is applied to a user's whole sum at once, which suits no other rule."
        )
    # Kernels train the spare zeros that pad a row of factors too, and then drop them.
    owner = u if isinstance(term, UserVector) else i
    if not isinstance(term, Term) and np.any(term.vector(owner, row)[n_factors:]):
        return (
            " turns a factor of 0 with no gradient into another number, or NaN. Keep it at 0, as "
            "by a small number in any divisor, or make n_factors a multiple of 16."
        )
    return None


def _is_linear(term: ItemSum) -> bool:
    """At many sizes of each argument, so that a cap or a faint higher power shows."""
    rng, κ = np.random.default_rng(0), term.rule(1.0, 0.0, 0.0, 0.0)
    sizes = 1e-3, 1.0, 1e3
    for v_size, q_size, weight, e in itertools.product(sizes, sizes, (-2, 0.05, 1), (-30, 0.1, 2)):
        v, q = v_size * rng.normal(size=16), q_size * rng.normal(size=16)
        kept, gained = κ * v, weight * term.rule(0.0, 1.0, e, 1.0) * q
        gap = np.abs(term.rule(v, weight, e, q) - kept - gained)
        if not (gap <= 1e-6 * (np.abs(kept) + np.abs(gained))).all():  # float32's rounding.
            return False
    return True


@contextmanager
def naming_compile_errors(model_name: str) -> Iterator[None]:
    """Numba's message lists every call on the way to the line. This gives the line and why."""
    try:
        yield
    except NumbaError as error:
        parts = re.findall(r"(?:TypingError|Failed in).*\n *(?!Failed|- Res)(\w.*)", str(error))
        place = re.search(r'File "(?!.*numba/)(.*)", line (\d+)', str(error))
        where = f", at line {place[2]} of {place[1]}" if place else ""
        raise ParameterError(
            f"Numba can't compile the terms or the loss of {model_name}{where}. "
            f"{parts[0][:300] if parts else error}"
        ) from error


# What `check_model` reports.


def rule_faults(formula: Formula, inputs: Inputs) -> list[str]:
    """Each rule against a numerical gradient of its term's score, on random weights and rows."""
    rng, n_rows = np.random.default_rng(0), 8
    pairs = inputs.pairs(rng.choice(np.flatnonzero(~np.isnan(inputs.rows.values)), n_rows))
    batch = PairBatch.of(inputs, pairs, for_all=formula.reaches_others)
    batch.for_kernels = False
    arrays = {
        name: batch.in_slots(getattr(inputs.model, name), each.axes, each.power)
        for name, each in formula.weights.items()
    }
    faults: list[str] = []
    for term in bind([term.but(γ=0.01) for term in formula.terms if term.trained], batch, arrays):
        for name, declared in term.declared_weights().items():
            if not declared.is_state:
                setattr(term, name, rng.normal(0, 0.5, getattr(term, name).shape))
        for row in range(n_rows):
            other_side = rng.normal(size=inputs.sizes.get("factors", 0))
            faults += _faults(term, *_score_and_update(term, *batch.indices(row), other_side), rng)
    return list(dict.fromkeys(faults))


def _faults(
    term: AnyTerm,
    score: Callable[[Any], float],
    update: Callable[[Any, float], None],
    rng: np.random.Generator,
) -> Iterator[str]:
    declared, title = term.declared_weights(), type(term).__name__
    has_state = any(each.is_state for each in declared.values())

    def updated(e: float, λ: float) -> AnyTerm:
        moved = term.but(λ=λ, **{name: getattr(term, name).copy() for name in declared})
        update(moved, e)
        return moved

    # An optimiser may scale its step by what it has seen, so only the step's signs are known.
    λ = 0.0 if has_state else term.λ
    up, down, idle = updated(1.0, λ), updated(-1.0, λ), updated(0.0, term.λ)
    for name in (name for name, each in declared.items() if not each.is_state):
        before = getattr(term, name)
        step = (getattr(up, name) - getattr(down, name)) / (2 * term.γ)
        # A sample of the weights that moved, one by one, and all the rest in one random direction.
        moved = rng.permutation(np.flatnonzero(step))[:32]
        slopes = np.array([_slope(lambda: score(term), before, at, 1.0) for at in moved])
        still = np.flatnonzero(step == 0)
        overlooked = _slope(lambda: score(term), before, still, rng.choice([-1, 1], len(still)))
        if has_state:
            is_right, how = (step.flat[moved] * slopes >= -1e-6).all(), "along"
        else:
            is_right, how = np.allclose(step.flat[moved], slopes, 0.02, 0.02), "by γ e times"
        if not is_right or abs(overlooked) > 0.02:
            yield f"{title} doesn't move {name} {how} the gradient of its score."
        elif not has_state and ((getattr(idle, name) - before) * before > 0).any():
            yield f"{title}'s regularisation moves {name} away from zero."


def _slope(score: Callable[[], float], weights: Doubles, places: Any, direction: Any) -> float:
    nudge, flat = 1e-5, weights.reshape(-1)
    values = flat[places]
    flat[places] = values + nudge * direction
    above = score()
    flat[places] = values - nudge * direction
    below = score()
    flat[places] = values
    return (above - below) / (2 * nudge)


def _score_and_update(
    term: Any, u: int, i: int, row: int, other_side: Doubles
) -> tuple[Callable[[Any], float], Callable[[Any, float], None]]:
    """One row's score and rule, as functions of any kind of term."""
    if isinstance(term, Term):
        return lambda t: t.score(u, i, row), lambda t, e: t.update(u, i, row, e)
    if not isinstance(term, ItemSum):
        owner = u if isinstance(term, UserVector) else i
        return (
            lambda t: t.vector(owner, row) @ other_side,
            lambda t, e: t.update(owner, row, e, other_side),
        )
    name, weight = term.summed(), -0.7  # Any but 0 and 1, which would hide a rule's mistakes.

    def apply_rule(t: Any, e: float) -> None:
        getattr(t, name)[i] = t.rule(getattr(t, name)[i], weight, e, other_side)

    return lambda t: weight * getattr(t, name)[i] @ other_side, apply_rule
