"""The values that a parameter may take, written as its type, and the checks that enforce it."""

from collections.abc import Collection, Iterable
from functools import cache
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, ConfigDict, Field, TypeAdapter, ValidationError

from cfnumba.errors import ParameterError

_LARGEST_INT = 2**31 - 1
_LARGEST_FLOAT = 1e30


def _not_zero(n_jobs: int) -> int:
    if n_jobs == 0:
        raise ValueError("should be a number of threads, or -1 for every core")
    return n_jobs


Count = Annotated[int, Field(ge=1, le=_LARGEST_INT)]
CountOrZero = Annotated[int, Field(ge=0, le=_LARGEST_INT)]
Finite = Annotated[float, Field(ge=-_LARGEST_FLOAT, le=_LARGEST_FLOAT)]
Positive = Annotated[float, Field(gt=0, le=_LARGEST_FLOAT)]
NonNegative = Annotated[float, Field(ge=0, le=_LARGEST_FLOAT)]
Fraction = Annotated[float, Field(gt=0, le=1)]
Seed = Annotated[int, Field(ge=0)] | None
Jobs = Annotated[int, AfterValidator(_not_zero)] | None


def check_names(owner: str, given: Iterable[str], valid: Collection[str]) -> None:
    for name in given:
        if name not in valid:
            raise ParameterError(
                f"{owner} has no parameter {name!r}. It takes: {', '.join(sorted(valid))}."
            )


def check_value(owner: str, name: str, value: Any, allowed: Any) -> None:
    """Raise `ParameterError` unless `value` is of the type `allowed`."""
    try:
        plain = value.item() if isinstance(value, np.generic) else value
        _adapter(allowed).validate_python([plain])
    except ValidationError as error:
        reasons = dict.fromkeys(
            problem["msg"].removeprefix("Input ").removeprefix("Value error, ")
            for problem in error.errors()
        )
        raise ParameterError(f"{owner}: {name}={value!r} {', or '.join(reasons)}.") from None


@cache
def _adapter(allowed: Any) -> TypeAdapter[Any]:
    # As a list of one, because pydantic takes no settings for a bare dataclass such as a model.
    return TypeAdapter(list[allowed], config=ConfigDict(strict=True, arbitrary_types_allowed=True))
