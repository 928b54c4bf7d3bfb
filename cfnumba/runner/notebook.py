"""What a study returns: a frame of its runs, which shows itself in a notebook."""

from typing import TYPE_CHECKING, ClassVar, Self

import pandas as pd

from cfnumba.runner.store.tables import StoredStudy

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class StudyResult(pd.DataFrame):
    """A row for each run. Whatever is made from it is a plain frame."""

    _metadata: ClassVar = ["stored"]
    stored: StoredStudy

    @classmethod
    def of(cls, stored: StoredStudy) -> Self:
        runs = cls(stored.to_frame())
        runs.stored = stored
        return runs

    def figures(self) -> dict[str, "Figure"]:
        """The report's figures by name, for Matplotlib. A notebook shows them all."""
        from cfnumba.runner.report.pages import Gallery  # Matplotlib is slow to import.

        return Gallery(self.stored)

    def _repr_html_(self) -> str:
        from cfnumba.runner.report.pages import notebook_page

        return notebook_page(self.stored, super()._repr_html_() or "")
