from math import isnan, nan

import numpy as np
import pytest
from hypothesis import given

import cfnumba as cf
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.data.histories import updated
from cfnumba.models.core.validation import check_feedback
from tests.samples import rows, small_ratings, stars, triples

any_rows = small_ratings(values=(nan, 0.0, 2.0, 5.0))


def contents(feedback):
    """{(user, item): (rating or None, seen)}, once the arrays are found to be sound."""
    check_feedback(feedback)
    users, items, _ = feedback.pairs()
    pairs = zip(feedback.users.labels[users], feedback.items.labels[items], strict=True)
    values = [None if isnan(value) else value for value in feedback.values]
    return dict(zip(pairs, zip(values, feedback.seen, strict=True), strict=True))


def as_seen(ratings):
    return {(u, i): (None if isnan(value) else value, True) for u, i, value in triples(ratings)}


@given(any_rows, small_ratings(n_users=8, n_items=10))
def test_implicit_pairs_join_unrated_and_unseen(ratings, implicit):
    expected = dict.fromkeys(as_seen(implicit), (None, False)) | as_seen(ratings)
    assert contents(Feedback.from_ratings(ratings, implicit)) == expected


@given(any_rows, small_ratings(values=(nan, 1.0), n_users=8))
def test_a_new_rating_replaces_an_old_one_and_an_empty_one_does_not(old, new):
    new = new[np.isin(new.to_frame()["item"], old.item_ids)]
    rated = {pair: entry for pair, entry in as_seen(new).items() if entry[0] is not None}
    assert contents(updated(Feedback.from_ratings(old), new)) == as_seen(new) | as_seen(old) | rated


@given(any_rows)
def test_find_gives_the_entry_of_every_pair(ratings):
    feedback = Feedback.from_ratings(ratings)
    entries = {pair: at for at, pair in enumerate(zip(*feedback.pairs()[:2], strict=True))}
    users, items = np.mgrid[-1 : feedback.n_users, -1 : feedback.n_items].reshape(2, -1)
    expected = [entries.get(pair, -1) for pair in zip(users, items, strict=True)]
    assert feedback.find(Pairs(users, items)).tolist() == expected


def test_both_sides_match_scipy_when_sorted_in_stretches(monkeypatch):
    monkeypatch.setattr("cfnumba.jit.sorting._STRETCH", 64)
    monkeypatch.setattr("cfnumba.data.feedback._STRETCH", 64)
    ratings = stars()
    feedback, matrix = Feedback.from_ratings(ratings), ratings.to_sparse()
    for ours, theirs in (feedback.by_user(), matrix), (feedback.by_item(), matrix.tocsc()):
        for own, other in zip(ours, (theirs.indptr, theirs.indices, theirs.data), strict=True):
            assert np.array_equal(own, other)
    assert (feedback.mean, feedback.std) == pytest.approx((matrix.data.mean(), matrix.data.std()))


def test_selecting_entries_keeps_the_codes():
    feedback = Feedback.from_ratings(rows(("a", "x", 1), ("b", "x", 2), ("b", "y", 3)))
    selected = feedback.select(np.array([False, False, True]))
    assert contents(selected) == {("b", "y"): (3, True)}
    assert (selected.n_users, selected.item_counts().tolist()) == (2, [0, 1])


def test_weights_follow_their_entries_and_add_up_in_a_log():
    log = cf.Ratings.from_arrays(list("bab"), list("yxx"), weights=[2, 3, 4])
    feedback = Feedback.from_ratings(log, implicit=rows(("a", "y", nan), ("a", "x", nan)))
    assert feedback.to_sparse().toarray().tolist() == [[3, 0], [4, 2]]
    grown = updated(feedback, rows(("a", "x", nan), ("a", "y", nan), ("c", "y", nan)))
    check_feedback(grown)
    assert grown.to_sparse().toarray().tolist() == [[4, 1], [4, 2], [0, 1]]
    assert grown.select(grown.item_codes == 0).weights.tolist() == [4, 4]
    unweighted = Feedback.from_ratings(cf.Ratings.from_arrays(list("bab"), list("yxx")))
    assert unweighted.digest != Feedback.from_ratings(log).digest


def test_the_sparse_matrix_has_no_nan_and_is_a_copy():
    feedback = Feedback.from_ratings(rows(("a", "x", 0), ("a", "y", nan), ("b", "y", 3)))
    matrix = feedback.to_sparse()
    assert (matrix.data.tolist(), matrix.indices.tolist()) == ([0, 3], [0, 1])
    assert not np.shares_memory(matrix.data, feedback.values)
    assert feedback.to_sparse([1.0, 2.0, 3.0]).toarray().tolist() == [[1, 2], [0, 3]]
