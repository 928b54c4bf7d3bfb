"""The Netflix Prize data, in its original layout and in Kaggle's."""

from cfnumba.files.netflix.assembly import NetflixData
from cfnumba.files.netflix.loading import is_netflix, load_netflix
from cfnumba.files.netflix.writing import write_netflix, write_qualifying

__all__ = ["NetflixData", "is_netflix", "load_netflix", "write_netflix", "write_qualifying"]
