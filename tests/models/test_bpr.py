"""BPR against its literal rule, from the same start and with the same draws."""

import copy

import numpy as np
import pytest

import cfnumba as cf
from cfnumba.models.koren.driver.training import Training
from cfnumba.models.lists import bpr_terms
from tests.models.test_sgd_rules import waves_of
from tests.samples import clicks, stars

LOG = clicks(stars(n_users=30, n_items=40, n_ratings=400))


@pytest.fixture
def epochs(monkeypatch):
    """Each epoch's triples of u, i and j in order, and the weights before it."""
    recorded, run_epoch = [], Training.run_epoch

    def record(run, epoch):
        plan, drawn = run.schedule, run.bound[0].j
        by_i, by_j = (
            [pair for pairs, _ in waves_of(each, copy.deepcopy(run.rng)) for pair in pairs]
            for each in (plan, plan._replace(items=drawn))
        )
        triples = [(u, i, j) for (u, i), (_, j) in zip(by_i, by_j, strict=True)]
        recorded.append((triples, [array.astype(float) for array in run.learned().values()]))
        return run_epoch(run, epoch)

    monkeypatch.setattr(Training, "run_epoch", record)
    return recorded


class SquaredHinge(cf.Loss):
    margin: float

    def error(self, r, r_hat):
        return max(self.margin * r - r_hat, 0.0)


class HingeBPR(cf.BPR):
    margin: float = 0.5

    def loss(self):
        return SquaredHinge(margin="margin")


ERRORS = {cf.BPR: lambda m: 1 / (1 + np.exp(m)), HingeBPR: lambda m: np.maximum(0.5 - m, 0)}


@pytest.mark.parametrize("kind", ERRORS)
def test_it_follows_the_rule_also_when_the_blocks_are_dealt_again(kind, epochs, monkeypatch):
    monkeypatch.setattr(bpr_terms, "_EPOCHS_PER_DEAL", 2)
    model = kind(n_factors=5, n_epochs=5, learning_rate=0.3, reg=0.05).fit(LOG)
    (b, q, p), λ = epochs[0][1], 0.05
    for epoch, (triples, _) in enumerate(epochs):
        γ = 0.3 * 0.1 ** (epoch / 5)
        for u, i, j in triples:
            p_u, difference = p[u].copy(), q[i] - q[j]
            e = ERRORS[kind](b[i] - b[j] + p_u @ difference)
            p[u] += γ * (e * difference - λ * p_u)
            for item, sign in (i, 1), (j, -1):
                b[item] += γ * (sign * e - λ * b[item])
                q[item] += γ * (sign * e * p_u - λ * q[item])
    expected = b[LOG.item_codes] + np.sum(p[LOG.user_codes] * q[LOG.item_codes], axis=1)
    np.testing.assert_allclose(model.predict(LOG), expected, atol=1e-4)


def test_it_draws_every_item_that_a_user_has_not_liked_and_no_other(epochs):
    cf.BPR(n_factors=2, n_epochs=100).fit(LOG)
    liked = set(zip(LOG.user_codes.tolist(), LOG.item_codes.tolist(), strict=True))
    drawn = {(u, j) for triples, _ in epochs for u, i, j in triples if i != j}
    assert not drawn & liked
    assert len(drawn) > 0.97 * (LOG.n_users * LOG.n_items - len(liked))


def test_a_newcomer_gets_the_items_of_their_own_camp():
    log = [
        (user, user % 2 * 4 + item) for user in range(40) for item in range(4) if item != user % 5
    ]
    model = cf.BPR().fit(log).fold_in([("new", 4), ("new", 5)])
    assert set(model.recommend("new", n=2)["item"]) == {6, 7}


@pytest.mark.parametrize("kind", ERRORS)
def test_a_newcomer_gets_the_minimum_of_the_models_own_loss(kind):
    model = kind(n_factors=5, n_epochs=30).fit(LOG)
    p = model.fold_in([("new", model.item_ids_[0])]).user_factors_[-1]
    q, b = model.item_factors_, model.item_biases_
    errors = ERRORS[kind](b[0] - b[1:] + (q[0] - q[1:]) @ p)
    pull = errors @ (q[0] - q[1:]) / len(errors)
    assert np.abs(pull).max() > 0.01
    np.testing.assert_allclose((model.reg_ + 0.5) * p, pull, atol=2e-3)


def test_terms_that_it_would_ignore_are_refused():
    with pytest.raises(cf.ParameterError, match="terms would be ignored"):
        type("Mine", (cf.BPR,), {"terms": lambda self: []})().fit(LOG)
