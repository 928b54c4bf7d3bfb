"""What every figure is drawn from, and what it becomes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from cfnumba.runner.report.results import Result, best_of_each
from cfnumba.runner.report.style import Look, assign_looks, to_png
from cfnumba.runner.store.records import Study


class Chart(NamedTuple):
    name: str
    """Of its file."""
    title: str
    caption: str
    png: bytes


@dataclass(frozen=True)
class Findings:
    study: Study
    results: list[Result]

    @cached_property
    def leaders(self) -> list[Result]:
        """Each model that predicts ratings at its best setting, best first."""
        return best_of_each(self.results)

    @cached_property
    def _looks(self) -> dict[str, Look]:
        ours = {result.label: result.runs[0].model for result in self.results}
        theirs = {each.label: "" for each in self.study.published if each.label not in ours}
        return assign_looks(ours | theirs)

    def look(self, label: str, **more: Any) -> dict[str, Any]:
        """A model's colour and marker, as keywords for Matplotlib."""
        return self._looks[label]._asdict() | more

    def published_look(self, label: str) -> dict[str, Any]:
        return self.look(label, markerfacecolor="white")

    def chart(self, name: str, title: str, caption: str, figure: Figure) -> Chart:
        """Finish a figure. It may travel without its page, so it says what data it shows."""
        marks = ["Synthetic data"] * self.study.data.synthetic
        marks += ["Held-out pairs in N(u)"] * self.study.held_out_implicit
        if marks:
            figure.suptitle(". ".join(marks), x=0.008, ha="left", size="medium", style="italic")
        png = to_png(figure, (look.color for look in self._looks.values()))
        return Chart(name, title, caption, png)


def about_whiskers(results: list[Result], measure: str) -> str:
    repeated = any(len(result.values(measure)) > 1 for result in results)
    return " Whiskers are one standard deviation over folds and seeds." * repeated
