"""Keeping users' text as text in Markdown and LaTeX."""

import re
import unicodedata
from typing import Any

from cfnumba.text import printable

_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|:(?=//)")
_OGONEK = "\u0328"  # The one accent that LaTeX's default fonts lack.
_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*`"},  # After a command, these would be its arguments.
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "-": "-{}"},
    **{"±": r"$\pm$", "−": "$-$", "∞": r"$\infty$", "†": r"\dag{}", "‡": r"\ddag{}"},
    **{sign: sign for sign in "“”‘’–—…ßæÆøØłŁ"},
    **{
        letter: f"$\\{unicodedata.name(letter).split()[-1].lower().replace('lamda', 'lambda')}$"
        for letter in "αβγδεζηθικλμνξπρστυφχψω"
    },
}


class Verbatim(str):
    """Text that goes into a page as it is."""


def markdown(value: Any) -> str:
    if isinstance(value, Verbatim):
        return value
    text = _MARKDOWN_SYNTAX.sub(r"\\\g<0>", printable(str(value)))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def latex(value: Any) -> str:
    if isinstance(value, Verbatim):
        return value
    return re.sub(r"-\{\}(?!-)", "-", "".join(map(_latex_character, printable(str(value)))))


def _latex_character(sign: str) -> str:
    """One that pdfLaTeX would stop at, as in another script, is spelt out as its number."""
    if sign in _LATEX:
        return _LATEX[sign]
    parts = unicodedata.normalize("NFD", sign)
    is_latin = sign < "\u0180" and parts[0].isascii() and _OGONEK not in parts
    return sign if is_latin else f"U+{ord(sign):04X}"
