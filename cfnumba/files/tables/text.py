"""Bytes to text, a block of whole lines at a time."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager

import charset_normalizer
import numpy as np

from cfnumba.errors import DataError, LimitError, ParameterError
from cfnumba.files.tables.source import Source
from cfnumba.progress import stage

LONGEST_LINE = 4_000_000

# Blocks start small, for quick samples. A line inside one is always within the limit.
_FIRST_BLOCK, _LAST_BLOCK = 131_072, 2_097_152
_REMEDY = "Name the encoding with encoding= (--encoding), or save the file as UTF-8 CSV."
# Accents come singly, and other scripts in runs. Shift JIS may put an ASCII byte second.
_OTHER_SCRIPT = re.compile(rb"(?:[\x81-\x9f][\x40-\xfc]){2,}|[\x80-\xff]{3,}")
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


class Text:
    """A text file whose encoding, size and number of lines are known. Lines end in \\n."""

    def __init__(self, source: Source, encoding: str | None) -> None:
        self._source = source
        self.n_lines, self.size, evidence = 1, 0, b""
        with stage("Scanning the file"):
            for chunk in source.chunks():
                self.n_lines += _count(chunk, "\n") or _count(chunk, "\r")
                self.size += len(chunk)
                evidence = evidence or (b"" if chunk.isascii() else chunk)
        self.encoding = encoding or _detect_encoding(evidence)

    def start(self, size: int = -1) -> str:
        """The first characters, or all of them, however long the lines."""
        with self._opened() as stream:
            return self._checked(stream.read(size), 1)

    def blocks(self, first_line: int = 1) -> Iterator[tuple[int, str]]:
        """Runs of whole lines from `first_line` on, each with the number of its first."""
        line, size = 1, _FIRST_BLOCK
        with self._opened() as stream:
            while block := stream.read(size):
                unfinished = len(block) - block.rfind("\n") - 1
                rest = stream.readline(LONGEST_LINE + 1).removesuffix("\n") if unfinished else ""
                block = self._checked(block + rest + "\n" * bool(unfinished), line)
                n_lines = _count(block.encode(errors="replace"), "\n")
                if unfinished + len(rest) > LONGEST_LINE:
                    raise LimitError(
                        f"Line {line + n_lines - 1:,} is over the limit of {LONGEST_LINE:,} "
                        "characters. Write one row to a line."
                    )
                if (n_above := max(first_line - line, 0)) < n_lines:
                    yield line + n_above, block.split("\n", n_above)[-1]
                line, size = line + n_lines, min(2 * size, _LAST_BLOCK)

    @contextmanager
    def _opened(self) -> Iterator[io.TextIOWrapper]:
        try:
            stream = _Borrowed(self._source.rewound(), self.encoding, "surrogateescape")
        except LookupError:
            raise ParameterError(
                f"{self.encoding!r} is no encoding. Try utf-8 or cp1252."
            ) from None
        try:
            yield stream
        except UnicodeError:
            raise DataError(f"This is not {self.encoding} text. {_REMEDY}") from None

    def _checked(self, text: str, line: int) -> str:
        if ("\0" in text or not text.isascii()) and (bad := _NOT_TEXT.search(text)):
            line += text.count("\n", 0, bad.start())
            fault = "holds a NUL byte, so it is" if bad[0] == "\0" else "is"
            raise DataError(f"Line {line:,} {fault} not {self.encoding} text. {_REMEDY}")
        # Files that were joined have a byte-order mark each.
        return text.removeprefix("\ufeff").replace("\n\ufeff", "\n")


class _Borrowed(io.TextIOWrapper):
    """Leaves the bytes open for the next reader."""

    def close(self) -> None:
        pass


def _count(data: bytes, character: str) -> int:
    """As `bytes.count`, at several times its speed."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(character)))


def _detect_encoding(evidence: bytes) -> str:
    if evidence.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    # Left free to choose, charset-normalizer takes "Amélie" for Russian, and ids for noise.
    runs, n_high = _OTHER_SCRIPT.findall(evidence), np.sum(np.frombuffer(evidence, np.uint8) > 127)
    legacy = ["cp1251", "gb18030", "cp932"] if sum(map(len, runs)) > n_high / 2 else ["cp1252"]
    cells = (cell for cell in re.split(rb'[\r\n\t,;"]+', evidence) if not cell.isascii())
    matches = charset_normalizer.from_bytes(
        b" ".join(dict.fromkeys(cells)),
        cp_isolation=["utf_8", *legacy],
        threshold=float("inf"),
        preemptive_behaviour=False,
    )
    if (best := matches.best()) is None:
        raise DataError(f"This is not text in any usual encoding. {_REMEDY}")
    return "utf-8" if any(match.encoding == "utf_8" for match in matches) else best.encoding
