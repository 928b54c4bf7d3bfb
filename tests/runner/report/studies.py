"""Stored studies with made-up figures, so that the report is tested without training."""

import itertools

import numpy as np

from cfnumba.evaluation.ranking import BANDS
from cfnumba.runner import records
from cfnumba.runner.report.findings import Result
from cfnumba.runner.store import open_folder, save

MACHINE = records.Machine(cpu="A CPU", cores=2, memory_gb=8, system="Linux", versions={"x": "1"})
_KEYS = itertools.count()


def make_run(rmse=None, **changes):
    fields = {
        "key": f"{next(_KEYS):016x}",
        "status": "done",
        "model": "svd",
        "parameters": {},
        "fold": 1,
        "seed": 0,
        "data_hash": "d",
        "code_hash": "c",
        "threads": 2,
        "machine": MACHINE,
        "metrics": {} if rmse is None else {"rmse": rmse, "mae": 0.75 * rmse},
    }
    return records.Run(**fields | changes)


def full_run(rmse, seconds=1.0, n_epochs=20, **changes):
    """A run with everything that can be measured."""
    noise = np.random.default_rng(round(rmse * 1e6))
    ranks = np.linspace(0, 0.02, 21)
    falling = np.exp(-np.arange(n_epochs) / 5) / 10

    def sums(rmses):
        squared = 100 * rmses**2
        return records.ErrorSums(counts=[100] * len(rmses), squared_errors=squared.tolist())

    buckets = sums(noise.normal(rmse, 0.01, records.N_BUCKETS))
    measured = {
        "estimates": records.Estimate.of_sums("rmse", buckets.squared_errors, buckets.counts),
        "by_activity": sums(noise.normal(rmse + np.linspace(0.1, -0.05, 10), 0.003)),
        "users_by_activity": [10] * len(BANDS),
        "top_k": records.TopKCurve(
            ranks=ranks.tolist(), shares=(ranks**0.6 / rmse**8).tolist(), n_cases=500
        ),
        "curve": records.Curve(
            seconds=[seconds / n_epochs] * n_epochs,
            train_rmse=(rmse - 0.1 + 2 * falling).tolist(),
            test_rmse=(rmse + falling).tolist(),
        ),
        "fit_seconds": seconds,
        "epoch_seconds": seconds / n_epochs,
        "predict_seconds": seconds / 50,
        "peak_memory_mb": 300,
    }
    return make_run(rmse, **measured | changes)


def result(label, runs, **varied):
    runs = [run.model_copy(update={"model": label, "parameters": varied}) for run in runs]
    return Result(records.Variant(label=label, varied=varied, run_keys=[r.key for r in runs]), runs)


def store(folder, results, synthetic=False, **changes):
    data = records.DataSummary(
        name="films.csv", synthetic=synthetic, n_ratings=900, n_implicit=0, n_users=40, n_items=30
    )
    fields = {
        "title": "A study",
        "command": "cfnumba compare films.csv",
        "data": data,
        "split": "2 random folds",
        "variants": [each.variant for each in results],
    }
    fields |= changes  # Each record takes the fields that it knows.
    study = records.Study(**fields, conditions=[records.Condition(**fields)])
    save(out := open_folder(folder), study)
    for each in results:
        for run in each.runs:
            save(out, run)
    return folder
