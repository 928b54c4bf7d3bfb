import math
from pathlib import Path

import numba
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import stats

import cfnumba as cf
from cfnumba.runner import profile_case
from cfnumba.runner.report import profile_page
from tests.samples import Costly

pytestmark = pytest.mark.usefixtures("in_empty_folder")


@pytest.fixture
def no_figure(monkeypatch):
    monkeypatch.setattr(profile_page, "draw", lambda fits: b"")


def quick(data, models, **options):
    return cf.profile(data, models, **{"threads": [1], "n_epochs": 2, "repeats": 1} | options)


class CostlySVD(cf.SVD):
    def terms(self):
        return [*super().terms(), Costly(γ=1e-4)]


@pytest.mark.skipif(numba.config.NUMBA_NUM_THREADS < 2, reason="needs two threads")
def test_a_row_for_each_model_size_and_number_of_threads(small):
    fits = cf.profile(small, "baseline,svd", factors=[4, 8], threads=[1, 2], n_epochs=3, out="out")
    assert list(fits["model"]) == ["baseline"] * 2 + ["svd"] * 4
    svd = fits[2:]
    assert svd[["n_factors", "threads"]].to_numpy().tolist() == [[4, 1], [4, 2], [8, 1], [8, 2]]
    assert list(svd["n_epochs"]) == [3] * 4 and (fits["step: Indexing"] > 0).all()
    assert list(svd["ratings_per_second"] * svd["epoch_seconds"]) == pytest.approx([3600] * 4)
    assert list(svd["ns_per_rating"] * 3600e-9) == pytest.approx(list(svd["epoch_seconds"]))
    assert svd["speed_up"][5] == svd["epoch_seconds"][4] / svd["epoch_seconds"][5]
    assert list(pd.read_csv("out/profile.csv").columns) == list(fits.columns)
    assert "--models baseline,svd --factors 4,8" in Path("out/README.md").read_text("utf-8")
    with Image.open("out/profile.png") as figure:
        assert len(figure.getcolors()) > 3


def test_by_default_it_shows_the_parts_of_each_of_the_papers_models(small):
    fits = cf.profile(small, threads=[1], repeats=1).set_index("model", drop=False)
    korens = ["svd", "asymmetric-svd", "svdpp", "global-neighborhood", "integrated", "time-svdpp"]
    assert list(fits.index) == [*korens, "similarity"]
    parts = fits.loc[korens, fits.attrs["parts"]]
    assert list(parts.sum(axis=1)) == pytest.approx(list(fits["epoch_seconds"][korens]))
    for name, kind in ("svd", cf.SVD), ("integrated", cf.Integrated):
        terms = {part for part in parts.loc[name].dropna().index if part[0].isupper()}
        assert terms == {type(term).__name__ for term in kind().terms()}
    assert (fits["share_of_limit"][korens] > 0).all() and fits["fit_seconds"]["similarity"] > 0


def test_a_users_own_rule_is_set_against_the_first_model(small, no_figure):
    fits = quick(small, ["svd", CostlySVD], factors=[4, 8], repeats=2)
    plain, own = fits[:2], fits[2:]
    assert plain["Costly"].isna().all() and (own["Costly"] > own["Biases"]).all()
    assert ((own["ratio_low"] < own["ratio"]) & (own["ratio"] < own["ratio_high"])).all()
    train, test = cf.random_split(small, test_size=0.1, random_state=0)
    for row, kind in (0, cf.SVD), (2, CostlySVD):
        fitted = kind(n_factors=4, n_epochs=2, random_state=0).fit(train)
        assert fits["rmse"][row] == pytest.approx(cf.evaluate(fitted, test).rmse)


def test_the_epochs_of_an_inner_model_are_not_among_the_parts(small, no_figure):
    fits = quick(small, [cf.GlobalNeighborhood(center=CostlySVD(n_factors=4, n_epochs=2))])
    assert "RatedNeighbors" in fits and "Costly" not in fits


def test_fits_take_turns_and_their_ratios_are_paired(small, no_figure, monkeypatch):
    seconds = {(cf.SVD, 4): [1, 2, 4], (cf.SVD, 8): [3, 5, 9]}
    seconds |= {(cf.SVDpp, 4): [2, 5, 7], (cf.SVDpp, 8): [6, 10, 18]}
    order, timed_fit = [], profile_case.timed_fit

    def scripted(model, *rest):
        order.append(key := (type(model), model.n_factors))
        return timed_fit(model, *rest) | {"epoch_seconds": seconds[key][order.count(key) - 1]}

    monkeypatch.setattr(profile_case, "timed_fit", scripted)
    fits = quick(small, "svd,svdpp", factors=[4, 8], repeats=3)
    assert order == [*seconds, *reversed(seconds), *seconds]
    assert list(fits["epoch_seconds"]) == [2, 5, 5, 10]
    ratios = fits[["ratio_low", "ratio", "ratio_high"]].to_numpy()
    np.testing.assert_allclose(ratios[[0, 3]], [[math.nan, 1, math.nan], [2, 2, 2]])
    for row, own in (1, [3, 5, 9]), (2, [2, 5, 7]):
        interval = stats.ttest_rel(np.log(own), np.log([1, 2, 4])).confidence_interval()
        np.testing.assert_allclose(ratios[row, [0, 2]], np.exp(interval))


def test_any_parameter_and_the_rows_are_swept_for_the_models_that_have_them(small):
    models = "svd,global-neighborhood,similarity"
    with pytest.warns(cf.Notice, match="only 3,600 training rows"):
        fits = quick(small, models, settings={"k": [5, None]}, rows=[9999, 1000])
    assert list(fits["n_rows"]) == [1000, 3600] * 5
    assert list(fits["k"].fillna("")) == ["", "", *[5, 5, "none", "none"] * 2]
    weights = fits["weights_per_rating"]
    assert weights[0] == 2 + 2 * cf.SVD().n_factors and 2 < weights[3] <= 2 + 2 * 5 < weights[5]


def test_a_rows_memory_is_its_own(small, no_figure):
    alone = quick(small, "svd", factors=[4])["peak_memory_mb"]
    large, after = quick(small, "svd", factors=[2000, 4])["peak_memory_mb"]
    weights_mb = 4e-6 * 2000 * (small.n_users + small.n_items)
    assert after == pytest.approx(alone[0], rel=0.2) and large > after + weights_mb


def test_the_text_fits_a_terminal_and_a_label_stays_text(small):
    label = "\x1b[31m$\\frac{" + "long " * 30
    fits = quick(small, [{"model": "svd", "label": label}], factors=[4, 8], repeats=2)
    text = profile_page.as_text(fits)
    assert max(map(len, text.splitlines())) <= 80 and "\x1b" not in text
    assert all(word in text for word in ("ns/rating", "95% interval", "RMSE", "n_factors=8"))


def test_a_model_that_diverges_is_left_out(small, no_figure):
    with pytest.warns(cf.Notice, match="Left out: svd: Training diverged"):
        fits = quick(small, "svd", settings={"learning_rate": [50.0, 0.01]})
    assert list(fits["learning_rate"]) == [0.01]


def test_more_threads_than_can_run_are_not_claimed(small, no_figure):
    with pytest.warns(cf.Notice, match="not 9999"):
        fits = cf.profile(small, "baseline", threads=[9999])
    assert list(fits["threads"]) == [numba.config.NUMBA_NUM_THREADS]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threads": [0]}, r"threads=\[0\]"),
        ({"rows": []}, r"rows=\[\]"),
        ({"repeats": 0}, "repeats=0"),
        ({"settings": {"reg": 0.1}}, "settings="),
        ({"settings": {"k": [1, 2]}}, "None of these models has 'k'"),
        ({"settings": {"reg": [-1]}}, "reg=-1"),
    ],
)
def test_bad_options_are_refused(small, options, message):
    with pytest.raises(cf.ParameterError, match=message):
        cf.profile(small, "svd", **options)
    assert not Path("runs").exists()
