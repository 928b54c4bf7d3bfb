"""A model's help: its docstring, with the parameters and learned attributes written into it."""

import ast
import inspect
import re
import textwrap
from dataclasses import fields
from functools import cache
from itertools import pairwise

_LATER_SECTIONS = re.compile(r"^(?=(Attributes|See Also|Notes|References|Examples)\n-)|\Z", re.M)


class FullDocstring:
    """Stands in for a class's `__doc__`, so that source is only parsed when someone reads it."""

    def __init__(self, written: str) -> None:
        self.written = inspect.cleandoc(written)

    def __get__(self, _: object, kind: type) -> str:
        notes = {k: v for each in reversed(kind.__mro__) for k, v in _notes(each).items()}
        defaults = inspect.signature(kind).parameters
        parameters = {
            f"{name} : default={each.default!r}": notes.get(name, "")
            for name, each in defaults.items()
        }
        learned = [each.name for each in fields(kind) if not each.init]
        attributes = {name: notes[name] for name in learned if name in notes}
        sections = self._section("Parameters", parameters) + self._section("Attributes", attributes)
        text = _LATER_SECTIONS.sub(lambda _: sections, self.written + "\n\n", count=1)
        return text.strip()

    def _section(self, heading: str, entries: dict[str, str]) -> str:
        if not entries or f"{heading}\n-" in self.written:
            return ""
        lines = [
            f"{name}\n{textwrap.indent(note, '    ')}".strip() for name, note in entries.items()
        ]
        return "\n".join([heading, "-" * len(heading), *lines]) + "\n\n"


@cache
def _notes(kind: type) -> dict[str, str]:
    """The string under each annotated attribute of a class."""
    try:
        body = ast.parse(textwrap.dedent(inspect.getsource(kind))).body[0].body  # type: ignore[attr-defined]
    except (OSError, TypeError, SyntaxError):  # A class from a notebook has no source.
        return {}
    notes = {}
    for statements in pairwise(body):
        match statements:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(note))):
                notes[name] = inspect.cleandoc(note)
    return notes
