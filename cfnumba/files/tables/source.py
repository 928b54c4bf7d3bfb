"""A file as a stream of bytes that can be rewound: unpacked, measured and within limits."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import IO

import pyarrow as pa

from cfnumba.data.columns.names import listing
from cfnumba.errors import DataError, LimitError
from cfnumba.memory import require_memory

# Real ratings shrink 3 to 30 times. A small archive may unpack to the floor whatever its ratio.
LARGEST_EXPANSION = 200
UNPACKED_FLOOR = 128_000_000

_CHUNK = 1 << 20
_PACKINGS = {rb"\x1f\x8b": gzip.open, rb"BZh[1-9](1AY|\x17rE)": bz2.open, rb"\xfd7zXZ": lzma.open}
DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)


class Source:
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
