import numpy as np
import pytest
from scipy import stats

from cfnumba.runner.report.findings import paired_difference
from cfnumba.runner.store.records import N_BUCKETS, ErrorSums, RankingSums
from tests.runner.report.studies import make_run, result


def scored(errors, **changes):
    """A run from its errors, with a row for each bucket of users."""
    sums = ErrorSums(
        counts=[errors.shape[1]] * len(errors), squared_errors=(errors**2).sum(axis=1).tolist()
    )
    return make_run(rmse(errors), by_bucket=sums, **changes)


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
    found = paired_difference(result("a", [scored(worse)]), result("b", [scored(better)]))
    assert found.mean == pytest.approx(rmse(worse) - rmse(better), rel=1e-4)
    assert found.margin == pytest.approx(
        stats.t.ppf(0.975, N_BUCKETS - 1) * variance**0.5, rel=1e-3
    )


def test_the_interval_covers_the_true_difference_95_times_in_100():
    rng, truth, covered = np.random.default_rng(1), 1.25**0.5 - 1.09**0.5, []
    for _ in range(400):
        found = paired_difference(*(result("m", [scored(e)]) for e in errors_of_two_models(rng)))
        covered.append(abs(found.mean - truth) <= found.margin)
    assert 0.92 <= np.mean(covered) <= 0.98


def test_folds_that_repeat_the_same_users_add_no_confidence():
    pair = errors_of_two_models(np.random.default_rng(2))
    once, thrice = (
        paired_difference(*(result("m", [scored(e, fold=f) for f in folds]) for e in pair))
        for folds in ([1], [1, 2, 3])
    )
    assert thrice == pytest.approx(once)


def test_seeds_that_disagree_widen_the_interval():
    worse, better = errors_of_two_models(np.random.default_rng(3))
    steady, erratic = (
        paired_difference(
            result("a", [scored(worse * (1 + s * change), seed=s + 1) for s in (-1, 0, 1)]),
            result("b", [scored(better)]),
        )
        for change in (0, 0.1)
    )
    assert steady.margin < steady.mean
    assert erratic.margin > erratic.mean


def test_only_folds_that_both_finished_are_paired():
    errors, _ = errors_of_two_models(np.random.default_rng(4))
    whole = result("a", [scored(errors, fold=1), scored(errors * 2, fold=2)])
    assert paired_difference(whole, result("b", [scored(errors, fold=1)])) == (0, 0)
    assert paired_difference(whole, result("b", [scored(errors, fold=3)])) is None


def test_a_ranking_metric_gets_the_paired_t_interval_of_its_users():
    rng = np.random.default_rng(5)
    scores = rng.random(N_BUCKETS) * rng.uniform(0.5, 1, (2, N_BUCKETS))
    rest = {"n_unknown": 0, "unknown_sums": {}, "n_available": N_BUCKETS, "n_eligible": 9}
    sums = (RankingSums(counts=[1] * N_BUCKETS, sums={"ndcg": list(s)}, **rest) for s in scores)
    mean, margin = paired_difference(*(result("m", [make_run(ranked=s)]) for s in sums), "ndcg")
    expected = stats.ttest_rel(*scores).confidence_interval()
    assert (mean - margin, mean + margin) == pytest.approx(tuple(expected), abs=1e-6)


def test_a_handful_of_users_gives_no_interval():
    few = result("a", [scored(np.ones((3, 5)))])
    assert paired_difference(few, few) is None
