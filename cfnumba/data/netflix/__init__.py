"""The Netflix Prize data, in its original layout and in Kaggle's."""

from cfnumba.data.netflix.assembly import NetflixData
from cfnumba.data.netflix.layouts import is_netflix
from cfnumba.data.netflix.loading import load_netflix
from cfnumba.data.netflix.writing import write_netflix, write_qualifying

__all__ = ["NetflixData", "is_netflix", "load_netflix", "write_netflix", "write_qualifying"]
