"""The figure of a profile: the parts of each fit, the ratings a second, and the peak memory."""

import itertools

import pandas as pd
from matplotlib.axes import Axes

from cfnumba.runner.report.style import new_figure, styled, to_png, wrapped

_EPOCHS, _REST = "#1f77b4", "#7f7f7f"
_STEP_COLORS = ("#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#17becf")
_NOTICEABLE_SHARE = 0.02


def draw_profile(frame: pd.DataFrame, steps: pd.DataFrame) -> bytes:
    """A PNG with a bar for each row of `profile`. `steps` has a column for each step."""
    with styled():
        figure, (parts, speed, memory) = new_figure(1.6 + 0.22 * len(frame), 3, sharey=True)
        parts.set_yticks(range(len(frame)), [_label(row) for _, row in frame.iterrows()])
        parts.set_ylim(len(frame) - 0.4, -0.6)
        _draw_parts(parts, frame, steps)
        figure.legend(loc="outside lower center", ncols=5)
        bars = speed.barh(range(len(frame)), frame["ratings_per_second"] / 1e6, color=_EPOCHS)
        more_threads = frame["threads"] > frame["threads"].min()
        gains = frame["speed_up"].map("{:.2f}×".format).where(more_threads, "")
        speed.bar_label(bars, gains.tolist(), padding=2, fontsize=8)
        speed.set(xlabel="Million ratings a second", xmargin=0.3)
        memory.barh(range(len(frame)), frame["peak_memory_mb"], color=_REST)
        memory.set_xlabel("Peak memory (MB)")
        for axes in parts, speed, memory:
            axes.grid(axis="y", visible=False)
        first = frame.iloc[0]
        rows = f"{first['n_rows']:,} {'synthetic ' if first['synthetic'] else ''}training rows"
        title = f"{first['data']}: {rows}, on {first['cpu']}"
        figure.suptitle(wrapped(title, 110), fontsize=9)
        return to_png(figure, [_EPOCHS, _REST, *_STEP_COLORS])


def _label(row: pd.Series) -> str:
    factors = "" if pd.isna(row["n_factors"]) else f", {row['n_factors']} factors"
    threads = f"{row['threads']} thread{'s' * (row['threads'] > 1)}"
    return wrapped(f"{row['model']}{factors}, {threads}", 60)


def _draw_parts(axes: Axes, frame: pd.DataFrame, steps: pd.DataFrame) -> None:
    steps = steps.fillna(0).loc[:, steps.max() > _NOTICEABLE_SHARE * frame["fit_seconds"].max()]
    rest = (frame["preparation_seconds"] - steps.sum(axis=1)).clip(lower=0)
    colors = itertools.cycle(_STEP_COLORS)
    parts = [(wrapped(name), steps[name], next(colors)) for name in steps.columns]
    parts.append(("Other preparation", rest, _REST))
    parts.append(("Epochs", frame["fit_seconds"] - frame["preparation_seconds"], _EPOCHS))
    left = pd.Series(0.0, frame.index)
    for name, seconds, color in parts:
        axes.barh(range(len(frame)), seconds, left=left, color=color, label=name)
        left = left + seconds
    axes.set_xlabel("Seconds to fit")
