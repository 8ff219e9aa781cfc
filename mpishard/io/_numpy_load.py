"""NumPy's own ways to read, giving DistArrays."""

from mpishard.io._numpy_archive import Archive
from mpishard.io._numpy_fromfile import fromfile
from mpishard.io._numpy_loadtxt import loadtxt

__all__ = ["Archive", "fromfile", "loadtxt"]
