"""Hashes of the data and the code, by which a stored run is known to be still good."""

import hashlib
import json
import secrets
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import cfnumba
from cfnumba.data.ratings import Ratings
from cfnumba.progress import batches
from cfnumba.runner.plan.own_code import own_modules, source_in_use

_LENGTH = 16
_STRETCH = 1 << 24
_ONLY_SHOWS_RESULTS = ("cli/", "runner/report/")


def digest(*parts: Any) -> str:
    """A hash of JSON values."""
    return _hash([json.dumps(parts, sort_keys=True).encode()])


def ratings_hash(ratings: Ratings) -> str:
    ids = [list(map(str, side.labels.tolist())) for side in (ratings.users, ratings.items)]
    hashed = hashlib.sha256(digest(ids, repr(ratings.scale), ratings.times is None).encode())
    columns = [
        ratings.user_codes,
        ratings.item_codes,
        ratings.values,
        ratings.times,
        ratings.weights,
    ]
    for part in batches("Hashing the data", len(ratings), _STRETCH):
        for column in columns:
            if column is not None:
                hashed.update(np.ascontiguousarray(column[part]).data)
    return hashed.hexdigest()[:_LENGTH]


@cache
def package_hash() -> str:
    """A hash of every file of cfnumba that can change a result."""
    root = Path(cfnumba.__file__).parent
    names = sorted(path.relative_to(root).as_posix() for path in root.rglob("*.py"))
    deciding = (name for name in names if not name.startswith(_ONLY_SHOWS_RESULTS))
    return _hash((root / name).read_text(encoding="utf-8").encode() for name in deciding)


def code_hash(classes: Iterable[type]) -> str:
    """A hash of cfnumba and of the user's own classes. Code with no file never hashes the same."""
    sources = [source_in_use(module) for each in classes for module in own_modules(each)]
    own = (secrets.token_bytes() if source is None else source for source in sources)
    return _hash([package_hash().encode(), *own]) if sources else package_hash()


def _hash(parts: Iterable[bytes]) -> str:
    joined = b"".join(hashlib.sha256(part).digest() for part in parts)
    return hashlib.sha256(joined).hexdigest()[:_LENGTH]
