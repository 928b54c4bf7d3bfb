import numpy as np
import pytest
from scipy import stats

from cfnumba.runner.records import N_BUCKETS, Condition, DataSummary, Estimate, Study
from cfnumba.runner.report.findings import comparisons, findings_of, interval
from cfnumba.runner.store import StoredStudy
from tests.runner.report.studies import make_run, result


def scored(errors, **changes):
    """A run from its errors, with a row for each bucket of users."""
    estimates = Estimate.of_sums("rmse", (errors**2).sum(axis=1), [errors.shape[1]] * len(errors))
    return make_run(rmse(errors), estimates=estimates, **changes)


def rmse(errors):
    return float(np.sqrt(np.mean(errors**2)))


def errors_of_two_models(rng):
    """Users differ far more than the models do. The true RMSEs are √1.25 and √1.09."""
    shared = rng.normal(size=(N_BUCKETS, 1)) * 0.6 + rng.normal(size=(N_BUCKETS, 25)) * 0.8
    return shared + rng.normal(size=shared.shape) * 0.5, shared + rng.normal(
        size=shared.shape
    ) * 0.3


def test_it_matches_a_literal_jackknife():
    worse, better = errors_of_two_models(np.random.default_rng(0))
    partial = np.array(
        [rmse(np.delete(worse, b, 0)) - rmse(np.delete(better, b, 0)) for b in range(N_BUCKETS)]
    )
    variance = (N_BUCKETS - 1) / N_BUCKETS * np.sum((partial - partial.mean()) ** 2)
    found = interval(result("a", [scored(worse)]), result("b", [scored(better)]))
    assert found.mean == pytest.approx(rmse(worse) - rmse(better), rel=1e-4)
    assert found.margin == pytest.approx(
        stats.t.ppf(0.975, N_BUCKETS - 1) * variance**0.5, rel=1e-3
    )


def test_the_interval_covers_the_true_difference_95_times_in_100():
    rng, truth, covered = np.random.default_rng(1), 1.25**0.5 - 1.09**0.5, []
    for _ in range(400):
        found = interval(*(result("m", [scored(e)]) for e in errors_of_two_models(rng)))
        covered.append(abs(found.mean - truth) <= found.margin)
    assert 0.92 <= np.mean(covered) <= 0.98


def test_folds_that_repeat_the_same_users_add_no_confidence():
    pair = errors_of_two_models(np.random.default_rng(2))
    once, thrice = (
        interval(*(result("m", [scored(e, fold=f) for f in folds]) for e in pair))
        for folds in ([1], [1, 2, 3])
    )
    assert thrice == pytest.approx(once)


def test_seeds_that_disagree_widen_the_interval():
    worse, better = errors_of_two_models(np.random.default_rng(3))
    steady, erratic = (
        interval(
            result("a", [scored(worse * (1 + s * change), seed=s + 1) for s in (-1, 0, 1)]),
            result("b", [scored(better)]),
        )
        for change in (0, 0.1)
    )
    assert steady.margin < steady.mean
    assert erratic.margin > erratic.mean


def test_so_do_splits_that_disagree():
    worse, better = errors_of_two_models(np.random.default_rng(3))
    steady, erratic = (
        interval(
            result("a", [scored(worse * (1 + s * change), split_seed=s + 1) for s in (-1, 0, 1)]),
            result("b", [scored(better, split_seed=s) for s in range(3)]),
        )
        for change in (0, 0.1)
    )
    assert steady.margin < steady.mean < erratic.margin


def test_only_folds_that_both_finished_are_paired():
    errors, _ = errors_of_two_models(np.random.default_rng(4))
    whole = result("a", [scored(errors, fold=1), scored(errors * 2, fold=2)])
    assert interval(whole, result("b", [scored(errors, fold=1)])) == (0, 0, 1)
    assert interval(whole, result("b", [scored(errors, fold=3)])) is None


def test_a_ranking_metric_gets_the_paired_t_interval_of_its_users():
    rng = np.random.default_rng(5)
    scores = rng.random(N_BUCKETS) * rng.uniform(0.5, 1, (2, N_BUCKETS))
    runs = (make_run(estimates=Estimate.of_sums("ndcg", s, [1] * N_BUCKETS)) for s in scores)
    mean, margin, p = interval(*(result("m", [run]) for run in runs), "ndcg")
    assert p == pytest.approx(stats.ttest_rel(*scores).pvalue, rel=1e-3)
    expected = stats.ttest_rel(*scores).confidence_interval()
    assert (mean - margin, mean + margin) == pytest.approx(tuple(expected), abs=1e-6)


def test_a_handful_of_users_gives_no_interval():
    few = result("a", [scored(np.ones((3, 5)))])
    assert interval(few, few) is None


def compared(errors, reference):
    results = [result(f"model {n}", [scored(each)]) for n, each in enumerate(errors)]
    data = DataSummary(name="", synthetic=True, n_ratings=1, n_implicit=0, n_users=1, n_items=1)
    condition = Condition(data=data, split="", variants=[each.variant for each in results])
    study = Study(title="", command="", conditions=[condition], reference=reference)
    runs = {run.key: run for each in results for run in each.runs}
    return comparisons(findings_of(StoredStudy(study, runs)))


def equally_good(rng, n_models):
    shared = rng.normal(size=(N_BUCKETS, 1)) * 0.6 + rng.normal(size=(N_BUCKETS, 25)) * 0.8
    of_users = rng.normal(size=(n_models, N_BUCKETS, 1)) * 0.2
    return shared + of_users + rng.normal(size=(n_models, *shared.shape)) * 0.4


@pytest.mark.parametrize("reference", [None, "model 0"])
@pytest.mark.parametrize("n_models", [2, 10])
def test_equally_good_models_are_called_different_in_about_5_studies_of_100(n_models, reference):
    rng = np.random.default_rng(6)
    studies = [compared(equally_good(rng, n_models), reference) for _ in range(300)]
    assert 0.01 <= np.mean([(each["p_holm"] < 0.05).any() for each in studies]) <= 0.07
    if n_models == 10:
        assert np.mean([(each["p"] < 0.05).any() for each in studies]) > 0.2


def test_the_correction_is_holm_s_and_a_real_difference_survives_it():
    errors = equally_good(np.random.default_rng(7), 5) * np.reshape(
        [1, 1.3, 1.03, 0.97, 1], (5, 1, 1)
    )
    tests = compared(errors, "model 0").sort_values("p")
    expected = np.maximum.accumulate(np.minimum(tests["p"] * [4, 3, 2, 1], 1))
    assert tests["p_holm"].tolist() == pytest.approx(expected.tolist())
    assert set(tests["against"]) == {"model 0"} and tests["p_holm"].iloc[0] < 0.001
