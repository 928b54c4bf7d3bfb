"""Features that come with no ids, or with a shop's rows for variants, beside their ratings."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

import cfnumba as cf
from cfnumba.data.feedback import Feedback
from cfnumba.files.tables.matching import add_features, later_features
from tests.files.tables.test_features import coded

TAGS = np.array([[1, 0, 1], [0, 0, 0], [0, 1, 1], [1, 0, 0]])
AMOUNTS = np.array([[0.5, 3], [0, 1], [1.5, 2], [2, 2]])
PRODUCTS = """\
Handle,Title,Vendor,Type,Tags,Option1 Value,Variant SKU,Variant Price,Image Position
tea,Tea,Leaf,Drink,"gift, green",Small,T1,4.00,1
tea,,,,,Large,T2,6.00,2
tea,,,,,,,,3
jam,Jam,Berry,Food,"gift, sweet",Plum,J1,3.00,1
jam,,,,,Fig,J2,3.50,
rye,Rye,Berry,Food,green,Whole,R1,2.00,1
"""


@pytest.fixture
def feedback():
    return Feedback.from_ratings(cf.Ratings.from_sparse(csr_array(np.arange(24).reshape(6, 4) % 5)))


def item_rows(feedback, features, **how):
    return add_features(feedback, item=features, **how).item_features.matrix.toarray()


@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_row_i_is_item_i(feedback, form):
    assert item_rows(feedback, form(TAGS), from_matrix=True).tolist() == TAGS.tolist()
    standard = (AMOUNTS - AMOUNTS.mean(0)) / AMOUNTS.std(0)
    assert item_rows(feedback, form(AMOUNTS), from_matrix=True) == pytest.approx(standard)


@pytest.mark.parametrize("matrix", [TAGS, AMOUNTS, csr_array(TAGS)])
def test_ratings_with_ids_need_features_with_ids(feedback, matrix):
    with pytest.raises(cf.DataError, match=r"pd.DataFrame\(matrix, index=pd.Index\(ids, name="):
        item_rows(feedback, matrix)
    frame = pd.DataFrame(csr_array(matrix).toarray(), index=pd.Index(range(4), name="id"))
    assert item_rows(feedback, frame) == pytest.approx(
        item_rows(feedback, matrix, from_matrix=True)
    )


@pytest.mark.parametrize("n_rows", [3, 6])
def test_a_matrix_of_something_else_is_refused(feedback, n_rows):
    with pytest.raises(cf.DataError, match=f"{n_rows} rows, for a matrix of 4 items and 6 users"):
        item_rows(feedback, np.eye(n_rows), from_matrix=True)


def test_a_later_matrix_must_start_with_the_known_items(feedback):
    fitted = add_features(feedback, item=TAGS, from_matrix=True)
    longer = np.vstack([TAGS, [0, 1, 0]])
    grown = fitted.with_features("item", later_features(longer, fitted))
    assert grown.item_features.matrix.toarray().tolist() == longer.tolist()
    with pytest.raises(cf.DataError, match="new items' rows below them"):
        later_features(longer[4:], fitted)


def test_shopify_s_products(write):
    for source in write(PRODUCTS), pd.read_csv(write(PRODUCTS)):
        table = coded(source)
        assert table.index.tolist() == ["jam", "rye", "tea"]
        assert table["Tags: gift"].tolist() == [1, 0, 1] and "Variant Price" in table
        variants = coded(source, id="Variant SKU")
        assert variants.index.tolist() == ["J1", "J2", "R1", "T1", "T2"]
        assert variants["Vendor: Leaf"].tolist() == [0, 0, 0, 1, 1]


def test_a_fit_knows_whether_its_ratings_came_as_a_matrix():
    matrix = csr_array(np.arange(24).reshape(6, 4) % 5)
    model = cf.SVD(n_epochs=1).fit(matrix, item_features=TAGS)
    assert model.feedback_.item_features.matrix.toarray().tolist() == TAGS.tolist()
    assert model.add_items(np.vstack([TAGS, [0, 1, 0]])).item_ids_.tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(cf.DataError, match="Add a column of ids"):
        cf.SVD().fit(cf.Ratings.from_sparse(matrix, item_ids=[3, 2, 1, 0]), item_features=TAGS)
