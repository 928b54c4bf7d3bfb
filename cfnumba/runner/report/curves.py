"""Figures with a line for each model: by epoch, by time, by activity, and Koren's top-K curve."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from cfnumba.arrays import Doubles, Integers
from cfnumba.runner.report.findings import Chart, Findings, describe_origin
from cfnumba.runner.report.results import Result, best_of_each
from cfnumba.runner.report.style import add_legend, new_figure, plain_log_ticks, wrapped
from cfnumba.runner.store.records import ACTIVITY_FLOORS, Curve, TopKCurve

_FEWEST_RATINGS = 30
# A band of one or two users shows their habits, and nothing about activity.
_FEWEST_USERS = 5
_TOP_K_HEAD = 0.02


def learning_curves(findings: Findings) -> Iterator[Chart]:
    learners = {
        result: curves
        for result in findings.leaders
        if (curves := [run.curve for run in result.runs if run.curve and run.curve.train_rmse[1:]])
    }
    if not learners:
        return
    watched = any(curves[0].test_rmse for curves in learners.values())
    sides = {"train_rmse": "Training RMSE"} | ({"test_rmse": "Test RMSE"} if watched else {})
    figure, panels = new_figure(2.9, len(sides))
    lines: dict[str, Line2D] = {}
    lengths = [len(curves[0].seconds) for curves in learners.values()]
    for panel, (side, title) in zip(panels, sides.items(), strict=True):
        for result, curves in learners.items():
            rmse = _mean_curve(curves, side)
            look = findings.look(result.label, markevery=[-1] if len(rmse) else None)
            (lines[result.name],) = panel.plot(np.arange(len(rmse)) + 1, rmse, **look)
        panel.set(xlabel="Epoch", ylabel=title)
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        if max(lengths) > 3 * min(lengths):
            panel.set_xscale("log")
            plain_log_ticks(panel.xaxis)
    add_legend(figure, lines)
    caption = "Each epoch's error, as a mean over the runs."
    caption += " The test ratings are only watched, and never steer training." * watched
    yield findings.chart("learning-curves", "Learning curves", caption, figure)


def _mean_curve(curves: list[Curve], side: str) -> Doubles:
    """As far as every run went."""
    n_epochs = min(len(getattr(curve, side)) for curve in curves)
    return np.mean([getattr(curve, side)[:n_epochs] for curve in curves], axis=0)


def rmse_against_time(findings: Findings) -> Iterator[Chart]:
    timed = [each for each in findings.results if each.has("rmse") and _seconds(each) > 0]
    if len(timed) < 2:
        return
    figure, (panel,) = new_figure()
    lines = {}
    for leader in best_of_each(timed):
        grid = [each for each in timed if each.label == leader.label]
        (lines[leader.label],) = panel.plot(
            [_seconds(each) for each in grid],
            [each.mean("rmse") for each in grid],
            linestyle="-" if len(leader.variant.varied) == 1 else "none",
            linewidth=0.8,
            markersize=7,
            **findings.look(leader.label),
        )
    crowded = any(run.side_by_side for each in timed for run in each.runs)
    panel.set_xlabel("Seconds to fit and predict" + ", in runs side by side" * crowded)
    panel.set_ylabel("Test RMSE")
    low, high = panel.dataLim.intervalx
    if high > 10 * low:
        panel.set_xscale("log")
        plain_log_ticks(panel.xaxis)
    add_legend(figure, lines)
    caption = "A point for each model and setting; the lower left is better."
    yield findings.chart("rmse-against-time", "RMSE against time", caption, figure)


def _seconds(result: Result) -> float:
    """Predicting counts too, since that is when a nearest-neighbour model does its work."""
    return float(np.nansum([result.mean("fit_seconds"), result.mean("predict_seconds")]))


def rmse_by_activity(findings: Findings) -> Iterator[Chart]:
    pooled = {each: _by_activity(each) for each in findings.leaders if each.runs[0].by_activity}
    bands = np.flatnonzero(np.isfinite(list(pooled.values())).all(axis=0)).tolist()
    if len(bands) < 2:
        return
    best, best_rmse = next(iter(pooled.items()))
    figure, panels = new_figure(3.1, min(len(pooled), 2))
    lines = {}
    for panel, origin, title in zip(
        panels,
        (0 * best_rmse, best_rmse),
        ("Test RMSE", "Difference from the best model"),
        strict=False,
    ):
        for result, rmse in pooled.items():
            look = findings.look(result.label, markersize=4, linewidth=1.1)
            (lines[result.name],) = panel.plot((rmse - origin)[bands], **look)
        names = [_band_name(band) for band in bands]
        panel.set_xticks(range(len(bands)), names, rotation=45, ha="right", rotation_mode="anchor")
        panel.set(xlabel="User's training ratings", ylabel=title)
    add_legend(figure, lines)
    sizes = "; ".join(f"{size:,}" for size in _band_sizes(best)[bands])
    caption = (
        f"Test ratings in each band: {sizes}. One with under {_FEWEST_RATINGS} of them, or under "
        f"{_FEWEST_USERS} users, is left out."
    )
    caption += f" The best model is “{best.name}”." * (len(panels) > 1)
    yield findings.chart("rmse-by-activity", "RMSE by how active the user is", caption, figure)


def _by_activity(result: Result) -> Doubles:
    """The RMSE of each band over all runs, or NaN where it has too few ratings or users."""
    sums = [run.by_activity for run in result.runs if run.by_activity]
    squared = np.sum([each.squared_errors for each in sums], axis=0)
    counts = np.sum([each.counts for each in sums], axis=0)
    n_users = np.max([run.users_by_activity for run in result.runs if run.by_activity], axis=0)
    enough = (_band_sizes(result) >= _FEWEST_RATINGS) & (n_users >= _FEWEST_USERS)
    return np.sqrt(squared / np.where(enough, counts, np.nan))


def _band_sizes(result: Result) -> Integers:
    """Each fold counts once, since its seeds are all scored on the same ratings."""
    folds = {run.fold: run.by_activity.counts for run in result.runs if run.by_activity}
    return np.sum(list(folds.values()), axis=0)


def _band_name(band: int) -> str:
    low, *higher = ACTIVITY_FLOORS[band:]
    if not higher:
        return f"{low}+"
    return str(low) if higher[0] == low + 1 else f"{low}–{higher[0] - 1}"


def top_k_curves(findings: Findings) -> Iterator[Chart]:
    measured = best_of_each([each for each in findings.results if each.top_k], measure=None)
    if not measured:
        return
    published = [each for each in findings.study.published if each.top_k]
    figure, panels = new_figure(3.2, 2 if published else 1, sharey=True)
    lines, cases = {}, {}
    for result in measured:
        assert result.top_k
        cases[result.label] = result.top_k.n_cases or 0
        look = findings.look(result.label, markevery=[-1])
        lines[result.name] = _draw_head(panels[0], result.top_k, look)
    lines = dict(sorted(lines.items(), key=lambda line: -np.max(line[1].get_ydata())))
    caption = (
        "Koren's test: each top-rated held-out item is ranked among random items that its user "
        "has not rated. Higher is better." + _about_cases(cases)
    )
    for each in published:
        assert each.top_k
        look = findings.published_look(each.label)
        line = _draw_head(panels[1], each.top_k, look)
        if all(each.label != result.label for result in measured):
            lines[f"{each.label} (published)"] = line
    if published:
        panels[0].set_title(wrapped(f"Measured here: {findings.study.data.name}"))
        panels[1].set_title(describe_origin(published, brief=True))
        caption += f" On the right: {describe_origin(published)}."
    panels[0].set(ylabel="Share of cases at that rank or better", ylim=(0, None))
    add_legend(figure, lines)
    yield findings.chart("top-k", "Top-K recommendation", caption, figure)


def _about_cases(cases: dict[str, int]) -> str:
    """Slow models may have been given a sample of the cases."""
    most = max(cases.values())
    fewer = "".join(f"; {label} has {n:,}" for label, n in cases.items() if n < most)
    return f" A run has {most:,} cases{fewer}." * (most > 0)


def _draw_head(panel: Axes, curve: TopKCurve, look: dict[str, Any]) -> Line2D:
    """The start of a top-K curve, which is all that a short list can show a user."""
    ranks, shares = np.array([curve.ranks, curve.shares])
    (line,) = panel.plot(ranks[ranks <= _TOP_K_HEAD], shares[ranks <= _TOP_K_HEAD], **look)
    panel.set_xticks(np.linspace(0, _TOP_K_HEAD, 5))
    panel.xaxis.set_major_formatter(PercentFormatter(1, decimals=1))
    panel.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    panel.set_xlabel("Random items ranked ahead")
    return line
