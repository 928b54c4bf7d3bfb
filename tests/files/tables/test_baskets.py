import json

import pandas as pd
import pytest

from cfnumba import DataError, ParameterError, Popularity, Ratings, read_ratings
from cfnumba.files.tables.exports import read_newcomers
from tests.files.tables.helpers import advice, text_of, workbook

BASKETS = [
    ["oat milk", "tea", "jam", "eggs", "rice"],
    ["tea", "jam"],
    ["rice"],
    ["jam", "tea", "rice"],
]
PAIRS = sorted((n, item) for n, basket in enumerate(BASKETS, 1) for item in basket)
PADDED = [basket + [""] * (5 - len(basket)) for basket in BASKETS]
FORMS = {
    "ragged": text_of(BASKETS),
    "padded": text_of(PADDED),
    "semicolons": text_of(PADDED, separator=";"),
    "tabs": text_of(BASKETS, separator="\t"),
    "spaced, with blank lines": text_of(BASKETS, separator=", ").replace("\n", "\r\n\r\n"),
    "quoted": text_of([[f'"{item}"' for item in basket] for basket in BASKETS]),
    "workbook": workbook(sales=BASKETS),
    "json": json.dumps(BASKETS),
}


def pairs(ratings):
    return sorted(map(tuple, ratings.to_frame()[["user", "item"]].to_numpy().tolist()))


@pytest.mark.parametrize("form", FORMS)
def test_baskets_are_refused_with_advice_that_works(read, form):
    _, offers = advice(read, FORMS[form])
    assert {"baskets": True} in offers
    assert pairs(read(FORMS[form], baskets=True)) == PAIRS


@pytest.mark.parametrize(
    "content",
    [
        "tea,jam,\njam,rice,\nrice,,\n",
        "wine,beer,tea\nbeer,tea\ntea,wine,jam,rye\n",
        "tea\njam,rye\nfigs,mint,rye,leeks\n",
        "a,b,c\nd,e,f\ng,h,i\n",
        "11,12,13,14,15\n12,13\n14,11,15\n",
    ],
)
def test_so_are_baskets_that_look_like_a_table(read, content):
    assert {"baskets": True} in advice(read, content)[1]
    assert len(read(content, baskets=True)) == len(content.replace(",", " ").split())


def test_numbered_items_with_spaces_between(read):
    assert pairs(read("7 8 9\n8\n", baskets=True)) == [(1, 7), (1, 8), (1, 9), (2, 8)]


@pytest.mark.parametrize("header", ["Item 1,Item 2,Item 3,Item 4,Item 5", "0,1,2,3,4"])
def test_a_header_is_never_taken_for_a_basket(read, header):
    assert {"header": True} in advice(read, text_of(PADDED, header), baskets=True)[1]
    assert pairs(read(text_of(PADDED, header), baskets=True, header=True)) == PAIRS


def test_later_baskets_are_not_those_of_the_model(write):
    later = read_newcomers(write("tea,jam\nrice\n", "may.csv"), None, {"baskets": True})
    assert later.user_ids.tolist() == ["may.csv #1", "may.csv #2"]


def test_bad_input(read):
    with pytest.raises(DataError, match="no baskets"):
        read("\n,,\n", baskets=True)
    with pytest.raises(ParameterError, match="no columns"):
        read(FORMS["ragged"], baskets=True, user=0)


def test_a_frame_of_baskets_is_refused_with_advice_that_works():
    frame = pd.DataFrame(PADDED, index=range(1, 5)).replace("", None)
    with pytest.raises(DataError, match="basket") as error:
        Ratings.from_frame(frame)
    advised = eval(str(error.value).rpartition("give ")[2].rstrip("."), {"frame": frame})
    assert pairs(Ratings.from_frame(advised)) == PAIRS


def test_comments_are_no_baskets_and_a_notice_shows_the_first(read):
    with pytest.warns(UserWarning, match="Took 'oat milk, tea.*--header"):
        assert pairs(read("sep=,\n# May\n" + FORMS["ragged"], baskets=True)) == PAIRS


def test_later_baskets_do_not_join_those_of_the_fit(tmp_path):
    (path := tmp_path / "baskets.csv").write_text(FORMS["ragged"])
    baskets = read_ratings(path, baskets=True)
    model = Popularity().fit(baskets[:-1])
    assert model.fold_in(baskets).add_items(ratings=baskets).user_ids_.tolist() == [*range(1, 13)]
    assert model.fold_in(baskets[-1:]).user_ids_.tolist() == [1, 2, 3, 4]
