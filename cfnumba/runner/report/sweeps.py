"""A figure for each parameter that a study sweeps, with published figures beside it."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeGuard

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from pydantic import JsonValue

from cfnumba.runner.report.findings import Chart, Findings, about_whiskers, describe_origin
from cfnumba.runner.report.results import Result, best_of_each, describe_setting
from cfnumba.runner.report.style import add_legend, new_figure, wrapped
from cfnumba.runner.store.records import Published, describe_value

_DASHES = ("-", "--", "-.", (0, (6, 1, 1, 1, 1, 1)))
# On an x axis: of one panel with the widest legend beside it, and of one of two.
_CHARACTERS_ACROSS = {1: 54, 2: 34}
_WHISKERS_WIDTH = 0.05
_AXIS_NAMES = {"n_factors": "factors"}


class _Series(NamedTuple):
    label: str
    name: str
    dashes: object
    points: list[Result]


class _Ruler:
    """Places a parameter's values from 0 to 1: numbers to scale, then the rest a step apart."""

    def __init__(self, parameter: str, values: Iterable[JsonValue]) -> None:
        self._parameter = parameter
        named = {self._text(value): value for value in values}
        numbers = sorted((value, text) for text, value in named.items() if _is_number(value))
        is_log = bool(numbers) and 0 < numbers[0][0] * 4 <= numbers[-1][0]
        places = {text: math.log(x) if is_log else float(x) for x, text in numbers}
        low, high = min(places.values(), default=0.0), max(places.values(), default=0.0)
        step = (high - low) / (len(places) - 1) if high > low else 1.0
        others = [text for text in named if text not in places]
        places |= {text: high + step * (i + bool(numbers)) for i, text in enumerate(others)}
        span = max(places.values()) - low
        self._places = {text: (place - low) / (span or 1) for text, place in places.items()}

    def _text(self, value: JsonValue) -> str:
        return describe_setting(self._parameter, value)

    def place(self, value: JsonValue) -> float:
        return self._places[self._text(value)]

    def mark(self, panel: Axes, characters: float) -> None:
        """Label the x axis, which has room for about so many characters."""
        ticks: dict[float, str] = {}
        free_from = -math.inf
        for text, place in self._places.items():
            label = wrapped(text, 12)
            half_width = (max(map(len, label.split("\n"))) + 1) / characters / 2
            ticks[place] = label if place - half_width >= free_from else ""
            free_from = place + half_width if ticks[place] else free_from
        panel.set_xticks(list(ticks), list(ticks.values()))
        panel.set(xlim=(-0.07, 1.07), xlabel=wrapped(_axis_name(self._parameter)))


def sweeps(findings: Findings) -> Iterator[Chart]:
    for measure in findings.headlines:
        scored = [result for result in findings.results if result.has(measure)]
        for parameter in _worth_drawing(scored):
            yield _sweep(findings, scored, parameter, measure)
    if findings.headlines and "k" in _worth_drawing(findings.results):
        yield _time_by_k(findings, findings.results)


def _worth_drawing(results: list[Result]) -> list[str]:
    """The swept parameters. Beside a numeric one, a two-way switch is better as two lines."""
    values: dict[str, dict[str, JsonValue]] = defaultdict(dict)
    for result in results:
        for name, value in result.variant.varied.items():
            values[name][describe_value(value)] = value
    swept = {name: list(seen.values()) for name, seen in values.items() if len(seen) > 1}
    ranges = [name for name, seen in swept.items() if len(seen) > 2 or any(map(_is_number, seen))]
    return ranges or list(swept)


def _sweep(findings: Findings, results: list[Result], parameter: str, measure: str) -> Chart:
    published = [each for each in findings.study.published if each.rmse and measure == "rmse"]
    if not any(each.parameter == parameter for each in published):
        published = []
    series = _series(results, parameter, measure)
    figure, panels = new_figure(3.2, 2 if published else 1)
    lines = _draw_series(findings, panels[0], series, parameter, measure, len(panels))
    swept = {each.label for each in series}
    for result in best_of_each([each for each in results if each.label not in swept], measure):
        lines[result.name] = _level(findings, panels[0], result.label, result.mean(measure))
    caption = about_whiskers([result for each in series for result in each.points], measure)
    caption += " A dotted line is a model that does not vary it." * (len(lines) > len(series))
    if published:
        panels[0].set_title(wrapped(f"Measured here: {findings.study.data.name}"))
        theirs = _draw_published(findings, panels[1], published, parameter)
        drawn = {result.label for result in results}
        lines |= {f"{label} (published)": theirs[label] for label in theirs if label not in drawn}
        caption += f" On the right, on an axis of its own: {describe_origin(published)}."
    shown = findings.heading(measure)
    panels[0].set_ylabel(f"Test {shown}")
    add_legend(figure, lines)
    words = f"{measure.partition('@')[0]} by {_axis_name(parameter).lower()}"
    name = re.sub("[^a-z0-9]+", "-", words)[:60]
    return findings.chart(name, f"{shown} by {_axis_name(parameter)}", caption.strip(), figure)


def _time_by_k(findings: Findings, results: list[Result]) -> Chart:
    figure, (panel,) = new_figure(2.8)
    lines = _draw_series(
        findings, panel, _series(results, "k", findings.headlines[0]), "k", "fit_seconds", 1
    )
    panel.set(ylabel="Fit time (s)", ylim=(0, None))
    add_legend(figure, lines)
    caption = "The whole fit, with the search for neighbours." + about_whiskers(
        results, "fit_seconds"
    )
    return findings.chart("time-by-k", "Time by k", caption, figure)


def _series(results: list[Result], parameter: str, measure: str) -> list[_Series]:
    """A line for each model and setting of its other parameters or, if many, their best."""
    by_model: dict[str, dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for result in sorted(results, key=lambda result: result.loss(measure)):
        if parameter in result.variant.varied:
            others = {k: v for k, v in result.variant.varied.items() if k != parameter}
            name = result.variant.model_copy(update={"varied": others}).name
            by_model[result.label][name].append(result)
    series = []
    for label, groups in by_model.items():
        if len(groups) > len(_DASHES):
            best: dict[str, Result] = {}
            for result in sorted(itertools.chain(*groups.values()), key=lambda r: r.loss(measure)):
                best.setdefault(describe_value(result.variant.varied[parameter]), result)
            groups = {f"{label}, best of the other settings": list(best.values())}
        for dashes, (name, points) in zip(_DASHES, groups.items(), strict=False):
            series.append(_Series(label, name, dashes, points))
    return series


def _draw_series(
    findings: Findings, panel: Axes, series: list[_Series], parameter: str, measure: str, of: int
) -> dict[str, Line2D]:
    """Draw on one panel `of` so many."""
    ruler = _Ruler(parameter, (r.variant.varied[parameter] for s in series for r in s.points))
    ruler.mark(panel, _CHARACTERS_ACROSS[of])
    lines = {}
    for number, each in enumerate(series):
        places, means, spreads = zip(
            *sorted(
                (ruler.place(r.variant.varied[parameter]), r.mean(measure), r.spread(measure))
                for r in each.points
            ),
            strict=True,
        )
        look = findings.look(each.label, linestyle=each.dashes)
        # Whiskers at one value would hide each other.
        shift = _WHISKERS_WIDTH * ((number + 0.5) / len(series) - 0.5)
        shifted = np.add(places, shift if np.isfinite(spreads).any() else 0)
        bars = panel.errorbar(shifted, means, spreads, elinewidth=0.8, capsize=2, **look)
        lines[each.name] = bars.lines[0]
    return lines


def _draw_published(
    findings: Findings, panel: Axes, published: list[Published], parameter: str
) -> dict[str, Line2D]:
    curves = [each for each in published if each.parameter == parameter]
    ruler = _Ruler(parameter, (value for each in curves for value in each.values))
    ruler.mark(panel, _CHARACTERS_ACROSS[2])
    panel.set_title(describe_origin(published, brief=True))
    lines = {}
    for each in curves:
        points = sorted(zip(map(ruler.place, each.values), each.rmse, strict=True))
        look = findings.published_look(each.label)
        (lines[each.label],) = panel.plot(*zip(*points, strict=True), **look)
    for each in published:
        if each.parameter is None:
            lines[each.label] = _level(findings, panel, each.label, each.rmse[0])
    return lines


def _level(findings: Findings, panel: Axes, label: str, value: float) -> Line2D:
    panel.plot(0, value)  # So that the axis leaves a margin around the line.
    return panel.axhline(value, color=findings.look(label)["color"], linestyle=":", linewidth=1.8)


def _axis_name(parameter: str) -> str:
    return _AXIS_NAMES.get(parameter, parameter)


def _is_number(value: JsonValue) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool)
