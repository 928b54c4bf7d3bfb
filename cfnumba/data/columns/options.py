"""What the user says about a table of ratings, be it a file or a frame."""

from collections.abc import Mapping
from dataclasses import dataclass

from cfnumba.checks import Finite, check_value
from cfnumba.data.columns.dates import check_date_format
from cfnumba.data.events import Duplicates
from cfnumba.data.values import ENOUGH_TO_JUDGE, Scale, check_scale
from cfnumba.errors import ParameterError

Column = str | int
"""A name, a position counting from 0, or "none" to say that there is no such column."""


@dataclass(kw_only=True)
class Options:
    """As `read_ratings` describes them. They are checked before any work."""

    user: Column | None = None
    item: Column | None = None
    rating: Column | None = None
    time: Column | None = None
    weight: Column | None = None
    event_weights: Mapping[str, float] | None = None
    unrated: float | None = None
    date_format: str | None = None
    grid: bool = False
    scale: Scale | None = None
    duplicates: Duplicates = "last"
    fewest_ones: float = ENOUGH_TO_JUDGE
    """How many ones, from several users, make a click log. Set by the caller, not by the user."""
    fitted_event_weights: Mapping[str, float] | None = None
    """A model's, which stand in for `event_weights` if the table has events. Set by the caller."""
    may_be_empty: bool = False
    """Whether every row may count for nothing, as in one visitor's. Set by the caller."""

    def __post_init__(self) -> None:
        check_value("Ratings", "duplicates", self.duplicates, Duplicates)
        check_value("Ratings", "unrated", self.unrated, Finite | None)
        check_value("Ratings", "event_weights", self.event_weights, Mapping | None)
        for event, weight in (self.event_weights or {}).items():
            check_value("event_weights", event, weight, Finite)
        if self.scale is not None:
            self.scale = check_scale(self.scale)
        if self.date_format is not None:
            check_date_format(self.date_format)
        if self.grid and (self.weighs or {"user", "item"} <= self.chosen.keys()):
            raise ParameterError("A grid takes either user= or item=, and has no weights.")

    @property
    def chosen(self) -> dict[str, Column]:
        """The columns that the user picked, by role."""
        roles = "user", "item", "rating", "time", "weight"
        return {role: column for role in roles if (column := getattr(self, role)) is not None}

    @property
    def weighs(self) -> bool:
        """Whether weights were asked for."""
        return bool(self.event_weights) or str(self.weight).lower() != "none"

    @property
    def pairs_only(self) -> bool:
        """Whether the rows are pairs to predict or score, of which none may be left out."""
        return self.duplicates == "keep"
