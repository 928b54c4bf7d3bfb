"""Learning new users while the items stay as they were trained, and new items likewise.

A newcomer's bias and vector come by ridge regression. Any other term that has weights for them then
runs its own rule. So do those two, if their rule or the loss is not the one that the regression
stands for. What a newcomer gets does not depend on who else is learned with them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from cfnumba.arrays import Codes, Integers
from cfnumba.data.feedback import Pairs
from cfnumba.errors import DivergenceError
from cfnumba.jit.sparse import Indices
from cfnumba.models.core.model import Side
from cfnumba.models.koren.driver.batch import Inputs, PairBatch, Slots
from cfnumba.models.koren.driver.epoch import Epoch, train_waves
from cfnumba.models.koren.driver.formula import (
    Formula,
    JoinedTerms,
    Nothing,
    bind,
    declared_weights,
)
from cfnumba.models.koren.driver.interface import AnyTerm, SquaredError
from cfnumba.models.koren.driver.running_sums import renew_sums
from cfnumba.models.koren.driver.schedule import as_given
from cfnumba.models.koren.driver.stopwatch import new_notes
from cfnumba.models.koren.driver.training import Objective
from cfnumba.models.koren.scoring import Scorer
from cfnumba.models.koren.terms import Biases, ItemFactors, UserFactors
from cfnumba.progress import stage


def own_terms(formula: Formula, side: Side) -> tuple[Biases | None, AnyTerm | None]:
    """The terms for b, and for p_u or q_i."""
    kind = UserFactors if side == "user" else ItemFactors
    biases = next((term for term in formula.terms if isinstance(term, Biases)), None)
    return biases, next((term for term in formula.terms if isinstance(term, kind)), None)


def keep_raters_vectors(scorer: Scorer, inputs: Inputs, items: Codes) -> None:
    """One more item changes the norm of a user's sums. Their p_u makes up the difference."""
    formula, model = scorer.formula, inputs.model
    users = np.unique(inputs.pairs(_entries_of_items(inputs, items)).users)
    if not formula.sums or len(users) == 0:
        return
    for term in formula.sums:  # They are shared with the original model.
        name = term.declared_weights()["z"].name
        setattr(model, name, getattr(model, name).copy())
    before = scorer.vectors(inputs, "user", users)
    renew_sums(formula, inputs, users)
    if own_terms(formula, "user")[1] is not None:
        factors = model.user_factors_.copy()
        factors[users] += before - scorer.vectors(inputs, "user", users)
        vars(model)["user_factors_"] = factors


def _entries_of_items(inputs: Inputs, items: Codes) -> Integers:
    return np.flatnonzero(np.isin(inputs.rows.columns, items))


@dataclass
class FoldIn:
    """Learns users or items into the model's own arrays, from what they hold now."""

    scorer: Scorer
    inputs: Inputs
    objective: Objective
    side: Side
    ridge: Callable[[AnyTerm, int], float]
    """The penalty on a term's weights, for a newcomer with so many ratings."""
    n_epochs: int

    def learn(self, codes: Codes) -> None:
        entries = self._ratings_of(codes)
        if len(entries) == 0:
            return
        owners, learning = self._owners(self.inputs.pairs(entries)), self._learning_terms()
        firsts = np.flatnonzero(owners[1:] != owners[:-1]) + 1
        # Whole newcomers at a time, with few enough rows that each can have its own weights. If a
        # rule moves weights that all share, they come one by one.
        if all(each.owner in ("users", "items") for each in declared_weights(learning).values()):
            firsts = firsts[np.diff(firsts >> 14, prepend=0) > 0] if len(firsts) else firsts
        with stage(
            "Folding in" if self.side == "user" else "Adding items", len(entries)
        ) as advance:
            for first, end in pairwise([0, *firsts, len(entries)]):
                self._regress(entries[first:end])
                if learning:
                    self._descend(entries[first:end], learning)
                advance(end - first)

    def _ratings_of(self, codes: Codes) -> Indices:
        """Each newcomer's entries come together."""
        if self.side == "user":
            entries = self.inputs.model.feedback_.entries_of(np.unique(codes))[1]
        else:
            entries = _entries_of_items(self.inputs, codes)
            entries = entries[np.argsort(self.inputs.rows.columns[entries], kind="stable")]
        return entries[~np.isnan(self.inputs.rows.values[entries])].astype(np.uint32)

    def _owners(self, pairs: Pairs) -> Codes:
        return pairs.users if self.side == "user" else pairs.items

    def _others(self, pairs: Pairs) -> Codes:
        return pairs.items if self.side == "user" else pairs.users

    def _regress(self, entries: Indices) -> None:
        inputs, objective, side = self.inputs, self.objective, self.side
        biases, factors = own_terms(self.scorer.formula, side)
        biases = biases if biases is not None and biases.γ else None
        pairs = inputs.pairs(entries)
        left = objective.values[entries].astype(np.float64) - objective.offset
        left -= self.scorer.pairs(inputs, pairs)

        # In these units the regularisation means what it does in training.
        root = inputs.stretch**0.5
        design = np.full((len(entries), 1), float(biases is not None))
        if factors is not None:
            other_side: Side = "item" if side == "user" else "user"
            vectors = self.scorer.vectors(inputs, other_side, self._others(pairs))
            design = np.hstack([design, root * vectors])
        weights = objective.row_weights(entries)
        weighted = design if weights is None else design * weights[:, np.newaxis]
        owners = self._owners(pairs)
        for first, end in pairwise(
            [0, *np.flatnonzero(owners[1:] != owners[:-1]) + 1, len(owners)]
        ):
            rows, n = slice(first, end), end - first
            ridge = np.full(design.shape[1], self.ridge(factors, n) if factors else 1.0)
            ridge[0] = self.ridge(biases, n) if biases else 1.0
            system = weighted[rows].T @ design[rows] + np.diag(ridge)
            solution = np.linalg.solve(system, weighted[rows].T @ left[rows])
            if biases is not None:
                getattr(inputs.model, f"{side}_biases_")[owners[first]] += solution[0]
            if factors is not None:
                getattr(inputs.model, f"{side}_factors_")[owners[first]] += root * solution[1:]

    def _learning_terms(self) -> list[AnyTerm]:
        """Those whose rules have something to learn that the regression has not."""
        is_squared = type(self.objective.loss) is SquaredError
        return [
            term
            for term in self.scorer.formula.terms
            if term.γ and term.newcomers == "descend"
            if any(each.axes[0] == f"{self.side}s" for each in term.declared_weights().values())
            if not (is_squared and type(term) in (Biases, UserFactors, ItemFactors))
        ]

    def _descend(self, entries: Indices, learning: list[AnyTerm]) -> None:
        """Train some terms on these rows, and keep only the weights that are the newcomers'."""
        inputs, objective, formula = self.inputs, self.objective, self.scorer.formula
        entries, batch = self._shuffled(entries)
        arrays = {
            name: batch.in_slots(getattr(inputs.model, name), each.axes, each.power)
            for name, each in formula.weights.items()
        }
        moved = {name: formula.weights[name] for name in declared_weights(learning)}
        kept = [name for name, each in moved.items() if each.axes[0] == f"{self.side}s"]
        fixed = {name: arrays[name].copy() for name in moved if name not in kept}
        terms = bind(formula.terms, batch, arrays)
        schedule = as_given(batch.users, batch.items, batch.u, batch.i)
        cells = Epoch(
            schedule,
            JoinedTerms.of(terms, batch),
            objective.loss,
            objective.targets(entries, inputs.stretch),
            objective.row_weights(entries),
            far_weights=Nothing(),
            squared_errors=np.zeros((1, 1)),
            notes=new_notes(1),
        )
        for epoch in range(self.n_epochs):
            for term, given in zip(terms, formula.terms, strict=True):
                term.γ = given.γ * objective.decay**epoch if given in learning else 0.0
            train_waves(cells, np.arange(schedule.n_waves), has_sums=False, n_workers=1)
            for name, array in fixed.items():
                arrays[name][:] = array
        if not all(np.isfinite(arrays[name]).all() for name in kept):
            raise DivergenceError(
                f"The rules of {learning} diverged on the new {self.side}s. Lower their steps."
            )
        codes, slots = self._owners(batch.pairs), batch.u if self.side == "user" else batch.i
        codes, rows = np.unique(codes, return_index=True)
        for name in kept:
            array, trained = getattr(inputs.model, name), arrays[name][slots[rows]]
            trained = trained[:, : array.shape[1]] if moved[name].axes[-1] == "factors" else trained
            array[codes] = trained * inputs.stretch ** -moved[name].power

    def _shuffled(self, entries: Indices) -> tuple[Indices, PairBatch]:
        """The other side has a slot for each row, so no row meets what another did to its weights.

        A newcomer's rows go in the order of a hash of the other side's codes.
        """
        pairs, for_all = self.inputs.pairs(entries), self.scorer.formula.reaches_others
        hashes = self._others(pairs).view(np.uint32) * np.uint32(0x9E3779B1)
        entries = entries[np.lexsort((hashes, pairs.users if for_all else self._owners(pairs)))]
        pairs = self.inputs.pairs(entries)
        if for_all:
            return entries, PairBatch.of(self.inputs, pairs, for_all=True)
        own = Slots.distinct(self._owners(pairs), self.inputs.sizes[f"{self.side}s"])
        slots = own, Slots.by_row(self._others(pairs))
        batch = PairBatch(self.inputs, pairs, *(slots if self.side == "user" else slots[::-1]))
        batch.items_in_turn = self.side == "item"
        return entries, batch
