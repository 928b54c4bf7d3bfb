"""A file as bytes that can be rewound, unpacked and within limits; and those bytes as text."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import IO

import numpy as np
import pyarrow as pa

from cfnumba.data.columns.names import listing
from cfnumba.data.values import quoted
from cfnumba.errors import DataError, LimitError, ParameterError
from cfnumba.memory import require_memory
from cfnumba.progress import stage

# Real ratings shrink 3 to 30 times. A small archive may unpack to the floor whatever its ratio.
LARGEST_EXPANSION = 200
UNPACKED_FLOOR = 128_000_000

_CHUNK = 1 << 20
_PACKINGS = {rb"\x1f\x8b": gzip.open, rb"BZh[1-9](1AY|\x17rE)": bz2.open, rb"\xfd7zXZ": lzma.open}
DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)

LONGEST_LINE = 4_000_000

# Blocks start small, for quick samples. A line inside one is always within the limit.
_FIRST_BLOCK, _LAST_BLOCK = 131_072, 2_097_152
_REMEDY = "Name the encoding with encoding= (--encoding), or save the file as UTF-8 CSV."
_WINDOWS_PAGES = 874, 932, 936, 949, 950, *range(1250, 1259)
_ENCODINGS = ["utf-8", "utf-16", *(f"cp{page}" for page in _WINDOWS_PAGES)]
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


class Unpacked:
    """The unpacked bytes of a file. From a zip of several, the one that matches `usual_member`."""

    def __init__(self, file: IO[bytes], usual_member: str) -> None:
        file = file if file.seekable() else _drained(file)
        self.size = file.seek(0, io.SEEK_END)
        """Of the file or, for a workbook, of its unpacked parts."""
        self._limit = max(UNPACKED_FLOOR, LARGEST_EXPANSION * self.size)
        self._stream = file
        start = self.rewound().read(8)
        for magic, unpack in _PACKINGS.items():
            if re.match(magic, start):
                self._stream = unpack(self.rewound())  # type: ignore[operator]
        if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            self._open_zip(usual_member)
        if self.rewound().read(512)[257:263] in (b"ustar\0", b"ustar "):
            raise DataError(
                "This is a tar archive. Unpack it and name one file; for the Netflix Prize data, "
                "use load_netflix."
            )

    def rewound(self) -> IO[bytes]:
        self._stream.seek(0)
        return self._stream

    def chunks(self) -> Iterator[bytes]:
        """All the bytes, cut at a line end if one is near, so that no character is split."""
        stream = self.rewound()
        while chunk := stream.read(_CHUNK) + stream.readline(_CHUNK):
            self._check_size(stream.tell())
            yield chunk

    def _open_zip(self, usual_member: str) -> None:
        try:
            archive = zipfile.ZipFile(self._stream)
            if {"[Content_Types].xml", "content.xml"} & set(archive.namelist()):  # a workbook
                self.size = sum(member.file_size for member in archive.infolist())
                self._check_size(self.size)
            else:
                self._stream = archive.open(_choose_member(archive.namelist(), usual_member))
                if self.rewound().read(4) == b"PK\x03\x04":
                    raise DataError("This zip holds a workbook or another zip. Unpack it first.")
        except (RuntimeError, UnicodeError) as error:  # a password, or an unknown method
            raise DataError(f"Can't open this zip ({error!r}). Unpack it yourself.") from None

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise LimitError(
                f"It unpacks to over {self._limit / 1e6:,.0f} MB, the limit for an archive of its "
                "size. If you trust it, unpack it yourself, or save a workbook as CSV."
            )


def _drained(pipe: IO[bytes]) -> IO[bytes]:
    """A pipe can be read only once, so its bytes are kept."""
    kept = io.BytesIO()
    while chunk := pipe.read(_CHUNK):
        require_memory(kept.tell(), "Reading a pipe", "Save its output to a file, and read that.")
        kept.write(chunk)
    return kept


def _choose_member(names: list[str], usual_member: str) -> str:
    files = {name: PurePosixPath(name).name.lower() for name in names if not name.endswith("/")}
    data = [name for name, base in files.items() if not base.startswith((".", "readme", "licen"))]
    usual = [name for name in data if re.fullmatch(usual_member, files[name])]
    if len(candidates := usual or data) != 1:
        raise DataError(
            f"This zip holds {len(candidates)} files that could be meant ({listing(candidates)}). "
            "Unpack it and name one."
        )
    return candidates[0]


class Text:
    """A text file whose encoding, size and number of lines are known. Lines end in \\n."""

    def __init__(self, source: Unpacked, encoding: str | None) -> None:
        self._source = source
        self.n_lines, self.size, evidence = 1, 0, b""
        with stage("Scanning the file"):
            for chunk in source.chunks():
                self.n_lines += _count(chunk, "\n") or _count(chunk, "\r")
                self.size += len(chunk)
                evidence = evidence or (b"" if chunk.isascii() else chunk)
        self.encoding = encoding or (_detect_encoding(evidence) if evidence else "utf-8")
        self.notice = None
        """Of an encoding that is only the likeliest, with the first line that depends on it."""
        if not (encoding or self.encoding.startswith("utf")):
            lines = evidence.decode(self.encoding, "replace").splitlines()
            example = quoted(next((line for line in lines if not line.isascii()), ""))
            self.notice = (
                f"Read as {self.encoding}, which gives {example}. If that is garbled, name the "
                "encoding with encoding= (--encoding)."
            )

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
    import chardet  # Plain ASCII never needs it.

    # It judges by the start of what it is given, so the cells that tell nothing are left out.
    cells = (cell for cell in re.split(rb'[\r\n\t,;"]+', evidence) if not cell.isascii())
    found = chardet.detect(
        b" ".join(dict.fromkeys(cells)) + b"\n",  # A last é alone could be UTF-8 that was cut.
        include_encodings=_ENCODINGS,
        compat_names=False,
        no_match_encoding=None,
    )
    if found["encoding"] is None:
        raise DataError(f"This is not text in any usual encoding. {_REMEDY}")
    return found["encoding"]
