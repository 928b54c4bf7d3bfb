"""The look of every figure, and its way into a small PNG."""

import io
import itertools
import math
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullLocator
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from cfnumba.text import printable

SOFTWARE = "cfnumba report"
"""Written into each PNG, so that a later report knows which files it may replace."""

WIDTH = 8.0
INK = "#222222"

_LIGHT = "#e6e6e6"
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
    "grid.color": _LIGHT,
    "xtick.color": INK,
    "ytick.color": INK,
    "lines.linewidth": 1.4,
    "lines.markersize": 5,
    "legend.frameon": False,
    "figure.constrained_layout.wspace": 0.05,
}


class Look(NamedTuple):
    color: str
    marker: str


# A model looks the same in every study. Markers tell models apart where colours can't.
_LOOKS = {
    "svd": Look("#1f77b4", "o"),
    "asymmetric-svd": Look("#2ca02c", "^"),
    "svdpp": Look("#ff7f0e", "s"),
    "integrated": Look("#d62728", "D"),
    "global-neighborhood": Look("#9467bd", "v"),
    "time-svdpp": Look("#8c564b", "P"),
    "bayesian-svdpp": Look("#e377c2", "X"),
    "blend": Look("#1b2a6b", "*"),
    "item-knn": Look("#17becf", "<"),
    "user-knn": Look("#bcbd22", ">"),
    "joint-knn": Look("#00695c", "p"),
    "slope-one": Look("#e6ab02", "h"),
    "baseline": Look("#7f7f7f", "d"),
    "item-mean": Look("#9db8d9", "s"),
    "popularity": Look("#800040", "o"),
}


def assign_looks(models: Mapping[str, str]) -> dict[str, Look]:
    """A look for each label, given its model's name: that model's own look, while it is free."""
    owners: dict[str, str] = {label: label for label in models if label in _LOOKS}
    for label, model in models.items():
        if model in _LOOKS and label not in _LOOKS:
            owners.setdefault(model, label)
    looks = {label: _LOOKS[model] for model, label in owners.items()}
    colors, markers = zip(*_LOOKS.values(), strict=True)
    mixed = (Look(color, marker) for marker, color in itertools.product(markers, colors))
    every = dict.fromkeys([*reversed(_LOOKS.values()), *mixed])
    spare = itertools.cycle([look for look in every if look not in looks.values()])
    return {label: looks.get(label) or next(spare) for label in models}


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
    figure.legend(list(lines.values()), labels, handlelength=3.6, **layout)


def plain_log_ticks(axis: Axis) -> None:
    """Label a log axis 0.1, 1, 10, with 2 and 5 between them where there is room."""
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1,) if high / low > 300 else (1, 2, 5)))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter("{x:g}")


def to_png(figure: Figure, colors: Iterable[str] = ()) -> bytes:
    """The figure in a few shades of grey and of the models' `colors`: a fifth of the usual size."""
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba())
    packed = pixels.view(np.uint32)[..., 0]
    distinct, places = np.unique(packed, return_inverse=True)
    palette = _palette(list(colors) or [look.color for look in _LOOKS.values()])
    offsets = distinct.view(np.uint8).reshape(-1, 1, 4)[..., :3] - palette
    # A change of hue shows far more than one of lightness, so that grey text stays grey.
    distances = offsets.mean(axis=2) ** 2 + 4 * offsets.var(axis=2)
    used, nearest = np.unique(distances.argmin(axis=1), return_inverse=True)
    image = Image.fromarray(nearest.astype(np.uint8)[places].reshape(packed.shape))
    image.putpalette(palette[used].astype(np.uint8).tobytes())
    about, file = PngInfo(), io.BytesIO()
    about.add_text("Software", SOFTWARE)
    image.save(file, "PNG", optimize=True, pnginfo=about, dpi=(figure.dpi, figure.dpi))
    return file.getvalue()


def _palette(colors: list[str]) -> np.ndarray:
    """White, the grid's grey, and the ink and each colour at the strengths that smooth an edge."""
    shades = [(_LIGHT, 0.0), (_LIGHT, 1.0), (INK, 1 / 3), (INK, 2 / 3), (INK, 1.0)]
    shades += [(color, strength) for color in dict.fromkeys(colors) for strength in (0.45, 1.0)]
    return np.round([255 - 255 * part * (1 - np.array(to_rgb(color))) for color, part in shades])
