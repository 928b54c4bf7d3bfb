from typing import Any

from cfnumba.files.tables.matching import add_features  # noqa: F401


def refuse_unused(model: Any, *features: Any) -> None:
    model._refuse_unused(*features)
