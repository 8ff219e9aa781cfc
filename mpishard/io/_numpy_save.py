"""`np.save` of a DistArray."""

import os
from typing import Any

import numpy as np

from mpishard._array.distarray import DistArray
from mpishard._array.registry import implements
from mpishard.io._array_files import save


@implements(np.save)
def numpy_save(file: Any, arr: DistArray, allow_pickle: bool = True) -> None:
    if not isinstance(file, (str, os.PathLike)):
        raise TypeError("every rank writes its own part, so np.save of a DistArray needs a path, not an open file")
    path = os.fspath(file)
    save(path if path.endswith(".npy") else f"{path}.npy", arr)
