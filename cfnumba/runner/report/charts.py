"""The look of every figure, and its way into a file."""

import io
import itertools
import math
import textwrap
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator
from PIL import Image

from cfnumba.runner.records import Published
from cfnumba.runner.report.findings import Findings, Result
from cfnumba.text import printable

COLORS = (*matplotlib.color_sequences["tab10"], "#1b2a6b", "#00695c", "#800040")

# Markers tell models apart where colours can't.
_MARKERS = "os^DvPX<>p"
_LEGEND_LINE_INCHES = 0.2
_LEGEND_CHARACTERS = 118
_SETTINGS: dict[str, Any] = {
    "figure.dpi": 140,
    "figure.constrained_layout.use": True,
    "figure.constrained_layout.wspace": 0.05,
    "font.size": 9,
    "text.parse_math": False,
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.color": "#e6e6e6",
    "lines.markersize": 5,
    "errorbar.capsize": 2,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
}


class Chart:
    """One figure of a report. A model has the same colour and marker in all of them."""

    def __init__(self, findings: Findings, name: str, title: str, figure: Figure) -> None:
        self.condition, self.name, self.title, self.figure = findings.condition, name, title, figure
        self.panels = figure.axes
        ours = [each.label for each in self.condition.variants]
        self.looks = assign_looks(ours + [each.label for each in findings.study.published])
        self._lines: dict[str, Line2D] = {}

    def plot(self, panel: Axes, label: str, name: str, *points: Any, **style: Any) -> None:
        """Draw x, y and any whiskers in the look of the model `label`, and list them as `name`."""
        drawn = panel.errorbar(*points, elinewidth=0.8, **self.looks[label] | style)
        self._lines[name] = drawn.lines[0]

    def plot_published(self, label: str, *points: Any, **style: Any) -> None:
        name = f"{label} (published)"
        self.plot(self.panels[1], label, name, *points, markerfacecolor="white", **style)

    def name_panels(self, published: list[Published]) -> str:
        """Tell our panel from that of any published figures. Returns a note for the caption."""
        if not published:
            return ""
        other_data = any(each.other_data for each in published)
        self.panels[0].set_title(wrapped(f"Measured here: {self.condition.data.name}"))
        self.panels[1].set_title("Published" + ", on other data" * other_data)
        return f"On the right: {describe_origin(published)}."

    def finish(self, *notes: str) -> Self:
        """Add the caption and legend. A figure may travel alone, so it says what data it shows."""
        self.caption = " ".join(filter(None, notes))
        marks = [wrapped(self.condition.name, 100)] * bool(self.condition.name)
        marks += ["Synthetic data"] * self.condition.data.synthetic
        marks += ["Held-out pairs in N(u)"] * self.condition.held_out_implicit
        if marks:
            self.figure.suptitle(". ".join(marks), x=0.008, ha="left", size=9, style="italic")
        if self._lines:
            _add_legend(self.figure, self._lines)
        return self


def assign_looks(labels: Iterable[str]) -> dict[str, dict[str, Any]]:
    """A colour and a marker for each label, as keywords for Matplotlib."""
    looks = zip(dict.fromkeys(labels), itertools.cycle(COLORS), itertools.cycle(_MARKERS))
    return {label: {"color": color, "marker": marker} for label, color, marker in looks}


def about_whiskers(results: list[Result]) -> str:
    repeated = any(len(result.runs) > 1 for result in results)
    return "Whiskers are one standard deviation over folds and seeds." * repeated


def describe_origin(published: list[Published]) -> str:
    return f"figures published in {'; '.join(dict.fromkeys(each.origin for each in published))}"


@contextmanager
def styled() -> Iterator[None]:
    """Make and draw figures inside this block. The caller's own Matplotlib settings are kept."""
    with matplotlib.style.context(["default", _SETTINGS]), warnings.catch_warnings():
        # A label in a script that the font lacks is still in full in the tables.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        yield


def new_figure(n_panels: int = 1, height: float = 3.1, *, sharey: bool = False) -> Figure:
    """A figure as wide as the page, with its panels side by side."""
    figure = Figure(figsize=(8, height))
    figure.subplots(1, n_panels, sharey=sharey)
    return figure


def new_rows(names: list[str], n_panels: int) -> Figure:
    """A figure with a row for each name, from the top down."""
    labels = [wrapped(name, 40) for name in names]
    tallest = max(label.count("\n") + 1 for label in labels)
    figure = new_figure(n_panels, 0.9 + len(labels) * (0.09 + 0.15 * tallest), sharey=True)
    figure.axes[0].set(
        yticks=range(len(labels)), yticklabels=labels, ylim=(len(labels) - 0.5, -0.5)
    )
    for panel in figure.axes:
        panel.xaxis.set_major_locator(MaxNLocator(max(8 // n_panels, 3), steps=[1, 2, 5, 10]))
    return figure


def wrapped(text: str, columns: int = 32) -> str:
    """Users' text as a label that can't crowd out the plot."""
    return textwrap.fill(printable(text), columns, max_lines=3, placeholder="…")


def _add_legend(figure: Figure, lines: dict[str, Line2D]) -> None:
    """Name the lines below the panels, and make the figure taller by as much."""
    # Older Matplotlib drops a label that starts with an underscore.
    labels = [" " * name.startswith("_") + wrapped(name) for name in lines]
    widest = max(len(line) for label in labels for line in label.split("\n"))
    tallest = max(label.count("\n") + 1 for label in labels)
    ncols = _LEGEND_CHARACTERS // (widest + 11)
    n_lines = math.ceil(len(labels) / ncols) * tallest
    figure.set_figheight(figure.get_figheight() + n_lines * _LEGEND_LINE_INCHES)
    figure.legend(lines.values(), labels, handlelength=3.6, loc="outside lower center", ncols=ncols)


def use_log_scale(panel: Axes) -> None:
    """Label the x axis 0.1, 1, 10, with 2 and 5 between them where there is room."""
    panel.set_xscale("log")
    low, high = panel.get_xlim()
    panel.xaxis.set_major_locator(LogLocator(subs=(1,) if high / low > 300 else (1, 2, 5)))
    panel.xaxis.set_minor_locator(NullLocator())
    panel.xaxis.set_major_formatter("{x:g}")


def to_pdf(figure: Figure) -> bytes:
    drawn = io.BytesIO()
    with styled():
        figure.savefig(drawn, format="pdf", metadata={"CreationDate": None})
    return drawn.getvalue()


def to_png(figure: Figure) -> bytes:
    drawn, small = io.BytesIO(), io.BytesIO()
    with styled():
        figure.savefig(drawn, format="png")
    image = Image.open(drawn).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
    image.save(small, "PNG", dpi=(figure.dpi, figure.dpi))
    return small.getvalue()
