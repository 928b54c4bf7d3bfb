from cfnumba.errors import CannotGrowError  # noqa: F401
