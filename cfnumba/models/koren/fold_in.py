"""Learning the weights of new users, while those of the items stay as they were trained."""

from dataclasses import replace
from typing import Any

import numpy as np

from cfnumba.arrays import Codes, Floats
from cfnumba.data.feedback import Pairs
from cfnumba.models.koren.driver.formula import declared_weights
from cfnumba.models.koren.driver.interface import AnyTerm, ItemSum, SquaredError
from cfnumba.models.koren.driver.running_sums import renew_sums
from cfnumba.models.koren.driver.scoring import vectors_of
from cfnumba.models.koren.driver.training import Training, row_weights
from cfnumba.models.koren.terms.biases import Biases
from cfnumba.models.koren.terms.factors import UserFactors
from cfnumba.progress import batches


def fold_in_users(model: Any, users: Codes) -> None:
    """The sums come straight from the ratings, and b_u and p_u by ridge regression on what they
    leave. Any other term that has weights for the user then runs its own rule. So do those two,
    if the loss is not the one that the regression minimises."""
    terms = model.terms()
    biases = next((term for term in terms if isinstance(term, Biases)), None)
    factors = next((term for term in terms if isinstance(term, UserFactors)), None)
    if biases is not None and biases.γ:
        model.user_biases_[users] = 0
    elif biases is not None and biases.from_baseline:
        model.user_biases_[users] = model.baseline_.user_biases_[users]
    if factors is not None:
        model.user_factors_[users] = 0
    for term in terms:
        if isinstance(term, ItemSum):
            renew_sums(term, model, users)
    weights = row_weights(model.feedback_)
    for part in batches("Folding in", len(users), 1000):
        _regress(model, users[part], biases if biases and biases.γ else None, factors, weights)
    solved = (biases, factors) if isinstance(model.loss(), SquaredError) else ()
    _descend(model, users, [term for term in terms if term.γ and term not in solved])


def _regress(
    model: Any,
    users: Codes,
    biases: AnyTerm | None,
    factors: AnyTerm | None,
    weights: Floats | None,
) -> None:
    feedback = model.feedback_
    owners, entries = feedback.entries_of(users)
    rated = ~np.isnan(feedback.values[entries])
    owners, entries = owners[rated], entries[rated]
    times = None if feedback.times is None else feedback.times[entries]
    pairs = Pairs(users[owners], feedback.item_codes[entries].astype(np.int32), times)
    left = feedback.values[entries] - model._score_pairs(pairs).astype(np.float64)

    # In these units the regularisation means what it does in training.
    root = model.stretch_**0.5
    design = np.full((len(entries), 1), float(biases is not None))
    if factors is not None:
        design = np.hstack([design, root * vectors_of(model, "item", pairs.items)])
    weighted = design if weights is None else design * weights[entries, np.newaxis]
    bounds = np.searchsorted(owners, np.arange(len(users) + 1))
    for user, rows in zip(users, map(slice, bounds, bounds[1:]), strict=True):
        n = rows.stop - rows.start
        ridge = np.full(design.shape[1], model._ridge(factors, n) if factors else 1.0)
        ridge[0] = model._ridge(biases, n) if biases else 1.0
        system = weighted[rows].T @ design[rows] + np.diag(ridge)
        solution = np.linalg.solve(system, weighted[rows].T @ left[rows])
        if biases is not None:
            model.user_biases_[user] = solution[0]
        if factors is not None:
            model.user_factors_[user] = root * solution[1:]


def _descend(model: Any, users: Codes, others: list[AnyTerm]) -> None:
    """Train some terms on these users' rows, and keep only what belongs to the users."""

    def names_by_user(term: AnyTerm) -> list[str]:
        return [name for name, each in declared_weights([term]).items() if each.axes[0] == "users"]

    learning = {type(t): names_by_user(t) for t in others if t.newcomers == "descend"}
    kept = {name for names in learning.values() for name in names}
    entries = np.isin(model.feedback_.user_codes(), users) if kept else None
    if entries is None or np.isnan(model.feedback_.values[entries]).all():
        return
    terms = [t if learning.get(type(t)) else replace(t, γ=0) for t in model.terms()]
    training = Training(model, terms, resume=True, entries=entries)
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
        getattr(model, name)[users] = training.learned(name)[users]
