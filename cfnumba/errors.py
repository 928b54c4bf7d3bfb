"""What cfnumba raises and what it warns of. A message names the cause, the place and the remedy."""

import inspect
import warnings


class CfnumbaError(ValueError):
    """Bad input of any kind. The command line prints the message alone and exits with 2."""


class DataError(CfnumbaError):
    """Ratings, ids or times that can't be read, or can't serve the purpose asked of them."""


class ParameterError(CfnumbaError):
    """An unknown option, or a value that it does not allow."""


class CannotGrowError(ParameterError):
    """A model lacks the hook by which it would learn new users or items."""


class DivergenceError(CfnumbaError):
    """Training ran away from the data."""


class LimitError(CfnumbaError):
    """A job beyond a stated limit, or beyond this machine's memory."""


class ModelFileError(CfnumbaError):
    """A model file that is damaged, foreign, or from a later format."""


class Notice(UserWarning):
    """Something was decided for the user, such as merging repeated pairs."""


def notify(message: str) -> None:
    """Warn with a `Notice`, at the line of the user's code that led here."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("cfnumba."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, Notice, stacklevel=level)
