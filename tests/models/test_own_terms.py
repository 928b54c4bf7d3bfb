"""Terms and losses of a user's own, starting from the file that the manual works through."""

import json
import re
import runpy

import numpy as np
import pytest

import cfnumba as cf
from cfnumba.models.koren.driver import training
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

ratings = cf.make_ratings(30_000)
with event.install_recorder("numba:compile") as compilations:
    scores = [ScaledSVDpp(n_epochs=3, n_jobs=n).fit(ratings).predict(ratings) for n in (1, 2, 4)]
print(json.dumps([[hashlib.sha256(s).hexdigest() for s in scores], bool(compilations.buffer)]))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    (folder / "scaled.py").write_text(SCALED, "utf-8")
    stars().to_frame().to_csv(folder / "ratings.csv", index=False)
    return folder


def test_the_manuals_model_passes_the_checks_and_explains_its_term(folder):
    assert "bias scale" in run_python("-c", USING_IT, cwd=folder)


def test_it_has_the_same_bits_on_any_threads_and_is_cached_until_it_is_edited(folder, tmp_path):
    def fit(source, **variables):
        (tmp_path / "scaled.py").write_text(source, "utf-8")
        return json.loads(run_python("-Bc", FIT, cwd=tmp_path, NUMBA_NUM_THREADS=4, **variables))

    hashes, _ = fit(SCALED)
    assert len(set(hashes)) == 1
    assert fit(SCALED) == [hashes, False]
    edited = "import os\nGAIN = float(os.environ['GAIN'])\n" + SCALED.replace("(e *", "(GAIN * e *")
    assert len({hashes[0], fit(edited, GAIN=2)[0][0], fit(edited, GAIN=3)[0][0]}) == 3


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


def test_its_rule_and_loss_are_applied_as_written(folder):
    kind = runpy.run_path(str(folder / "scaled.py"))["ScaledSVDpp"]
    rows = [("a", "x", 5.0), ("b", "y", 1.0)]
    settings = {"learning_rate_scale": 0.1, "reg_scale": 0.3, "delta": 0.25, "normalize": False}
    still = {"learning_rate": 1e-12, "init_std": 1e-12, "learning_rate_bias": 0}
    model = kind(n_epochs=2, learning_rate_decay=0.5, **settings, **still).fit(rows)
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


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        (WrongSign, "WrongSign doesn't move g by"),
        (NoRule, "NoRule doesn't move g by"),
        (Growing, "moves g away from zero"),
        (Trespassing, "Trespassing doesn't move g by"),
        (ForgetsTheHalf, "doesn't move m by"),
        (ForgetsTheWeight, "doesn't move v by"),
    ],
)
def test_a_wrong_rule_is_named(faulty, message, monkeypatch):
    model = EveryKind(n_factors=5, n_epochs=1).fit(stars())
    terms = [faulty(γ=0.01, λ=0.05) if issubclass(faulty, type(t)) else t for t in model.terms()]
    monkeypatch.setattr(EveryKind, "terms", lambda self: terms)
    model._item_cache.clear()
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
