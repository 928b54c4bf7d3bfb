"""Figures with a row for each model: its RMSE, its distance from the best, and its ranking."""

import math
from collections.abc import Iterator

from cfnumba.runner.report.charts import Chart, about_whiskers, describe_origin, new_rows
from cfnumba.runner.report.paired import CONFIDENCE, paired_difference
from cfnumba.runner.report.results import CHOSEN_ON_TEST, Findings


def rmse_by_model(findings: Findings) -> Iterator[Chart]:
    leaders = findings.leaders()
    if len(leaders) < 2:
        return
    gaps = [None, *map(paired_difference, leaders[1:], leaders)]
    figure = new_rows([each.name for each in leaders], 2 if any(gaps) else 1)
    chart, panels = Chart(findings.study, "rmse-by-model", "RMSE by model", figure), figure.axes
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
            "On the right, each model is paired with the one above it, on the same test users. "
            "An interval that crosses zero leaves their order open."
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
    chart = Chart(findings.study, "ranking", "Ranking", new_rows(names, len(measures)))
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
