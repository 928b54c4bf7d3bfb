"""Writing into a folder that may hold the user's own files, none of which may be lost.

A page ends in a checksum of itself, so one that was edited since counts as the user's too.
"""

import hashlib
import itertools
from pathlib import Path

from PIL import Image

from cfnumba.errors import notify
from cfnumba.files.writing import write_atomically
from cfnumba.runner.report.style import SOFTWARE


def signed(page: str) -> bytes:
    body = page.rstrip().encode() + b"\n\n"
    return body + _signature(body) + b"\n"


def _signature(body: bytes) -> bytes:
    return f"<!-- {SOFTWARE} {hashlib.sha256(body).hexdigest()[:16]} -->".encode()


def is_ours(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    if path.suffix == ".png":
        try:
            with Image.open(path, formats=["PNG"]) as image:
                return image.info.get("Software") == SOFTWARE
        except (OSError, Image.DecompressionBombError):
            return False
    # Git may have changed the line ends.
    body, _, last = path.read_bytes().replace(b"\r\n", b"\n").rstrip().rpartition(b"\n")
    return last == _signature(body + b"\n")


def write_beside(wanted: Path, content: bytes) -> Path:
    """Write to `wanted` or, if that is not the report's own file, to the next name that is free."""
    numbered = (wanted.with_stem(f"{wanted.stem}-{number}") for number in itertools.count(2))
    path = next(
        each
        for each in itertools.chain([wanted], numbered)
        if is_ours(each) or not (each.exists() or each.is_symlink())
    )
    if path != wanted:
        notify(f"{wanted} holds your own work, so the report wrote {path.name} beside it.")
    with write_atomically(path) as file:
        file.write(content)
    return path
