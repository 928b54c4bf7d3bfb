"""Keeping a user's text as text on a terminal."""

import re

# What a terminal would obey rather than show: control characters and changes of direction.
CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` on one line, with its control characters spelt out."""
    return CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)
