"""fit, recommend, explain, similar, predict, info and report, as a person would use them."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cfnumba as cf
from tests.cli.program import output, records, refusal, run
from tests.runner.report.studies import make_run, result, store

TITLES = {
    1: "Alien (1979)",
    2: "Aliens (1986)",
    3: "Matrix, The (1999)",
    4: "Solaris (1972)",
    5: "Solaris (2002)",
    6: "Amélie (2001)",
    7: "Emma (1996)",
    8: "Notting Hill (1999)",
    9: "=1+1",
    10: "2012 (2009)",
}
NAMED = ("--titles", "titles.csv")


def write(name, *lines):
    Path(name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    return name


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    """A folder with ratings, titles and a model. Even users like items 1 to 5, and odd the rest."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    rows = [
        f"{user},{item},{rng.integers(1, 3) + 3 * ((item <= 5) == (user % 2 == 0))}"
        for user in range(60)
        for item in rng.choice(list(TITLES), 7, replace=False)
    ]
    write("ratings.csv", "userId,movieId,stars", *rows)
    write("titles.csv", "movieId,title", *(f'{item},"{name}"' for item, name in TITLES.items()))
    fitted = cf.ItemKNN().fit(cf.read_ratings("ratings.csv"))
    fitted.save("m.cfm")
    return fitted


def test_fit_saves_what_python_would_fit():
    settings = ("--set", "n_factors=3", "--set", "reg=.5", "--set", "normalize=False")
    assert output("fit", "ratings.csv", "--model", "svd", *settings, "--seed", 7) == ""
    ratings = cf.read_ratings("ratings.csv")
    expected = cf.SVD(n_factors=3, reg=0.5, normalize=False, random_state=7).fit(ratings)
    assert np.array_equal(cf.load_model("model.cfm").predict(ratings), expected.predict(ratings))


def test_fit_chooses_a_model_that_suits_the_data_and_says_so():
    write("clicks.csv", "user,item", "a,x", "a,y", "b,x")
    output("fit", "clicks.csv", "--out", "clicks.cfm")
    (row,) = records("recommend", "clicks.cfm", "b")
    assert row["item"] == "y" and "rating" not in row
    _, _, err = run("fit", "ratings.csv", "--validation", "ratings.csv")
    model = cf.load_model("model.cfm")
    assert model.summary() in err and "validation_rmse" in model.history_
    best, *_ = records("recommend", "model.cfm", 0)
    assert best["rating"] == model.predict([(0, best["item"])])[0]
    total = sum(term["contribution"] for term in records("explain", "model.cfm", 0, best["item"]))
    assert total == pytest.approx(best["score"], abs=1e-4)


def test_fit_takes_implicit_pairs_and_a_validation_file():
    write("views.csv", "user,item", "visitor,1")
    more = ("--implicit", "views.csv", "--validation", "ratings.csv")
    output("fit", "ratings.csv", "--model", "svdpp", *more)
    assert "visitor" in cf.load_model("model.cfm").user_ids_
    assert "validation_rmse" in cf.load_model("model.cfm").history_
    _, _, err = run("fit", "ratings.csv", "--model", "item-mean", "--out", "mean.cfm", *more)
    assert "--validation was not used" in err


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--model", "svdd"), "svdpp"),
        (("--model", "mine.py:Mine"), "Could not load"),
        (("--model", "svd", "--set", "n_factor=5"), "n_factors"),
        (("--model", "svd", "--set", "n_factors=many"), "integer"),
        (("--set", "n_factors"), "--set n_factors=100"),
    ],
)
def test_fit_checks_its_settings_before_it_reads(options, words):
    assert words in refusal("fit", "absent.csv", *options)


def test_fit_replaces_only_a_model_and_only_when_told_to():
    fit = ("fit", "ratings.csv", "--model", "baseline")
    before = Path("ratings.csv").read_bytes()
    Path("link.cfm").symlink_to("ratings.csv")
    for out in "ratings.csv", "link.cfm", "titles.csv", ".":
        assert "not a model file" in refusal(*fit, "--out", out)
    assert Path("ratings.csv").read_bytes() == before
    Path("m.cfm").rename("model.cfm")
    assert "--out model.cfm" in refusal(*fit)
    output(*fit, "--out", "model.cfm")
    assert isinstance(cf.load_model("model.cfm"), cf.Baseline)


def test_recommend_gives_what_python_gives(model):
    assert records("recommend", "m.cfm", 4, 3, "-n", 2) == model.recommend([4, 3], 2).to_dict(
        "records"
    )
    assert records("recommend", "m.cfm") == model.recommend().to_dict("records")


def test_a_newcomer_gets_films_like_those_they_liked_with_reasons():
    before = Path("m.cfm").read_bytes()
    write("new.csv", "user,title,rating", "zoe,alien,5", "zoe,The Matrix,5", "zoe,7,1")
    best, *_ = rows = records("recommend", "m.cfm", "--ratings", "new.csv", "--why", *NAMED)
    assert {(row["user"], row["fallback"]) for row in rows} == {("zoe", False)}
    assert {row["item"] for row in rows[:3]} == {2, 4, 5}
    assert best["title"] == TITLES[best["item"]]
    assert "Alien (1979), rated 5" in best["because"]
    assert Path("m.cfm").read_bytes() == before


def test_an_unknown_user_gets_popular_items_and_is_told_so():
    status, out, err = run("recommend", "m.cfm", "[bold]\x1b[2J", "--why")
    assert status == 0
    assert "fallback" in out
    assert r"[bold]\x1b[2J" in out
    assert "--ratings" in err
    assert "\x1b" not in out + err


def test_recommend_among_candidates():
    write("shelf.txt", "Emma", "", "2")
    rows = records("recommend", "m.cfm", "nobody", "--candidates", "shelf.txt", *NAMED)
    assert {row["item"] for row in rows} == {2, 7}


def test_candidates_a_floor_and_exclusions_all_apply(model):
    counts = dict(zip(model.item_ids_.tolist(), model.item_counts_.tolist(), strict=True))
    rare, middling, common = sorted(counts, key=counts.get)[::4]
    write("shelf.txt", str(rare), str(middling), str(common))
    command = ("recommend", "m.cfm", 0, "--include-seen", "--candidates", "shelf.txt")
    command += ("--min-ratings", counts[rare] + 1, "--exclude")
    assert [row["item"] for row in records(*command, write("gone.txt", str(common)))] == [middling]
    assert {row["item"] for row in records(*command, write("none.txt"))} == {middling, common}
    similar = records("similar", "m.cfm", rare, "--exclude", "shelf.txt")
    assert similar and not {row["neighbor"] for row in similar} & {middling, common}


def test_a_model_of_ones_own_is_fitted_and_opened_only_with_its_code():
    write(
        "doubling.py",
        "import pathlib, cfnumba as cf",
        "pathlib.Path('ran').touch()",
        "class Doubled(cf.Baseline):",
        "    def _score_pairs(self, pairs):",
        "        return 2 * super()._score_pairs(pairs)",
    )
    _, _, err = run("fit", "ratings.csv", "--model", "doubling.py:Doubled")
    assert "--code doubling.py" in err
    Path("ran").unlink()
    command = [sys.executable, "-c", "from cfnumba.cli.main import main; main()"]
    assert b"score" in subprocess.check_output([*command, "recommend", "m.cfm", "0"])
    command += ["recommend", "model.cfm", "0", "--format", "json"]
    refused = subprocess.run(command, capture_output=True, text=True)
    assert "--code FILE.py" in refused.stderr and not Path("ran").exists()
    lists = json.loads(subprocess.check_output([*command, "--code", "doubling.py"]))
    assert min(row["score"] for row in lists) > 5


def test_an_empty_list_says_what_to_try():
    _, out, err = run("recommend", "m.cfm", 1, "--min-ratings", 1000, "--why", "--format", "csv")
    assert out == "user,rank,item,score,fallback,because\n"
    assert "--min-ratings" in err


@pytest.mark.parametrize("options", [(), ("-n", 0), ("-n", 2)])
def test_an_explanation_adds_up_however_short(model, options):
    terms = records("explain", "m.cfm", 0, "aliens", *NAMED, *options)
    score = model.predict([(0, 2)], clip=False)[0]
    assert sum(term["contribution"] for term in terms) == pytest.approx(score, abs=1e-5)
    name, total = output("explain", "m.cfm", 0, 2, *options).splitlines()[-1].split()
    assert (name, float(total)) == ("total", pytest.approx(score, abs=1e-4))


def test_an_explanation_shows_a_newcomers_own_ratings():
    write("new.csv", "user,item,rating", "zoe,1,4.7")
    terms = records("explain", "m.cfm", "zoe", 2, "--ratings", "new.csv", *NAMED)
    assert {(t["title"], t["rating"]) for t in terms if t["item"]} == {("Alien (1979)", 4.7)}


@pytest.mark.parametrize(
    ("typed", "item"), [("6", 6), ("AMELIE", 6), ("the matrix", 3), ("Solaris (2002)", 5)]
)
def test_similar_finds_an_item_by_id_or_name(model, typed, item):
    rows = records("similar", "m.cfm", typed, *NAMED)
    assert [row["neighbor"] for row in rows] == list(model.similar_items(item)["neighbor"])
    assert rows[0]["neighbor_title"] == TITLES[rows[0]["neighbor"]]


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("Solaris", {4, 5}), ("hill", {8}), ("Noting Hill", {8}), ("2012", {10}), ("Heat", set())],
)
def test_a_doubtful_name_is_never_guessed(typed, offered):
    _, *lines = refusal("similar", "m.cfm", typed, *NAMED).splitlines()
    assert {int(line.split()[0]) for line in lines} == offered


def test_similar_users():
    output("fit", "ratings.csv", "--model", "user-knn")
    rows = records("similar", "model.cfm", 2, "--users", "-n", 3)
    assert [row["neighbor"] % 2 for row in rows] == [0, 0, 0]
    assert "'zoe'" in refusal("similar", "model.cfm", "zoe", "--users")


def test_titles_of_other_items_are_refused():
    write("other.csv", "id,title", "tt1,Heat")
    assert "none of the model's items" in refusal("similar", "m.cfm", 1, "--titles", "other.csv")


def test_predict_keeps_every_row_in_order(model):
    pairs = [(3, 9), (1, 2), (3, 9), (777, 1)]
    write("pairs.csv", "user,item", *(f"{user},{item}" for user, item in pairs))
    rows = records("predict", "m.cfm", "pairs.csv")
    assert [(row["user"], row["item"]) for row in rows] == pairs
    assert [row["prediction"] for row in rows] == list(model.predict(pairs))
    _, out, err = run("predict", "m.cfm", "pairs.csv", "--format", "csv", *NAMED)
    assert out.splitlines()[1].startswith("3,9,'=1+1,")
    assert "1 of the 4 pairs" in err


def test_predict_for_a_newcomer_with_and_without_clipping():
    output("fit", "ratings.csv", "--model", "baseline", "--set", "reg_user=0")
    write("new.csv", "user,item,rating", *(f"zoe,{item},5" for item in TITLES))
    command = ("predict", "model.cfm", "new.csv", "--ratings", "new.csv")
    assert max(row["prediction"] for row in records(*command)) == 5
    assert max(row["prediction"] for row in records(*command, "--no-clip")) > 5


def test_standard_deviations_come_from_the_model_that_has_them():
    assert "bayesian-svdpp" in refusal("predict", "m.cfm", "ratings.csv", "--std")
    output("fit", "ratings.csv", "--model", "bayesian-svdpp", "--set", "n_epochs=10")
    assert all(row["std"] > 0 for row in records("predict", "model.cfm", "ratings.csv", "--std"))


def test_info_describes_a_file_and_a_model():
    (file,), (saved,) = records("info", "ratings.csv"), records("info", "m.cfm")
    counts = {"ratings": 420, "users": 60, "items": 10, "density": 0.7, "scale_high": 5}
    assert file.items() >= (counts | {"rating_column": "stars", "separator": ","}).items()
    assert saved.items() >= (counts | {"model": "item-knn"}).items()
    assert "70%" in output("info", "ratings.csv")


def test_the_readers_options_reach_the_reader():
    write("odd.txt", "2!x!a!03/04/2020", "4!x!a!03/04/2020", "5!y!b!05/04/2020")
    options = (
        "--separator ! --no-header --rating-column 0 --item-column 1 --user-column 2 "
        "--time-column 3 --date-format %d/%m/%Y --duplicates mean --scale -10 10 --encoding ascii"
    )
    (facts,) = records("info", "odd.txt", *options.split())
    assert (facts["mean_rating"], facts["scale_low"], facts["most_rated"]) == (4, -10, "x; y")
    assert facts["first_time"] == "2020-04-03T00:00:00Z"
    write("grid.csv", "who,Heat,Up", "ana,1,", "bo,2,3")
    assert records("info", "grid.csv", "--grid")[0]["ratings"] == 3


def test_a_file_that_is_no_model_is_refused():
    assert "not a model file" in refusal("recommend", "ratings.csv")


def test_report_prints_where_the_page_is():
    store(Path("study"), [result("svd", [make_run(0.9)])])
    assert "0.9000" in Path(output("report", "study").strip()).read_text("utf-8")


@pytest.mark.parametrize(
    ("name", "read"),
    [("out.csv", pd.read_csv), ("out.json", pd.read_json), ("out.parquet", pd.read_parquet)],
)
def test_lists_are_written_to_a_file(name, read):
    write("new.csv", "movieId,stars", "1,5")
    asked = "recommend", "m.cfm", "0", "new.csv", "--ratings", "new.csv"
    assert output(*asked, "--out", name) == ""
    expected = pd.DataFrame(records(*asked))
    assert read(name)["item"].tolist() == expected["item"].tolist()
    assert read(name)["user"].astype(str).tolist() == expected["user"].astype(str).tolist()
    assert "inputs" in refusal(*asked, "--out", "new.csv")
    assert ".parquet" in refusal(*asked, "--out", "lists.txt")


def test_new_events_weigh_what_they_did_in_the_fit():
    write("log.csv", "user,item,event", "a,x,buy", "a,y,view", "b,x,view", "b,z,buy", "c,y,buy")
    weights = "--event-weights", "view=1,buy=9,skip=0"
    output("fit", "log.csv", "--model", "ease", "--out", "log.cfm", *weights)
    write("new.csv", "user,item,event", "d,x,buy", "d,y,skip")
    asked = "recommend", "log.cfm", "--ratings", "new.csv"
    assert records(*asked) == records(*asked, *weights)
    assert {row["item"] for row in records(*asked)} == {"y", "z"}
