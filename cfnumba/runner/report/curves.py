"""Figures with a line for each model: by epoch, by time, by activity, and Koren's top-K curve."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator, PercentFormatter

from cfnumba.runner.report.charts import Chart, new_figure, use_log_scale
from cfnumba.runner.report.results import CHOSEN_ON_TEST, Findings, Result, first_of_each
from cfnumba.runner.store.records import ACTIVITY_FLOORS

_FEWEST_RATINGS = 30
# A band of one or two users shows their habits, and nothing about activity.
_FEWEST_USERS = 5
_TOP_K_HEAD = 0.02


def learning_curves(findings: Findings) -> Iterator[Chart]:
    learners = {
        result: curves
        for result in findings.leaders()
        if (curves := [run.curve for run in result.runs if run.curve and run.curve.train_rmse[1:]])
    }
    if not learners:
        return
    watched = any(curves[0].test_rmse for curves in learners.values())
    sides = {"train_rmse": "Training RMSE"} | ({"test_rmse": "Test RMSE"} if watched else {})
    chart = Chart(findings.study, "learning-curves", "Learning curves", new_figure(len(sides)))
    lengths = [len(curves[0].seconds) for curves in learners.values()]
    for panel, (side, title) in zip(chart.panels, sides.items(), strict=True):
        for result, curves in learners.items():
            # As far as every run went.
            epochs = zip(*(getattr(curve, side) for curve in curves), strict=False)
            if rmse := list(map(np.mean, epochs)):
                points = range(1, len(rmse) + 1), rmse
                chart.plot(panel, result.label, result.name, *points, markevery=[-1])
        panel.set(xlabel="Epoch", ylabel=title)
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        if max(lengths) > 3 * min(lengths):
            use_log_scale(panel)
    yield chart.finish(
        "Each epoch's error, as a mean over the runs.",
        "The test ratings are only watched, and never steer training." * watched,
    )


def rmse_against_time(findings: Findings) -> Iterator[Chart]:
    timed = [each for each in findings.results if each.values("rmse") and _seconds(each) > 0]
    if len(timed) < 2:
        return
    chart = Chart(findings.study, "rmse-against-time", "RMSE against time", new_figure())
    (panel,) = chart.panels
    for first in first_of_each(timed):
        grid = [each for each in timed if each.label == first.label]
        points = [_seconds(each) for each in grid], [each.mean("rmse") for each in grid]
        dashes = "-" if len(first.variant.varied) == 1 else "none"
        chart.plot(panel, first.label, first.label, *points, linestyle=dashes, linewidth=0.8)
    crowded = any(run.side_by_side for each in timed for run in each.runs)
    panel.set_xlabel("Seconds to fit and predict" + ", in runs side by side" * crowded)
    panel.set_ylabel("Test RMSE")
    if panel.dataLim.xmax > 10 * panel.dataLim.xmin:
        use_log_scale(panel)
    yield chart.finish("A point for each model and setting; the lower left is better.")


def _seconds(result: Result) -> float:
    """Predicting counts too, since that is when a nearest-neighbour model does its work."""
    return float(np.nansum([result.mean("fit_seconds"), result.mean("predict_seconds")]))


def rmse_by_activity(findings: Findings) -> Iterator[Chart]:
    bands = {each: _bands(each) for each in findings.leaders() if each.runs[0].by_activity}
    rmse = pd.DataFrame({each.name: table["rmse"] for each, table in bands.items()}).dropna()
    if len(rmse) < 2:
        return
    best, title = next(iter(bands)), "RMSE by how active the user is"
    sides = {"Test RMSE": rmse}
    if len(bands) > 1:
        sides["Difference from the best model"] = rmse.sub(rmse[best.name], axis="index")
    chart = Chart(findings.study, "rmse-by-activity", title, new_figure(len(sides)))
    places = range(len(rmse))
    for panel, (side, figures) in zip(chart.panels, sides.items(), strict=True):
        for result in bands:
            chart.plot(panel, result.label, result.name, places, figures[result.name])
        panel.set_xticks(places, map(_band_name, rmse.index), rotation=45, ha="right")
        panel.set(xlabel="User's training ratings", ylabel=side)
    sizes = "; ".join(f"{size:,}" for size in bands[best]["size"][rmse.index])
    yield chart.finish(
        f"Test ratings in each band: {sizes}. One with under {_FEWEST_RATINGS} of them, or under "
        f"{_FEWEST_USERS} users, is left out.",
        f"The best model is “{best.name}”." * (len(bands) > 1),
    )


def _bands(result: Result) -> pd.DataFrame:
    """The RMSE over all runs, and the test ratings, of each band with enough ratings and users."""
    runs = [(run.fold, run.by_activity) for run in result.runs if run.by_activity]
    squared = pd.DataFrame(sums.squared_errors for _, sums in runs).sum()
    counts = pd.DataFrame([sums.counts for _, sums in runs], [fold for fold, _ in runs])
    # Each fold counts once, since its seeds are all scored on the same ratings.
    size = counts.groupby(level=0).first().sum()
    n_users = pd.DataFrame(run.users_by_activity for run in result.runs).max()
    table = pd.DataFrame({"rmse": (squared / counts.sum()) ** 0.5, "size": size})
    return table[(size >= _FEWEST_RATINGS) & (n_users >= _FEWEST_USERS)]


def _band_name(band: int) -> str:
    low, *higher = ACTIVITY_FLOORS[band:]
    if not higher:
        return f"{low}+"
    return str(low) if higher[0] == low + 1 else f"{low}–{higher[0] - 1}"


def top_k_curves(findings: Findings) -> Iterator[Chart]:
    heads = {each: _head(curve) for each in findings.results if (curve := each.top_k)}
    if not heads:
        return
    leaders = first_of_each(sorted(heads, key=lambda each: -max(heads[each][1])))
    published = [each for each in findings.study.published if each.top_k]
    figure = new_figure(2 if published else 1, sharey=True)
    chart = Chart(findings.study, "top-k", "Top-K recommendation", figure)
    for result in leaders:
        chart.plot(chart.panels[0], result.label, result.name, *heads[result], markevery=[-1])
    for each in published:
        assert each.top_k
        chart.plot_published(each.label, *_head(each.top_k.points))
    for panel in chart.panels:
        panel.set(xticks=np.linspace(0, _TOP_K_HEAD, 5), xlabel="Random items ranked ahead")
        panel.xaxis.set_major_formatter(PercentFormatter(1, decimals=1))
        panel.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    chart.panels[0].set(ylabel="Share of cases at that rank or better", ylim=(0, None))
    # Slow models may have been given a sample of the cases.
    cases = {each.label: first.n_cases or 0 for each in leaders if (first := each.runs[0].top_k)}
    most = max(cases.values())
    fewer = "".join(f"; {label} has {n:,}" for label, n in cases.items() if n < most)
    yield chart.finish(
        "Koren's test: each top-rated held-out item is ranked among random items that its user "
        f"has not rated. Higher is better. The first run has {most:,} cases{fewer}.",
        CHOSEN_ON_TEST * (len(leaders) < len(heads)),
        chart.name_panels(published),
    )


def _head(curve: dict[float, float]) -> tuple[list[float], list[float]]:
    """The start of a top-K curve, which is all that a short list can show a user."""
    ranks = [rank for rank in curve if rank <= _TOP_K_HEAD]
    return ranks, [curve[rank] for rank in ranks]
