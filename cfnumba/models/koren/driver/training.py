"""One run of stochastic gradient descent over a model's terms."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cfnumba.arrays import Flags, Floats
from cfnumba.data.feedback import Feedback
from cfnumba.errors import DivergenceError
from cfnumba.jit.atomics import new_counters
from cfnumba.jit.threads import thread_count
from cfnumba.memory import require_memory
from cfnumba.models.koren.driver.batch import TrainingBatch
from cfnumba.models.koren.driver.epoch_kernels import Epoch, FarWeights, RowWeights, train_waves
from cfnumba.models.koren.driver.formula import (
    Formula,
    Nothing,
    bind,
    declared_weights,
    joined,
    shape_of,
    with_settings,
    with_weights,
)
from cfnumba.models.koren.driver.interface import AnyTerm, ItemSum
from cfnumba.models.koren.driver.matches import MatchFinder
from cfnumba.models.koren.driver.running_sums import (
    BothSums,
    RunningSum,
    renew_sums,
    running_sum,
)
from cfnumba.models.koren.driver.schedule import Order, make_schedule
from cfnumba.models.koren.driver.turns import Turns
from cfnumba.progress import batches

MOST_ROW_WEIGHT = 10.0
"""In multiples of the mean. A weight multiplies the step, and a larger one would overshoot."""

# Errors this many times those of predicting nothing at all can only come from divergence.
_RUNAWAY = 10
_WORK_PER_CALL = 1 << 28
_FLOATS_IN_CACHE = 1 << 17
WIDEST_FETCH = 1024
_NO_ROWS = np.empty((0, 0), dtype=np.float32)


def first_weights(
    terms: Sequence[AnyTerm], model: Any, rng: np.random.Generator
) -> dict[str, Floats]:
    """Each array as its terms start it, in the units of training."""
    shapes = {name: shape_of(each, model) for name, each in declared_weights(terms).items()}
    # Each exists as it trains and as it is published. The best epoch's is a third copy.
    require_memory(
        3 * 4 * sum(map(math.prod, shapes.values())),
        f"Training {type(model).__name__}",
        "Lower n_factors or k.",
    )
    arrays = {name: np.zeros(shape, dtype=np.float32) for name, shape in shapes.items()}
    for term in terms:
        with_weights(term, model, arrays).start(model, rng)
    return arrays


def row_weights(feedback: Feedback) -> Floats | None:
    """What each entry's error is multiplied by."""
    if feedback.weights is None:
        return None
    mean = feedback.weights.mean(dtype=np.float64, where=~np.isnan(feedback.values))
    return np.minimum(feedback.weights / np.float32(mean), MOST_ROW_WEIGHT)


class Training:
    """The weights are in slot order, and in units that are `model.stretch_` times a rating's.

    With `resume`, it goes on from the model's fitted weights, on a new schedule. `entries` limits
    it to some of the feedback.
    """

    def __init__(
        self,
        model: Any,
        terms: Sequence[AnyTerm],
        *,
        resume: bool = False,
        entries: Flags | None = None,
    ) -> None:
        self.model, self.terms, self.declared = model, terms, declared_weights(terms)
        self.rng = np.random.default_rng(model.random_state)
        trained = [term for term in terms if term.trained or resume]
        self.has_sums = has_sums = any(isinstance(term, ItemSum) for term in trained)
        order = self._order(trained, has_sums)
        feedback = model.feedback_ if entries is None else model.feedback_.select(entries)
        schedule, rows = make_schedule(
            feedback, self.rng, has_sums=has_sums, order=order, afresh=resume
        )
        if entries is not None:
            rows = np.flatnonzero(entries).astype(np.uint32)[rows]
        self.batch = batch = TrainingBatch(model, schedule, rows, order)
        self.weights = self._first_weights(resume)

        self.bound = bind(trained, batch, self.weights)
        self.steps = [term.γ for term in self.bound]
        far = self._far_weights() if has_sums or order == "users in turn" else ()
        self.bound = [running_sum(t, batch) if isinstance(t, ItemSum) else t for t in self.bound]
        self.sums = joined(BothSums, [term for term in self.bound if isinstance(term, RunningSum)])
        values, offset = model._targets()
        targets, weights = batch.by_row(values), row_weights(model.feedback_)
        targets -= offset
        targets *= model.stretch_
        self.epoch = Epoch(
            schedule,
            Formula.of(self.bound, batch),
            with_settings(model.loss(), model),
            targets,
            Nothing() if weights is None else RowWeights(batch.by_row(weights)),
            FarWeights(far) if far else Nothing(),
            squared_errors=np.zeros(schedule.n_blocks),
        )
        self._n_ratings, self._n_epochs = feedback.n_ratings, 0
        batch.release_rows()

    def _order(self, terms: Sequence[AnyTerm], has_sums: bool) -> Order:
        """An item's weights that are too wide to fetch for each rating are used many times running.

        That takes more users in a wave than the sums allow.
        """
        in_turn = [term for term in terms if term.users_in_turn]
        by_item = [each for each in declared_weights(in_turn).values() if each.owner == "items"]
        widest = max((math.prod(shape_of(each, self.model)[1:]) for each in by_item), default=0)
        if widest > WIDEST_FETCH and not has_sums:
            return "items in turn"
        return "users in turn" if in_turn else "shuffled"

    def _first_weights(self, resume: bool) -> dict[str, Floats]:
        model, place = self.model, self.batch._in_slots
        if resume:
            return {
                name: place(getattr(model, name), each.axes, model.stretch_**each.power)
                for name, each in self.declared.items()
            }
        arrays = first_weights(self.terms, model, self.rng)
        return {name: place(arrays.pop(name), each.axes) for name, each in self.declared.items()}

    def _far_weights(self) -> tuple[Floats, ...]:
        """Few users are in play at a time here, so an item's rows are seldom used twice running."""
        in_cells = declared_weights(term for term in self.terms if not isinstance(term, ItemSum))
        matrices = [self.weights[name] for name, each in in_cells.items() if each.owner == "items"]
        if isinstance(self.batch._matches, MatchFinder):
            matrices.append(self.batch._matches.lists.neighbors.view(np.float32))
        return tuple(
            each if each.size > _FLOATS_IN_CACHE and each.shape[1] <= WIDEST_FETCH else _NO_ROWS
            for each in matrices
            if each.ndim == 2
        )

    def run_epoch(self, epoch: int) -> float:
        self._n_epochs, schedule, model = epoch, self.batch.schedule, self.model
        for term, step in zip(self.bound, self.steps, strict=True):
            term.γ = step * model.learning_rate_decay ** (epoch - 1)
            if isinstance(term, RunningSum):
                term.take_step(term.γ)
        self.epoch.squared_errors[:] = 0
        cells, sums, n_waves = self.epoch.compiled(), self.sums.compiled(), schedule.n_waves
        are_owned = all(each.owner in ("users", "items") for each in self.declared.values())
        n_workers = min(thread_count(), schedule.n_blocks) if are_owned else 1
        n_blocks, has_sums = schedule.n_blocks, int(self.has_sums)
        work = len(schedule.items) * sum(math.prod(w.shape[1:]) for w in self.weights.values())
        # In a fixed order, p_u would learn to offset what y happens to be at that user's turn.
        waves = self.rng.permutation(n_waves)
        for part in batches("Epoch", n_waves, n_waves * _WORK_PER_CALL // max(work, 1)):
            turns = Turns(new_counters(n_blocks), n_blocks, has_sums, len(waves[part]), n_workers)
            train_waves(cells, sums, waves[part], turns.compiled())
        rmse = float(np.sqrt(self.epoch.squared_errors.sum() / self._n_ratings)) / model.stretch_
        spread = np.hypot(model.feedback_.mean, model.feedback_.std)
        if not rmse <= _RUNAWAY * max(spread, 1 / model.stretch_):
            raise self._divergence()
        return rmse

    @np.errstate(over="ignore", invalid="ignore")
    def learned(self, name: str) -> Floats:
        """A copy of an array, in the order of the model's ids and in the ratings' units."""
        declared, shape = self.declared[name], shape_of(self.declared[name], self.model)
        array = self.batch._from_slots(self.weights[name], declared.axes, shape)
        array *= np.float32(self.model.stretch_**-declared.power)
        # The last updates of an epoch can overflow without showing in its loss.
        if not np.isfinite(array.sum()):
            raise self._divergence()
        return array

    def publish(self) -> None:
        for name in self.declared:
            setattr(self.model, name, self.learned(name))
        everyone = np.arange(self.model.feedback_.n_users, dtype=np.int32)
        for term in self.terms:
            if isinstance(term, ItemSum):
                renew_sums(term, self.model, everyone)
        self.model._finish_weights()

    def _divergence(self) -> DivergenceError:
        steps = dict.fromkeys(
            f"{term.γ}={self.model.setting(term.γ):g}"
            if isinstance(term.γ, str)
            else f"{type(term).__name__}'s γ={term.γ:g}"
            for term in self.terms
            if term.γ
        )
        return DivergenceError(
            f"Training diverged in epoch {self._n_epochs}, with {', '.join(steps)}. Lower the step "
            "size, and look for ratings that are far outside the scale."
        )
