"""`numpy.linalg`, whose functions take DistArrays as they are."""

from numpy.linalg import *  # noqa: F403
from numpy.linalg import __all__  # noqa: F401
