"""By simulation: an interval covers the mean gap over splits, whatever the split samples."""

import numpy as np
import pytest

import cfnumba as cf
from cfnumba.runner import measuring
from cfnumba.runner.experiment import SplitTable, check_experiment
from cfnumba.runner.folds import cut_data
from cfnumba.runner.report.findings import interval
from tests.runner.report.studies import make_run, result

N_USERS, N_ITEMS = 150, 400


class Guess(cf.Model):
    """Predicts one value, so that a gap is large on some users and items and small on others."""

    value: float = 3.0

    def _fit(self, feedback, monitor):
        pass

    def _score_pairs(self, pairs):
        return np.full(len(pairs.users), self.value)


def population(rng):
    users, items = np.divmod(rng.choice(N_USERS * N_ITEMS, 6000, replace=False), N_ITEMS)
    tastes = rng.normal(0, 0.5, N_USERS)[users] + rng.normal(0, 0.8, N_ITEMS)[items]
    stars = (3 + tastes + rng.normal(0, 0.4, len(users))).round().clip(1, 5)
    return cf.Ratings.from_arrays(users, items, stars, rng.integers(10**9, 2 * 10**9, len(users)))


def cover(folds):
    gaps = []
    for fold in folds:
        fields = (measuring.score_errors(Guess(value=v).fit(fold.train), fold) for v in (2.5, 3.5))
        gaps.append(interval(*(result("m", [make_run(**each)]) for each in fields)))
    means, margins, _ = np.array(gaps).T
    return np.mean(abs(means - means.mean()) <= margins)


def splits(kind, n_splits=60):
    """A split by time has no seed, so there each draws another history of the same ratings."""
    rng = np.random.default_rng(0)
    rows = population(rng).to_frame()
    for seed in range(n_splits):
        split = {"kind": kind} | ({} if kind in ("time", "last-n", "probe") else {"seed": seed})
        data = rows.assign(time=rng.permutation(rows["time"]))
        (folds,) = cut_data(check_experiment({"data": data, "split": split, "models": [Guess]}, ""))
        yield next(iter(folds))


@pytest.mark.filterwarnings("ignore::cfnumba.Notice")
@pytest.mark.parametrize(
    "kind", ["random", "user", "new-users", "new-items", "time", "last-n", "probe"]
)
def test_the_interval_covers_the_mean_gap_on_each_kind_of_split(kind):
    assert cover(splits(kind)) >= 0.9  # Of 60 splits, that is within two deviations of 95%.


def test_an_interval_over_users_would_not_on_new_items():
    as_if_by_user = (
        fold._replace(split=SplitTable(kind="random")) for fold in splits("new-items", 30)
    )
    assert cover(as_if_by_user) < 0.8
