"""The look of every figure, and its way into a file."""

import io
import itertools
import math
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator
from PIL import Image

from cfnumba.text import printable

WIDTH = 8.0
INK = "#222222"

COLORS = (
    *("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2"),
    *("#7f7f7f", "#17becf", "#bcbd22", "#1b2a6b", "#00695c", "#800040"),
)

# Markers tell models apart where colours can't.
_MARKERS = "os^DvPX<>p"
_LABEL_COLUMNS = 32
_LEGEND_LINE_INCHES = 0.2
_LEGEND_CHARACTERS = 118
_SETTINGS: dict[str, Any] = {
    "figure.dpi": 140,
    "figure.constrained_layout.use": True,
    "font.size": 9,
    "text.parse_math": False,
    "text.color": INK,
    "axes.edgecolor": INK,
    "axes.labelcolor": INK,
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.color": "#e6e6e6",
    "xtick.color": INK,
    "ytick.color": INK,
    "lines.linewidth": 1.4,
    "lines.markersize": 5,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "legend.frameon": False,
    "figure.constrained_layout.wspace": 0.05,
}


def assign_looks(labels: Iterable[str]) -> dict[str, dict[str, str]]:
    """A colour and a marker for each label, as keywords for Matplotlib."""
    looks = zip(dict.fromkeys(labels), itertools.cycle(COLORS), itertools.cycle(_MARKERS))
    return {label: {"color": color, "marker": marker} for label, color, marker in looks}


@contextmanager
def styled() -> Iterator[None]:
    """Make and draw figures inside this block. The caller's own Matplotlib settings are kept."""
    with matplotlib.style.context(["default", _SETTINGS]), warnings.catch_warnings():
        # A label in a script that the font lacks is still in full in the tables.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        yield


def new_figure(height: float = 3.4, panels: int = 1, **sharing: Any) -> tuple[Figure, list[Axes]]:
    """A figure as wide as the page, with its panels side by side."""
    figure = Figure(figsize=(WIDTH, height))
    return figure, list(figure.subplots(1, panels, squeeze=False, **sharing)[0])


def new_rows(names: list[str], panels: int) -> tuple[Figure, list[Axes]]:
    """A figure with a row for each name, from the top down."""
    labels = [wrapped(name, 40) for name in names]
    tallest = max(label.count("\n") + 1 for label in labels)
    figure, axes = new_figure(0.9 + len(labels) * (0.09 + 0.15 * tallest), panels, sharey=True)
    axes[0].set_yticks(range(len(labels)), labels)
    axes[0].set_ylim(len(labels) - 0.5, -0.5)
    for panel in axes:
        panel.tick_params(axis="y", length=0)
        panel.spines["left"].set_visible(False)
        panel.xaxis.set_major_locator(MaxNLocator(max(8 // panels, 3), steps=[1, 2, 5, 10]))
    return figure, axes


def wrapped(text: str, columns: int = _LABEL_COLUMNS) -> str:
    """Users' text as a label that can't crowd out the plot."""
    return textwrap.fill(printable(text), columns, max_lines=3, placeholder="…")


def add_legend(figure: Figure, lines: Mapping[str, Line2D]) -> None:
    """Name the lines beside one panel or below several, and make the figure tall enough."""
    labels = [wrapped(name) for name in lines]
    heights = [_LEGEND_LINE_INCHES * (label.count("\n") + 1) for label in labels]
    if len(figure.axes) == 1:
        layout: dict[str, Any] = {"loc": "outside right upper"}
        figure.set_figheight(max(figure.get_figheight(), sum(heights) + 0.3))
    else:
        widest = max(len(line) for label in labels for line in label.split("\n"))
        layout = {"loc": "outside lower center", "ncols": _LEGEND_CHARACTERS // (widest + 11)}
        n_rows = math.ceil(len(labels) / layout["ncols"])
        figure.set_figheight(figure.get_figheight() + n_rows * max(heights))
    # Older Matplotlib drops a label that starts with an underscore, so they are filled in after.
    legend = figure.legend(list(lines.values()), [" "] * len(labels), handlelength=3.6, **layout)
    for text, label in zip(legend.texts, labels, strict=True):
        text.set_text(label)


def plain_log_ticks(axis: Axis) -> None:
    """Label a log axis 0.1, 1, 10, with 2 and 5 between them where there is room."""
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1,) if high / low > 300 else (1, 2, 5)))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter("{x:g}")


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
