"""Columns are known by whole words, and a name that could mean two things is refused."""

import pytest

import cfnumba as cf
from tests.files.tables.helpers import advice, text_of


@pytest.mark.parametrize("name", ["repair_date", "RepairDate", "chair delivered", "adobe_time"])
def test_a_date_is_not_mistaken_for_an_air_date_or_a_birthday(read, name):
    assert read(f"user,item,{name}\na,x,2024-03-25\n").seconds().tolist() == [1711324800]


@pytest.mark.parametrize("name", ["air_date", "releasedate", "ReleaseDate", "date of birth"])
def test_those_are_no_times(read, name):
    assert read(f"user,item,{name}\na,x,2024-03-25\n").times is None


@pytest.mark.parametrize("name", ["operating_system", "upgrade", "devotee", "OperatingSystem"])
def test_a_log_s_column_is_not_mistaken_for_ratings(read, name):
    assert len(read(f"user,item,event,{name}\na,x,view,10\nb,x,view,11\n")) == 2


def test_a_user_is_known_by_whole_words(read):
    assert read("forum_user_id,item\na,x\n").user_ids.tolist() == ["a"]
    with pytest.raises(cf.DataError, match="Found no user"):
        read("abuser_id,item,rating\na,x,4\n")


REVIEWS = [(1, 71, "Fine", 4), (1, 72, "Noisy", 2), (2, 72, "Fine", 4), (2, 73, "Noisy", 1)]


@pytest.mark.parametrize("name", ["campsite_id", "CabinID", "tour code"])
def test_a_headline_is_not_taken_for_the_item(read, name):
    content = text_of(REVIEWS, f"user,{name},title,rating")
    message, _ = advice(read, content)
    assert f"item={name!r}" in message and "item='title'" in message
    assert read(content, item=name).item_ids.tolist() == [71, 72, 73]
    assert read(content, item="title").item_ids.tolist() == ["Fine", "Noisy"]


@pytest.mark.parametrize(
    ("name", "ids"), [("review_id", "1234"), ("id", "1234"), ("genre_id", "7878")]
)
def test_ids_that_are_no_rival_to_a_title(read, name, ids):
    rows = [
        (user, n, title, stars) for (user, _, title, stars), n in zip(REVIEWS, ids, strict=True)
    ]
    assert read(text_of(rows, f"user,{name},title,rating")).n_items == 2


@pytest.mark.parametrize("other", ["ana.", "ａｎａ"])
def test_ids_that_are_nearly_alike_get_a_notice(read, other):
    with pytest.warns(cf.Notice, match="count as two users"):
        read(f"user,item,rating\nana,x,1\n{other},y,2\n")
