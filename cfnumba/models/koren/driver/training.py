"""One run of stochastic gradient descent over a model's terms."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cfnumba.arrays import Floats
from cfnumba.errors import DivergenceError
from cfnumba.jit.simd import CACHE_LINE
from cfnumba.jit.sorting import gather
from cfnumba.jit.sparse import Indices, Offsets
from cfnumba.jit.threads import thread_count
from cfnumba.memory import require_memory
from cfnumba.models.koren.driver.batch import Inputs, TrainingBatch
from cfnumba.models.koren.driver.epoch import Epoch, FarWeights, train_waves
from cfnumba.models.koren.driver.formula import (
    Formula,
    JoinedTerms,
    Nothing,
    Wrap,
    bind,
    declared_weights,
    holding,
)
from cfnumba.models.koren.driver.interface import AnyTerm, ItemSum, Loss
from cfnumba.models.koren.driver.match_finder import MatchFinder
from cfnumba.models.koren.driver.running_sums import RunningSum, running_sum
from cfnumba.models.koren.driver.schedule import Order, make_schedule
from cfnumba.models.koren.driver.stopwatch import Stopwatch, new_notes, running_stopwatch
from cfnumba.progress import batches

MOST_ROW_WEIGHT = 10.0
"""In multiples of the mean. A weight multiplies the step, and a larger one would overshoot."""
WIDEST_FETCH = 1024
"""The most weights of one item that are fetched for each rating: a page of memory."""
_FLOATS_IN_CACHE = 1 << 17
"""Half a megabyte stays in a core's own cache, and needs no fetching ahead."""

Start = Callable[[np.random.Generator], dict[str, Floats]]
"""Gives each array's first values, in the order of the codes and the units of training."""
Fuse = Callable[[list[Any], dict[str, Floats], TrainingBatch], list[Any]]
"""From the bound terms, their weights and their batch: quicker terms that do the same."""


class Objective(NamedTuple):
    """What the terms are fitted to. The arrays have a value for each entry."""

    loss: Loss
    values: Floats
    offset: float
    """The terms learn the values less this."""
    weights: Floats | None
    mean_weight: float
    decay: float
    """What every γ is multiplied by after each epoch."""

    def targets(self, entries: Indices, stretch: float) -> Floats:
        targets = gather(self.values, entries)
        targets -= self.offset
        targets *= stretch
        return targets

    def row_weights(self, entries: Indices) -> Floats | None:
        """What each entry's error is multiplied by, or None if all count once."""
        if self.weights is None and self.mean_weight == 1:
            return None
        given = (
            np.ones(len(entries), np.float32)
            if self.weights is None
            else gather(self.weights, entries)
        )
        given /= np.float32(self.mean_weight)
        return np.minimum(given, MOST_ROW_WEIGHT, out=given)


def _as_many(matrices: list[Floats], count: int) -> tuple[Floats, ...]:
    """A tuple's length is a part of a kernel's type, so it must not follow the data, or be 0."""
    return (*matrices, *[np.empty((0, 0), dtype=np.float32)] * (max(count, 1) - len(matrices)))


class Training:
    """Its weights are in the order of the slots, and in the units of training.

    They begin as `start` gives them, or else as the terms do. `afresh` is as in `make_schedule`,
    and `publish` takes the weights for the model.
    """

    def __init__(
        self,
        formula: Formula,
        inputs: Inputs,
        objective: Objective,
        seed: int | None,
        *,
        publish: Callable[[dict[str, Floats]], None],
        start: Start | None = None,
        fuse: Fuse = lambda terms, *_: terms,
        afresh: bool = False,
    ) -> None:
        self.formula, self.inputs, self.decay = formula, inputs, objective.decay
        self._publish = publish
        self.shapes = {name: inputs.shape(name, w.axes) for name, w in formula.weights.items()}
        # Each exists as it trains and as it is published. The best epoch's is a third copy.
        require_memory(
            3 * 4 * sum(map(math.prod, self.shapes.values())),
            f"Training {type(inputs.model).__name__}",
            "Lower n_factors or k.",
        )
        self.rng = np.random.default_rng(seed)
        trained = [term for term in formula.terms if term.trained]
        self.has_sums = has_sums = any(isinstance(term, ItemSum) for term in trained)
        order = self._order(trained, has_sums)
        self.schedule, entries = make_schedule(
            inputs.rows,
            inputs.sizes["items"],
            self.rng,
            has_sums=has_sums,
            order=order,
            afresh=afresh,
        )
        self.batch = batch = TrainingBatch(inputs, self.schedule, entries)
        batch.items_in_turn = order == "items in turn"
        first = (start or self._start_terms)(self.rng)
        self.weights = {
            name: batch.in_slots(first.pop(name), each.axes)
            for name, each in formula.weights.items()
        }

        self.bound = bind(trained, batch, self.weights)
        self.steps = [term.γ for term in self.bound]
        self.bound = [running_sum(t, batch) if isinstance(t, ItemSum) else t for t in self.bound]
        self._in_cells = fuse(self.bound, self.weights, batch)
        self.epoch = Epoch(
            self.schedule,
            JoinedTerms.of(self._in_cells, batch),
            objective.loss,
            objective.targets(entries, inputs.stretch),
            objective.row_weights(entries),
            self._far_weights() if has_sums or order == "users in turn" else Nothing(),
            squared_errors=np.zeros((self.schedule.n_blocks, CACHE_LINE)),
            notes=new_notes(self.schedule.n_blocks),
        )
        self._n_ratings = int(np.diff(self.schedule.cell_starts)[::2].sum())
        # Errors ten times those of predicting 0 can only come from divergence.
        feedback = inputs.model.feedback_
        self._runaway = 10 * max(float(np.hypot(feedback.mean, feedback.std)), 1 / inputs.stretch)
        self._n_epochs = 0
        batch.release_rows()

    def _order(self, terms: list[AnyTerm], has_sums: bool) -> Order:
        """An item's weights that are too wide to fetch for each rating are used many times running.

        That takes more users in a wave than the sums allow. Its matches are then found among the
        user's items, which is slower where those are many more than the weights.
        """
        in_turn = [term for term in terms if term.users_in_turn]
        by_item = [name for name, w in declared_weights(in_turn).items() if w.owner == "items"]
        widest = max((math.prod(self.shapes[name][1:]) for name in by_item), default=0)
        sizes = np.diff(self.inputs.rows.starts)
        own_items = np.average(sizes, weights=sizes)  # Of a random rating's user.
        if widest > min(0.75 * own_items, WIDEST_FETCH) and not has_sums:
            return "items in turn"
        return "users in turn" if in_turn else "shuffled"

    def _start_terms(self, rng: np.random.Generator) -> dict[str, Floats]:
        arrays = {name: np.zeros(shape, dtype=np.float32) for name, shape in self.shapes.items()}
        for term in self.formula.terms:
            holding(term, arrays).start(self.inputs.model, rng)
        return arrays

    def _far_weights(self) -> FarWeights:
        """Few users are in play at a time here, so an item's rows are seldom used twice running."""
        in_cells = declared_weights(self._in_cells)
        matrices = [self.weights[name] for name, each in in_cells.items() if each.owner == "items"]
        if isinstance(finder := self.batch.found_matches, MatchFinder):
            matrices.append(finder.lists.neighbors.view(np.float32))
        far = [each for each in matrices if each.ndim == 2 and each.size > _FLOATS_IN_CACHE]
        by_user = [self.weights[name] for name, each in in_cells.items() if each.axes[0] == "users"]
        by_user += [m.matrix for t in self.bound if isinstance(t, RunningSum) for m in (t.z, t.G)]
        return FarWeights(
            _as_many([each for each in far if each.shape[1] <= WIDEST_FETCH], len(matrices)),
            _as_many([each.reshape(len(each), -1) for each in by_user], len(by_user)),
        )

    def run_epoch(self, epoch: int) -> float:
        """Train on every rating once, and return the RMSE on the way."""
        self._n_epochs, schedule = epoch, self.schedule
        for term, step in zip(self.bound, self.steps, strict=True):
            term.γ = step * self.decay ** (epoch - 1)
            if isinstance(term, RunningSum):
                term.take_step(term.γ)
        self.epoch.squared_errors[:] = 0
        n_workers = min(thread_count(), schedule.n_blocks) if self.formula.is_parallel else 1
        # In a fixed order, p_u would learn to offset what y happens to be at that user's turn.
        waves = self.rng.permutation(schedule.n_waves)
        if stopwatch := running_stopwatch.get():
            if epoch == 1:
                stopwatch.restart()
            cells = self._noted(stopwatch) if epoch % 2 else self.epoch
            train_waves(cells, waves[:0], self.has_sums, n_workers)  # This only compiles.
            notes = cells.notes
            with stopwatch.sampling(notes) if epoch % 2 else stopwatch.clocking(notes, n_workers):
                self._train(cells, waves, n_workers)
        else:
            self._train(self.epoch, waves, n_workers)
        rmse = math.sqrt(self.epoch.squared_errors.sum() / self._n_ratings) / self.inputs.stretch
        if not rmse <= self._runaway:
            raise self._divergence()
        return rmse

    def _train(self, cells: Epoch, waves: Offsets, n_workers: int) -> None:
        # A call moves 2²⁸ weights, in a fraction of a second, so that Ctrl-C is heard.
        work = len(cells.targets) * sum(math.prod(w.shape[1:]) for w in self.weights.values())
        for part in batches("Epoch", len(waves), len(waves) * 2**28 // max(work, 1)):
            train_waves(cells, waves[part], self.has_sums, n_workers)

    def _noted(self, stopwatch: Stopwatch) -> Epoch:
        noted: Wrap = partial(stopwatch.noted, notes=self.epoch.notes)
        far = self.epoch.far_weights
        return replace(
            self.epoch,
            terms=JoinedTerms.of(self._in_cells, self.batch, noted),
            far_weights=far if isinstance(far, Nothing) else noted(far, "prefetching"),
        )

    @np.errstate(over="ignore", invalid="ignore")
    def learned(self) -> dict[str, Floats]:
        """A copy of each array, in the order of the codes and in the ratings' units."""
        arrays = {}
        for name, each in self.formula.weights.items():
            arrays[name] = self.batch.from_slots(self.weights[name], each.axes, self.shapes[name])
            arrays[name] *= np.float32(self.inputs.stretch**-each.power)
            # The last updates of an epoch can overflow without showing in its loss.
            if not np.isfinite(arrays[name].sum()):
                raise self._divergence()
        return arrays

    def publish(self) -> None:
        self._publish(self.learned())

    def _divergence(self) -> DivergenceError:
        steps = dict.fromkeys(
            f"{given.γ}={term.γ:g}"
            if isinstance(given.γ, str)
            else f"{type(term).__name__}'s γ={term.γ:g}"
            for given, term in zip(self.formula.as_given, self.formula.terms, strict=True)
            if given.γ
        )
        return DivergenceError(
            f"Training diverged in epoch {self._n_epochs}, with {', '.join(steps)}. Lower the step "
            "size, and look for ratings that are far outside the scale."
        )
