"""A study's folder: `study.json`, and a file under `runs/` for each run that has ended."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from cfnumba.errors import DataError
from cfnumba.files.writing import CHECKSUMS, OutputFolder, Place
from cfnumba.runner.store.records import FORMAT_VERSION, Run, Study
from cfnumba.runner.store.tables import StoredStudy

STUDY_FILE = "study.json"

R = TypeVar("R", Study, Run)


class DamagedRecordError(DataError):
    """A file that holds no record."""


def load_study(folder: Place) -> StoredStudy:
    """Open the folder that `run` or `compare` wrote."""
    folder = Path(folder).expanduser()
    if not (folder / STUDY_FILE).is_file():
        raise DataError(
            f"{folder} holds no {STUDY_FILE}. Name a folder that `cfnumba run` or "
            "`cfnumba compare` wrote."
        )
    study = _read(folder / STUDY_FILE, Study)
    keys = (key for variant in study.variants for key in variant.run_keys)
    return StoredStudy(study, {key: run for key in keys if (run := load_run(folder, key))})


def load_run(folder: Path, key: str) -> Run | None:
    path = folder / run_file(key)
    return _read(path, Run) if path.is_file() else None


def run_file(key: str) -> str:
    return f"runs/{key}.json"


def open_folder(path: Place) -> OutputFolder:
    """A study's folder, to be written to. One in a later format is refused."""
    folder = OutputFolder(path)
    with suppress(FileNotFoundError, NotADirectoryError, DamagedRecordError):
        version = _read(folder.path / STUDY_FILE, Study).format
        if version == 1 and not (folder.path / CHECKSUMS).exists():
            for file in _written_by_version_1(folder.path):
                folder.vouch_for(file, file.read_bytes())
    return folder


def open_for_study(path: Place) -> OutputFolder:
    """The same, once it is sure that none of the user's files is in a study's way."""
    folder = open_folder(path)
    folder.check(STUDY_FILE, "summary.csv", "runs.csv", "runs/*", "figures/*", "tables/*")
    return folder


def save(folder: OutputFolder, record: Study | Run) -> None:
    name = STUDY_FILE if isinstance(record, Study) else run_file(record.key)
    folder.set_aside(name)
    folder.write(name, record.model_dump_json().encode() + b"\n")


def _read(path: Path, kind: type[R]) -> R:
    try:
        content = json.loads(path.read_bytes())
        version = content["format"]
        if version <= FORMAT_VERSION:
            return kind.model_validate(content)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise DamagedRecordError(
            f"{path} is damaged, or is not cfnumba's. Move it, and run the study again."
        ) from error
    raise DataError(
        f"{path} is in format {version}, and this cfnumba reads formats up to {FORMAT_VERSION}. "
        "Upgrade cfnumba."
    )


def _written_by_version_1(folder: Path) -> Iterator[Path]:
    """Version 1 kept no list. Its tables follow from its runs, and its pages end in a checksum."""

    def content(path: Path) -> bytes:
        return path.read_bytes().replace(b"\r\n", b"\n") if path.is_file() else b""

    yield folder / STUDY_FILE
    stored = load_study(folder)
    yield from (folder / run_file(key) for key in stored.runs)
    for name, table in stored.csv_files().items():
        if content(folder / name) == table.replace(b"\r\n", b"\n"):
            yield folder / name
    for page in *folder.glob("README*.md"), *folder.glob("report*.html"):
        body, _, last_line = content(page).rstrip().rpartition(b"\n")
        if hashlib.sha256(body + b"\n").hexdigest()[:16].encode() in last_line:
            yield page
            for figure in folder.glob("figures/*.png"):
                is_shown = f"(figures/{figure.name})".encode() in body
                if is_shown and b"Software\0cfnumba report" in content(figure):
                    yield figure
