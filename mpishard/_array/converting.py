"""A DistArray for a library that needs a NumPy array: small ones are gathered, and large ones refused."""

from __future__ import annotations

import sys
import traceback
from importlib import import_module
from typing import Any

import numpy as np

from mpishard._array.provenance import as_call
from mpishard._device.arrays import read_only_view
from mpishard._device.interface import Array
from mpishard._layout.layout import is_replicated
from mpishard._settings import is_too_much_to_gather, settings
from mpishard._user_frames import PACKAGE, PASSED_THROUGH, package_of

# By the package whose function asked for the array.
_WAYS = {
    "matplotlib": "A picture has fewer pixels than that: plot a part, such as x[::10, ::10], or np.histogram's counts",
    "pandas": "A table lies whole on every rank: select or reduce it first, or write it with np.savetxt",
    "sklearn": "With SCIPY_ARRAY_API=1 and sklearn.set_config(array_api_dispatch=True), many estimators take it",
    "xarray": "Select or reduce it first, or write it with mpishard.io.save_dataset",
    "scipy": "With SCIPY_ARRAY_API=1, those of SciPy's functions that follow the array API take DistArrays",
}
_WITHIN_NUMPY = (
    "mpishard.numpy.asarray leaves it distributed, np.stack joins a list of DistArrays, and np.take indexes a plain "
    "array by one"
)


def as_numpy(x: Any, dtype: Any, copy: bool | None) -> Array:
    """Read-only unless it is the array's own memory or a copy was asked for, as a write would be lost."""
    is_addressable, is_copied = x._mesh._device.is_addressable, copy or (dtype is not None and x.dtype != dtype)
    if is_replicated(x._layout) and is_addressable:
        return np.array(x._local if is_copied else x.local, dtype, copy=copy)
    if is_too_much_to_gather(x.nbytes, x._mesh.size):
        raise TypeError(
            f"{x!r} is not converted to a NumPy array implicitly, as its {x.nbytes:,} bytes are above "
            f"gather_limit={settings().gather_limit:,.0f}. {_distributed_way()}. Otherwise use unshard(x) for the "
            "whole array on every rank (with device='cpu' from a GPU), gather(x) for it on one rank, or x.local for "
            "this rank's part, or raise the limit with ms.options(gather_limit=)"
        )
    if copy is False:
        raise ValueError("a split or GPU array cannot become a NumPy array without a copy; leave out copy=False")
    if x._mesh.size == 1 and is_addressable:
        return np.array(x._local, dtype) if is_copied else read_only_view(x.local)
    whole = as_call("numpy.asarray", lambda x: x.unshard(device="cpu"), (x,))
    return np.asarray(whole, dtype) if is_copied else read_only_view(whole)


def _distributed_way() -> str:
    """For the library's function that the user called."""
    called = None
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if package_of(frame) not in PASSED_THROUGH:
            break
        if package_of(frame) != PACKAGE:
            called = frame
    if called is None:
        return _WITHIN_NUMPY
    if package_of(called) == "scipy":
        module, name = f"{PACKAGE}.{called.f_globals['__name__'].partition('._')[0]}", called.f_code.co_name
        # By name, as it lies on a higher floor.
        if str(getattr(getattr(import_module(module), name, None), "__module__", "")).startswith(PACKAGE):
            return f"{module}.{name} is distributed"
    return _WAYS.get(package_of(called), _WITHIN_NUMPY)
