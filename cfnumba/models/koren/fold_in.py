"""Learning new users while the items stay as they were trained, and new items likewise.

A newcomer's bias and vector come by ridge regression. Any other term that has weights for them then
runs its own rule. So do those two, if the loss is not the one that the regression minimises.
"""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from cfnumba.arrays import Codes, Flags, Floats, Integers
from cfnumba.data.feedback import Pairs
from cfnumba.models.core.model import Side
from cfnumba.models.koren.driver.formula import declared_weights
from cfnumba.models.koren.driver.interface import AnyTerm, ItemSum, SquaredError
from cfnumba.models.koren.driver.running_sums import renew_sums
from cfnumba.models.koren.driver.scoring import score_pairs, vectors_of
from cfnumba.models.koren.driver.training import Training, row_weights
from cfnumba.models.koren.own_weights import own_terms
from cfnumba.models.koren.terms.factors import UserFactors
from cfnumba.progress import batches


def fold_in_users(model: Any, users: Codes) -> None:
    """The sums come straight from the ratings, and b_u and p_u from what they leave."""
    _renew_sums(model, users)
    _start(model, "user", users)
    weights = row_weights(model.feedback_)
    for part in batches("Folding in", len(users), 1000):
        owners, entries = model.feedback_.entries_of(users[part])
        _regress(model, "user", users[part], owners, entries, weights)
    _descend(model, "user", users)


def fold_in_items(model: Any, items: Codes) -> None:
    """A new item's x_j and y_j stay 0, and its raters keep the vectors that they had."""
    feedback = model.feedback_
    entries = np.flatnonzero(np.isin(feedback.item_codes, items))
    _keep_vectors(model, np.unique(np.searchsorted(feedback.starts, entries, side="right") - 1))
    _start(model, "item", items)
    entries = entries[np.argsort(feedback.item_codes[entries], kind="stable")]
    codes, weights = feedback.item_codes[entries], row_weights(feedback)
    for part in batches("Adding items", len(items), 100):
        some = items[part]
        rows = slice(*np.searchsorted(codes, [some[0], some[-1] + 1]))
        _regress(model, "item", some, np.searchsorted(some, codes[rows]), entries[rows], weights)
    _descend(model, "item", items)


def _renew_sums(model: Any, users: Codes) -> None:
    for term in model.terms():
        if isinstance(term, ItemSum):
            renew_sums(term, model, users)


def _keep_vectors(model: Any, users: Any) -> None:
    """One more item changes the norm of a user's sums. Their p_u makes up the difference."""
    sums = [term for term in model.terms() if isinstance(term, ItemSum)]
    if not sums or len(users) == 0:
        return
    for term in sums:  # They are shared with the original model.
        name = term.declared_weights()["z"].name
        setattr(model, name, getattr(model, name).copy())
    users = users.astype(np.int32)
    before = vectors_of(model, "user", users)
    _renew_sums(model, users)
    if own_terms(model, "user")[1] is not None:
        model.user_factors_ = model.user_factors_.copy()
        model.user_factors_[users] += before - vectors_of(model, "user", users)


def _start(model: Any, side: Side, codes: Codes) -> None:
    """Set the bias and the vector to what they are before any rating is seen."""
    biases, factors = own_terms(model, side)
    if biases is not None and (biases.γ or biases.from_baseline):
        fixed = getattr(model.baseline_, f"{side}_biases_")[codes]
        getattr(model, f"{side}_biases_")[codes] = 0 if biases.γ else fixed
    if factors is not None:
        getattr(model, f"{side}_factors_")[codes] = 0
    model._add_from_features(side, codes)


def _regress(
    model: Any,
    side: Side,
    codes: Codes,
    owners: Integers,
    entries: Integers,
    weights: Floats | None,
) -> None:
    """`owners` has each entry's place in `codes`, in rising order."""
    feedback, (biases, factors) = model.feedback_, own_terms(model, side)
    biases = biases if biases is not None and biases.γ else None
    rated = ~np.isnan(feedback.values[entries])
    owners, entries = owners[rated], entries[rated]
    if len(entries) == 0:
        return
    users = (np.searchsorted(feedback.starts, entries, side="right") - 1).astype(np.int32)
    times = None if feedback.times is None else feedback.times[entries]
    pairs = Pairs(users, feedback.item_codes[entries].astype(np.int32), times)
    targets, offset = model._targets()
    left = targets[entries].astype(np.float64) - offset - score_pairs(model, pairs)

    # In these units the regularisation means what it does in training.
    root = model.stretch_**0.5
    design = np.full((len(entries), 1), float(biases is not None))
    if factors is not None:
        others = ("item", pairs.items) if side == "user" else ("user", pairs.users)
        design = np.hstack([design, root * vectors_of(model, *others)])
    weighted = design if weights is None else design * weights[entries, np.newaxis]
    bounds = np.searchsorted(owners, np.arange(len(codes) + 1))
    for code, rows in zip(codes, map(slice, bounds, bounds[1:]), strict=True):
        n = rows.stop - rows.start
        ridge = np.full(design.shape[1], model._ridge(factors, n) if factors else 1.0)
        ridge[0] = model._ridge(biases, n) if biases else 1.0
        system = weighted[rows].T @ design[rows] + np.diag(ridge)
        solution = np.linalg.solve(system, weighted[rows].T @ left[rows])
        if biases is not None:
            getattr(model, f"{side}_biases_")[code] += solution[0]
        if factors is not None:
            getattr(model, f"{side}_factors_")[code] += root * solution[1:]


def _descend(model: Any, side: Side, codes: Codes) -> None:
    """Train the other terms on these users' or items' rows, and keep only what belongs to them."""

    def own_names(term: AnyTerm) -> list[str]:
        return [name for name, w in declared_weights([term]).items() if w.axes[0] == f"{side}s"]

    learning = {type(t): own_names(t) for t in model.terms() if t.γ and t.newcomers == "descend"}
    for solved in own_terms(model, side) if isinstance(model.loss(), SquaredError) else ():
        learning.pop(type(solved), None)
    kept = {name for names in learning.values() for name in names}
    entries = _entries_of(model, side, codes) if kept else None
    if entries is None or np.isnan(model.feedback_.values[entries]).all():
        return
    terms = [t if learning.get(type(t)) else replace(t, γ=0) for t in model.terms()]
    trainee = model
    if side == "item":
        trainee, terms = _with_sums_held(model, terms)
    training = Training(trainee, terms, resume=True, entries=entries)
    fixed = {
        each.name: training.weights[each.name].copy()
        for each in declared_weights(t for t in terms if t.γ).values()
        if each.name not in kept
    }
    for epoch in range(1, model.n_epochs + 1):
        training.run_epoch(epoch)
        for name, array in fixed.items():
            training.weights[name][:] = array
    for name in kept:
        getattr(model, name)[codes] = training.learned(name)[codes]


def _entries_of(model: Any, side: Side, codes: Codes) -> Flags:
    feedback = model.feedback_
    return np.isin(feedback.user_codes() if side == "user" else feedback.item_codes, codes)


def _with_sums_held(model: Any, terms: list[AnyTerm]) -> tuple[Any, list[AnyTerm]]:
    """With the users' sums moved into p_u, since training would sum only the items in hand."""
    sums = [term for term in terms if isinstance(term, ItemSum)]
    if not sums:
        return model, terms
    held, has_factors = copy.copy(model), own_terms(model, "user")[1] is not None
    held.user_factors_ = model.user_factors_ if has_factors else np.float32(0)
    for z in (term.declared_weights()["z"] for term in sums):
        in_units_of_p = np.float32(model.stretch_ ** (z.power - 0.5))
        held.user_factors_ = held.user_factors_ + in_units_of_p * getattr(model, z.name)
    terms = [term for term in terms if not isinstance(term, ItemSum)]
    return held, terms if has_factors else [*terms, UserFactors(γ=0)]
