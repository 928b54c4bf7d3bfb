"""What every figure is drawn from, and what it becomes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from cfnumba.runner.report.results import Result, best_of_each
from cfnumba.runner.report.style import assign_looks
from cfnumba.runner.store.records import Published, Study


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

    @cached_property
    def leaders(self) -> list[Result]:
        """Each model that predicts ratings at its best setting, best first."""
        return best_of_each(self.results)

    @cached_property
    def _looks(self) -> dict[str, dict[str, str]]:
        return assign_looks(each.label for each in [*self.study.variants, *self.study.published])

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
