"""The options of `read_ratings`, checked before any work."""

from dataclasses import dataclass

from cfnumba.data.columns import ROLES, Column
from cfnumba.data.duplicates import Duplicates
from cfnumba.data.ratings import Ratings
from cfnumba.data.values import Scale, check_scale
from cfnumba.errors import ParameterError
from cfnumba.files.tables.dates import check_date_format


@dataclass(kw_only=True)
class Options:
    user: Column | None = None
    item: Column | None = None
    rating: Column | None = None
    time: Column | None = None
    separator: str | None = None
    encoding: str | None = None
    date_format: str | None = None
    header: bool | None = None
    grid: bool = False
    scale: Scale | None = None
    duplicates: Duplicates = "last"

    def __post_init__(self) -> None:
        Ratings.from_arrays([], [], duplicates=self.duplicates)  # refuses an unknown policy
        if self.scale is not None:
            self.scale = check_scale(self.scale)
        if self.date_format is not None:
            check_date_format(self.date_format)
        if self.header not in (None, True, False):
            raise ParameterError(f"header={self.header!r} must be True, False or None.")
        if self.grid and (self.chosen or self.header is False):
            raise ParameterError("A grid needs its header and has no columns to choose.")
        self.header = True if self.grid else self.header

    @property
    def chosen(self) -> dict[str, Column]:
        """The columns that the user picked, by role."""
        return {role: column for role in ROLES if (column := getattr(self, role)) is not None}

    @property
    def pairs_only(self) -> bool:
        """Whether the rows are pairs to predict, which need no rating."""
        return self.duplicates == "keep"
