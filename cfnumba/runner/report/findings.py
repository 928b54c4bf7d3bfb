"""What every table and figure is made from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from cfnumba.runner.report.results import Result, best_of_each
from cfnumba.runner.report.style import assign_looks
from cfnumba.runner.store.records import ERROR_MEASURES, RANKING_MEASURES, Published, Ranking, Study


class Chart(NamedTuple):
    name: str
    """Of its file."""
    title: str
    caption: str
    figure: Figure


@dataclass(frozen=True)
class Findings:
    study: Study
    results: list[Result]
    on_paper: bool = False
    """Whether the tables are for a manuscript."""

    def key(self, measure: str, n: int | None = None) -> str:
        """A ranking metric's key. At a cut-off that the study lacks, no run has that key."""
        ranking = self.study.ranking or Ranking(cutoffs=[10])
        return ranking.key(measure, n) if n in (None, *ranking.cutoffs) else f"{measure}@{n}"

    def heading(self, key: str) -> str:
        """A metric's name in print."""
        name, _, n = key.partition("@")
        first = self.study.ranking.cutoffs[0] if self.study.ranking else ""
        return ERROR_MEASURES.get(name) or f"{RANKING_MEASURES[name]}@{n or first}"

    @property
    def headlines(self) -> list[str]:
        """The keys of RMSE and NDCG, as far as they were measured."""
        return [key for key in ("rmse", self.key("ndcg")) if self.best_of_each(key)]

    def best_of_each(self, key: str) -> list[Result]:
        return best_of_each(self.results, key)

    @cached_property
    def leaders(self) -> list[Result]:
        """Each model that predicts ratings at its best setting, best first."""
        return best_of_each(self.results)

    @cached_property
    def _looks(self) -> dict[str, dict[str, str]]:
        ours = [each.label for each in self.study.variants]
        return assign_looks(ours + [each.label for each in self.study.published])

    def look(self, label: str, **more: Any) -> dict[str, Any]:
        """A model's colour and marker, as keywords for Matplotlib."""
        return self._looks[label] | more

    def published_look(self, label: str) -> dict[str, Any]:
        return self.look(label, markerfacecolor="white")

    def chart(self, name: str, title: str, caption: str, figure: Figure) -> Chart:
        """Finish a figure. It may travel without its page, so it says what data it shows."""
        marks = ["Synthetic data"] * self.study.data.synthetic
        marks += ["Held-out pairs in N(u)"] * self.study.held_out_implicit
        if marks:
            figure.suptitle(". ".join(marks), x=0.008, ha="left", size="medium", style="italic")
        return Chart(name, title, caption, figure)


def about_whiskers(results: list[Result], measure: str) -> str:
    repeated = any(len(result.values(measure)) > 1 for result in results)
    return " Whiskers are one standard deviation over folds and seeds." * repeated


def describe_origin(published: list[Published], *, brief: bool = False) -> str:
    """Where some figures come from: in full for a caption, or `brief` for a panel's title."""
    if brief:
        return "Published" + ", on other data" * any(each.other_data for each in published)
    origins = (
        f"{each.source} on {each.data}" + " (not this study's data)" * each.other_data
        for each in published
    )
    return f"figures published in {'; '.join(dict.fromkeys(origins))}"
