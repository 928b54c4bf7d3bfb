"""Features and new items, from the shell."""

import shlex
from pathlib import Path

import numpy as np
import pytest

import cfnumba as cf
from cfnumba.runner import report
from cfnumba.runner.store import load_study
from tests.cli.program import output, records, refusal, run
from tests.runner.tagged import MODEL, Tagged, write_files

FILMS = ("--item-features", "films.csv")
NEW = ("--item-features", "new.csv")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(report, "write_report", lambda folder: folder / "report.html")
    write_files()
    Path("new.csv").write_text("item,title,genres\n70,Dread,Horror\n71,Mirth,Comedy\n")
    Tagged().fit(cf.read_ratings("ratings.csv"), item_features="films.csv").save("m.cfm")


def test_fit_saves_the_features_and_offers_their_titles():
    _, _, said = run("fit", "ratings.csv", "--model", MODEL, *FILMS)
    command = shlex.split(said.partition("Next: cfnumba")[2].replace("USER", "0"))
    best = records(*command)[0]
    assert (best["title"], best["because"]) == (f"Film {best['item']}", "genres: Comedy")
    assert records("info", "model.cfm")[0]["item_features"] == "genres"


def test_a_model_that_cannot_use_features_says_so_before_anything_is_read():
    assert "can't use features" in refusal("fit", "absent.csv", "--model", "baseline", *FILMS)
    assert "needs --user-features FILE" in refusal(
        "fit", "ratings.csv", "--user-features-option", "id=a"
    )


def test_info_shows_how_the_features_are_read():
    (facts,) = records("info", "ratings.csv", *NEW)
    assert "genres (tags)" in facts["item_features"]
    assert (facts["items_with_features"], facts["items_with_only_features"]) == (0, 2)


@pytest.mark.parametrize("shelf", ["new.csv", "new.dat"])
def test_added_items_make_a_shelf(shelf):
    Path("new.dat").write_text("70::Dread (2001)::Horror\n71::Mirth (2002)::Comedy\n")
    status, _, said = run("add-items", "m.cfm", *NEW, "--out", "m.cfm")
    assert (status, said[:14]) == (0, "Added 2 items,")
    rows = records("recommend", "m.cfm", 0, "--candidates", shelf, "--titles", "new.csv", "--why")
    shown = [(row["title"], row["because"]) for row in rows]
    assert shown == [("Mirth", "genres: Comedy"), ("Dread", "")]


def test_add_items_saves_what_python_would_and_takes_names_as_they_are():
    model = cf.Baseline().fit([("ana", "Solaris", 5), ("bo", "Solaris", 4), ("bo", "Up", 2)])
    model.save("m.cfm")
    Path("first.csv").write_text("user,item,rating\nana,Solaris (2002),2\n")
    output("add-items", "m.cfm", "--ratings", "first.csv", "--out", "more.cfm")
    saved, expected = (
        cf.load_model("more.cfm"),
        model.add_items(ratings=[("ana", "Solaris (2002)", 2)]),
    )
    assert saved.item_ids_.tolist() == ["Solaris", "Up", "Solaris (2002)"]
    assert np.array_equal(saved.item_biases_, expected.item_biases_)
    assert len(cf.load_model("m.cfm").item_ids_) == 2


def test_a_features_file_is_never_overwritten():
    before = Path("new.csv").read_bytes()
    for command in ("add-items", "m.cfm"), ("fit", "ratings.csv", "--model", MODEL):
        assert "won't be replaced" in refusal(*command, *NEW, "--out", "new.csv")
    assert Path("new.csv").read_bytes() == before
    assert "--item-features FILE" in refusal("add-items", "m.cfm", "--out", "more.cfm")


def test_options_reach_the_reader_and_the_recorded_command():
    rows = (f"{item % 3},{item},{item % 7},{item % 5}\n" for item in range(60))
    Path("odd.csv").write_text("".join(rows))
    options = [
        f"--item-features-option={each}"
        for each in ("id=1", "columns=0", "numbers=2", "header=False")
    ]
    output(
        "compare",
        "ratings.csv",
        "--model",
        MODEL,
        "--item-features",
        "odd.csv",
        *options,
        "--out",
        "a",
    )
    study = load_study("a").study
    assert study.features.startswith("column 0 (tags), column 2 (number) of 60 items")
    output(*shlex.split(study.command)[1:-1], "b")
    assert load_study("b").runs.keys() == load_study("a").runs.keys()
    assert "colums" in refusal("info", "ratings.csv", *FILMS, "--item-features-option", "colums=a")


def test_a_feature_s_name_stays_text():
    write_files(good="\x1b[31mred", column="=cmd")
    output("fit", "ratings.csv", "--model", MODEL, *FILMS)
    assert r"=cmd: \x1b[31mred" in output("recommend", "model.cfm", 0, "--why")
    assert ",'=cmd: " in output("recommend", "model.cfm", 0, "--why", "--format", "csv")


@pytest.mark.parametrize(("prices", "reason"), [((9, 5), "price: high"), ((5, 9), "price: low")])
def test_a_number_is_named_by_its_side_of_the_mean(prices, reason):
    rows = (f"{item},{prices[item % 2] + item / 100}\n" for item in range(60))
    Path("films.csv").write_text("".join(["item,price\n", *rows]))
    output("fit", "ratings.csv", "--model", MODEL, *FILMS)
    assert records("recommend", "model.cfm", 0, "--why")[0]["because"] == reason


def test_compare_and_profile_mark_the_models_that_used_them():
    options = ("ratings.csv", "--models", f"baseline,{MODEL}", *FILMS)
    table = output("compare", *options, "--new-items")
    assert "items held out whole" in table and "Features: genres (tags) of 60 items" in table
    assert "\nTagged + features " in table and "\nbaseline  " in table
    fits = records("profile", *options, "--threads", 1)
    assert [fit["model"] for fit in fits] == ["baseline", "Tagged + features"]


def test_tune_prints_a_study_with_the_same_features_and_split():
    printed = output("tune", "ratings.csv", "--model", MODEL, *FILMS, "--new-items", "--trials", 2)
    Path("tuned.toml").write_text(printed)
    (row,) = records("run", "tuned.toml", "--data", "ratings.csv")
    assert f"Test: {row['rmse']:.4f}" in printed
    assert "--item-features films.csv" in printed
