"""Figures with a row for each model: its RMSE, its distance from the best, and its ranking."""

from collections.abc import Iterator

from cfnumba.runner.report.charts import Chart, Findings, about_whiskers
from cfnumba.runner.report.paired import CONFIDENCE, paired_difference
from cfnumba.runner.report.results import best_of_each
from cfnumba.runner.report.style import INK, new_rows
from cfnumba.runner.store.records import RANKING_MEASURES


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
    if len(leaders) < sum(result.has("rmse") for result in findings.results):
        caption += " Each model is at its setting with the lowest test RMSE, which flatters it."
    yield findings.chart("rmse-by-model", "RMSE by model", caption, figure)


def ranking_by_model(findings: Findings) -> Iterator[Chart]:
    rankers = sorted(best_of_each(findings.results, "ndcg"), key=lambda each: -each.mean("ndcg"))
    if not rankers:
        return
    n = findings.study.ranking_n
    measures = [
        name for name in ("ndcg", "precision", "recall", "coverage") if rankers[0].has(name)
    ]
    figure, panels = new_rows([each.name for each in rankers], len(measures))
    for panel, measure in zip(panels, measures, strict=True):
        panel.barh(
            range(len(rankers)),
            [result.mean(measure) for result in rankers],
            height=0.6,
            xerr=[result.spread(measure) for result in rankers],
            color=[findings.look(result.label)["color"] for result in rankers],
            ecolor=INK,
        )
        panel.set_xlabel(f"{RANKING_MEASURES[measure]}@{n}")
    caption = (
        f"Each user's top {n} from the whole catalogue, against their held-out items. Higher is "
        f"better.{about_whiskers(rankers, 'ndcg')}"
    )
    yield findings.chart("ranking", "Ranking", caption, figure)
