"""NumPy's namespace, in which new arrays are distributed: `import mpishard.numpy as np`.

Creation functions build only each rank's own part, and also take `mesh=` and `placements=`. Every other name is
NumPy's own, which hands DistArrays to their distributed forms.
"""

import importlib as _importlib
import typing as _typing

import numpy as _numpy

from mpishard._array.distarray import DistArray as ndarray
from mpishard.io._numpy_plain import save, savetxt, savez, savez_compressed
from mpishard.numpy import fft, linalg, random
from mpishard.numpy._creation import (
    array,
    asanyarray,
    asarray,
    ascontiguousarray,
    empty,
    eye,
    from_dlpack,
    full,
    identity,
    load,
    ones,
    zeros,
)
from mpishard.numpy._grids import fromfunction, indices, meshgrid, mgrid
from mpishard.numpy._like import empty_like, full_like, ones_like, zeros_like
from mpishard.numpy._on_request import (
    bartlett,
    blackman,
    diag_indices,
    fromfile,
    geomspace,
    hamming,
    hanning,
    kaiser,
    loadtxt,
    tri,
    tril_indices,
    triu_indices,
)
from mpishard.numpy._ranges import arange, linspace, logspace

__all__ = [
    "arange",
    "array",
    "asanyarray",
    "asarray",
    "ascontiguousarray",
    "bartlett",
    "blackman",
    "diag_indices",
    "empty",
    "empty_like",
    "eye",
    "fft",
    "from_dlpack",
    "fromfile",
    "fromfunction",
    "full",
    "full_like",
    "geomspace",
    "hamming",
    "hanning",
    "identity",
    "indices",
    "kaiser",
    "linalg",
    "linspace",
    "load",
    "loadtxt",
    "logspace",
    "meshgrid",
    "mgrid",
    "ndarray",
    "ones",
    "ones_like",
    "random",
    "save",
    "savetxt",
    "savez",
    "savez_compressed",
    "tri",
    "tril_indices",
    "triu_indices",
    "zeros",
    "zeros_like",
]
__all__ += [name for name in _numpy.__all__ if name not in __all__ and name in vars(_numpy)]


def __getattr__(name: str) -> _typing.Any:
    # Under SCIPY_ARRAY_API=1, `scipy.special` looks for its functions here. By name, as that imports SciPy.
    return _importlib.import_module("mpishard.scipy.special") if name == "special" else getattr(_numpy, name)


def __dir__() -> list[str]:
    return dir(_numpy)
