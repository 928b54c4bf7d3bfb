"""A profile for people: as text for a terminal, as a figure, and as a page with both."""

import itertools
import textwrap
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, PercentFormatter

from cfnumba.runner.machine import most_weights_per_second, this_machine
from cfnumba.runner.profile_case import STEP
from cfnumba.runner.report.charts import assign_looks, styled, to_png, use_log_scale, wrapped
from cfnumba.text import printable

_WIDTH = 80
_WIDEST_NAME = 24
_NOTICEABLE_SHARE = 0.02


def as_text(fits: pd.DataFrame) -> str:
    def cells(column: str, spec: str, scale: float = 1) -> pd.Series:
        return (scale * fits[column]).map(lambda x: "" if pd.isna(x) else format(x, spec))

    costs = {
        "epoch ms": cells("epoch_seconds", ",.2f", 1000),
        "ns/rating": cells("ns_per_rating", ",.1f"),
        "of limit": cells("share_of_limit", ".1%"),
        "speed-up": cells("speed_up", ".2f"),
        "fit s": cells("fit_seconds", ",.3f"),
    }
    interval = cells("ratio_low", ".3g") + " to " + cells("ratio_high", ".3g")
    compared = {
        "time ratio": cells("ratio", ",.2f"),
        "95% interval": interval.where(fits["ratio_low"].notna(), ""),
        "RMSE": cells("rmse", ".4f"),
        "peak MB": cells("peak_memory_mb", ",.0f"),
    }
    shares = _shares(fits)
    steps = fits.filter(like=STEP).rename(columns=lambda name: name.removeprefix(STEP))
    is_noticeable = steps.div(fits["preparation_seconds"], axis="index") >= _NOTICEABLE_SHARE
    sections = [
        *_tables(fits, costs),
        *_tables(fits, compared),
        _largest_first("Where an epoch goes:", fits, shares[shares > 0.005], ".0%"),
        _largest_first(
            "Milliseconds outside the epochs:", fits, 1000 * steps[is_noticeable], ",.1f"
        ),
    ]
    return "\n\n".join(filter(None, sections))


def _tables(fits: pd.DataFrame, columns: dict[str, pd.Series]) -> list[str]:
    """As many as it takes to keep within a terminal. Each starts with what tells the rows apart."""
    names = dict.fromkeys(["model", *_swept(fits), "threads"])
    keys = [_padded(name, [_shortened(value) for value in fits[name]]) for name in names]
    tables: list[list[list[str]]] = []
    for heading, cells in columns.items():
        if cells.any():
            column = _padded(heading, list(cells))
            if not tables or sum(len(each[0]) + 2 for each in tables[-1]) + len(column[0]) > _WIDTH:
                tables.append(list(keys))
            tables[-1].append(column)
    return ["\n".join("  ".join(row).rstrip() for row in zip(*t, strict=True)) for t in tables]


def _padded(heading: str, cells: list[str]) -> list[str]:
    texts = [printable(heading), *cells]
    pad, width = str.ljust if heading == "model" else str.rjust, max(map(len, texts))
    return [pad(text, width) for text in texts]


def _shortened(value: Any) -> str:
    text, half = "" if pd.isna(value) else printable(str(value)), _WIDEST_NAME // 2
    return text if len(text) <= _WIDEST_NAME else f"{text[:half]}…{text[1 - half :]}"


def _largest_first(title: str, fits: pd.DataFrame, figures: pd.DataFrame, spec: str) -> str:
    lines = []
    for label, (_, row) in zip(_labels(fits), figures.iterrows(), strict=True):
        parts = row.dropna().sort_values(ascending=False)
        # With no spaces inside them, a line is broken only between two parts.
        words = [printable(f"{name} {x:{spec}}").replace(" ", "\0") for name, x in parts.items()]
        if words:
            lines += textwrap.wrap(f"{label}: {', '.join(words)}", _WIDTH, subsequent_indent="    ")
    return "\n".join([title, *lines]).replace("\0", " ") if lines else ""


def _shares(fits: pd.DataFrame) -> pd.DataFrame:
    return fits[fits.attrs["parts"]].div(fits["epoch_seconds"], axis="index")


def _swept(fits: pd.DataFrame) -> list[str]:
    return [*fits.attrs["varied"], *(n for n in ("n_rows", "threads") if fits[n].nunique() > 1)]


def _labels(fits: pd.DataFrame) -> list[str]:
    swept, labels = _swept(fits), []
    for row in fits.astype(object).to_dict("records"):
        settings = (f"{name}={_shortened(row[name])}" for name in swept if pd.notna(row[name]))
        labels.append(", ".join([_shortened(row["model"]), *settings]))
    return labels


def _title(fits: pd.DataFrame) -> str:
    first, n_rows = fits.iloc[0], fits["n_rows"].max()
    rows = f"{n_rows:,} {'synthetic ' if first['synthetic'] else ''}training rows"
    return printable(f"{first['data']}: {rows}, on {first['cpu']}")


def as_markdown(fits: pd.DataFrame, command: str, figure: str) -> bytes:
    """Users' text is only in indented blocks, which are literal."""
    limits = (
        f"{most_weights_per_second(n) / 1e9:.1f} billion at threads={n}"
        for n in sorted(set(fits["threads"]))
    )
    versions = (f"{name} {version}" for name, version in this_machine().versions.items())
    paragraphs = [
        "# Where an epoch goes",
        f"    {printable(command)}",
        f"Each time is the median of {fits.attrs['repeats']} fits, which took turns. The limit is "
        "how many weights this machine can update in a second, in its first-level cache: "
        f"{', '.join(limits)}. Versions: {', '.join(versions)}.",
        f"![The profile]({figure})",
        textwrap.indent(f"{_title(fits)}\n\n{as_text(fits)}\n", "    "),
    ]
    return "\n\n".join(paragraphs).encode()


def draw(fits: pd.DataFrame) -> bytes:
    """A PNG with a bar for each row, and below those a curve for each thing that is swept."""
    heights = [1.7 + 0.22 * len(fits)] + ([3.2] if _swept(fits) else [])
    with styled():
        figure = Figure(figsize=(9, sum(heights)))
        figure.suptitle(wrapped(_title(fits), 120), fontsize=9)
        parts = figure.subfigures(len(heights), height_ratios=heights, squeeze=False).flat
        for part, draw_part in zip(parts, (_draw_bars, _draw_curves), strict=False):
            draw_part(part, fits)
    return to_png(figure)


def _draw_bars(figure: FigureBase, fits: pd.DataFrame) -> None:
    shares, speed, memory = figure.subplots(1, 3, sharey=True, width_ratios=[3, 1, 1])
    labels = [wrapped(label, _WIDTH) for label in _labels(fits)]
    shares.set(yticks=fits.index, yticklabels=labels, ylim=(len(fits) - 0.5, -0.5))
    _draw_shares(shares, _shares(fits).fillna(0))
    figure.legend(loc="outside lower center", ncols=5)
    panels = (speed, "ns_per_rating", "ns per rating"), (memory, "peak_memory_mb", "Peak MB")
    for panel, column, name in panels:
        bars = panel.barh(fits.index, fits[column], color="grey")
        panel.bar_label(bars, fmt="{:,.0f}", padding=2, fontsize=8)
        panel.set(xlabel=name, xmargin=0.45, xticks=[])
        panel.grid(visible=False)


def _draw_shares(panel: Axes, shares: pd.DataFrame) -> None:
    # The ten strong colours come first, and grey is kept for the rest.
    colors = matplotlib.color_sequences["tab20"]
    colors = [each for each in (*colors[::2], *colors[1::2]) if len(set(each)) > 1]
    noticeable = shares.columns[shares.max() >= _NOTICEABLE_SHARE]
    left = pd.Series(0.0, shares.index)
    for name, color in zip(noticeable, itertools.cycle(colors)):
        # Matplotlib leaves a name that starts with "_" out of a legend.
        panel.barh(shares.index, shares[name], left=left, color=color, label=f" {wrapped(name)}")
        left = left + shares[name]
    wholes = shares.sum(axis="columns")
    panel.barh(shares.index, wholes - left, left=left, color="#dddddd", label=" the rest")
    for row in shares.index[wholes == 0]:
        panel.text(0.01, row, "not made of terms", va="center", color="grey", fontsize=8)
    panel.set(xlabel="Share of an epoch", xlim=(0, 1))
    panel.xaxis.set_major_formatter(PercentFormatter(1))


def _draw_curves(figure: FigureBase, fits: pd.DataFrame) -> None:
    swept = _swept(fits)
    lines: dict[object, Line2D] = {}
    for panel, axis in zip(figure.subplots(1, len(swept), squeeze=False).flat, swept, strict=True):
        _draw_scaling(panel, fits, axis)
        lines |= {line.get_label(): line for line in panel.lines}
    figure.legend(handles=list(lines.values()), loc="outside lower center", ncols=4)


def _draw_scaling(panel: Axes, fits: pd.DataFrame, axis: str) -> None:
    """A line for each model, with whatever else is swept at its last value."""
    looks, is_numeric = assign_looks(fits["model"]), fits[axis].dtype.kind in "iuf"
    seconds = fits["epoch_seconds"].fillna(fits["fit_seconds"])
    y = fits["speed_up"] if axis == "threads" else 1000 * seconds
    for model, rows in fits.dropna(subset=axis).groupby("model", sort=False):
        for other in _swept(fits):
            if other != axis and rows[other].notna().all():
                rows = rows[rows[other] == rows[other].iloc[-1]]
        x = rows[axis] if is_numeric else rows[axis].map(lambda value: wrapped(str(value), 16))
        panel.plot(x.tolist(), y[rows.index], label=f" {wrapped(model)}", **looks[model])
    if axis == "threads":
        counts = sorted(set(fits[axis]))
        ideal = [count / counts[0] for count in counts]
        panel.plot(counts, ideal, ":", color="grey", label=" in proportion")
        panel.set(xlabel="Threads", ylabel="Speed-up", xticks=counts)
        return
    panel.set(xlabel=wrapped(axis), ylabel="ms for an epoch, or else a fit", yscale="log")
    panel.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    panel.yaxis.set_major_formatter("{x:g}")
    panel.yaxis.set_minor_formatter("")
    if is_numeric and fits[axis].min() > 0:
        use_log_scale(panel)
        ticks = fits[axis].dropna().unique().tolist()
        panel.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
