"""Keeping text as text in a CSV file that a spreadsheet will open, and getting it back."""

import re

# Earlier apostrophes are looked past, so that text which seems escaped already is escaped again.
_FORMULA = re.compile(r"'*(?![+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\Z)[=+\-@]", re.ASCII)


def escape_cell(text: str) -> str:
    """Put an apostrophe before a would-be formula. Plain numbers are left alone.

    Text with white space at an end gets one on both sides, since readers trim their cells.
    """
    if _is_padded(text):
        return f"'{text}'"
    return f"'{text}" if _FORMULA.match(text) else text


def unescape_cell(cell: str) -> str:
    """The text that `escape_cell` turned into `cell`. Any other cell comes back as it is."""
    if cell.startswith("'"):
        for text in cell[1:], cell[1:-1]:
            if escape_cell(text) == cell:
                return text
    return cell


def _is_padded(text: str) -> bool:
    core = text.strip("'")
    return core != core.strip()
