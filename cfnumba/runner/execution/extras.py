"""Saying which optional package is missing, and how to get it."""

from importlib.util import find_spec

from cfnumba.errors import CfnumbaError


def require_extra(extra: str, package: str, purpose: str) -> None:
    if find_spec(package) is None:
        raise CfnumbaError(
            f"{purpose} needs the package {package}, from cfnumba's extra {extra!r}. "
            f'In a clone of cfnumba, run: pip install ".[{extra}]"'
        )
