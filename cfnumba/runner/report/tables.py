"""The report's tables, as plain text that each kind of page escapes in its own way."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from cfnumba.runner.commands import slug
from cfnumba.runner.records import (
    RANKING_MEASURES,
    TOP_K_POINTS,
    Run,
    describe_settings,
    describe_value,
    worse_by,
)
from cfnumba.runner.report.findings import (
    CANT_TELL,
    CHOSEN_ON_TEST,
    CONFIDENCE,
    Findings,
    Gap,
    Result,
    band_name,
    describe_setting,
    first_of_each,
    place_of,
)

_TIMINGS = {"fit_seconds": "Fit", "epoch_seconds": "Epoch", "predict_seconds": "Predict"}
_MOST_VALUES_ACROSS = 12
_MOST_ROWS_ON_PAPER = 40
_CORRECTED = "corrected by Holm's method for all the tests in this study"


class Cell(NamedTuple):
    text: str
    is_best: bool = False
    is_starred: bool = False
    """It differs significantly from the reference, or is significantly worse than the best."""


Row = dict[str, str | Cell]


class ReportTable:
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


def main_tables(findings: list[Findings], *, on_paper: bool = False) -> list[ReportTable]:
    tables = [table for each in findings for table in _named_for(each, [_claims(each)])]
    tables += _across_conditions(findings) if findings[1:] else []
    for each in findings:
        own = [_results(each, on_paper), *_grids(each), *_lists(each, on_paper)]
        own += [*_known_and_unknown(each), *_by_bands(each), _top_k(each), _published(each)]
        tables += _named_for(each, own)
    return [table for table in tables if table.rows]


def detail_tables(findings: list[Findings]) -> list[ReportTable]:
    tables = [t for each in findings for t in _named_for(each, [_tuning(each), _parameters(each)])]
    return [table for table in tables if table.rows]


def _named_for(findings: Findings, tables: list[ReportTable]) -> list[ReportTable]:
    for table in tables:
        table.name, table.title = findings.named(table.name, table.title)
    return tables


def _claims(findings: Findings) -> ReportTable:
    rows: list[Row] = []
    for claim, results, gap in findings.claims:
        key = claim.metric
        published = [_published_figure(findings, result, key) for result in results]
        row: Row = {
            "Claim": claim.text,
            "Verdict": gap.verdict(key) if gap else CANT_TELL,
            "Compared": f"{findings.heading(key)}: {claim.better} / {claim.worse}",
            "Published": " / ".join(published) if all(published) else "",
            "Here": " / ".join(_decimals(each.mean(key)) for each in results) or "not measured",
        }
        if gap:
            gain = _range(-worse_by(key, gap.difference.mean), gap.difference.margin)
            row |= {"Gain": gain, "p": _p_value(gap.p_holm)}
        rows.append(row)
    note = (
        f"The gain is the first model's lead, as a paired {CONFIDENCE:.0%} interval. A claim "
        f"holds, or fails as the other wins, where p < {1 - CONFIDENCE:.2f} after Holm's "
        "correction for all the claims. Otherwise this data can't tell."
    )
    return ReportTable("claims", "Claims", rows, note, n_texts=3)


def _published_figure(findings: Findings, result: Result, key: str) -> str:
    for each in (each for each in findings.study.published if each.label == result.label):
        figures = {findings.ranking.key(name, each.n): x for name, x in each.ranking.items()}
        curve = each.top_k.points if each.top_k else {}
        figures |= {name: curve[rank] for name, rank in TOP_K_POINTS.items() if rank in curve}
        own = result.runs[0].parameters.get(each.parameter or "")
        at_values = zip(each.values or [None], each.rmse, strict=False)
        figures |= [("rmse", rmse) for value, rmse in at_values if value == own]
        if key in figures:
            return _decimals(figures[key])
    return ""


def _across_conditions(findings: list[Findings]) -> Iterator[ReportTable]:
    """For each headline metric, a row for each model and a column for each condition."""
    tables: dict[str, dict[str, Row]] = defaultdict(dict)
    for each in findings:
        for key in each.headlines:
            for result in each.best_first(key):
                row = tables[each.heading(key)].setdefault(result.name, {"Model": result.name})
                row[each.condition.name] = _cell(each, result, key, _with_spread(result, key))
    for heading, rows in tables.items():
        name, title = f"all-{slug(heading).lower()}", f"{heading} across the study"
        notes = (
            _about_spread(findings),
            "The best of each column is bold.",
            _about_stars(findings[0]),
        )
        yield ReportTable(name, title, list(rows.values()), *notes)


def _grids(findings: Findings) -> Iterator[ReportTable]:
    """Koren's layout: a row for each model whose grid has one parameter, a column a value."""
    for key in findings.headlines:
        grids: dict[str, list[Result]] = defaultdict(list)
        for result in findings.results:
            if len(result.variant.varied) == 1 and result.values(key):
                grids[next(iter(result.variant.varied))].append(result)
        for parameter, results in grids.items():
            values = {result: result.variant.varied[parameter] for result in results}
            if not 1 < len(set(map(str, values.values()))) <= _MOST_VALUES_ACROSS:
                continue
            rows: dict[str, Row] = {result.label: {"Model": result.label} for result in results}
            columns = {}
            for result in sorted(results, key=lambda each: place_of(values[each])):
                column = f"{parameter}={describe_setting(parameter, values[result])}"
                best = min(r.loss(key) for r in results if values[r] == values[result])
                is_best = result.loss(key) == best and len(rows) > 1
                rows[result.label][column] = Cell(_with_spread(result, key), is_best)
                columns[column] = ""
            title = f"{findings.heading(key)} for each {parameter}"
            filled: list[Row] = [{"Model": "", **columns, **row} for row in rows.values()]
            notes = _about_spread([findings]), "The best of each column is bold." * (len(rows) > 1)
            yield ReportTable(slug(title).lower(), title, filled, *notes)


def _results(findings: Findings, on_paper: bool) -> ReportTable:
    """A row for each variant, best first."""
    ndcg, recall = map(findings.ranking.key, ("ndcg", "recall"))
    keys = ["rmse", "mae", ndcg] if findings.leaders() else [ndcg, recall]
    rows, notes = _scores(findings, findings.results, keys, keys[:1], on_paper)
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
    return ReportTable("results", "Results", list(rows.values()), *notes)


def _lists(findings: Findings, on_paper: bool) -> Iterator[ReportTable]:
    for n in findings.ranking.cutoffs:
        names = dict.fromkeys(["ndcg", "recall", *findings.ranking.own, *RANKING_MEASURES])
        keys = [findings.ranking.key(name, n) for name in names]
        tested = [key for key in keys if key in findings.tests]
        rows, notes = _scores(findings, findings.best_first(keys[0]), keys, tested, on_paper)
        yield ReportTable(f"lists-of-{n}", f"Lists of {n}", list(rows.values()), *notes)


def _scores(
    findings: Findings, results: list[Result], keys: list[str], tested: list[str], on_paper: bool
) -> tuple[dict[Result, Row], list[str]]:
    """A row of these metrics for each result, best first, and notes on them.

    Those that are `tested` get their spread and, but on paper, their gap and its p-value.
    """
    results = sorted(results, key=lambda each: [each.loss(key) for key in keys])
    if too_many := on_paper and len(results) > _MOST_ROWS_ON_PAPER:
        results = first_of_each(results)
    rows: dict[Result, Row] = {result: {"Model": result.name} for result in results}
    for key in keys:
        heading, gaps = findings.heading(key), findings.tests.get(key, {})
        for result, row in rows.items():
            text = _with_spread(result, key) if key in tested else _decimals(result.mean(key))
            cell = _cell(findings, result, key, text)
            row[heading] = cell if on_paper else cell._replace(is_starred=False)
            if key in tested and not on_paper:
                gap, name = gaps.get(result), heading.partition("@")[0]
                row[f"{name} gap"] = _gap(gap, key)
                row[f"{name} p"] = _p_value(gap.p_holm) if gap else ""
    if any(len(each.runs) < len(each.variant.run_keys) for each in results):
        for result, row in rows.items():
            row["Runs"] = f"{len(result.runs)} of {len(result.variant.run_keys)}"
    about_gaps = f"{_about_gaps(findings)} Its p-value is {_CORRECTED}."
    paired = any(findings.tests.get(key) for key in keys)
    return rows, [
        CHOSEN_ON_TEST * too_many,
        _about_spread([findings]),
        "The best figure is bold." * (len(rows) > 1),
        (_about_stars(findings) if on_paper else about_gaps) * paired,
    ]


def _cell(findings: Findings, result: Result, key: str, text: str) -> Cell:
    gap = findings.tests.get(key, {}).get(result)
    is_best = result.loss(key) == findings.least_loss(key) and bool(findings.results[1:] and text)
    if gap is None or not gap.is_significant:
        return Cell(text, is_best)
    # Where runs are missing, the best mean may be the worse on the folds that both have.
    is_worse = worse_by(key, gap.difference.mean) > 0
    return Cell(text, is_best, is_worse or bool(findings.references(key)))


def _gap(gap: Gap | None, key: str) -> str:
    return _range(worse_by(key, gap.difference.mean), gap.difference.margin) if gap else ""


def _own_interval(findings: Findings, result: Result, key: str, decimals: int = 4) -> str:
    found = findings.interval(result, key)
    return _range(found.mean, found.margin, decimals) if found else ""


def _range(mean: float, margin: float, decimals: int = 4) -> str:
    return f"{mean - margin:.{decimals}f} to {mean + margin:.{decimals}f}".replace("-", "−")


def _p_value(p: float) -> str:
    return "< 0.001" if p < 0.001 else f"{p:.3f}"


def _about_spread(findings: list[Findings]) -> str:
    repeated = any(result.runs[1:] for each in findings for result in each.results)
    return "Figures are means over the runs, ± one standard deviation." * repeated


def _about_gaps(findings: Findings) -> str:
    return (
        f"A gap says how much worse a model is than {_base(findings)}, as a paired "
        f"{CONFIDENCE:.0%} interval over test {findings.condition.sampled} and any seeds."
    )


def _about_stars(findings: Findings) -> str:
    how = "Differs from" if findings.study.reference else "Worse than"
    return (
        f"* {how} {_base(findings)}, with p < {1 - CONFIDENCE:.2f} in a paired test, {_CORRECTED}."
    )


def _base(findings: Findings) -> str:
    reference = findings.study.reference
    if reference is None:
        return "the best"
    has_all = all(map(findings.references, findings.headlines))
    return f"“{reference}”" + " (or the best, where that has no such figure)" * (not has_all)


def _known_and_unknown(findings: Findings) -> Iterator[ReportTable]:
    for key in findings.headlines:
        known, unknown, heading = f"known {key}", f"unknown {key}", findings.heading(key)
        results = [each for each in findings.best_first(known) if each.values(unknown)]
        if not results:
            continue
        gaps = findings.gaps(known)
        rows: list[Row] = [
            {
                "Model": result.name,
                "Known": _decimals(result.mean(known)),
                "Interval": _own_interval(findings, result, known),
                "Gap": _gap(gaps.get(result), known),
                "Unknown": _decimals(result.mean(unknown)),
            }
            for result in results
        ]
        runs = results[0].runs
        n_known, n_unknown = (
            sum(run.estimates[who].count for run in runs if who in run.estimates)
            for who in (known, unknown)
        )
        what = "test ratings" if key == "rmse" else "lists"
        share = f"{n_unknown / (n_known + n_unknown):.1%} of the {what}"
        notes = [f"Unknown users, who have no training rows, make up {share}."]
        notes += ["The intervals are those of the known users.", _about_gaps(findings)] * bool(gaps)
        name = f"known-and-unknown-{slug(key)}"
        yield ReportTable(name, f"{heading} for known and unknown users", rows, *notes)


def _by_bands(findings: Findings) -> Iterator[ReportTable]:
    """How each model's lists serve light and heavy users, and rare and popular items."""
    leaders = findings.leaders(findings.ranking.key("ndcg"))
    for field, measure, whose, counted in (
        ("ndcg_by_activity", "ndcg", "user", "Users"),
        ("recall_by_popularity", "recall", "item", "Relevant pairs"),
    ):
        rows: list[Row] = []
        sizes: Row = {}
        for result in leaders:
            if found := [b for run in result.runs if (b := getattr(run.ranked, field, None))]:
                sums, counts = np.mean([(each.sums, each.counts) for each in found], axis=0)
                bands = {band_name(band): band for band in np.flatnonzero(counts).tolist()}
                means = {name: _decimals(sums[band] / counts[band]) for name, band in bands.items()}
                rows.append({"Model": result.name, **means})
                sizes = {"Model": counted, **{n: f"{counts[b]:,.0f}" for n, b in bands.items()}}
        if len(sizes) > 2:
            title = f"{findings.heading(measure)} by the {whose}'s training rows"
            note = "The share of each band's relevant pairs that were listed. " * (whose == "item")
            note += "The last row is the size of each band in one run."
            yield ReportTable(field.replace("_", "-"), title, [*rows, sizes], note)


def _published(findings: Findings) -> ReportTable:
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
    return ReportTable("published", "Beside the published figures", rows, note, n_texts=2)


def _top_k(findings: Findings) -> ReportTable:
    def row_of(name: str, curve: dict[float, float]) -> Row:
        shares = {f"{100 * r:g}%": f"{curve[r]:.3f}" for r in TOP_K_POINTS.values() if r in curve}
        return {"Model": name, **shares}

    rows, (*_, last) = [], TOP_K_POINTS
    gaps = findings.gaps(last)
    for result in findings.results:
        if curve := result.top_k:
            rows.append(row := row_of(result.name, curve))
            for key, rank in TOP_K_POINTS.items():
                if ends := _own_interval(findings, result, key, 3):
                    row[f"{100 * rank:g}%"] = f"{curve[rank]:.3f} ({ends})"
            row[f"Gap at {100 * TOP_K_POINTS[last]:g}%"] = _gap(gaps.get(result), last)
    for each in findings.study.published if rows else ():
        if each.top_k:
            rows.append(row_of(f"{each.label}, published in {each.origin}", each.top_k.points))
    notes = ["The share of cases that had at most so many of the random items ranked ahead."]
    notes += [f"Its {CONFIDENCE:.0%} interval is in brackets.", _about_gaps(findings)] * bool(gaps)
    return ReportTable("top-k", "Points on the top-K curve", rows, *notes)


def _tuning(findings: Findings) -> ReportTable:
    rows: list[Row] = [
        {
            "Model": f"{result.name} ({_which(run)})",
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
    return ReportTable(
        "tuning", "Tuning", rows, "These figures are on the validation data.", n_texts=2
    )


def _which(run: Run) -> str:
    split = "" if run.split_seed is None else f"split {run.split_seed}, "
    return f"{split}fold {run.fold}, seed {run.seed}"


def _parameters(findings: Findings) -> ReportTable:
    rows: list[Row] = []
    for result in first_of_each(findings.results):
        runs = [run for each in findings.results if each.label == result.label for run in each.runs]
        tuned = (name for run in runs if run.tuning for name in run.tuning.settings)
        varied = {*result.variant.varied, *tuned, "random_state", "n_jobs"}
        fixed = {name: v for name, v in result.runs[0].parameters.items() if name not in varied}
        names = dict.fromkeys(name for run in runs for name in run.automatic)
        came_to = (
            f"{n}={_span([r.automatic[n] for r in runs if n in r.automatic])}" for n in names
        )
        words = {"Parameters": describe_settings(fixed), "What “auto” came to": ", ".join(came_to)}
        rows.append({"Model": result.label, **words})
    note = "Those that the study neither varies nor tunes. A range is over the model's runs."
    return ReportTable("parameters", "Parameters", rows, note, n_texts=3)


def _span(values: list[Any]) -> str:
    texts = list(dict.fromkeys(map(describe_value, sorted(values, key=place_of))))
    if len(texts) > 2 and not any(isinstance(value, str) for value in values):
        return f"{texts[0]} to {texts[-1]}"
    return " or ".join(texts)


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
