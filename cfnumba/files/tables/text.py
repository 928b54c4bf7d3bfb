"""Bytes to numbered lines of text, a block at a time."""

import io
import re
from collections.abc import Iterator

import charset_normalizer
import numpy as np

from cfnumba.errors import DataError, LimitError, ParameterError
from cfnumba.files.tables.source import Source
from cfnumba.progress import stage

# Left free to choose, charset-normalizer misreads the MovieLens titles. The first that fits wins.
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
LONGEST_LINE = 4_000_000

# A line inside a block is then within the limit. The first block is small, for quick samples.
_FIRST_BLOCK, _BLOCK = 50_000, LONGEST_LINE
_ENCODING_REMEDY = "Name the encoding with encoding= (--encoding), or save the file as UTF-8 CSV."
_BOM = "\ufeff"
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


class Text:
    """A text file whose encoding and number of lines are known."""

    def __init__(self, source: Source, encoding: str | None) -> None:
        self._source = source
        self.n_lines = 1
        evidence = b""
        with stage("Scanning the file"):
            for chunk in source.chunks():
                self.n_lines += _count(chunk, "\n") or _count(chunk, "\r")
                if not evidence and not chunk.isascii():
                    evidence = chunk
        self.encoding = encoding or _detect_encoding(evidence)

    def from_start(self) -> "Cursor":
        return Cursor(self._source, self.encoding)


class Cursor:
    """A place in the text, just before line number `line`. Lines come with their ends."""

    def __init__(self, source: Source, encoding: str) -> None:
        self.line = 1
        self._encoding = encoding
        try:
            self._stream = _Borrowed(source.rewound(), encoding, "surrogateescape", newline="")
        except LookupError:
            raise ParameterError(f"{encoding!r} is not an encoding. Try utf-8 or cp1252.") from None

    def __iter__(self) -> Iterator[str]:
        return iter(lambda: self._read(0), "")

    def blocks(self) -> Iterator[tuple[int, str]]:
        """Runs of whole lines, each with the number of its first."""
        first_line, size = self.line, _FIRST_BLOCK
        while block := self._read(size):
            yield first_line, block
            first_line, size = self.line, _BLOCK

    def _read(self, size: int) -> str:
        """`size` characters, and on to the end of the line."""
        try:
            text = self._stream.read(size)
            unfinished = len(text) - max(text.rfind("\n"), text.rfind("\r")) - 1
            rest = self._stream.readline(LONGEST_LINE + 2)
        except UnicodeError:
            raise self._not_text("") from None
        if unfinished + len(rest.rstrip("\r\n")) > LONGEST_LINE:
            raise LimitError(
                f"Line {self.line + _count_lines(text):,} is over the limit of {LONGEST_LINE:,} "
                "characters. Write one row to a line."
            )
        text += rest
        if ("\0" in text or not text.isascii()) and (bad := _NOT_TEXT.search(text)):
            raise self._not_text(text[: bad.start()])
        if _BOM in text:  # Files that were joined have one each.
            text = text.removeprefix(_BOM).replace("\n" + _BOM, "\n")
        self.line += _count_lines(text)
        return text

    def _not_text(self, before: str) -> DataError:
        line = self.line + _count_lines(before)
        return DataError(f"Line {line:,} is not {self._encoding} text. {_ENCODING_REMEDY}")


class _Borrowed(io.TextIOWrapper):
    """Leaves the bytes open for the next cursor."""

    def close(self) -> None:
        pass


def lines_of(block: str) -> Iterator[str]:
    return io.StringIO(block, newline="")


def _count_lines(text: str) -> int:
    bare_returns = text.count("\r") - text.count("\r\n") if "\r" in text else 0
    return _count(text.encode(errors="replace"), "\n") + bare_returns


def _count(data: bytes, character: str) -> int:
    """As `bytes.count`, at several times its speed."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(character)))


def _detect_encoding(evidence: bytes) -> str:
    # Ids look like noise to a judge of prose, so no amount of it may rule an encoding out.
    matches = charset_normalizer.from_bytes(
        evidence, cp_isolation=ENCODINGS, threshold=float("inf"), preemptive_behaviour=False
    )
    if not matches:
        raise DataError(f"This is not UTF-8, UTF-16 or Windows-1252 text. {_ENCODING_REMEDY}")
    return min((match.encoding for match in matches), key=ENCODINGS.index).replace("_", "-")
