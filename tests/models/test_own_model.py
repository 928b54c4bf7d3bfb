"""The traps that an author of a model could fall into, and `check_model`."""

import inspect
from functools import cached_property

import numpy as np
import pytest
import scipy.sparse

import cfnumba as cf
from cfnumba.evaluation.contract import check_model
from tests.samples import rows, stars

RATINGS = stars()
NEWCOMER = rows(("new", 100, 5), ("new", 101, 5))


class UserMean(cf.Model):
    """Each user's mean.

    Examples
    --------
    None.
    """

    damping: float = 1.0
    """Pulls each mean towards 0."""

    means_: np.ndarray = cf.learned("users")

    def _fit(self, feedback, monitor):
        matrix = feedback.to_sparse().astype(np.float64)
        self.means_ = matrix.sum(axis=1) / (np.diff(matrix.indptr) + self.damping)

    def _score_pairs(self, pairs):
        return np.where(pairs.users >= 0, self.means_[pairs.users], 3)


class Sound(UserMean):
    extra: int = 2
    """Does nothing."""

    def _fold_in(self, users):
        self._fit(self.feedback_, None)


class Products(cf.Model):
    """Like the list models, it takes a pair's score from its user's row."""

    def _fit(self, feedback, monitor):
        pass

    def _user_vectors(self, users):
        return np.sqrt(1 + users[:, np.newaxis])

    def _item_vectors(self):
        return np.sqrt(self.item_counts_[:, np.newaxis])

    def _score_users(self, users):
        return (self._user_vectors(users) @ self._item_vectors().T / 50).astype(np.float32)

    def _score_pairs(self, pairs):
        scores = self._score_users(pairs.users)[np.arange(len(pairs.users)), pairs.items]
        return np.where(pairs.items >= 0, scores, 0)


class TwoScores(cf.Model):
    stars_: cf.Model = cf.learned()
    lists_: cf.Model = cf.learned()

    @property
    def _ranker(self):
        return self.lists_

    def _fit(self, feedback, monitor):
        self.stars_ = cf.Baseline()._fitted_on(feedback, 1)
        self.lists_ = cf.Popularity()._fitted_on(feedback, 1)

    def _score_pairs(self, pairs):
        return self.stars_._score_pairs(pairs)


def reloaded(model, folder):
    model.save(folder / "model.cfm")
    return cf.load_model(folder / "model.cfm")


@pytest.mark.parametrize("parent", [cf.SVDpp, cf.ItemKNN, Products])
def test_an_overridden_score_is_the_score_everywhere(parent):
    # A parent from this file counts as the user's own, so its hooks are set aside just the same.
    class Odd(parent):
        def _score_pairs(self, pairs):
            return super()._score_pairs(pairs) + 10 * (pairs.items == 7)

    model, plain = Odd().fit(RATINGS), parent().fit(RATINGS)
    item = model.item_ids_[7]
    best = model.recommend("u1", n=1, include_seen=True).iloc[0]
    expected = pytest.approx(plain.predict([("u1", item)], clip=False)[0] + 10, abs=1e-4)
    assert (best["item"], best["score"]) == (item, expected)
    assert model.predict([("u1", item)], clip=False)[0] == expected
    assert model.explain("u1", item)["contribution"].sum() == expected
    for vectors in model.user_vectors, model.item_vectors:
        with pytest.raises(cf.ParameterError, match="not products of vectors"):
            vectors()


def test_vectors_come_in_the_order_asked():
    model = Products().fit(RATINGS)
    assert np.array_equal(model.user_vectors(model.user_ids_[[5, 2]]), model.user_vectors()[[5, 2]])
    with pytest.raises(cf.DataError, match="not seen the user 'new'"):
        model.user_vectors("new")


def test_lists_from_one_model_show_the_stars_of_another():
    model = TwoScores().fit(RATINGS).fold_in(NEWCOMER)
    lists = model.recommend(["new", "nobody"])
    expected = cf.Popularity().fit(RATINGS).fold_in(NEWCOMER).recommend(["new", "nobody"])
    assert lists.drop(columns="rating").equals(expected)
    assert np.array_equal(lists["rating"], model.stars_.predict(lists[["user", "item"]]))
    assert model.explain("new", lists["item"][0])["contribution"].sum() == lists["score"][0]


def test_doubles_and_sparse_matrices_are_saved_as_they_are(tmp_path):
    class Keeper(UserMean):
        matrix_: scipy.sparse.csr_array = cf.learned()

        def _fit(self, feedback, monitor):
            super()._fit(feedback, monitor)
            self.matrix_ = feedback.to_sparse()

    model = Keeper().fit(RATINGS)
    loaded = reloaded(model, tmp_path)
    assert loaded.means_.dtype == np.float64 and np.array_equal(loaded.means_, model.means_)
    assert (loaded.matrix_ != RATINGS.to_sparse()).nnz == 0


def test_undeclared_state_stops_a_save_but_a_cache_does_not(tmp_path):
    class Forgetful(UserMean):
        @cached_property
        def total(self):
            return self.means_.sum()

        def _fit(self, feedback, monitor):
            super()._fit(feedback, monitor)
            self.shift_ = self.total

    with pytest.raises(cf.ModelFileError, match=r"would lose shift_, which .*cf\.learned"):
        reloaded(Forgetful().fit(RATINGS), tmp_path)


def test_state_mistaken_for_a_parameter_is_refused():
    class Mistaken(UserMean):
        shift_: float = 0.0

        def _fit(self, feedback, monitor):
            self.shift_ = 1.0

    with pytest.raises(cf.ParameterError, match="shift_ was changed by _fit"):
        Mistaken().fit(RATINGS)


def test_newcomers_never_get_zeros_for_what_nothing_relearns():
    class Later(Sound):
        spreads_: np.ndarray = cf.learned("users")

    for model, name in (UserMean(), "means_"), (Later(), "spreads_"):
        with pytest.raises(cf.ParameterError, match=f"{name}.*_fold_in"):
            model.fit(RATINGS).fold_in(NEWCOMER)
    assert Sound().fit(RATINGS).fold_in(NEWCOMER).predict([("new", 102)]) == 10 / 3


def test_help_has_a_plain_signature_and_every_parameter():
    class Child(Sound):
        __doc__ = UserMean.__doc__.partition("Parameters")[0] + "Examples\n--------\nNone."

    assert str(inspect.signature(Sound)) == "(*, damping=1.0, extra=2, n_jobs=-1)"
    assert "damping : default=1.0\n    Pulls each mean towards 0.\nextra : " in Child.__doc__
    assert Child.__doc__.index("Parameters") < Child.__doc__.index("Examples")
    assert "Annotated" not in str(inspect.signature(cf.SVDpp))


@pytest.mark.parametrize("model", [Sound(), Products(), TwoScores()], ids=repr)
def test_a_sound_model_passes(model):
    check_model(model)


class LastRow(Sound):
    def _score_pairs(self, pairs):
        return self.means_[pairs.users] + 0.1 * pairs.items


class OtherLists(Sound):
    def _score_users(self, users):
        return np.zeros((len(users), self.feedback_.n_items), dtype=np.float32)


class Unseeded(Sound):
    def _fit(self, feedback, monitor):
        self.means_ = np.random.rand(feedback.n_users)  # noqa: NPY002


class Centred(Sound):
    def _score_pairs(self, pairs):
        scores = super()._score_pairs(pairs)
        return 3 + scores - scores.mean()


class Scribbler(Sound):
    def _fit(self, feedback, monitor):
        feedback.values[:] -= 1
        super()._fit(feedback, monitor)


class Weightless(Sound):
    uses_weights = True


class WrongVectors(Products):
    def _item_vectors(self):
        return -super()._item_vectors()

    def _score_users(self, users):
        return -super()._score_users(users)


class Unruly(Sound):
    def _check_rules(self):
        raise AssertionError("The rule for q is not its gradient.")


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        (UserMean, "Give UserMean a _fold_in"),
        (LastRow, "unknown user is scored as the last"),
        (OtherLists, "_score_users and _score_pairs differ"),
        (Unseeded, "default_rng.*global generator"),
        (Centred, "together and alone differ"),
        (Scribbler, "changed an array of its feedback"),
        (Weightless, "They changed nothing"),
        (WrongVectors, "The two orders differ"),
        (Unruly, "1 of 17 promises.*not its gradient"),
    ],
)
def test_each_fault_is_named(kind, words):
    with pytest.raises(AssertionError, match=f"(?s){words}"):
        check_model(kind())


def test_a_cache_is_computed_again_after_a_fold_in():
    class Cached(cf.Model):
        @cached_property
        def counts(self):
            return np.append(np.diff(self.feedback_.starts), 0)

        def _fit(self, feedback, monitor): ...

        def _score_pairs(self, pairs):
            return self.counts[pairs.users]

    model = Cached().fit(RATINGS)
    assert model.predict([("new", 102)], clip=False) == 0
    assert model.fold_in(NEWCOMER).predict([("new", 102)], clip=False) == 2
