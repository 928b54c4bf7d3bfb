"""Figures with a row for each model: its RMSE, its distance from the best, and its ranking."""

from collections.abc import Iterator

from cfnumba.runner.report.findings import Chart, Findings, about_whiskers, describe_origin
from cfnumba.runner.report.paired import CONFIDENCE, paired_difference
from cfnumba.runner.report.style import INK, new_rows


def rmse_by_model(findings: Findings) -> Iterator[Chart]:
    leaders = findings.leaders
    if len(leaders) < 2:
        return
    differences = [None, *map(paired_difference, leaders[1:], leaders)]
    figure, panels = new_rows([each.name for each in leaders], 2 if any(differences) else 1)
    panels[0].set_xlabel("Test RMSE")
    for row, (result, difference) in enumerate(zip(leaders, differences, strict=True)):
        look = findings.look(result.label, capsize=3)
        panels[0].errorbar(result.mean("rmse"), row, xerr=result.spread("rmse"), **look)
        if difference:
            panels[1].errorbar(difference.mean, row, xerr=difference.margin, **look)
    caption = f"Lower is better.{about_whiskers(leaders, 'rmse')}"
    if any(differences):
        panels[1].axvline(0, color=INK, linewidth=0.8, zorder=1)
        panels[1].set_xlabel(f"Gap to the model above, {CONFIDENCE:.0%} interval")
        caption += (
            " On the right, each model is paired with the one above it, on the same test users. "
            "An interval that crosses zero leaves their order open."
        )
    caption += _about_grids(findings, "rmse")
    yield findings.chart("rmse-by-model", "RMSE by model", caption, figure)


def ranking_by_model(findings: Findings) -> Iterator[Chart]:
    ranking, ndcg = findings.study.ranking, findings.key("ndcg")
    if not ranking or not (ours := findings.best_of_each(ndcg)):
        return
    n = ranking.cutoffs[0]
    theirs = [each for each in findings.study.published if each.n == n and not each.other_data]
    theirs.sort(key=lambda each: -each.ranking.get("ndcg", 0))
    names = [each.name for each in ours] + [f"{each.label} (published)" for each in theirs]
    measures = ["ndcg", "recall"] + ["precision", "coverage"] * (not theirs)
    measures = [name for name in measures if ours[0].has(ranking.key(name))]
    figure, panels = new_rows(names, len(measures))
    for panel, measure in zip(panels, measures, strict=True):
        key = ranking.key(measure)
        for row, result in enumerate(ours):
            color = findings.look(result.label)["color"]
            panel.barh(row, result.mean(key), 0.6, xerr=result.spread(key), color=color, ecolor=INK)
        for row, each in enumerate(theirs, len(ours)):
            color = findings.look(each.label)["color"]
            panel.barh(row, each.ranking.get(measure, 0), 0.6, color="white", edgecolor=color)
        panel.set_xlabel(findings.heading(key))
    caption = f"Each user's top {n}, against their held-out items. Higher is better."
    caption += about_whiskers(ours, ndcg) + _about_grids(findings, ndcg)
    caption += f" Hollow bars are {describe_origin(theirs)}." * bool(theirs)
    yield findings.chart("ranking", "Ranking", caption, figure)


def _about_grids(findings: Findings, key: str) -> str:
    swept = len(findings.best_of_each(key)) < sum(each.has(key) for each in findings.results)
    return " Each model is at its best setting on the test data, which flatters it." * swept
