"""`numpy.fft`, whose functions take DistArrays as they are."""

from numpy.fft import *  # noqa: F403
from numpy.fft import __all__  # noqa: F401
