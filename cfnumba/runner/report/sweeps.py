"""A figure for each parameter that a study sweeps, with published figures beside it."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from cfnumba.runner.report.charts import Chart, about_whiskers, new_figure, wrapped
from cfnumba.runner.report.results import Findings, Result, describe_setting, first_of_each

_DASHES = ("-", "--", "-.", (0, (6, 1, 1, 1, 1, 1)))
_LEVEL: dict[str, Any] = {"linestyle": ":", "marker": "none"}
_CHARACTERS_ACROSS = 80
_WHISKERS_WIDTH = 0.05


def sweeps(findings: Findings) -> Iterator[Chart]:
    for key in findings.headlines:
        for parameter in _worth_drawing(findings.best_first(key)):
            yield _sweep(findings, parameter, key)
    for key in findings.headlines[:1]:
        if "k" in _worth_drawing(results := findings.best_first(key)):
            chart = Chart(findings.study, "time-by-k", "Time by k", new_figure())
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
    ranges = [name for name, seen in swept.items() if len(seen) > 2 or any(map(_is_number, seen))]
    return ranges or list(swept)


def _sweep(findings: Findings, parameter: str, key: str) -> Chart:
    results, heading, axis = findings.best_first(key), findings.heading(key), _axis_name(parameter)
    theirs = [each for each in findings.study.published if each.rmse and key == "rmse"]
    curves = [each for each in theirs if each.parameter == parameter]
    levels = [each for each in theirs if curves and each.parameter is None]
    name = re.sub("[^a-z0-9]+", "-", f"{key.partition('@')[0]} by {axis.lower()}")[:60]
    chart = Chart(findings.study, name, f"{heading} by {axis}", new_figure(2 if curves else 1))
    chart.panels[0].set_ylabel(f"Test {heading}")
    _draw_grids(chart, results, parameter, key)
    fixed = first_of_each([each for each in results if parameter not in each.variant.varied])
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
    ordered = sorted(values, key=lambda v: (v, "") if _is_number(v) else (math.inf, str(v)))
    texts = list(dict.fromkeys(describe_setting(parameter, value) for value in ordered))
    places, labels = np.linspace(0, 1, len(texts)), [wrapped(text, 12) for text in texts]
    width = len(texts) * (min(max(map(len, texts)), 12) + 1) * len(panel.figure.axes)
    every = math.ceil(width / _CHARACTERS_ACROSS)
    panel.set_xticks(places[::every], labels[::every])
    panel.set(xlim=(-0.07, 1.07), xlabel=wrapped(_axis_name(parameter)))
    return dict(zip(texts, places, strict=True))


def _axis_name(parameter: str) -> str:
    return "factors" if parameter == "n_factors" else parameter


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
