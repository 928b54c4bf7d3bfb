"""What a model declares its parameters with: their types, and the ranges worth tuning."""

# ruff: noqa: F401

from typing import Any, NamedTuple

from cfnumba.checks import Count, CountOrZero, Finite, Fraction, Jobs, NonNegative, Positive, Seed


class Range(NamedTuple):
    """Values for `cfnumba tune` to try: whole numbers if both ends are. Choices are a list.

    Parameters
    ----------
    low, high
        The least and the greatest value.
    log
        Whether each doubling is as likely as any other, rather than each equal step.

    Examples
    --------
    >>> search_space = {"reg": cf.Range(0.01, 1.0), "biased": [True, False]}
    """

    low: float
    high: float
    log: bool = True


SearchSpace = dict[str, Range | list[Any]]
