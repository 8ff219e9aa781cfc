"""Plain arrays of either kind: which device they live on, and whether they share memory."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpishard._device import pool
from mpishard._device.host import HOST
from mpishard._device.interface import Array, Device, DType
from mpishard._layout.boxes import Shape

_DLPACK_CUDA = (2, 13)  # device memory, and managed memory


def is_array(value: object) -> bool:
    """Whether `value` is a NumPy or a CuPy array; never imports CuPy."""
    return isinstance(value, np.ndarray) or isinstance(value, array_types())  # noqa: SIM101 - the first is quicker


def array_types() -> tuple[type, type]:
    return np.ndarray, getattr(sys.modules.get("cupy"), "ndarray", np.ndarray)


def device_of(array: Array) -> Device:
    if isinstance(array, np.ndarray):
        return HOST
    from mpishard._device.cuda import gpu

    return gpu(array.device.id)


def as_array(value: Any, dtype: Any = None) -> Array:
    """`value` as a NumPy or CuPy array, on the device where it is and without a copy where it has memory.

    `dtype` is for what has none yet, such as a list.
    """
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError("a masked array would lose its mask; pass array.filled(), and array.mask as a second array")
    if is_array(value):
        return np.asarray(value) if isinstance(value, np.ndarray) else value
    # NumPy's scalars speak DLPack from 2.6 on, but it has no dates or text.
    is_tensor = hasattr(value, "__dlpack_device__") and not isinstance(value, np.generic)
    if is_tensor and not hasattr(value, "__array_function__"):
        is_on_gpu = value.__dlpack_device__()[0] in _DLPACK_CUDA
        return _cupy().from_dlpack(value) if is_on_gpu else _from_host_dlpack(value)
    if hasattr(value, "__cuda_array_interface__"):
        return _cupy().asarray(value)
    return np.asarray(value, dtype)


def _cupy() -> Any:
    from mpishard._device.cuda import Cuda

    return Cuda.xp


def _from_host_dlpack(value: Any) -> Array:
    try:
        return np.from_dlpack(value)
    except (BufferError, RuntimeError) as error:
        if "Unsupported dtype" not in str(error):
            raise
        raise TypeError(
            f"NumPy cannot take dtype {getattr(value, 'dtype', None)} through DLPack; pass a view of it as integers "
            "of the same size, and view the result as the dtype of ml_dtypes"
        ) from None


def may_overlap(first: Array, second: Array) -> bool:
    if type(first) is type(second) is np.ndarray:
        return np.may_share_memory(first, second)
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return isinstance(first, np.ndarray) and isinstance(second, np.ndarray) and np.may_share_memory(first, second)
    # By address, as CuPy takes two imports of one tensor for different memory.
    (start, stop), (other_start, other_stop) = _addresses(first), _addresses(second)
    return bool(first.size and second.size and start < other_stop and other_start < stop)


def address_of(array: Array) -> int:
    """Of its first element."""
    return int(array.__array_interface__["data"][0] if isinstance(array, np.ndarray) else array.data.ptr)


def owner_of(block: Array) -> Array:
    """The array of which `block` is a view, or else `block`."""
    while isinstance(block.base, type(block)):
        block = block.base
    return block


def owns_memory(owner: Array) -> bool:
    """False if the memory is that of a file, a buffer or another library's array."""
    if isinstance(owner, np.ndarray):
        return owner.flags.owndata or pool.is_leased(owner)
    return type(owner.data.mem).__name__ in ("Memory", "PooledMemory", "MemoryAsync", "ManagedMemory")


def apart_from(target: Array, value: Any) -> Any:
    """`value`, or a copy if writing to `target` might change it."""
    return value.copy() if is_array(value) and may_overlap(target, value) else value


def _addresses(array: Array) -> tuple[int, int]:
    """From the first byte of a GPU array to past its last."""
    start = stop = array.data.ptr
    for length, stride in zip(array.shape, array.strides, strict=True):
        if stride < 0:
            start += (length - 1) * stride
        else:
            stop += (length - 1) * stride
    return start, stop + array.itemsize


def copy_into(target: Array, source: Array) -> None:
    if type(target) is type(source) is np.ndarray and target.dtype.names is None:
        target[...] = source  # at a third of the cost of asking the device
    else:
        device_of(target).copy(target, source)


def packed(view: Array) -> Array:
    """`view` if MPI can read it as it is, else a C-ordered copy. Fortran order would arrive scrambled."""
    return view if view.flags.c_contiguous else device_of(view).clone(view)


def landing_for(view: Array) -> Array:
    """`view` if MPI can fill it as it is, else a buffer to copy it from."""
    return view if view.flags.c_contiguous else device_of(view).empty(view.shape, view.dtype)


def to_host(array: Array) -> NDArray[Any]:
    """`array` itself if it is NumPy's, else a copy that is."""
    return HOST.adopt(array)  # type: ignore[no-any-return]


def empty_on_host(shape: Shape, dtype: DType) -> NDArray[Any]:
    return HOST.empty(shape, dtype)  # type: ignore[no-any-return]


def fill_through_host(target: Array, dtype: DType, read: Callable[[NDArray[Any]], object]) -> None:
    """Have `read` fill a C-ordered host array of `dtype`, which is `target` itself where it can be."""
    if isinstance(target, np.ndarray) and target.flags.c_contiguous:
        read(target)
        return
    values = empty_on_host(target.shape, dtype)
    read(values)
    copy_into(target, values.astype(target.dtype, copy=False))


def read_only_view(array: Array) -> Array:
    """A view that refuses writes, where it can: CuPy has no such flag."""
    view = array.view()
    if isinstance(view, np.ndarray):
        view.flags.writeable = False
    return view


def is_host_vector(value: object) -> bool:
    """Of NumPy's own class, and not of one that adds a meaning."""
    return type(value) is np.ndarray and value.ndim == 1


def is_plain_array(value: object) -> bool:
    """Whether `value` is an array, and not of a subclass that adds a meaning, such as a mask."""
    return is_array(value) and type(value) is device_of(value).xp.ndarray
