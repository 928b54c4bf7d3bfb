import numpy as np
import pytest

import cfnumba as cf
from cfnumba.cli.reasons import reasons
from cfnumba.models.core.model import Contribution
from tests.samples import rows, stars

RATINGS = rows(("ana", "hated", 1), ("ana", "liked", 4), ("ana", "loved", 5), ("bo", "new", 3))


class Scripted(cf.Model):
    """The item "new" has a bias, and for ana it also gets a part from each of her items."""

    bias: float = 0.0
    parts: tuple = ()

    def _fit(self, feedback, monitor):
        pass

    def _score_pairs(self, pairs):
        return 3 + (pairs.items == 3) * (self.bias + (pairs.users == 0) * np.sum(self.parts))

    def _explain(self, user, item):
        from_items = [Contribution("item", part, code) for code, part in enumerate(self.parts)]
        return [Contribution("mean", 3), Contribution("bias", self.bias), *from_items]


@pytest.mark.parametrize(
    ("bias", "parts", "expected"),
    [
        (0.92, (0, 0, 0.008), "widely liked"),
        (0.01, (0, 0.3, 0.5), "loved, rated 5; liked, rated 4"),
        (0.4, (0, 0.01, 0.5), "loved, rated 5; widely liked"),
        (0.0, (0.9, 0, 0.5), "loved, rated 5"),
        (0.0, (0.9, 0, 0.01), "suits your overall taste"),
        (0.5, (0, -0.3, -0.1), "widely liked"),
        (-0.5, (0, 0, -0.1), ""),
    ],
)
def test_only_what_carried_the_item_is_named(bias, parts, expected):
    model = Scripted(bias=bias, parts=parts).fit(RATINGS)
    assert reasons(model, model.recommend("ana"), str) == [expected]


def test_a_list_that_is_not_personal_says_so():
    model = cf.Popularity().fit(RATINGS)
    assert reasons(model, model.recommend(["ana", "nobody"], n=1), str) == ["popular"] * 2


def test_someone_who_has_liked_nothing_is_told_what_explain_tells():
    model = cf.Recommender(split="random").fit(stars())
    model.blend_.popularity_weight_ = 0.1
    model = model.fold_in(rows(("new", 100, 1), ("new", 101, 1)))
    lists = model.recommend("new", n=3)
    for item in lists["item"]:
        assert model.explain("new", item).term.tolist() == ["popularity"]
    assert reasons(model, lists, str) == ["popular"] * 3
