"""Items given by name, on the command line and in files."""

from pathlib import Path

import pytest

import cfnumba as cf
from cfnumba.cli.catalogue import Catalogue
from tests.cli.program import records, refusal, run

FILMS = ["Alien", "Aliens", "Ocean's Eleven", "WALL-E", "The Matrix", "Seven (Se7en) (1995)", "A-1"]


def write(name, *lines):
    Path(name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    return name


@pytest.fixture(autouse=True)
def ratings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = (
        f"{user},{film},{1 + (user + at * at) % 5},2020-01-{1 + user + at:02}"
        for user in range(12)
        for at, film in enumerate(FILMS)
    )
    ratings = cf.read_ratings(write("films.csv", "user,title,rating,date", *rows))
    cf.Baseline().fit(ratings).save("m.cfm")
    return ratings


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("alien", "Alien"),
        ("oceans eleven", "Ocean's Eleven"),
        ("Ocean\u2019s Eleven", "Ocean's Eleven"),
        ("wall e", "WALL-E"),
        ("Seven 1995", "Seven (Se7en) (1995)"),
        ("Alien (1979)", "Alien"),
        ("Seven (red)", "Seven (red)"),
        ("Matrix", "Matrix"),
        ("a-1", "a-1"),
        ("?", "?"),
    ],
)
def test_predict_finds_an_item_by_name(typed, meant):
    write("pairs.csv", "user,title", f"1,{typed}", f"1,{meant}")
    first, second = records("predict", "m.cfm", "pairs.csv")
    assert first == second
    assert first["item"] == meant


def test_a_film_rated_in_small_letters_is_not_recommended():
    write("new.csv", "user,title,rating", "zoe,alien,5")
    offered = {row["item"] for row in records("recommend", "m.cfm", "--ratings", "new.csv")}
    assert offered == set(FILMS) - {"Alien"}


def test_a_row_that_is_left_out_comes_with_a_likely_name():
    write("new.csv", "user,title,rating", "zoe,Alien,5", "zoe,Matrix,5")
    assert "Did you mean 'The Matrix'?" in run("recommend", "m.cfm", "--ratings", "new.csv").err


def test_two_spellings_of_a_film_are_a_repeated_pair():
    write("both.csv", "user,title,rating", "zoe,Alien,5", "zoe,alien,1")
    write("mean.csv", "user,title,rating", "zoe,Alien,3")
    command = ("recommend", "m.cfm", "--duplicates", "mean", "--ratings")
    assert records(*command, "both.csv") == records(*command, "mean.csv")


def test_ambiguous_dates_in_new_ratings_stop_a_model_that_uses_time(ratings):
    cf.TimeSVDpp(n_epochs=1).fit(ratings).save("time.cfm")
    write("new.csv", "user,title,rating,date", "zoe,Alien,5,03/04/2020")
    assert "--date-format" in refusal("recommend", "time.cfm", "--ratings", "new.csv")
    assert records("recommend", "m.cfm", "--ratings", "new.csv")


def test_candidates_in_a_column_of_a_table():
    write("shelf.csv", "stock;title", "3;aliens", '1;"The Matrix"')
    rows = records("recommend", "m.cfm", "nobody", "--candidates", "shelf.csv")
    assert {row["item"] for row in rows} == {"Aliens", "The Matrix"}


@pytest.mark.parametrize("lines", [[], ["title"], ["Heat", "Up"]])
def test_candidates_that_name_no_item_are_refused(lines):
    shelf = write("shelf.txt", *lines)
    assert "shelf.txt names none" in refusal("recommend", "m.cfm", 1, "--candidates", shelf)


IMDB = "Const,Your Rating,Date Rated,Title,Title Type,IMDb Rating,Year,Release Date"
GOODREADS = "Book Id,Title,Author,ISBN,My Rating,Average Rating,Date Added,Exclusive Shelf"


def newcomer(*lines, **reading):
    titles = {
        1: "Dune (1984)",
        2: "Dune (2021)",
        3: "Matrix, The (1999)",
        4: "300 (2007)",
        300: "Up",
    }
    write("titles.csv", "id;title", *(f"{item};{title}" for item, title in titles.items()))
    model = cf.ItemMean().fit([("a", item, at + 1) for at, item in enumerate(titles)])
    rows = Catalogue(model, Path("titles.csv")).newcomers(Path(write("mine.csv", *lines)), reading)
    assert rows.user_ids.tolist() == ["mine.csv"]
    return rows.to_frame().fillna({"rating": 0})[["item", "rating"]].to_numpy().tolist()


def test_an_export_is_matched_by_title_and_year_on_the_models_scale():
    films = [("Dune", 2021, 10), ("The Matrix", 1999, 1), ("300", 2006, 10), ("Dune", 2000, 1)]
    lines = (
        f"tt1,{stars},2024-03-01,{title},Movie,7.1,{year},{year}-01-01"
        for title, year, stars in films
    )
    assert newcomer(IMDB, *lines) == [[2, 5], [3, 1], [4, 5], ["Dune (2000)", 1]]
    books = "1,Up (Balloons #1),Ng,x,4,3.9,2020/01/01,read", "2,300,Ng,x,0,4,2020/01/02,to-read"
    assert newcomer(GOODREADS, *books) == [[300, 4], [4, 0]]
    diary = "Date,Name,Year,Letterboxd URI,Rating", "2024-03-01,Dune,1984,x,0.5"
    assert newcomer(*diary) == [[1, 1]]


def test_ones_own_list_on_another_scale_is_refused_until_the_scale_is_given():
    assert newcomer("title,rating", "300,4", "Up,2") == [[4, 4], [300, 2]]
    assert newcomer("movieId,rating", "300,1") == [[300, 1]]
    with pytest.raises(cf.DataError, match="--scale LOW HIGH"):
        newcomer("title,rating", "Up,75")
    assert newcomer("title,rating", "Up,75", scale=(0, 100)) == [[300, 4]]


def test_the_readers_options_for_logs_and_markers():
    write("log.csv", "user,item,event,n", "a,x,view,2", "a,x,buy,1")
    weighed = "info", "log.csv", "--weight-column", "n", "--event-weights"
    assert records(*weighed, "view=1, buy=5")[0]["total_weight"] == 7
    assert "view=1,buy=5" in refusal(*weighed, "view")
    write("marked.csv", "user,item,rating", "a,x,-1", "a,y,4")
    assert records("info", "marked.csv", "--unrated", "-1")[0]["implicit_pairs"] == 1


def test_recommend_takes_an_export_as_one_newcomer():
    write("imdb.csv", IMDB, "tt1,9,2024-03-01,Alien,Movie,7.1,1979,1979-05-25")
    rows = records("recommend", "m.cfm", "--ratings", "imdb.csv")
    assert {row["item"] for row in rows} == set(FILMS) - {"Alien"}
