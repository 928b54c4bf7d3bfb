from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cfnumba as cf
from cfnumba.data.splits import new_user_split, probe_split, user_split
from cfnumba.files.netflix import load_netflix, write_netflix
from cfnumba.runner.experiment import check_experiment
from cfnumba.runner.folds import cut_data, ratings_hash
from cfnumba.runner.sources import load_source
from cfnumba.runner.store import load_study

pytestmark = pytest.mark.usefixtures("quick_study")


def baseline_rmse(train, test):
    return pytest.approx(cf.evaluate(cf.Baseline().fit(train), test).rmse, rel=1e-6)


def write_tabs(ratings, path):
    Path(path).parent.mkdir(exist_ok=True)
    ratings.to_frame().assign(time=ratings.seconds().astype(int)).to_csv(
        path, sep="\t", header=False, index=False
    )


def test_data_is_a_file_a_folder_a_name_or_nothing(small, monkeypatch):
    write_tabs(small, "sets/u.data")
    Path("sets").rename("ml-100k")
    for data in "ml-100k/u.data", Path("ml-100k"):
        assert load_source(data).name == "ml-100k/u.data"
    monkeypatch.setenv("CFNUMBA_DATA", str(Path.cwd()))
    Path("elsewhere/ml-100k").mkdir(parents=True)
    monkeypatch.chdir("elsewhere")
    assert len(load_source("ml-100k").ratings) == len(small)
    assert load_source().ratings.synthetic


def test_unusable_data_is_named_with_the_choices(small):
    with pytest.raises(cf.DataError, match=r"ml-1mm does not exist.*ml-1m,"):
        load_source("ml-1mm")
    with pytest.raises(cf.ParameterError, match=r"no parameter 'sep'.*separator"):
        load_source("any.csv", sep=";")
    with pytest.raises(cf.ParameterError, match="takes no reading options"):
        load_source(small, scale=(1, 5))


def test_a_file_s_paths_start_at_the_file_and_no_absolute_one_is_stored(small, tmp_path):
    train, test = cf.random_split(small, random_state=5)
    Path("study").mkdir()
    for name, part in ("train", train), ("test", test):
        part.to_frame().set_axis(list("abcd"), axis=1).to_csv(f"study/{name}.csv", index=False)
    Path("study/mine.toml").write_text(
        'models = ["baseline"]\nsplit.test = "test.csv"\n[data]\nsource = "train.csv"\n'
        'reader = { user = "a", item = "b", rating = "c", scale = [1, 5] }'
    )
    runs = cf.run_experiment(tmp_path / "study/mine.toml", out=tmp_path / "my results")
    assert runs["rmse"][0] == baseline_rmse(train, test)
    command = load_study("my results").study.command
    assert command == "cfnumba run study/mine.toml --out 'my results'"
    stored = [path for path in Path("my results").rglob("*") if path.is_file()]
    assert not any(tmp_path.name in path.read_text() for path in stored)


@pytest.mark.filterwarnings("ignore::cfnumba.Notice")
@pytest.mark.parametrize(
    ("split", "by_hand"),
    [
        ({"test_size": 0.2, "seed": 4}, lambda data: cf.random_split(data, 0.2, 4)),
        ({"kind": "user", "test_size": 0.3}, lambda data: user_split(data, 0.3)),
        ({"kind": "time", "test_size": 0.05}, lambda data: cf.time_split(data, 0.05)),
        ({"kind": "probe"}, probe_split),
        ({"kind": "last-n", "n": 2}, lambda data: cf.last_n_split(data, 2)),
    ],
)
def test_the_filter_and_each_split_are_the_library_s(small, split, by_hand):
    data = {"source": small, "min_user_ratings": 10}
    runs = cf.run_experiment({"data": data, "split": split, "models": ["baseline"]})
    assert runs["rmse"][0] == baseline_rmse(*by_hand(cf.filter_ratings(small, 10, 0)))


def test_the_standard_folds_are_read_beside_the_ratings(small):
    folds = list(cf.k_fold_split(small, random_state=9))
    write_tabs(small, "copy/u.data")
    for number, (train, test) in enumerate(folds, start=1):
        write_tabs(train, f"copy/u{number}.base")
        write_tabs(test, f"copy/u{number}.test")
    experiment = {"split": {"kind": "standard"}, "models": ["baseline"]}
    runs = cf.run_experiment(experiment, "copy")
    assert list(runs["rmse"]) == [baseline_rmse(*fold) for fold in folds]
    with pytest.raises(cf.DataError, match="no standard split"):
        cf.run_experiment(experiment, small)


def test_a_test_set_of_strangers_is_refused_unless_allowed(small):
    strangers = small.to_frame().assign(user=lambda rows: rows["user"] + 10**6)
    with pytest.raises(cf.DataError, match=r"same ids.*--allow-cold.*allow_cold = true"):
        cf.compare(small, "svd", test=strangers)
    split = {"test": strangers, "allow_cold": True}
    assert list(cf.run_experiment({"split": split, "models": ["svd"]}, small)["status"]) == ["done"]


def test_data_that_is_too_sparse_says_so():
    reviews = [(user, user % 50, 1 + user % 5) for user in range(400)]
    with pytest.raises(cf.DataError, match="too sparse to test") as refused:
        cf.compare(reviews, "baseline")
    assert "swapped" not in str(refused.value) and "scikit" not in str(refused.value)


@pytest.mark.parametrize(("rows", "n_seen"), [(slice(3650), 3650), (slice(3500, 3700), 150)])
def test_a_test_set_that_was_trained_on_is_refused_unless_allowed(small, rows, n_seen):
    train, test = small[:3650], small[rows]
    with pytest.raises(cf.DataError, match=r"mislead.*--allow-seen"):
        cf.compare(train, "svd", test=test)
    runs = cf.compare(train, "svd", test=test, allow_seen=True)
    assert (runs["status"][0], runs["n_seen"][0]) == ("done", n_seen)


def test_a_few_test_pairs_that_were_trained_on_are_counted(small):
    train, test = cf.random_split(small)
    test = pd.concat([test.to_frame(), train[:7].to_frame()])
    with pytest.warns(cf.Notice, match="7 of the 407 test pairs"):
        runs = cf.compare(train, "baseline", test=test)
    assert runs["n_seen"][0] == 7 and "7 of them are in the training data" in runs._repr_html_()
    assert runs["rmse"][0] == baseline_rmse(train, test[:-7])


def shop():
    """Purchases with many repeats, and some returns."""
    rng = np.random.default_rng(0)
    columns = {
        "user": rng.integers(40, size=2000),
        "item": rng.zipf(1.3, 2000) % 60,
        "time": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(2000) * 3, "h"),
        "quantity": rng.choice([1, 2, -2], 2000, p=[0.6, 0.3, 0.1]),
    }
    return pd.DataFrame(columns)


@pytest.mark.parametrize("include_seen", ["false", "true"])
@pytest.mark.parametrize("at", ["2024-07-01", "'2024-07-01'", "2024-07-01T02:00:00+02:00"])
def test_a_log_is_cut_at_a_date_as_its_raw_rows_would_be(at, include_seen):
    Path("shop").mkdir()
    (rows := shop()).to_csv("shop/orders.csv", index=False)
    Path("study.toml").write_text(
        f"data = 'shop'\nmodels = ['popularity']\nsplit = {{ kind = 'time', at = {at} }}\n"
        f"ranking.include_seen = {include_seen}"
    )
    train, test = (rows[(rows["time"] >= "2024-07-01") == later] for later in (False, True))
    model = cf.Popularity().fit(train)
    expected = cf.evaluate_ranking(model, test, include_seen=include_seen == "true")
    assert cf.run_experiment("study.toml")["ndcg"][0] == pytest.approx(expected.ndcg, rel=1e-6)
    assert (expected.n_seen == 0) == (include_seen == "true")


def test_the_validation_of_a_log_cuts_its_events_too():
    rows = shop()
    experiment = {"data": rows, "split": {"kind": "time"}, "models": ["popularity"]}
    ((fold,),) = cut_data(check_experiment(experiment, "study"))
    inner = fold.for_validation()
    for part, raw in (inner.train, rows[:1620]), (inner.test, rows[1620:1800]):
        assert part.to_frame().equals(cf.Ratings.from_frame(raw).to_frame())


def test_a_change_to_an_event_that_no_pair_shows_changes_the_hash():
    def log(first):
        return cf.Ratings.from_arrays([1, 1, 2], [5, 5, 5], times=[first, 9, 4])

    assert log(1).to_frame().equals(log(2).to_frame())
    assert ratings_hash(log(1)) == ratings_hash(log(1)) != ratings_hash(log(2))


def test_new_users_are_folded_in_and_never_trained_on(small):
    split = {"kind": "new-users", "test_size": 0.2, "n_known": 5}
    runs = cf.run_experiment({"split": split, "models": [{"model": "svd", "n_epochs": 3}]}, small)
    train, known, test = new_user_split(small, 0.2, n_known=5)
    by_hand = cf.evaluate(cf.SVD(n_epochs=3).fit(train).fold_in(known), test)
    assert runs["rmse"][0] == pytest.approx(by_hand.rmse, rel=1e-6)


def test_a_validation_file_stops_training_and_may_not_be_the_test_file(small):
    rest, test = cf.random_split(small)
    train, validation = cf.random_split(rest, 0.2, 3)
    settings = {"n_epochs": 40, "learning_rate": 0.1, "reg": 0.0, "patience": 2}
    experiment = {"models": [{"model": "svd", **settings}]}
    runs = cf.run_experiment(
        {**experiment, "split": {"test": test, "validation": validation}}, train
    )
    by_hand = cf.SVD(**settings).fit(train, validation=validation)
    assert runs["rmse"][0] == pytest.approx(cf.evaluate(by_hand, test).rmse, rel=1e-6)
    for wrong, sets in (test, "Validation and test"), (train[:300], "Training and validation"):
        with pytest.raises(cf.DataError, match=sets):
            cf.run_experiment({**experiment, "split": {"test": test, "validation": wrong}}, train)


def test_a_folder_that_comes_split_is_tested_on_its_own_test_file(small):
    train, test = cf.random_split(small, 0.3)
    write_tabs(train, "shop/train.txt")
    write_tabs(test, "shop/test.txt")
    runs = cf.compare("shop", "baseline")
    assert runs["rmse"][0] == baseline_rmse(train, test)
    assert runs.stored.study.conditions[0].data.name == "shop/train.txt"


def test_netflix_is_scored_on_probe_and_gets_a_prediction_file(small, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    write_netflix(small, "netflix")
    published = [{"label": "baseline", "source": "a", "data": "Netflix Probe", "rmse": 1.0}]
    experiment = {"qualifying": True, "models": ["baseline"], "published": published}
    runs = cf.run_experiment(experiment, "netflix", "out")
    data = load_netflix("netflix")
    assert runs["rmse"][0] == baseline_rmse(data.train, data.probe)
    study = load_study("out").study
    assert study.conditions[0].data.synthetic and study.published[0].other_data

    (file,) = Path("out/qualifying").iterdir()
    file.unlink()
    cf.run_experiment(experiment, "netflix", "out")
    written = [float(line) for line in file.read_text().split() if not line.endswith(":")]
    expected = cf.Baseline().fit(data.train).predict(data.qualifying)
    assert written == pytest.approx(expected, abs=1e-4)
    with pytest.raises(cf.DataError, match=r"qualifying\.txt"):
        cf.run_experiment(experiment, small)


def test_a_few_test_pairs_in_the_validation_file_are_counted(small):
    split = {"validation": small[3000:3510], "test": small[3500:]}
    with pytest.warns(cf.Notice, match="10 of the 500 test pairs are in the validation data"):
        cf.run_experiment(
            {"models": ["baseline"], "split": split | {"allow_cold": True}}, small[:3000]
        )
