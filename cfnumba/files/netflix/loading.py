"""Loading the Netflix Prize data straight from the download."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from cfnumba.errors import DataError
from cfnumba.files.netflix.assembly import Lines, NetflixData, assemble, to_data
from cfnumba.files.netflix.cache import Arrays, cached
from cfnumba.files.netflix.layouts import SYNTHETIC_MARK, find_files, open_members
from cfnumba.files.netflix.parsing import Block, Part, parse_blocks, read_blocks
from cfnumba.progress import stage


def load_netflix(path: str | os.PathLike[str]) -> NetflixData:
    """The training set without Probe, Probe, and the qualifying pairs.

    A binary copy in the user's cache makes the next load quick.

    Parameters
    ----------
    path : str or path
        `nf_prize_dataset.tar.gz`, Kaggle's zip, a folder with either of them packed or unpacked,
        or one training file.

    Examples
    --------
    >>> train, probe, qualifying = cf.load_netflix("nf_prize_dataset.tar.gz")  # doctest: +SKIP
    """
    source = Path(path).expanduser()
    try:
        files = find_files(source)
        *columns, synthetic = cached(source, files, lambda: _parse(source, files))
    except OSError as error:
        raise DataError(f"{source} can't be read ({error}). Check the path and access.") from error
    return to_data(columns, bool(synthetic))


def _parse(source: Path, files: list[Path]) -> Arrays:
    """The columns of the three sets, and then whether the files are marked as generated."""
    lines, synthetic = {part: Lines() for part in Part}, False

    def blocks(advance: Callable[[float], None]) -> Iterator[Block]:
        nonlocal synthetic
        for file in files:
            with open_members(file, advance) as members:
                for member in members:
                    synthetic |= member.is_called(SYNTHETIC_MARK)
                    if part := member.part:
                        yield from read_blocks(member.stream, member.name, part)

    with stage("Reading Netflix files", sum(file.stat().st_size for file in files)) as advance:
        for batch in parse_blocks(blocks(advance)):
            lines[batch.part].add(batch)
    pa.default_memory_pool().release_unused()
    if len(lines[Part.TRAINING]) == 0:
        problem = "holds no Netflix training files" if source.exists() else "does not exist"
        raise DataError(
            f"{source} {problem}. Give nf_prize_dataset.tar.gz, Kaggle's zip, or the folder with "
            "training_set.tar, training_set/mv_*.txt or combined_data_*.txt."
        )
    return [*assemble(*lines.values()), np.array(synthetic)]
