"""The figure of a profile: the parts of each fit, the ratings a second, and the peak memory."""

import itertools

import pandas as pd

from cfnumba.runner.report.charts import COLORS, new_rows, styled, to_png, wrapped

_NOTICEABLE_SHARE = 0.02


def draw_profile(fits: pd.DataFrame, steps: pd.DataFrame) -> bytes:
    """A PNG with a bar for each row of `profile`. `steps` has a column for each step."""
    steps = steps.fillna(0).loc[:, steps.max() > _NOTICEABLE_SHARE * fits["fit_seconds"].max()]
    parts = steps.assign(Other=(fits["preparation_seconds"] - steps.sum(axis=1)).clip(lower=0))
    parts.insert(0, "Epochs", fits["fit_seconds"] - fits["preparation_seconds"])
    starts = parts.cumsum(axis=1) - parts
    gains = fits["speed_up"].map("{:.2f}×".format).where(fits["threads"] > min(fits["threads"]), "")
    first = fits.iloc[0]
    rows = f"{first['n_rows']:,} {'synthetic ' if first['synthetic'] else ''}training rows"
    with styled():
        figure = new_rows([_label(row) for _, row in fits.iterrows()], 3)
        time, speed, memory = figure.axes
        figure.set_figheight(figure.get_figheight() + 0.7)
        for name, color in zip(parts, itertools.cycle(COLORS)):
            time.barh(fits.index, parts[name], left=starts[name], color=color, label=wrapped(name))
        time.set_xlabel("Seconds to fit")
        figure.legend(loc="outside lower center", ncols=5)
        bars = speed.barh(fits.index, fits["ratings_per_second"] / 1e6, color="grey")
        speed.bar_label(bars, gains.tolist(), padding=2, fontsize=8)
        speed.set(xlabel="Million ratings a second", xmargin=0.3)
        memory.barh(fits.index, fits["peak_memory_mb"], color="grey")
        memory.set_xlabel("Peak memory (MB)")
        figure.suptitle(wrapped(f"{first['data']}: {rows}, on {first['cpu']}", 110), fontsize=9)
    return to_png(figure)


def _label(row: pd.Series) -> str:
    factors = "" if pd.isna(row["n_factors"]) else f", {row['n_factors']} factors"
    return f"{row['model']}{factors}, {row['threads']} thread{'s' * (row['threads'] > 1)}"
