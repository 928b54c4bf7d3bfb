"""The figures of a study. Each function yields those that the findings can support."""

import copy
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from cfnumba.runner.commands import slug
from cfnumba.runner.report.charts import (
    Chart,
    about_whiskers,
    describe_origin,
    new_figure,
    new_rows,
    use_log_scale,
    wrapped,
)
from cfnumba.runner.report.findings import (
    CHOSEN_ON_TEST,
    CONFIDENCE,
    Findings,
    Result,
    band_name,
    describe_setting,
    first_of_each,
    is_number,
    place_of,
)

_DASHES = ("-", "--", "-.", (0, (6, 1, 1, 1, 1, 1)))
_LEVEL: dict[str, Any] = {"linestyle": ":", "marker": "none"}
_CHARACTERS_ACROSS = 80
_WHISKERS_WIDTH = 0.05
_FEWEST_RATINGS = 30
# A band of one or two users shows their habits, and nothing about activity.
_FEWEST_USERS = 5
_TOP_K_HEAD = 0.02


def rmse_by_model(findings: Findings) -> Iterator[Chart]:
    leaders = findings.leaders()
    if len(leaders) < 2:
        return
    gaps = [None, *(findings.interval(b, "rmse", a) for a, b in itertools.pairwise(leaders))]
    figure = new_rows([each.name for each in leaders], 2 if any(gaps) else 1)
    chart, panels = Chart(findings, "rmse-by-model", "RMSE by model", figure), figure.axes
    panels[0].set_xlabel("Test RMSE")
    for row, (result, gap) in enumerate(zip(leaders, gaps, strict=True)):
        look = chart.looks[result.label]
        panels[0].errorbar(result.mean("rmse"), row, xerr=result.spread("rmse"), **look)
        if gap:
            panels[1].errorbar(gap.mean, row, xerr=gap.margin, **look)
    notes = ["Lower is better.", about_whiskers(leaders), _about_grids(findings, "rmse")]
    if any(gaps):
        panels[1].axvline(0, color="black", linewidth=0.8, zorder=1)
        panels[1].set_xlabel(f"Gap to the model above, {CONFIDENCE:.0%} interval")
        notes.append(
            "On the right, each model is paired with the one above it, on the same test "
            f"{findings.condition.sampled}. An interval that crosses zero leaves their order open."
        )
    yield chart.finish(*notes)


def ranking_by_model(findings: Findings) -> Iterator[Chart]:
    key_of, n = findings.ranking.key, findings.ranking.cutoffs[0]
    if not (ours := findings.leaders(key_of("ndcg"))):
        return
    theirs = [each for each in findings.study.published if each.n == n and not each.other_data]
    theirs.sort(key=lambda each: -each.ranking.get("ndcg", 0))
    names = [each.name for each in ours] + [f"{each.label} (published)" for each in theirs]
    measures = ["ndcg", "recall"] + ["precision", "coverage"] * (not theirs)
    chart = Chart(findings, "ranking", "Ranking", new_rows(names, len(measures)))
    for panel, measure in zip(chart.panels, measures, strict=True):
        key = key_of(measure)
        for row, result in enumerate(ours):
            color = chart.looks[result.label]["color"]
            panel.barh(row, result.mean(key), 0.6, xerr=result.spread(key), color=color)
        for row, each in enumerate(theirs, len(ours)):
            color = chart.looks[each.label]["color"]
            panel.barh(row, each.ranking.get(measure, math.nan), 0.6, fill=False, edgecolor=color)
        panel.set_xlabel(findings.heading(key))
    yield chart.finish(
        f"Each user's top {n}, against their held-out items. Higher is better.",
        about_whiskers(ours),
        _about_grids(findings, key_of("ndcg")),
        f"Hollow bars are {describe_origin(theirs)}." * bool(theirs),
    )


def _about_grids(findings: Findings, key: str) -> str:
    return CHOSEN_ON_TEST * (len(findings.leaders(key)) < len(findings.best_first(key)))


def sweeps(findings: Findings) -> Iterator[Chart]:
    for key in findings.headlines:
        for parameter in _worth_drawing(findings.best_first(key)):
            yield _sweep(findings, parameter, key)
    for key in findings.headlines[:1]:
        if "k" in _worth_drawing(results := findings.best_first(key)):
            chart = Chart(findings, "time-by-k", "Time by k", new_figure())
            _draw_grids(chart, results, "k", "fit_seconds")
            chart.panels[0].set(ylabel="Fit time (s)", ylim=(0, None))
            note = "The whole fit, with the search for neighbours."
            yield chart.finish(note, about_whiskers(results))


def _worth_drawing(results: list[Result]) -> list[str]:
    """The swept parameters. Beside a numeric one, a two-way switch is better as two lines."""
    values: dict[str, dict[str, Any]] = defaultdict(dict)
    for result in results:
        for name, value in result.variant.varied.items():
            values[name][describe_setting(name, value)] = value
    swept = {name: list(seen.values()) for name, seen in values.items() if len(seen) > 1}
    ranges = [name for name, seen in swept.items() if len(seen) > 2 or any(map(is_number, seen))]
    return ranges or list(swept)


def _sweep(findings: Findings, parameter: str, key: str) -> Chart:
    results, heading, axis = findings.best_first(key), findings.heading(key), _axis_name(parameter)
    theirs = [each for each in findings.study.published if each.rmse and key == "rmse"]
    curves = [each for each in theirs if each.parameter == parameter]
    levels = [each for each in theirs if curves and each.parameter is None]
    name = re.sub("[^a-z0-9]+", "-", f"{key.partition('@')[0]} by {axis.lower()}")[:60]
    chart = Chart(findings, name, f"{heading} by {axis}", new_figure(2 if curves else 1))
    chart.panels[0].set_ylabel(f"Test {heading}")
    _draw_grids(chart, results, parameter, key)
    fixed = first_of_each([each for each in results if parameter not in each.variant.varied])
    if levels:  # The two panels then show the same models.
        fixed = [result for result in fixed if result.label in {each.label for each in levels}]
    for result in fixed:
        level = [result.mean(key)] * 2
        chart.plot(chart.panels[0], result.label, result.name, [0, 1], level, **_LEVEL)
    if curves:
        places = _mark(chart.panels[1], parameter, (v for each in curves for v in each.values))
        for each in curves:
            x = np.array([places[describe_setting(parameter, value)] for value in each.values])
            chart.plot_published(each.label, np.sort(x), np.take(each.rmse, x.argsort()))
    for each in levels:
        chart.plot_published(each.label, [0, 1], each.rmse * 2, **_LEVEL)
    return chart.finish(
        about_whiskers(results),
        "A dotted line is a model that does not vary it." * bool(fixed or levels),
        chart.name_panels(curves + levels),
    )


def _draw_grids(chart: Chart, results: list[Result], parameter: str, key: str) -> None:
    results = [each for each in results if parameter in each.variant.varied]
    places = _mark(chart.panels[0], parameter, (r.variant.varied[parameter] for r in results))
    lines = list(_lines(results, parameter))
    for number, (name, dashes, by_value) in enumerate(lines):
        shown = {place: by_value[text] for text, place in places.items() if text in by_value}
        means = [each.mean(key) for each in shown.values()]
        spreads = [each.spread(key) for each in shown.values()]
        # Whiskers at one value would hide each other.
        shift = _WHISKERS_WIDTH * ((number + 0.5) / len(lines) - 0.5) * np.isfinite(spreads).any()
        label, x = shown[min(shown)].label, np.add(list(shown), shift)
        chart.plot(chart.panels[0], label, name, x, means, spreads, linestyle=dashes)


def _lines(results: list[Result], parameter: str) -> Iterator[tuple[str, Any, dict[str, Result]]]:
    """The name, dashes and points of a line for each model and setting of its other parameters.

    A model with many such settings gets one line of the best, which `results` must have first.
    """
    for label in dict.fromkeys(each.label for each in results):
        names = {
            each: each.variant.name_without(parameter) for each in results if each.label == label
        }
        if len(set(names.values())) > len(_DASHES):
            names = dict.fromkeys(names, f"{label}, best of the other settings")
        points: dict[str, dict[str, Result]] = defaultdict(dict)
        for each, name in names.items():
            points[name].setdefault(
                describe_setting(parameter, each.variant.varied[parameter]), each
            )
        yield from zip(points, _DASHES, points.values(), strict=False)


def _mark(panel: Axes, parameter: str, values: Iterable[Any]) -> dict[str, float]:
    """Set the values a step apart from 0 to 1, numbers first. Returns the place of each text."""
    ordered = sorted(values, key=place_of)
    texts = list(dict.fromkeys(describe_setting(parameter, value) for value in ordered))
    places, labels = np.linspace(0, 1, len(texts)), [wrapped(text, 12) for text in texts]
    width = len(texts) * (min(max(map(len, texts)), 12) + 1) * len(panel.figure.axes)
    every = math.ceil(width / _CHARACTERS_ACROSS)
    panel.set_xticks(places[::every], labels[::every])
    panel.set(xlim=(-0.07, 1.07), xlabel=wrapped(_axis_name(parameter)))
    return dict(zip(texts, places, strict=True))


def _axis_name(parameter: str) -> str:
    return "factors" if parameter == "n_factors" else parameter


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
    chart = Chart(findings, "learning-curves", "Learning curves", new_figure(len(sides)))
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
    chart = Chart(findings, "rmse-against-time", "RMSE against time", new_figure())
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
    chart = Chart(findings, "rmse-by-activity", title, new_figure(len(sides)))
    places = range(len(rmse))
    for panel, (side, figures) in zip(chart.panels, sides.items(), strict=True):
        for result in bands:
            chart.plot(panel, result.label, result.name, places, figures[result.name])
        panel.set_xticks(places, map(band_name, rmse.index), rotation=45, ha="right")
        panel.set(xlabel="User's training ratings", ylabel=side)
    sizes = "; ".join(f"{size:,}" for size in bands[best]["size"][rmse.index])
    yield chart.finish(
        f"Test ratings in each band: {sizes}. One with under {_FEWEST_RATINGS} of them, or under "
        f"{_FEWEST_USERS} users, is left out.",
        f"The best model is “{best.name}”." * (len(bands) > 1),
    )


def _bands(result: Result) -> pd.DataFrame:
    """The RMSE over all runs, and the test ratings, of each band with enough ratings and users."""
    runs = [(str(run.test_set), run.by_activity) for run in result.runs if run.by_activity]
    squared = pd.DataFrame(sums.squared_errors for _, sums in runs).sum()
    counts = pd.DataFrame([sums.counts for _, sums in runs], [fold for fold, _ in runs])
    # Each fold counts once, since its seeds are all scored on the same ratings.
    size = counts.groupby(level=0).first().sum()
    n_users = pd.DataFrame(run.users_by_activity for run in result.runs).max()
    table = pd.DataFrame({"rmse": (squared / counts.sum()) ** 0.5, "size": size})
    return table[(size >= _FEWEST_RATINGS) & (n_users >= _FEWEST_USERS)]


def top_k_curves(findings: Findings) -> Iterator[Chart]:
    heads = {each: _head(curve) for each in findings.results if (curve := each.top_k)}
    if not heads:
        return
    leaders = first_of_each(sorted(heads, key=lambda each: -max(heads[each][1])))
    published = [each for each in findings.study.published if each.top_k]
    figure = new_figure(2 if published else 1, sharey=True)
    chart = Chart(findings, "top-k", "Top-K recommendation", figure)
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


def by_training_size(series: list[Findings]) -> Iterator[Chart]:
    """`series` are conditions that differ only in their train_size, with the largest last."""
    whole = copy.copy(series[-1])
    varied = {key: v for key, v in whole.condition.varied.items() if key != "train_size"}
    whole.condition = whole.condition.model_copy(update={"varied": varied})
    sizes = np.array([each.condition.varied.get("train_size") for each in series])
    for key in whole.headlines if len(series) > 1 else ():
        heading, leaders = whole.heading(key), whole.leaders(key)
        name = f"{slug(key.partition('@')[0])}-by-training-size"
        chart = Chart(whole, *whole.named(name, f"{heading} by training size"), new_figure())
        (panel,) = chart.panels
        for leader in leaders:
            at = {
                n: r for n, each in enumerate(series) for r in each.results if r.name == leader.name
            }
            points = [
                [measure(r, key) for r in at.values()] for measure in (Result.mean, Result.spread)
            ]
            chart.plot(panel, leader.label, leader.name, sizes[list(at)], *points)
        panel.set(xlabel="Share of the training rows", ylabel=f"Test {heading}", xticks=sizes)
        panel.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        yield chart.finish(
            "The test set is the same at every size.",
            about_whiskers(leaders),
            _about_grids(whole, key),
        )
