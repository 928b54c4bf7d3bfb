"""The report's tables, as plain text that each kind of page escapes in its own way."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from cfnumba.runner.report.findings import Findings
from cfnumba.runner.report.paired import CONFIDENCE, paired_difference
from cfnumba.runner.report.results import (
    Result,
    best_first,
    best_of_each,
    counterpart,
    describe_setting,
)
from cfnumba.runner.store.records import ERROR_MEASURES, RANKING_MEASURES, describe_settings

_TIMINGS = {
    "fit_seconds": "Fit (s)",
    "epoch_seconds": "Epoch (s)",
    "predict_seconds": "Predict (s)",
}
_TOP_K_RANKS = (0, 0.002, 0.01, 0.02)
_MOST_ROWS_ON_PAPER = 40


class Cell(NamedTuple):
    text: str
    is_best: bool = False
    is_worse: bool = False
    """Significantly, than the best."""


class Table(NamedTuple):
    name: str
    """Of its file."""
    title: str
    caption: str
    headings: list[str]
    rows: list[list[Cell]]
    n_text_columns: int
    """The columns after these hold numbers."""


Row = dict[str, str | Cell]


def _table(
    name: str, title: str, rows: list[Row], notes: Mapping[str, object], n_text_columns: int = 1
) -> Iterator[Table]:
    """The table, if it has rows, with the columns that hold anything and the notes that apply."""
    cells = [{k: v if isinstance(v, Cell) else Cell(v) for k, v in row.items()} for row in rows]
    every = dict.fromkeys(heading for row in rows for heading in row)
    headings = [each for each in every if any(each in row and row[each].text for row in cells)]
    caption = " ".join(note for note, applies in notes.items() if applies)
    if rows:
        grid = [[row.get(heading, Cell("")) for heading in headings] for row in cells]
        yield Table(name, title, caption, headings, grid, n_text_columns)


def main_tables(findings: Findings) -> Iterator[Table]:
    for tables in _results, _lists, _known_and_unknown, _top_k, _published:
        yield from tables(findings)


def detail_tables(findings: Findings) -> Iterator[Table]:
    for tables in _differences, _tuning, _parameters:
        yield from tables(findings)


def _results(findings: Findings) -> Iterator[Table]:
    """A row for each variant, best first."""
    keys = ["rmse", "mae"] if findings.leaders else []
    keys += [findings.key(name) for name in ("ndcg", "recall")[: 1 if keys else 2]]
    results, rows, notes = _scores(findings, findings.results, keys, with_gaps=keys[:1])
    for result, row in zip(results, rows, strict=True):
        row |= {heading: _timing(result, measure) for measure, heading in _TIMINGS.items()}
        if not findings.on_paper:
            peak = max(result.values("peak_memory_mb"), default=None)
            done, planned = len(result.runs), len(result.variant.run_keys)
            row["Peak (MB)"] = "" if peak is None else f"{peak:,}"
            row["Runs"] = str(done) if done == planned else f"{done} of {planned}"
    runs = [run for result in results for run in result.runs]
    reused = dict.fromkeys(step.name for run in runs for step in run.preparation if step.reused)
    notes |= {
        "No time includes compiling or tuning.": True,
        f"† Includes shared preparation ({', '.join(reused)}), which was computed once and is "
        "counted at what it took then.": reused,
        "‡ Timed side by side with other runs.": any(run.side_by_side for run in runs),
    }
    return _table("results", "Results", rows, notes)


def _lists(findings: Findings) -> Iterator[Table]:
    for n in findings.study.ranking.cutoffs if findings.study.ranking else ():
        names = dict.fromkeys(["ndcg", "recall", *RANKING_MEASURES])
        keys = [findings.key(name, n) for name in names]
        _, rows, notes = _scores(findings, best_first(findings.results, keys[0]), keys, keys[:2])
        yield from _table(f"lists-of-{n}", f"Lists of {n}", rows, notes)


def _scores(
    findings: Findings, results: list[Result], keys: list[str], with_gaps: list[str]
) -> tuple[list[Result], list[Row], dict[str, object]]:
    """A row of these metrics for each result, in the order of the first, and notes on them."""
    results = sorted(results, key=lambda each: (each.loss(keys[0]), each.standing))
    if too_many := findings.on_paper and len(results) > _MOST_ROWS_ON_PAPER:
        results = best_of_each(results, keys[0])
    rows: list[Row] = [{"Model": result.name} for result in results]
    paired = False
    for key in keys:
        best = min(results, key=lambda each: each.loss(key), default=None)
        for result, row in zip(results, rows, strict=True):
            assert best is not None
            gap = None if result is best else paired_difference(result, best, key)
            is_best = result.has(key) and result.loss(key) == best.loss(key) and len(rows) > 1
            text = _with_spread(result, key) if key in with_gaps else _decimals(result.mean(key))
            row[heading := findings.heading(key)] = Cell(text, is_best, bool(gap and gap.is_clear))
            paired |= gap is not None
            if key in with_gaps and not findings.on_paper:
                ends = (abs(gap.mean) + side * gap.margin for side in (-1, 1) if gap)
                interval = " to ".join(map(_decimals, ends)).replace("-", "−")
                row[f"{heading.partition('@')[0]} gap"] = interval
    pairing = f"paired {CONFIDENCE:.0%} interval over test users and any seeds"
    return results, rows, {
        "Each model is at its best setting.": too_many,
        "Figures are means over the runs, ± one standard deviation.": any(
            result.runs[1:] for result in results
        ),
        "The best figure is bold.": rows[1:],
        f"A gap is the distance from it, as a {pairing}.": paired and not findings.on_paper,
        f"* Significantly worse than the best, by a {pairing}.": paired and findings.on_paper,
    }  # fmt: skip


def _known_and_unknown(findings: Findings) -> Iterator[Table]:
    rows: list[Row] = [{"Model": result.name} for result in findings.results]
    shares = {}
    for key in findings.headlines:
        for result, row in zip(findings.results, rows, strict=True):
            parts = [run.known_and_unknown(key) for run in result.runs if key in run.metrics]
            sums, sizes = np.mean([each for each in parts if each] or np.zeros((1, 2, 2)), axis=0)
            if sizes.all():
                figures = (sums / sizes) ** (0.5 if key == "rmse" else 1)
                for who, figure in zip(("known", "unknown"), figures, strict=True):
                    row[f"{findings.heading(key)}, {who}"] = _decimals(figure)
                what = "test ratings" if key == "rmse" else "lists"
                shares[what] = f"{sizes[1] / sizes.sum():.1%} of the {what}"
    note = f"Unknown users, who have no training rows, make up {' and '.join(shares.values())}."
    rows = [row for row in rows if len(row) > 1]
    return _table("known-and-unknown", "Known and unknown users", rows, {note: True})


def _differences(findings: Findings) -> Iterator[Table]:
    """Every model against every better one."""
    for key in findings.headlines:
        leaders = findings.best_of_each(key)
        rows: list[Row] = [{"Model": result.name} for result in leaders[1:]]
        for place, (worse, row) in enumerate(zip(leaders[1:], rows, strict=True), 1):
            for better in leaders[:place]:
                if gap := paired_difference(worse, better, key):
                    text = f"{abs(gap.mean):.4f} ± {gap.margin:.4f}"
                    row[f"Against {better.name}"] = "~ " * (not gap.is_clear) + text
        note = (
            f"How much worse the row is than the column, with a paired {CONFIDENCE:.0%} interval. "
            "A ~ marks one that includes zero. None is widened for the number of comparisons."
        )
        if rows[1:] and len(rows[-1]) > 1:
            title = f"{findings.heading(key)} between every two models"
            yield from _table("differences", title, rows, {note: True})


def _published(findings: Findings) -> Iterator[Table]:
    rows: list[Row] = []
    for each in findings.study.published:
        n = each.n or 0
        points = [(v, {"rmse": x}) for v, x in zip(each.values or [None], each.rmse, strict=False)]
        if each.ranking:
            points.append((None, {f"{name}@{n}": x for name, x in each.ranking.items()}))
        for value, figures in points:
            setting = (
                each.parameter and f"{each.parameter}={describe_setting(each.parameter, value)}"
            )
            row: Row = {"Model": ", ".join(filter(None, [each.label, setting]))}
            row["Published in"] = each.origin
            ours = counterpart(each, value, findings.results)
            for measure, figure in figures.items():
                key = (
                    measure if measure in ERROR_MEASURES else findings.key(measure.split("@")[0], n)
                )
                row[f"Published {findings.heading(measure)}"] = _decimals(figure)
                row[f"{findings.heading(measure)} here"] = _with_spread(ours, key) if ours else ""
            rows.append(row)
    notes = {
        "The published figures were not measured here.": True,
        "Where the data differs, compare the order of the models and not their figures.": any(
            each.other_data for each in findings.study.published
        ),
    }
    return _table("published", "Beside the published figures", rows, notes, n_text_columns=2)


def _top_k(findings: Findings) -> Iterator[Table]:
    curves = {each.name: each.top_k for each in findings.results if each.top_k}
    for each in findings.study.published if curves else ():
        if each.top_k:
            curves[f"{each.label}, published in {each.origin}"] = each.top_k
    rows: list[Row] = []
    for name, curve in curves.items():
        at = {rank: f"{share:.3f}" for rank, share in zip(curve.ranks, curve.shares, strict=True)}
        rows.append({"Model": name, **{f"{100 * r:g}%": at.get(r, "") for r in _TOP_K_RANKS}})
    note = "The share of cases that had at most so many of the random items ranked ahead."
    return _table("top-k", "Points on the top-K curve", rows, {note: True})


def _tuning(findings: Findings) -> Iterator[Table]:
    rows: list[Row] = [
        {
            "Model": f"{result.name} (fold {run.fold}, seed {run.seed})",
            "Chosen": describe_settings(run.tuning.settings) or "the defaults",
            "For": run.tuning.metric.upper(),
            "Untuned": _decimals(run.tuning.untuned),
            "Tuned": _decimals(run.tuning.best),
            "Trials": f"{run.tuning.n_trials} ({run.tuning.n_pruned} pruned)",
            "Seconds": f"{run.tuning.seconds:,.1f}",
        }
        for result in findings.results
        for run in result.runs
        if run.tuning
    ]
    note = "These figures are on the validation data."
    return _table("tuning", "Tuning", rows, {note: True}, n_text_columns=2)


def _parameters(findings: Findings) -> Iterator[Table]:
    rows: dict[str, Row] = {}
    for result in findings.results:
        tuned = (name for run in result.runs if run.tuning for name in run.tuning.settings)
        varied = {*result.variant.varied, *tuned, "random_state", "n_jobs"}
        fixed = {name: v for name, v in result.runs[0].parameters.items() if name not in varied}
        rows[result.label] = {"Model": result.label, "Parameters": describe_settings(fixed)}
    note = "Those that the study neither varies nor tunes."
    return _table("parameters", "Parameters", [*rows.values()], {note: True}, n_text_columns=2)


def _decimals(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.4f}"


def _with_spread(result: Result, measure: str) -> str:
    figures = map(_decimals, (result.mean(measure), result.spread(measure)))
    return " ± ".join(filter(None, figures))


def _timing(result: Result, measure: str) -> str:
    if not result.has(measure):
        return ""
    steps = (step for run in result.runs for step in run.preparation)
    marks = "†" * (measure == "fit_seconds" and any(step.reused for step in steps))
    marks += "‡" * any(run.side_by_side for run in result.runs)
    seconds = result.mean(measure)
    decimals = 4 if measure == "epoch_seconds" else 3
    return f"{marks} {seconds:,.{decimals if seconds < 10 else 1}f}".strip()
