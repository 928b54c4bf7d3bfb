"""BibTeX for the models and the data of a study."""

import re
from collections.abc import Iterator
from importlib.resources import files

from pydantic import JsonValue

from cfnumba.runner.store.records import PROBE_SPLIT
from cfnumba.runner.store.tables import StoredStudy


def references(stored: StoredStudy) -> str:
    """The entries whose keywords name one of the study's models, or its data."""
    study = stored.study
    used = set(_models_in([{"model": run.model, **run.parameters} for run in stored.runs.values()]))
    if not study.data.synthetic:
        used.add("netflix" if PROBE_SPLIT in study.split else study.data.name.split("/")[0].lower())
    entries = (files(__package__) / "references.bib").read_text("utf-8").strip().split("\n\n")
    keywords = (re.findall(r"keywords = \{(.*)\}", entry)[0].split(", ") for entry in entries)
    cited = (entry for entry, names in zip(entries, keywords, strict=True) if used & set(names))
    return "\n".join(f"{entry}\n" for entry in cited)


def _models_in(value: JsonValue) -> Iterator[str]:
    if isinstance(value, dict):
        yield str(value.get("model"))
        value = list(value.values())
    for inner in value if isinstance(value, list) else ():
        yield from _models_in(inner)
