"""Terms and losses of a user's own, starting from the file that the manual works through."""

import importlib
import json
import re
import sys

import numpy as np
import pytest

import cfnumba as cf
from cfnumba.models.core.growth import _layout
from cfnumba.models.koren.driver import training
from cfnumba.models.koren.driver.access import keeps_to_its_own
from tests.processes import ROOT, run_python
from tests.samples import stars

SCALED, USING_IT = re.findall(
    r"^```py\n(.*?)^```", (ROOT / "docs/extending.md").read_text("utf-8"), re.DOTALL | re.MULTILINE
)
SWEEP = 'data = "ratings.csv"\n[[models]]\nmodel = "scaled.py:ScaledSVDpp"\ngrid.delta = [0.5, 4.0]'
FIT = """
import hashlib, json
from numba.core import event
import cfnumba as cf
from scaled import ScaledSVDpp

ratings, hashes = cf.make_ratings(30_000), []
with event.install_recorder("numba:compile") as compilations:
    for n_jobs in 1, 2, 4:
        model = ScaledSVDpp(n_epochs=3, n_jobs=n_jobs).fit(ratings)
        hashes.append(hashlib.sha256(model.predict(ratings)).hexdigest())
compiled = {each.data["dispatcher"].py_func.__name__ for _, each in compilations.buffer}
print(json.dumps([hashes, "_train_waves" in compiled]))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    (folder / "scaled.py").write_text(SCALED, "utf-8")
    stars().to_frame().to_csv(folder / "ratings.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def scaled(folder):
    """Loaded once, since a class that is loaded again compiles again."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield importlib.import_module("scaled")
    del sys.modules["scaled"]


def test_the_manuals_model_passes_the_checks_and_explains_its_term(scaled, capsys):
    exec(USING_IT, {})
    assert "bias scale" in capsys.readouterr().out


def test_another_process_finds_it_compiled_and_gets_the_same_bits_on_any_threads(scaled, folder):
    scaled.ScaledSVDpp(n_epochs=1).fit(stars())
    hashes, has_compiled = json.loads(run_python("-Bc", FIT, cwd=folder, NUMBA_NUM_THREADS=4))
    assert len(set(hashes)) == 1 and not has_compiled


def test_it_works_in_the_shell(folder):
    def command(*words):
        return run_python("-c", "from cfnumba.cli.main import main; main()", *words, cwd=folder)

    name = "scaled.py:ScaledSVDpp"
    command("fit", "ratings.csv", "--model", name, "--set", "delta=1.5", "--out", "m.cfm")
    listed = command("recommend", "m.cfm", "u1", "-n", 3, "--code", "scaled.py", "--format", "json")
    assert len(json.loads(listed)) == 3
    assert "ScaledSVDpp" in command("profile", "ratings.csv", "--models", name, "--epochs", 2)
    (folder / "sweep.toml").write_text(SWEEP)
    rows = json.loads(command("run", "sweep.toml", "--format", "json"))
    assert len({row["rmse"] for row in rows}) == 2


def test_its_rule_and_loss_are_applied_as_written(scaled):
    rows = [("a", "x", 5.0), ("b", "y", 1.0)]
    settings = {"learning_rate_scale": 0.1, "reg_scale": 0.3, "delta": 0.25, "normalize": False}
    still = {"learning_rate": 1e-12, "init_std": 1e-12, "learning_rate_bias": 0}
    model = scaled.ScaledSVDpp(n_epochs=2, learning_rate_decay=0.5, **settings, **still).fit(rows)
    b_u, b_i, c = model.baseline_.user_biases_[0], model.baseline_.item_biases_[0], 0.0
    for γ in 0.1, 0.05:
        e = min(5 - (3 + b_u + b_i + c * b_i), 0.25)
        c, b_i = c + γ * (e * b_i - 0.3 * c), b_i + γ * e * c
    assert (model.bias_scales_[0], model.item_biases_[0]) == pytest.approx((c, b_i), rel=1e-5)


class Generosity(cf.Term):
    g = cf.weights("generosity_", "users")

    def score(self, u, i, row):
        return self.g[u]

    def update(self, u, i, row, e):
        self.g[u] += self.γ * (e - self.λ * self.g[u])


class Mood(cf.UserVector):
    m = cf.weights("moods_", "users", "factors")

    def vector(self, u, row):
        return -self.m[u] / 2

    def update(self, u, row, e, q_i):
        self.m[u] += self.γ * (-e * q_i / 2 - self.λ * self.m[u])


class Style(cf.ItemVector):
    s = cf.weights("styles_", "items", "factors")

    def vector(self, i, row):
        return self.s[i]

    def update(self, i, row, e, user_vector):
        self.s[i] += self.γ * (e * user_vector - self.λ * self.s[i])


class LikedSum(cf.ItemSum):
    v = cf.weights("liked_factors_", "items", "factors")
    z = cf.weights("liked_sums_", "users", "factors")

    def values(self, model, entries):
        return np.where(model.feedback_.values[entries] >= 4, 1, np.nan)

    def rule(self, v_j, weight, e, q_i):
        return v_j + self.γ * (e * weight * q_i - self.λ * v_j)


class Drift(cf.Term):
    shift = cf.weights("shift_", 1)

    def score(self, u, i, row):
        return self.shift[0]

    def update(self, u, i, row, e):
        self.shift[0] += self.γ * e


class EveryKind(cf.SVD):
    def terms(self):
        kinds = Generosity, Mood, Style, LikedSum, Drift
        return [*super().terms(), *(kind(γ=0.01, λ=0.05) for kind in kinds)]


class OnlyGenerosity(cf.SGDModel):
    def terms(self):
        return [Generosity(γ=0.1, λ=0.01)]


def test_terms_of_every_kind_keep_the_contract():
    cf.check_model(EveryKind(n_factors=5, n_epochs=4))


def test_weights_that_everyone_shares_are_trained_on_one_thread(monkeypatch):
    workers, train_waves = set(), training.train_waves
    monkeypatch.setattr(training, "thread_count", lambda: 2)
    monkeypatch.setattr(
        training, "train_waves", lambda *given: workers.add(given[-1]) or train_waves(*given)
    )
    EveryKind(n_factors=5, n_epochs=1).fit(stars())
    assert workers == {1}


def test_a_newcomers_own_weights_are_learned_by_the_rule():
    model = OnlyGenerosity().fit(stars())
    grown = model.fold_in(
        [(name, 100 + n, r) for name, r in (("up", 5), ("down", 1)) for n in range(9)]
    )
    assert grown.predict([("up", 120), ("down", 120)]) == pytest.approx([5, 1], abs=0.1)
    assert np.array_equal(grown.generosity_[:-2], model.generosity_)


class WrongSign(Generosity):
    def update(self, u, i, row, e):
        self.g[u] -= self.γ * e


class NoRule(Generosity):
    def update(self, u, i, row, e):
        pass


class Growing(Generosity):
    def update(self, u, i, row, e):
        self.g[u] += self.γ * (e + self.λ * self.g[u])


class Trespassing(Generosity):
    def update(self, u, i, row, e):
        self.g[0] += self.γ * e


class ForgetsTheHalf(Mood):
    def update(self, u, row, e, q_i):
        self.m[u] -= self.γ * e * q_i


class ForgetsTheWeight(LikedSum):
    def rule(self, v_j, weight, e, q_i):
        return v_j + self.γ * e * q_i


class Climbing(Generosity):
    G = cf.weights("squares_", "users", state=True)

    def update(self, u, i, row, e):
        self.G[u] += e * e
        self.g[u] -= self.γ * e / np.sqrt(self.G[u] + 1)


class Wide(Generosity):
    """It scores a second weight among a million, which it never moves."""

    far = cf.weights("far_", 1_000_000)

    def score(self, u, i, row):
        return self.g[u] + self.far[765_432]


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        (WrongSign, "WrongSign doesn't move g by"),
        (NoRule, "NoRule doesn't move g by"),
        (Growing, "moves g away from zero"),
        (Trespassing, "Trespassing doesn't move g by"),
        (Climbing, "Climbing doesn't move g along"),
        (Wide, "^Wide doesn't move far by [^.]*.$"),
        (ForgetsTheHalf, "doesn't move m by"),
        (ForgetsTheWeight, "doesn't move v by"),
    ],
)
def test_a_wrong_rule_is_named(faulty, message, monkeypatch):
    model = EveryKind(n_factors=5, n_epochs=1).fit(stars())
    terms = [faulty(γ=0.01, λ=0.05) if issubclass(faulty, type(t)) else t for t in model.terms()]
    monkeypatch.setattr(EveryKind, "terms", lambda self: terms)
    model._item_cache.clear()
    model.squares_, model.far_ = np.ones_like(model.generosity_), np.zeros(1_000_000, np.float32)
    with pytest.raises(AssertionError, match=message):
        model._check_rules()


class WrongAxis(Generosity):
    g = cf.weights("generosity_", "items")


class NoSuchAxis(Generosity):
    g = cf.weights("generosity_", "user")


class NoRow(Generosity):
    def score(self, u, i):
        return self.g[u]


class NotCompilable(Generosity):
    def score(self, u, i, row):
        return np.polyval([1.0, 0.0], self.g[u])


class Quantile(cf.Loss):
    τ: float

    def error(self, r, r_hat):
        return self.τ if r > r_hat else self.τ - 1


class Backwards(cf.Loss):
    def error(self, r, r_hat):
        return r_hat - r


@pytest.mark.parametrize(
    ("method", "mistake", "message"),
    [
        ("terms", lambda: [WrongAxis(γ=0.1)], "WrongAxis indexes g wrongly for its axes"),
        ("terms", lambda: [NoSuchAxis(γ=0.1)], "axes \\('user',\\).*\"users\""),
        ("terms", lambda: [NoRow(γ=0.1)], "NoRow fails.*arguments"),
        ("terms", lambda: [NotCompilable(γ=0.1)], r"line \d+ of .*test_own_terms.py.*polyval"),
        ("terms", lambda: [Generosity], "must list instances"),
        ("terms", lambda: [Generosity(gamma=0.1)], "no parameter 'gamma'.*γ"),
        ("terms", lambda: [Generosity(γ="lr")], "no parameter 'lr'.*learning_rate_bias"),
        ("loss", lambda: Quantile, "must give an instance"),
        ("loss", Backwards, "wrong sign"),
    ],
)
def test_a_newcomers_mistake_is_named_by_fit(method, mistake, message, monkeypatch):
    monkeypatch.setattr(OnlyGenerosity, method, lambda self: mistake())
    with pytest.raises(cf.ParameterError, match=message):
        OnlyGenerosity().fit(stars())


class Optimist(cf.SVD):
    share: float = 0.9

    def loss(self):
        return Quantile(τ="share")


def test_fold_in_follows_the_models_own_loss():
    frame = stars().to_frame()
    new = frame.user.isin([f"u{n}" for n in range(10)])
    model = Optimist(n_factors=2, learning_rate_bias=0.05).fit(frame[~new]).fold_in(frame[new])
    assert np.mean(model.predict(frame[new]) >= frame.rating[new] - 0.05) > 0.75


class Styled(cf.SVD):
    def terms(self):
        return [*super().terms(), Style(γ=0.01), Mood(γ=0.01)]


def test_a_model_with_more_vectors_still_offers_them():
    model = Styled(n_factors=3, init_std=0.3).fit(stars())
    scores = model.predict([("u1", item) for item in model.item_ids_], clip=False)
    products = model.item_vectors() @ model.user_vectors(["u1"])[0]
    np.testing.assert_allclose(products - products[0], scores - scores[0], atol=1e-5)


# Rules that training would not run as they are written.


def sum_with(rule):
    return type("Mine", (LikedSum,), {"rule": rule})


def step(term, v_j, weight, e, q_i):
    return v_j + term.γ * (e * weight * q_i - term.λ * v_j)


NOT_LINEAR = {
    "a faint cubic penalty": lambda t, v, w, e, q: step(t, v, w, e, q) - 1e-6 * v**3,
    "a cap": lambda t, v, w, e, q: np.minimum(step(t, v, w, e, q), 50),
    "an L1 penalty": lambda t, v, w, e, q: step(t, v, w, e, q) - 1e-4 * np.sign(v),
    "decay by the weight": lambda t, v, w, e, q: v + t.γ * w * (e * q - t.λ * v),
    "decay by the error": lambda t, v, w, e, q: v + t.γ * e * (w * q - t.λ * v),
    "a squared weight": lambda t, v, w, e, q: step(t, v, w * w, e, q),
    "no weight": lambda t, v, w, e, q: step(t, v, 1, e, q),
    "a root of q": lambda t, v, w, e, q: step(t, v, w, e, np.sqrt(np.abs(q))),
}


def svd_with(*terms):
    kind = type("With", (cf.SVD,), {"terms": lambda self: [*cf.SVD.terms(self), *terms]})
    return kind(n_factors=5, n_epochs=2)


@pytest.mark.parametrize("rule", NOT_LINEAR)
def test_a_sums_rule_that_is_not_linear_is_refused(rule):
    with pytest.raises(cf.ParameterError, match=r"Mine\.rule must be one multiple of v_j"):
        svd_with(sum_with(NOT_LINEAR[rule])(γ=0.01, λ=0.05)).fit(stars())


class SumWithUpdate(LikedSum):
    def update(self, u, row, e, q_i):
        self.z[u] *= 0.5


class SumWithState(LikedSum):
    G = cf.weights("squares_", "items", "factors", state=True)


class VectorWithScore(Mood):
    def score(self, u, i, row):
        return 1.0


class Floored(Mood):
    def update(self, u, row, e, q_i):
        self.m[u] = np.maximum(self.m[u] - self.γ * e * q_i / 2, 0.01)


class ByPair(Generosity):
    g = cf.weights("generosity_", "users", "items")

    def score(self, u, i, row):
        return self.g[u, i]


class WrongData(Generosity):
    counts = cf.prepared()

    def prepare(self, batch):
        self.counts = np.ones(len(batch.items))

    def score(self, u, i, row):
        return self.g[u] * self.counts[u]


@pytest.mark.parametrize(
    ("kinds", "message"),
    [
        ([SumWithUpdate], "SumWithUpdate.update would be ignored"),
        ([SumWithState], "must declare two arrays"),
        ([VectorWithScore], "VectorWithScore.score would be ignored"),
        ([LikedSum, LikedSum], "the same z"),
        ([Floored], "multiple of 16"),
        ([ByPair], "ByPair indexes g wrongly"),
        ([WrongData], "WrongData fails. IndexError.*axes"),
        ([cf.terms.RatedNeighbors], "axis 'k'|finds no neighbours"),
    ],
)
def test_what_training_would_ignore_or_change_is_refused(kinds, message):
    with pytest.raises(cf.ParameterError, match=message):
        svd_with(*(kind(γ=0.01) for kind in kinds)).fit(stars())


def test_a_vector_with_nothing_to_multiply_is_refused(monkeypatch):
    monkeypatch.setattr(OnlyGenerosity, "terms", lambda self: [Mood(γ=0.1)])
    with pytest.raises(cf.ParameterError, match=r"Mood\(γ=0.1, λ=0.0\) has no vector"):
        OnlyGenerosity().fit(stars())


# Terms that use the weights of other users or items.


class Trust(Generosity):
    """Half of the generosity of the user with the previous code."""

    friend = cf.prepared()

    def prepare(self, batch):
        slots = np.zeros(batch.model.feedback_.n_users + 1, np.int64)
        slots[batch.users] = np.arange(len(batch.users))
        self.friend = np.where(batch.users > 0, slots[batch.users - 1], -1)

    def score(self, u, i, row):
        return self.g[u] + (self.g[self.friend[u]] / 2 if self.friend[u] >= 0 else 0)


class Rebinding(Generosity):
    def score(self, u, i, row):
        if row == 12_345:
            u = 0
        return self.g[u]


class ThroughAMethod(Generosity):
    def of(self, u):
        return self.g[u]

    def score(self, u, i, row):
        return self.of(u)


class ThroughAMethodToAnother(ThroughAMethod):
    def score(self, u, i, row):
        return self.of(u) + self.of(u // 2)


class Aliasing(Generosity):
    def update(self, u, i, row, e):
        g = self.g
        g[0] += e


class OtherItem(Style):
    def vector(self, i, row):
        return self.s[i] + self.s[i - 1]


class Counting(Generosity):
    n = cf.prepared()

    def update(self, u, i, row, e):
        self.n[0] += 1


def test_only_terms_that_surely_keep_to_their_own_weights_are_parallel():
    models = cf.Integrated(), cf.TimeSVDpp(), cf.AsymmetricSVD()
    ours = [type(term) for model in models for term in model.terms()]
    assert all(map(keeps_to_its_own, [*ours, Generosity, Mood, Style, LikedSum, ThroughAMethod]))
    others = Trust, Trespassing, Rebinding, ThroughAMethodToAnother, Aliasing, OtherItem, Counting
    assert not any(map(keeps_to_its_own, others))


class Trusting(cf.SGDModel):
    def terms(self):
        return [Trust(γ=0.1)]


def test_a_term_that_reads_a_friend_trains_on_one_thread_and_always_finds_them(monkeypatch):
    workers, train_waves = set(), training.train_waves
    monkeypatch.setattr(training, "thread_count", lambda: 2)
    monkeypatch.setattr(
        training, "train_waves", lambda *given: workers.add(given[-1]) or train_waves(*given)
    )
    model = Trusting(normalize=False).fit(stars())
    assert workers == {1} and model.reads_other_users
    expected = model.global_mean_ + model.generosity_[5] + model.generosity_[4] / 2
    assert model.predict([(model.user_ids_[5], 100)], clip=False) == pytest.approx([expected])
    grown = model.fold_in([("new", 100 + n, 5) for n in range(9)])
    assert grown.predict([("new", 120)]) == pytest.approx([5], abs=0.1)
    assert np.array_equal(grown.generosity_[:-1], model.generosity_)


# Replacing a built-in term.


class OwnBiases(cf.Term):
    b_u = cf.weights("user_biases_", "users", power=1)
    b_i = cf.weights("merits_", "items")

    def score(self, u, i, row):
        return self.b_u[u] + self.b_i[i]

    def update(self, u, i, row, e):
        self.b_u[u] += self.γ * (e - self.λ * self.b_u[u])
        self.b_i[i] += self.γ * (e - self.λ * self.b_i[i])


class Capped(cf.terms.UserFactors):
    """Every function that vectors have. It comes to p_u += γ e q_i, kept within ±0.05."""

    def update(self, u, row, e, q_i):
        step = self.γ * e * q_i
        nothing = np.sqrt(step**2) - np.abs(step) + abs(step) - abs(-step)
        self.p[u] = np.maximum(np.minimum(self.p[u] + step + nothing, 0.05), -0.05)


def replacing(kind, term):
    def terms(self):
        return [term if isinstance(each, kind) else each for each in cf.SVD.terms(self)]

    return type("Replaced", (cf.SVD,), {"terms": terms})


class WithOwnBiases(cf.SVD):
    def terms(self):
        return [OwnBiases(γ=0.01, λ=0.02), Style(γ=0.03, λ=0.05), super().terms()[2]]


def test_correct_replacements_for_the_biases_and_for_q_pass_the_checks():
    cf.check_model(WithOwnBiases(n_factors=5, n_epochs=5))


def test_vector_functions_work_lane_by_lane_and_a_replaced_rule_holds_for_newcomers():
    settings = {"n_factors": 5, "normalize": False, "init_std": 0.01, "learning_rate": 0.05}
    capped = replacing(cf.terms.UserFactors, Capped(γ=0.05))
    plain = replacing(cf.terms.UserFactors, cf.terms.UserFactors(γ=0.05))
    early, expected = (kind(**settings, n_epochs=1).fit(stars()) for kind in (capped, plain))
    np.testing.assert_allclose(early.user_factors_, expected.user_factors_, atol=1e-6)
    model = capped(**settings, n_epochs=100, learning_rate_decay=1.0).fit(stars())
    grown = model.fold_in([("new", 100 + n, 1 + n % 2 * 4) for n in range(20)])
    for factors in model.user_factors_, grown.user_factors_[-1]:
        assert np.abs(factors).max() == pytest.approx(0.05)


class Tilted(cf.terms.Biases):
    separable = True

    def score(self, u, i, row):
        return self.b_u[u] + 2 * self.b_i[i] + 0.25


def test_lists_and_reasons_follow_a_changed_score_with_a_constant_in_it(monkeypatch):
    monkeypatch.setattr(training.Training, "run_epoch", lambda *_: 1.0)  # So nothing compiles.
    monkeypatch.setattr(OnlyGenerosity, "terms", lambda self: [Tilted(γ=0)])
    model = OnlyGenerosity(normalize=False).fit(stars())
    user, best = model.user_ids_[0], model.item_biases_.argmax()
    expected = model.global_mean_ + model.user_biases_[0] + 2 * model.item_biases_[best] + 0.25
    listed = model.recommend(user, 1, include_seen=True, min_ratings=0).score[0]
    explained = model.explain(user, model.item_ids_[best]).contribution.sum()
    assert [listed, explained] == pytest.approx([expected, expected])


def test_a_term_prints_as_its_name_and_settings():
    assert repr(cf.SVD().terms()[1]) == "ItemFactors(γ='learning_rate', λ='reg')"
    assert repr(Quantile(τ=0.9)) == "Quantile(τ=0.9)"


def test_a_newcomer_gets_the_same_alone_among_others_and_as_a_visitor():
    frame = stars().to_frame()
    new = frame.user.isin(["u1", "u2", "u3"])
    model = WithOwnBiases(n_factors=5, n_epochs=5).fit(frame[~new])
    assert not _layout(model).reads_other_users
    among_others = model.fold_in(frame[new]).recommend("u2")
    visitor = model.recommend("u2", history=frame[frame.user == "u2"])
    assert visitor.equals(among_others)
