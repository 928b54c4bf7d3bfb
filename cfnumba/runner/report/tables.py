"""The report's tables, as plain text that each kind of page escapes in its own way."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cfnumba.runner.report.findings import (
    CHOSEN_ON_TEST,
    CONFIDENCE,
    Findings,
    Result,
    describe_setting,
    first_of_each,
    paired_difference,
    worse_by,
)
from cfnumba.runner.store.records import RANKING_MEASURES, describe_settings

_TIMINGS = {"fit_seconds": "Fit", "epoch_seconds": "Epoch", "predict_seconds": "Predict"}
_TOP_K_RANKS = (0, 0.002, 0.01, 0.02)
_MOST_ROWS_ON_PAPER = 40


class Cell(NamedTuple):
    text: str
    is_best: bool = False
    is_worse: bool = False
    """Significantly, than the best."""


Row = dict[str, str | Cell]


class Table:
    def __init__(
        self, name: str, title: str, rows: list[Row], *notes: str, n_texts: int = 1
    ) -> None:
        """Columns that hold nothing are dropped. Those after the first `n_texts` hold numbers."""
        self.name, self.title, self.n_text_columns = name, title, n_texts
        self.caption = " ".join(filter(None, notes))
        cells = [{k: v if isinstance(v, Cell) else Cell(v) for k, v in row.items()} for row in rows]
        filled = {heading for row in cells for heading, cell in row.items() if cell.text}
        self.headings = list(dict.fromkeys(each for row in rows for each in row if each in filled))
        self.rows = [[row.get(heading, Cell("")) for heading in self.headings] for row in cells]


def main_tables(findings: Findings, *, on_paper: bool = False) -> list[Table]:
    tables = [_results(findings, on_paper), *_lists(findings, on_paper)]
    tables += [_known_and_unknown(findings), _top_k(findings), _published(findings)]
    return [table for table in tables if table.rows]


def detail_tables(findings: Findings) -> list[Table]:
    return [table for table in (_tuning(findings), _parameters(findings)) if table.rows]


def _results(findings: Findings, on_paper: bool) -> Table:
    """A row for each variant, best first."""
    ndcg, recall = map(findings.ranking.key, ("ndcg", "recall"))
    keys = ["rmse", "mae", ndcg] if findings.leaders() else [ndcg, recall]
    rows, notes = _scores(findings, findings.results, keys, 1, on_paper)
    for result, row in rows.items():
        row |= {f"{name} (s)": _timing(result, key) for key, name in _TIMINGS.items()}
        if not on_paper:
            peak = max(result.values("peak_memory_mb"), default=None)
            row["Peak (MB)"] = "" if peak is None else f"{peak:,}"
            row["Runs"] = row.pop("Runs", str(len(result.runs)))  # Last, and always there.
    runs = [run for result in rows for run in result.runs]
    reused = dict.fromkeys(step.name for run in runs for step in run.preparation if step.reused)
    notes += [
        "No time includes compiling or tuning.",
        f"† Includes shared preparation ({', '.join(reused)}), which was computed once and is "
        "counted at what it took then." * bool(reused),
        "‡ Timed side by side with other runs." * any(run.side_by_side for run in runs),
    ]
    return Table("results", "Results", list(rows.values()), *notes)


def _lists(findings: Findings, on_paper: bool) -> Iterator[Table]:
    for n in findings.ranking.cutoffs:
        names = dict.fromkeys(["ndcg", "recall", *RANKING_MEASURES])
        keys = [findings.ranking.key(name, n) for name in names]
        rows, notes = _scores(findings, findings.best_first(keys[0]), keys, 2, on_paper)
        yield Table(f"lists-of-{n}", f"Lists of {n}", list(rows.values()), *notes)


def _scores(
    findings: Findings, results: list[Result], keys: list[str], n_gaps: int, on_paper: bool
) -> tuple[dict[Result, Row], list[str]]:
    """A row of these metrics for each result, best first, and notes on them.

    The first `n_gaps` of the metrics get their spread and, but on paper, their gap to the best.
    """
    results = sorted(results, key=lambda each: [each.loss(key) for key in keys])
    if too_many := on_paper and len(results) > _MOST_ROWS_ON_PAPER:
        results = first_of_each(results)
    rows: dict[Result, Row] = {result: {"Model": result.name} for result in results}
    paired = False
    for key in keys if results else ():
        best, heading = min(results, key=lambda each: each.loss(key)), findings.heading(key)
        for result, row in rows.items():
            gap = None if result is best else paired_difference(result, best, key)
            # Where runs are missing, the best mean may be the worse on the folds that both have.
            ends = [worse_by(key, gap.mean) + side * gap.margin for side in (-1, 1)] if gap else []
            text = (
                _with_spread(result, key) if key in keys[:n_gaps] else _decimals(result.mean(key))
            )
            is_best = result.mean(key) == best.mean(key) and len(rows) > 1
            row[heading] = Cell(text, is_best, is_worse=min(ends, default=0) > 0)
            paired |= gap is not None
            if key in keys[:n_gaps] and not on_paper:
                interval = " to ".join(map(_decimals, ends)).replace("-", "−")
                row[f"{heading.partition('@')[0]} gap"] = interval
    if any(len(each.runs) < len(each.variant.run_keys) for each in results):
        for result, row in rows.items():
            row["Runs"] = f"{len(result.runs)} of {len(result.variant.run_keys)}"
    repeated = any(result.runs[1:] for result in results)
    mark = "* Significantly worse than the best" if on_paper else "A gap is the distance from it"
    return rows, [
        CHOSEN_ON_TEST * too_many,
        "Figures are means over the runs, ± one standard deviation." * repeated,
        "The best figure is bold." * (len(rows) > 1),
        f"{mark}, by a paired {CONFIDENCE:.0%} interval over test users and any seeds." * paired,
    ]


def _known_and_unknown(findings: Findings) -> Table:
    rows: dict[Result, Row] = {}
    shares = {}
    for key in findings.headlines:
        for result in findings.best_first(key):
            parts = [each for run in result.runs if (each := run.known_and_unknown(key))]
            sums, sizes = np.mean(parts or np.zeros((1, 2, 2)), axis=0)
            if sizes.all():
                row = rows.setdefault(result, {"Model": result.name})
                figures = (sums / sizes) ** (0.5 if key == "rmse" else 1)
                for who, figure in zip(("known", "unknown"), figures, strict=True):
                    row[f"{findings.heading(key)}, {who}"] = _decimals(figure)
                what = "test ratings" if key == "rmse" else "lists"
                shares[what] = f"{sizes[1] / sizes.sum():.1%} of the {what}"
    note = f"Unknown users, who have no training rows, make up {' and '.join(shares.values())}."
    return Table("known-and-unknown", "Known and unknown users", list(rows.values()), note)


def _published(findings: Findings) -> Table:
    rows: list[Row] = []
    for each in findings.study.published:
        points = [(v, {"rmse": x}) for v, x in zip(each.values or [None], each.rmse, strict=False)]
        if each.ranking:
            points.append(
                (None, {findings.ranking.key(k, each.n): x for k, x in each.ranking.items()})
            )
        for value, figures in points:
            row: Row = {"Model": each.label, "Published in": each.origin}
            ours = [result for result in findings.results if result.label == each.label]
            if name := each.parameter:
                row["Model"] = f"{each.label}, {name}={describe_setting(name, value)}"
                ours = [r for r in ours if r.runs[0].parameters.get(name, "absent") == value]
            for key, figure in figures.items():
                heading = findings.heading(key)
                row[f"Published {heading}"] = _decimals(figure)
                row[f"{heading} here"] = _with_spread(ours[0], key) if len(ours) == 1 else ""
            rows.append(row)
    note = "The published figures were not measured here."
    if any(each.other_data for each in findings.study.published):
        note += " Where the data differs, compare the order of the models and not their figures."
    return Table("published", "Beside the published figures", rows, note, n_texts=2)


def _top_k(findings: Findings) -> Table:
    curves = {each.name: curve for each in findings.results if (curve := each.top_k)}
    for each in findings.study.published if curves else ():
        if each.top_k:
            curves[f"{each.label}, published in {each.origin}"] = each.top_k.points
    rows: list[Row] = [
        {"Model": name, **{f"{100 * r:g}%": f"{at[r]:.3f}" for r in _TOP_K_RANKS if r in at}}
        for name, at in curves.items()
    ]
    note = "The share of cases that had at most so many of the random items ranked ahead."
    return Table("top-k", "Points on the top-K curve", rows, note)


def _tuning(findings: Findings) -> Table:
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
    return Table("tuning", "Tuning", rows, "These figures are on the validation data.", n_texts=2)


def _parameters(findings: Findings) -> Table:
    rows: list[Row] = []
    for result in first_of_each(findings.results):
        tuned = (name for run in result.runs if run.tuning for name in run.tuning.settings)
        varied = {*result.variant.varied, *tuned, "random_state", "n_jobs"}
        fixed = {name: v for name, v in result.runs[0].parameters.items() if name not in varied}
        rows.append({"Model": result.label, "Parameters": describe_settings(fixed)})
    note = "Those that the study neither varies nor tunes."
    return Table("parameters", "Parameters", rows, note, n_texts=2)


def _decimals(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.4f}"


def _with_spread(result: Result, key: str) -> str:
    return " ± ".join(filter(None, map(_decimals, (result.mean(key), result.spread(key)))))


def _timing(result: Result, key: str) -> str:
    if math.isnan(seconds := result.mean(key)):
        return ""
    marks = "†" * (key == "fit_seconds" and any(result.values("reused_seconds")))
    marks += "‡" * any(result.values("side_by_side"))
    decimals = 4 if key == "epoch_seconds" else 3
    return f"{marks} {seconds:,.{decimals if seconds < 10 else 1}f}".strip()
