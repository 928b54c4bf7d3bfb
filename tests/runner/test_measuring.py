import pickle
import re
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cfnumba as cf
from cfnumba import progress
from cfnumba.evaluation.ranking import BANDS
from cfnumba.evaluation.top_k import top_k_ranks
from cfnumba.models.core.held_out import HeldOut
from cfnumba.runner import worker
from cfnumba.runner.report.context import provenance
from cfnumba.runner.store import load_study

pytestmark = pytest.mark.usefixtures("quick_study")


def runs_of(data, *models, **experiment):
    cf.run_experiment({"models": models, **experiment}, data, "out")
    return list(load_study("out").runs.values())


def test_a_run_records_what_the_model_gives_when_fitted_by_hand(small):
    # Steps this large overfit at once, so that any early stopping would show.
    settings = {"n_epochs": 20, "learning_rate": 0.1, "reg": 0.0}
    (run,) = runs_of(small, {"model": "svd", **settings}, seeds=[3])
    train, test = cf.random_split(small)
    by_hand = cf.evaluate(cf.SVD(**settings, random_state=3).fit(train), test)
    assert run.metrics == pytest.approx({"rmse": by_hand.rmse, "mae": by_hand.mae}, rel=1e-6)
    assert (run.n_test, run.n_unknown, run.seed) == (len(test), by_hand.n_unknown, 3)
    assert run.parameters["patience"] is None
    assert len(run.curve.seconds) == len(run.curve.test_rmse) == 20
    assert min(run.curve.test_rmse[:10]) < run.curve.test_rmse[-1] == run.metrics["rmse"]


def test_patience_stops_on_a_part_of_the_training_set(small):
    settings = {"n_epochs": 40, "learning_rate": 0.1, "reg": 0.0, "patience": 2}
    (run,) = runs_of(small, {"model": "svd", **settings})
    train, test = cf.random_split(small)
    rest, validation = cf.random_split(train)
    by_hand = cf.SVD(**settings).fit(rest, validation=validation)
    assert run.metrics["rmse"] == pytest.approx(cf.evaluate(by_hand, test).rmse, rel=1e-6)
    assert len(run.curve.seconds) < 40 and run.curve.test_rmse == []


def test_scoring_the_curve_is_not_fit_time(small, monkeypatch):
    rmse, a_day = HeldOut.rmse, 86_400

    def slow_rmse(*arguments):
        progress.compile_time.seconds -= a_day  # The clock jumps ahead.
        return rmse(*arguments)

    monkeypatch.setattr(progress.compile_time, "seconds", 0.0)
    monkeypatch.setattr(HeldOut, "rmse", slow_rmse)
    (run,) = runs_of(small, {"model": "svd", "n_epochs": 3})
    assert len(run.curve.test_rmse) == 3
    assert sum(run.curve.seconds) < run.fit_seconds < a_day


def test_errors_by_activity_match_a_plain_computation(small):
    (run,) = runs_of(small, "baseline")
    train, test = cf.random_split(small)
    rows = test.to_frame()
    squares = (rows["rating"] - cf.Baseline().fit(train).predict(test)) ** 2
    activity = rows["user"].map(train.to_frame()["user"].value_counts()).fillna(0)
    bands = squares.groupby(pd.cut(activity, [*BANDS, np.inf], right=False), observed=False)
    assert run.by_activity.counts == list(bands.size())
    assert run.by_activity.squared_errors == pytest.approx(list(bands.sum()), rel=1e-6)
    assert run.estimates["rmse"].value == pytest.approx(squares.mean() ** 0.5, rel=1e-6)


def test_folds_and_seeds_match_cross_validation(small):
    split = {"kind": "k-fold", "n_folds": 3}
    models = [{"model": "svd", "n_epochs": 3}]
    runs = cf.run_experiment({"models": models, "split": split, "seeds": [0, 1]}, small, "out")
    for seed, own in runs.groupby("seed"):
        expected = cf.cross_validate(cf.SVD(n_epochs=3, random_state=seed), small, n_folds=3)
        assert list(own["rmse"]) == pytest.approx(list(expected["rmse"]), rel=1e-6)
    (row,) = pd.read_csv("out/summary.csv").itertuples()
    assert (row.rmse, row.rmse_std) == pytest.approx((runs["rmse"].mean(), runs["rmse"].std()))
    assert row.n_runs == 6


def test_held_out_pairs_join_the_feedback_only_on_request(small):
    train, test = cf.random_split(small)
    for asked, implicit in ({}, None), ({"held_out_implicit": True}, test):
        (run,) = runs_of(small, {"model": "svdpp", "n_epochs": 5}, split=asked)
        by_hand = cf.SVDpp(n_epochs=5).fit(train, implicit=implicit)
        assert run.metrics["rmse"] == pytest.approx(cf.evaluate(by_hand, test).rmse, rel=1e-6)
        assert load_study("out").study.conditions[0].held_out_implicit == bool(asked)


def test_shared_preparation_is_done_once_and_counted_in_each_fit(small):
    grid = {"model": "integrated", "n_epochs": 2, "k": 10, "grid": {"n_factors": [2, 4]}}
    first, second = runs_of(small, grid)
    (searched,) = [step for step in first.preparation if step.name == "Neighbours"]
    (reused,) = [step for step in second.preparation if step.name == "Neighbours"]
    assert reused.reused and not any(step.reused for step in first.preparation)
    assert second.fit_seconds > second.reused_seconds >= reused.seconds >= 0.99 * searched.seconds


def test_only_as_much_shared_work_is_kept_as_fits_its_budget(small, monkeypatch):
    monkeypatch.setattr(worker, "_MOST_SHARED_BYTES", 8 * small.n_items * 10)
    grid = {"model": "integrated", "n_epochs": 1, "grid": {"n_factors": [2, 4], "k": [5, 50]}}
    assert [run.reused_seconds > 0 for run in runs_of(small, grid)] == [False, False, True, False]


class Slow(cf.Baseline):
    def _score_pairs(self, pairs):
        time.sleep(0.2)
        return super()._score_pairs(pairs)


def test_the_whole_time_of_a_run_has_all_of_its_scoring(small):
    (run,) = runs_of(small, Slow, metrics=["top_k"])
    assert run.total_seconds > run.fit_seconds + run.predict_seconds + 0.3
    assert pd.read_csv("out/runs.csv")["total_seconds"].tolist() == [run.total_seconds]
    assert f"{run.peak_memory_mb:,} MB" in provenance(load_study("out"))["Cost"]


class Hungry(cf.Baseline):
    def _fit(self, feedback, monitor):
        self._meal = np.ones(200_000_000, dtype=np.uint8)
        super()._fit(feedback, monitor)


def test_peak_memory_is_each_run_s_own(small):
    runs_of(small, "baseline")
    hungry, modest = runs_of(small, Hungry, "item-mean")
    assert hungry.peak_memory_mb > modest.peak_memory_mb + 150


def test_ranking_and_top_k_match_the_evaluation_functions(small):
    models = "popularity", {"model": "baseline", "top_k_cases": 7}
    asked = {"metrics": ["ranking", "top_k"], "ranking": {"n": 5}, "top_k": {"n_random": 20}}
    popular, baseline = runs_of(small, *models, **asked)
    train, test = cf.random_split(small)
    model = cf.Popularity().fit(train)
    assert popular.metrics["ndcg"] == pytest.approx(cf.evaluate_ranking(model, test, 5).ndcg)
    curve = top_k_ranks(model, test, n_random=20).curve(popular.top_k.ranks)
    assert popular.top_k.shares == pytest.approx(list(curve["share"]), rel=1e-6)
    assert "rmse" not in popular.metrics and "rmse" in baseline.metrics
    assert baseline.top_k.n_cases == 7


def test_several_cut_offs_are_measured_with_known_and_unknown_users_apart(small):
    train, test = cf.random_split(small, 0.3)
    train = train[train.user_codes >= 20]
    experiment = {"split": {"test": test}, "ranking": {"n": [5, 20]}, "models": ["baseline"]}
    runs = cf.run_experiment(experiment, train)
    model = cf.Baseline().fit(train)
    at = cf.evaluate_ranking(model, test, [5, 20])
    assert [runs["ndcg@5"][0], runs["recall@20"][0]] == pytest.approx([at[5].ndcg, at[20].recall])
    is_known = np.isin(test.to_frame()["user"], train.user_ids)
    errors = [
        cf.evaluate(model, test[rows], allow_cold=True).rmse for rows in (is_known, ~is_known)
    ]
    for known, unknown in errors, (at[5].known["ndcg"], at[5].unknown["ndcg"]):
        cells = rf"<td>{known:.4f}</td><td>([\d.−]+) to ([\d.]+)</td><td>{unknown:.4f}</td>"
        low, high = re.search(cells, runs._repr_html_()).groups()
        assert float(low.replace("−", "-")) < known < float(high)


def test_lists_come_from_the_whole_catalogue_unless_a_floor_is_asked_for(small):
    train, test = cf.random_split(small)
    model = cf.ItemMean().fit(train)
    passing = f"of the {(model.item_counts_ >= 20).sum()} items that pass a floor (min_ratings=20)"
    for floor, words in ({}, "of the whole catalogue"), ({"min_ratings": 20}, passing):
        runs = cf.run_experiment({"ranking": floor, "models": ["item-mean"]}, small)
        expected = cf.evaluate_ranking(model, test, **floor).ndcg
        assert runs["ndcg"][0] == pytest.approx(expected, rel=1e-6) and words in runs._repr_html_()


def test_the_result_is_a_frame_that_shows_itself_and_draws_its_figures(small):
    models = [{"model": "baseline", "label": "<b>"}, "item-mean"]
    runs = cf.run_experiment({"models": models}, small)
    assert isinstance(runs, pd.DataFrame) and type(runs[["rmse"]]) is pd.DataFrame
    page = pickle.loads(pickle.dumps(runs))._repr_html_()
    assert f"<strong>{runs['rmse'].min():.4f}" in page and "<b>" not in page
    figures = runs.figures()
    assert figures["rmse-by-model"].axes[0].get_xlabel() == "Test RMSE"
    assert figures._repr_html_().count("<img") == len(figures)


def test_a_label_stays_text_in_the_tables(small):
    runs_of(small, {"model": "baseline", "label": "=1+1"})
    for table in "summary.csv", "runs.csv":
        assert Path("out", table).read_text().splitlines()[1].startswith("'=1+1,")


def test_a_training_loop_of_the_users_own_is_never_shown_the_test_split(small):
    shown = []

    class Peeking(cf.Baseline):
        n_epochs: int = 1

        def _fit(self, feedback, monitor):
            shown.append(monitor.validation_rmse)
            super()._fit(feedback, monitor)

    (run,) = runs_of(small, Peeking, metrics=["curves"])
    assert run.status == "done" and shown == [None]


def test_no_time_includes_the_first_call_of_a_kernel(small, monkeypatch):
    fit, calls, a_day = cf.Baseline._fit, [], 86_400

    def slow_at_first(*arguments):
        progress.compile_time.seconds -= a_day * (not calls)  # The clock jumps ahead.
        calls.append(fit(*arguments))

    monkeypatch.setattr(progress.compile_time, "seconds", 0.0)
    monkeypatch.setattr(worker, "_warm", set())
    monkeypatch.setattr(cf.Baseline, "_fit", slow_at_first)
    (run,) = runs_of(small, "baseline")
    assert run.fit_seconds < run.total_seconds < a_day and len(calls) == 2


def test_the_top_k_curve_has_intervals(small):
    asked = {"metrics": ["top_k"], "top_k": {"n_random": 50}, "models": ["popularity", "baseline"]}
    runs = cf.run_experiment(asked, small)
    run, _ = runs.stored.runs.values()
    assert run.estimates["top-k 0.02"].value == run.top_k.points[0.02] > 0
    ends = re.findall(rf"{run.top_k.points[0.02]:.3f} \(([\d.]+) to ([\d.]+)\)", runs._repr_html_())
    assert float(ends[-1][0]) < run.top_k.points[0.02] < float(ends[-1][1])
    assert "Gap at 2%" in runs._repr_html_()
