"""What a reader must know to judge a study's figures: its data, its machine and its caveats."""

from collections.abc import Callable
from datetime import timedelta
from typing import NamedTuple

from cfnumba.runner.records import WITH_FEATURES, Condition, Machine, Run
from cfnumba.runner.store import StoredStudy


class Caveat(NamedTuple):
    heading: str
    text: str
    details: tuple[str, ...] = ()
    is_failure: bool = False


def caveats(stored: StoredStudy) -> list[Caveat]:
    study, runs = stored.study, stored.runs.values()
    failed, left_out = (tuple(stored.problems(status)) for status in ("failed", "left out"))
    n_seen = max(each.n_seen * bool(each.data.n_ratings) for each in study.conditions)
    n_failed = sum(run.status == "failed" for run in runs)
    possible = {
        Caveat(
            "Synthetic data",
            "These ratings were generated. The figures say nothing of accuracy on real ratings.",
        ): any(each.data.synthetic for each in study.conditions),
        Caveat(
            "Failed runs", f"{n_failed:,} of {len(runs):,}. They are in no figure.", failed, True
        ): bool(failed),
        Caveat(
            "Unfinished",
            f"Runs still to do: {stored.n_missing:,}. The same command does what is missing.",
            is_failure=True,
        ): stored.n_missing > 0,
        Caveat(
            "Held-out pairs are in N(u)",
            "Training knew which items each user went on to rate, though not the ratings. That "
            "favours models with implicit feedback, and a live system would not know it.",
        ): any(each.held_out_implicit for each in study.conditions),
        Caveat(
            "Test pairs were trained on",
            f"{n_seen:,} of them are in the training data too. They are left out, but with "
            "allow_seen they count in an RMSE, and flatter it.",
        ): n_seen > 0,
        Caveat(
            "Timed side by side",
            "Runs shared the machine, so their times may be longer than they would be alone.",
        ): any(run.side_by_side for run in runs),
        Caveat("Left out", "These models can't run on this data.", left_out): bool(left_out),
    }
    return [caveat for caveat, applies in possible.items() if applies]


def setting(stored: StoredStudy) -> dict[str, str]:
    """What was measured, and how."""
    budgets = {run.tuning.n_trials for run in stored.runs.values() if run.tuning}
    lines = {
        "Data": _of_each(stored, lambda each: each.data.describe()),
        "Features": describe_features(stored),
        "Split": _of_each(stored, lambda each: _describe_split(each, _runs_of(stored, each))),
        "Lists": describe_lists(stored),
        "Tuning": "".join(
            f"{n:,} trials on validation data, in each run of a model with anything to tune"
            for n in budgets
        ),
    }
    return {name: words for name, words in lines.items() if words}


def describe_features(stored: StoredStudy) -> str:
    used = stored.study.features
    return used and f"{used}. Only the models marked '{WITH_FEATURES}' used them"


def _of_each(stored: StoredStudy, describe: Callable[[Condition], str]) -> str:
    return " / ".join(dict.fromkeys(filter(None, map(describe, stored.study.conditions))))


def _runs_of(stored: StoredStudy, condition: Condition) -> list[Run]:
    return [run for variant in condition.variants for run in stored.runs_of(variant)]


def describe_lists(stored: StoredStudy) -> str:
    return _of_each(stored, lambda each: _describe_lists(each, _runs_of(stored, each)))


def _describe_lists(condition: Condition, runs: list[Run]) -> str:
    if (ranking := condition.ranking) is None:
        return ""
    sums = next((run.ranked for run in runs if run.ranked), None)
    words = f"top {' and '.join(map(str, ranking.cutoffs))} of the "
    if ranking.only_held_out:
        words += "held-out items, which a model without features can't list"
    elif ranking.min_ratings == 0:
        words += "whole catalogue"
    else:
        floor = "the automatic floor" if ranking.min_ratings == "auto" else "a floor"
        words += f"{sums.n_eligible:,} " if sums else ""
        words += f"items that pass {floor} (min_ratings={ranking.min_ratings})"
    words += ", with what the user already has" * ranking.include_seen
    if sums and sums.n_available > (ranking.max_users or sums.n_available):
        words += f", for {ranking.max_users:,} of the {sums.n_available:,} test users"
        words += f", drawn with seed {ranking.seed}"
    if condition.n_seen and not condition.data.n_ratings and not ranking.include_seen:
        words += f"; {condition.n_seen:,} test pairs repeat a training pair, and are left out"
    if ranking.relevant_from is None:
        return f"{words}; any held-out item is a hit"
    return f"{words}; a hit is a held-out rating of {ranking.relevant_from:g} or more"


def _describe_split(condition: Condition, runs: list[Run]) -> str:
    """With the test ratings that no model could know much about, which weigh on every RMSE."""
    runs = sorted(runs, key=lambda run: run.n_unknown or 0)  # Features lower it.
    folds = {run.test_set: run for run in runs if run.n_test}.values()
    n_test = sum(run.n_test or 0 for run in folds)
    n_unknown = sum(run.n_unknown or 0 for run in folds)
    if not n_unknown or condition.varied:
        return condition.split
    return (
        f"{condition.split}; {n_unknown:,} of the {n_test:,} test ratings have a user or an "
        "item that training never saw"
    )


def provenance(stored: StoredStudy) -> dict[str, str]:
    """Runs may come from several machines, so each line lists every value that occurs."""
    runs = stored.runs.values()
    lines = {
        "Machine": [_describe_machine(run.machine) for run in runs],
        "Threads": [str(run.threads) for run in runs],
        "Cost": [_describe_cost(stored)] if any(run.total_seconds for run in runs) else [],
        "Seeds": [str(run.seed) for run in runs],
        "Versions": [", ".join(map(" ".join, run.machine.versions.items())) for run in runs],
        "Data hash": [run.data_hash[:16] for run in runs],
    }
    return {name: "; ".join(dict.fromkeys(values)) for name, values in lines.items() if values}


def _describe_cost(stored: StoredStudy) -> str:
    runs = stored.runs.values()
    total = timedelta(seconds=round(sum(run.total_seconds or 0 for run in runs)))
    peak = max((run.peak_memory_mb or 0 for run in runs), default=0)
    return f"{total} for all the runs, and at most {peak:,} MB of memory"


def _describe_machine(machine: Machine) -> str:
    return f"{machine.cpu}, {machine.cores} cores, {machine.memory_gb:.0f} GB, {machine.system}"
