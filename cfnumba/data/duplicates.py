from cfnumba.data.coded import R  # noqa: F401
from cfnumba.data.events import Duplicates  # noqa: F401
