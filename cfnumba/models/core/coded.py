from cfnumba.models.core.model import FEATURE_TERM, Contribution, Side  # noqa: F401
