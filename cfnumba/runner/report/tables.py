"""The report's tables, as plain text that each kind of page escapes in its own way."""

import math
from collections.abc import Callable
from typing import NamedTuple

from cfnumba.runner.report.charts import Findings
from cfnumba.runner.report.paired import CONFIDENCE, Difference, paired_difference
from cfnumba.runner.report.results import Result, counterpart, describe_setting
from cfnumba.runner.store.records import RANKING_MEASURES, Published, describe_value

_TIMINGS = {
    "fit_seconds": "Fit (s)",
    "epoch_seconds": "Epoch (s)",
    "predict_seconds": "Predict (s)",
}
_TOP_K_RANKS = (0, 0.002, 0.01, 0.02)


class Table(NamedTuple):
    title: str
    caption: str
    columns: dict[str, list[str]]
    n_text_columns: int = 1
    """The columns after these hold numbers."""

    @property
    def rows(self) -> list[tuple[str, ...]]:
        return list(zip(*self.columns.values(), strict=True))


def results_table(findings: Findings) -> Table:
    """A row for each variant, best first. A column in which nothing was measured is left out."""
    results = sorted(findings.results, key=lambda result: result.standing)
    versus = "Gap to the best"
    cells: dict[str, Callable[[Result], str]] = {
        "Model": lambda result: result.name,
        "RMSE": lambda result: _with_spread(result, "rmse"),
        versus: lambda result: (
            "" if result is results[0] else _interval(paired_difference(result, results[0]))
        ),
        "MAE": lambda result: _decimals(result.mean("mae")),
    }
    columns = {heading: list(map(cell, results)) for heading, cell in cells.items()}
    for measure, name in RANKING_MEASURES.items():
        columns[f"{name}@{findings.study.ranking_n}"] = [
            _with_spread(each, measure) if measure == "ndcg" else _decimals(each.mean(measure))
            for each in results
        ]
    for measure, heading in _TIMINGS.items():
        columns[heading] = [_timing(each, measure) for each in results]
    peaks = (max(each.values("peak_memory_mb"), default=None) for each in results)
    columns["Peak (MB)"] = ["" if peak is None else f"{peak:,}" for peak in peaks]
    columns["Runs"] = [_count_runs(each) for each in results]
    columns = {heading: column for heading, column in columns.items() if any(column)}
    return Table("Results", _about_results(findings, paired=versus in columns), columns)


def _about_results(findings: Findings, *, paired: bool) -> str:
    runs = [run for result in findings.results for run in result.runs]
    reused = dict.fromkeys(step.name for run in runs for step in run.preparation if step.reused)
    sentences = {
        "Figures are means over the runs, ± one standard deviation.": (
            len(runs) > len(findings.results)
        ),
        f"A gap is a paired {CONFIDENCE:.0%} interval for the difference in RMSE, over test users "
        "and any seeds.": paired,
        "No time includes compiling.": True,
        f"† Includes shared preparation ({', '.join(reused)}), which was computed once and is "
        "counted at what it took then.": bool(reused),
        "‡ Timed side by side with other runs.": any(run.side_by_side for run in runs),
    }
    return " ".join(sentence for sentence, applies in sentences.items() if applies)


def differences_table(findings: Findings) -> Table | None:
    """Every model against every better one."""
    leaders = findings.leaders
    columns = {
        f"− {better.name}": [
            _margin(paired_difference(worse, better)) if row > place else ""
            for row, worse in enumerate(leaders[1:], 1)
        ]
        for place, better in enumerate(leaders[:-1])
    }
    if len(leaders) < 3 or not any(map(any, columns.values())):
        return None
    caption = (
        f"The row's RMSE less the column's, with its paired {CONFIDENCE:.0%} interval. A ~ marks "
        "one that includes zero. Each stands alone: none is widened for the number of comparisons."
    )
    names = {"Model": [result.name for result in leaders[1:]]}
    return Table("Differences between every two models", caption, names | columns)


def published_table(findings: Findings) -> Table | None:
    rows = []
    for each in findings.study.published:
        for value, rmse in zip(each.values or [None], each.rmse, strict=False):
            ours = counterpart(each, value, findings.results)
            setting = (
                each.parameter and f", {each.parameter}={describe_setting(each.parameter, value)}"
            )
            measured = _with_spread(ours, "rmse") if ours else ""
            rows.append((each.label + (setting or ""), _origin(each), _decimals(rmse), measured))
    if not rows:
        return None
    caption = "The published figures were not measured here."
    if any(each.other_data for each in findings.study.published):
        caption += " Where the data differs, compare the order of the models and not their RMSEs."
    headings = ("Model", "Published in", "Published RMSE", "RMSE here")
    columns = dict(zip(headings, map(list, zip(*rows, strict=True)), strict=True))
    return Table("Beside the published figures", caption, columns, n_text_columns=2)


def top_k_table(findings: Findings) -> Table | None:
    curves = {each.name: each.top_k for each in findings.results if each.top_k}
    if not curves:
        return None
    for each in findings.study.published:
        if each.top_k:
            curves[f"{each.label}, published in {_origin(each)}"] = each.top_k
    shares = [dict(zip(curve.ranks, curve.shares, strict=True)) for curve in curves.values()]
    columns = {
        f"{100 * rank:g}%": [f"{each[rank]:.3f}" if rank in each else "" for each in shares]
        for rank in _TOP_K_RANKS
    }
    caption = "The share of cases that had at most so many of the random items ranked ahead."
    return Table("Points on the top-K curve", caption, {"Model": list(curves)} | columns)


def _origin(published: Published) -> str:
    return f"{published.source}, {published.data}" + " (other data)" * published.other_data


def parameters_table(findings: Findings) -> Table:
    fixed = {
        result.label: ", ".join(
            f"{name}={describe_value(value)}"
            for name, value in result.runs[0].parameters.items()
            if name not in result.variant.varied and name not in ("random_state", "n_jobs")
        )
        for result in findings.results
    }
    columns = {"Model": list(fixed), "Parameters": list(fixed.values())}
    return Table("Parameters", "Those that the study does not vary.", columns, n_text_columns=2)


def _decimals(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.4f}"


def _with_spread(result: Result, measure: str) -> str:
    figures = map(_decimals, (result.mean(measure), result.spread(measure)))
    return " ± ".join(filter(None, figures))


def _interval(difference: Difference | None) -> str:
    if difference is None:
        return ""
    mean, margin = difference
    return f"{mean - margin:.4f} to {mean + margin:.4f}".replace("-", "−")


def _margin(difference: Difference | None) -> str:
    if difference is None:
        return ""
    return "~ " * (not difference.is_clear) + f"{difference.mean:.4f} ± {difference.margin:.4f}"


def _timing(result: Result, measure: str) -> str:
    if not result.has(measure):
        return ""
    steps = (step for run in result.runs for step in run.preparation)
    marks = "†" * (measure == "fit_seconds" and any(step.reused for step in steps))
    marks += "‡" * any(run.side_by_side for run in result.runs)
    seconds = result.mean(measure)
    decimals = 4 if measure == "epoch_seconds" else 3
    return f"{marks} {seconds:,.{decimals if seconds < 10 else 1}f}".strip()


def _count_runs(result: Result) -> str:
    done, planned = len(result.runs), len(result.variant.run_keys)
    return str(done) if done == planned else f"{done} of {planned}"
