"""A strict stand-in for CuPy, for machines without a GPU.

It computes with NumPy, but offers only the functions and keywords that api.json records of the real CuPy. It raises
where a host array meets a kernel, where MPI gets a buffer while work is pending, and where an MPI that is not
CUDA-aware gets a device pointer. It counts the bytes that cross to and from the host.
"""

from types import SimpleNamespace

import numpy as np

from cupy import cuda
from cupy._core import API, checked, ndarray, ufunc, upload

__version__ = f"{API['version']} (simulated)"


def _functions(recorded, module):
    return {
        name: checked(name, getattr(module, name), parameters)
        for name, parameters in recorded.items()
        if hasattr(module, name)
    }


globals().update(_functions(API["cupy"], np))
globals().update(
    {
        name: ufunc(name, host, codes)
        for name, codes in API["ufuncs"].items()
        if isinstance(host := getattr(np, name, None), np.ufunc)
    }
)
# Functions in NumPy, but ufuncs in CuPy.
fix, i0, sinc = (checked(name, getattr(np, name), "x") for name in ("fix", "i0", "sinc"))
linalg = SimpleNamespace(**_functions(API["cupy.linalg"], np.linalg))
fft = SimpleNamespace(**_functions(API["cupy.fft"], np.fft))


def empty(shape, dtype=float, order="C"):
    memory = np.empty(shape, dtype, order)
    memory.reshape(-1, order=order).view(np.uint8)[...] = 0xFF
    # The memory pool hands out memory that queued work may still be using.
    cuda.get_current_stream().is_busy = True
    return ndarray(memory)


def asarray(a, dtype=None, order=None, *, copy=None, blocking=False):
    if isinstance(a, ndarray):
        return a if dtype is None or dtype == a.dtype else a.astype(dtype)
    return upload(a, dtype, order or "K")


def array(obj, dtype=None):
    return asarray(obj, dtype).copy()


def from_dlpack(producer):
    """Of a test's stand-in for another library's GPU tensor, which keeps one of our arrays as `tensor`."""
    return producer.tensor.view()


def asnumpy(a):
    return a.get() if isinstance(a, ndarray) else np.asarray(a)
