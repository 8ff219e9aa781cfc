"""NumPy calls that CuPy lacks or answers differently, made to work on both kinds of array."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mpishard._device.arrays import apart_from, device_of, is_array, packed
from mpishard._device.block_functions import on_blocks
from mpishard._device.host import HOST
from mpishard._device.interface import Array, Device
from mpishard._device.ufunc_loops import corrected, via_host
from mpishard._layout.boxes import Shape

REORDERABLE = frozenset(
    {
        *(np.add, np.multiply, np.maximum, np.minimum, np.fmax, np.fmin, np.gcd, np.lcm, np.hypot, np.logaddexp),
        *(np.logaddexp2, np.logical_and, np.logical_or, np.logical_xor, np.bitwise_and, np.bitwise_or, np.bitwise_xor),
    }
)
_REDUCTIONS: dict[Any, str] = {np.add: "sum", np.multiply: "prod", np.maximum: "max", np.minimum: "min"}
_TRUTH_REDUCTIONS: dict[Any, str] = {np.logical_and: "all", np.logical_or: "any"}
_SCANS = {np.add: "cumsum", np.multiply: "cumprod"}


def scalar_of(array: Array) -> Any:
    """The NumPy scalar in a 0-d array; CuPy's reductions give such arrays."""
    return array if isinstance(array, np.generic) else HOST.adopt(array)[()]


def fill(target: Array, value: Any) -> None:
    """`target[...] = value` for a scalar or a 0-d array, converted by NumPy's rules."""
    if is_array(value) and not isinstance(value, np.ndarray):
        target[...] = apart_from(target, device_of(target).adopt(value))
        return
    if isinstance(target, np.ndarray):
        target[...] = value
        return
    converted = np.empty((), target.dtype)
    converted[...] = value
    device_of(target).xp.copyto(target, converted[()])  # assignment would lose the sign of -0.0


def masked_call(
    ufunc: np.ufunc, inputs: Sequence[Any], outs: Sequence[Array], where: Any, options: dict[str, Any]
) -> None:
    """`ufunc(*inputs, out=outs, where=where)`."""
    if isinstance(outs[0], np.ndarray):
        ufunc(*inputs, out=tuple(outs), where=where, **options)
        return
    xp, results = device_of(outs[0]).xp, ufunc(*inputs, **options)
    for out, result in zip(outs, results if ufunc.nout > 1 else [results], strict=True):
        xp.copyto(out, result, casting=options.get("casting", "same_kind"), where=xp.asarray(where))


def matmul(first: Array, second: Array) -> Array:
    """`first @ second`; two host matrices into recycled memory."""
    if type(first) is np.ndarray and first.ndim == second.ndim == 2 and first.dtype == second.dtype == first.dtype.type:
        return np.matmul(first, second, out=HOST.empty((len(first), second.shape[1]), first.dtype))
    return np.matmul(first, second)


def reduce(ufunc: np.ufunc, block: Array, axes: tuple[int, ...], dtype: Any = None) -> Array:
    """`ufunc.reduce(block, axes, dtype, keepdims=True)`, as an array."""
    if isinstance(block, np.ndarray):
        return np.asarray(ufunc.reduce(block, axes, dtype, keepdims=True))
    # NumPy decides the result's dtype, and which calls are errors.
    model = np.asarray(ufunc.reduce(np.ones([min(n, 1) for n in block.shape], block.dtype), axes, dtype, keepdims=True))
    device = device_of(block)
    if not block.size:
        result = device.empty(tuple(1 if axis in axes else n for axis, n in enumerate(block.shape)), model.dtype)
        if result.size:
            fill(result, model.flat[0])
        return result
    if ufunc in (np.add, np.multiply):
        return getattr(block, _REDUCTIONS[ufunc])(axes, model.dtype, keepdims=True)
    block = block.astype(model.dtype, copy=False)
    if name := _REDUCTIONS.get(ufunc) or _TRUTH_REDUCTIONS.get(ufunc):
        return getattr(block, name)(axes, keepdims=True)
    if ufunc not in REORDERABLE:
        return via_host(ufunc.reduce, block, axes, dtype, keepdims=True)
    for axis in axes:
        block = block.swapaxes(0, axis)
        while len(block) > 1:
            even = len(block) // 2 * 2
            block = device.xp.concatenate([corrected(ufunc)(block[:even:2], block[1:even:2]), block[even:]])
        block = block.swapaxes(0, axis)
    # NumPy starts from the identity, which for these takes the sign off a lone element.
    return abs(block) if ufunc in (np.gcd, np.hypot) else block.copy()


def accumulate(ufunc: np.ufunc, block: Array, axis: int, dtype: Any = None) -> Array:
    """`ufunc.accumulate(block, axis, dtype)`."""
    if isinstance(block, np.ndarray):
        return ufunc.accumulate(block, axis, dtype)
    dtype = ufunc.accumulate(np.ones(1, block.dtype), 0, dtype).dtype
    if not block.size:
        return block.astype(dtype)
    if ufunc in _SCANS:
        # CuPy's scan does not compile for bfloat16.
        scanned = getattr(block, _SCANS[ufunc])(axis, np.float32 if dtype.name == "bfloat16" else dtype)
        return scanned.astype(dtype, copy=False)
    if ufunc not in REORDERABLE:
        return via_host(ufunc.accumulate, block, axis, dtype)
    scanned = block.astype(dtype).swapaxes(0, axis)
    for distance in (1 << bit for bit in range((len(scanned) - 1).bit_length())):
        scanned[distance:] = corrected(ufunc)(scanned[:-distance], scanned[distance:])
    return scanned.swapaxes(0, axis)


def put(target: Array, index: tuple[Array, ...], rows: Array) -> None:
    """`target[index] = rows` for 1-D index arrays, where the last of equal indices wins; on a GPU any might."""
    if not isinstance(target, np.ndarray) and len(rows) > 1:
        xp = device_of(target).xp
        flat = xp.ravel_multi_index(index, target.shape[: len(index)])
        order = stable_argsort(flat)
        ordered = flat[order]
        last = order[xp.concatenate([ordered[1:] != ordered[:-1], xp.ones(1, bool)])]
        index, rows = tuple(part[last] for part in index), rows[last]
    target[index] = rows


def apply_at(ufunc: np.ufunc, target: Array, index: tuple[Array, ...], *rows: Array) -> None:
    """`ufunc.at(target, index, *rows)`. CuPy has only some ufuncs and dtypes, so the others visit the host."""
    if isinstance(target, np.ndarray):
        ufunc.at(target, index, *rows)
        return
    if ufunc is np.add and target.dtype.char in "ilILfdFD" and np.can_cast(rows[0].dtype, target.dtype, "same_kind"):
        xp, values = device_of(target).xp, rows[0].astype(target.dtype, copy=False)
        # Its atomic additions are of real numbers. NumPy cannot hand over a tuple of indices.
        for part in (xp.real, xp.imag) if target.dtype.kind == "c" else (xp.real,):
            xp.add.at(part(target), index, part(values))
        return
    on_host = target.get()
    ufunc.at(on_host, tuple(part.get() for part in index), *(part.get() for part in rows))
    device_of(target).copy(target, on_host)


def stable_argsort(array: Array, axis: int = -1) -> Array:
    # CuPy's only sort is stable.
    return np.argsort(array, axis, kind="stable") if isinstance(array, np.ndarray) else array.argsort(axis)


def count_each(labels: Array, length: int, weights: Array | None = None) -> Array:
    """`np.bincount` for labels below `length`; CuPy's fails on no labels."""
    xp = device_of(labels).xp
    if not labels.size:
        return xp.zeros(length, np.intp if weights is None else np.float64)
    return xp.bincount(labels, weights, length)


def histogram(block: Array, bins: Any, limits: Any, weights: Array | None) -> Array:
    """The counts of `np.histogram`, for `bins` and `limits` that are on the host and leave nothing to the values."""
    if isinstance(block, np.ndarray) and block.size:
        return np.histogram(block, bins, limits, weights=weights)[0]
    no_weights = None if weights is None else np.empty(0, weights.dtype)
    zeros, edges = np.histogram(np.empty(0, block.dtype), bins, limits, weights=no_weights)
    device = device_of(block)
    return (
        _counts_between(block, device.adopt(edges), weights).astype(zeros.dtype) if block.size else device.adopt(zeros)
    )


def _counts_between(block: Array, edges: Array, weights: Array | None) -> Array:
    """On a GPU. CuPy's own puts NaN in the first bin, and can misplace values near the last edge."""
    if weights is not None and weights.dtype.kind == "c":
        return _counts_between(block, edges, weights.real) + 1j * _counts_between(block, edges, weights.imag)
    values, bins = block.ravel(), len(edges) - 1
    place = on_blocks(np.searchsorted, edges, values, "right") - 1
    place = np.where((values >= edges[0]) & (values <= edges[-1]), np.minimum(place, bins - 1), bins)
    return count_each(place, bins + 1, None if weights is None else weights.ravel().astype(float))[:bins]


def distinct(labels: Array, length: int) -> tuple[Array, Array]:
    """`np.unique` with the inverse, for labels below `length`."""
    xp = device_of(labels).xp
    if not labels.size:
        return labels.copy(), labels
    most, lowest = 4 * labels.size + 1024, 0
    if length > most:
        lowest = int(labels.min())
        length = int(labels.max()) + 1 - lowest
        if length > most:
            return distinct_values(labels)
        labels = labels - lowest
    # Marking them in a table is several times quicker than sorting.
    is_present, places = xp.zeros(length, bool), xp.empty(length, np.int32 if length < 2**31 else np.intp)
    is_present[labels] = True
    (values,) = is_present.nonzero()
    places[values] = xp.arange(len(values), dtype=places.dtype)
    if lowest:
        values += lowest
    return values, places[labels]


def distinct_values(values: Array) -> tuple[Array, Array]:
    """`np.unique` of a vector with the inverse, in half its memory. Each NaN counts as a value of its own."""
    xp, order = device_of(values).xp, values.argsort()
    values, is_new = values[order], xp.zeros(len(order), bool)
    is_new[1:] = values[1:] != values[:-1]
    places = xp.empty(len(order), np.int32 if len(order) < 2**31 else np.intp)
    places[order] = is_new.cumsum(dtype=places.dtype)
    del order
    is_new[:1] = True
    return values[is_new], places


def reduce_all(ufunc: np.ufunc, block: Array) -> Any:
    """`ufunc.reduce(block, None)`, as a NumPy scalar."""
    if type(block) is np.ndarray:
        return ufunc.reduce(block, None)
    return scalar_of(reduce(ufunc, block, tuple(range(block.ndim))).reshape(()))


def reduce_along(ufunc: np.ufunc, block: Array, axis: int, shape: Shape) -> Array:
    """`ufunc.reduce(block, axis)` in C order, and in this shape, which may keep the axis."""
    if type(block) is np.ndarray:
        return packed(ufunc.reduce(block, axis, keepdims=len(shape) == block.ndim))
    return packed(reduce(ufunc, block, (axis,)).reshape(shape))


def vector_product(product: Callable[[Array, Array], Any], first: Array, second: Array) -> Any:
    """`np.dot` or `np.vdot` of two vectors, as a NumPy scalar."""
    if type(first) is np.ndarray:
        return product(first, second)
    return (
        scalar_of(product(first, second))
        if first.size
        else product(np.empty(0, first.dtype), np.empty(0, second.dtype))
    )


def in_numpys_order(product: Array) -> Array:
    """CuPy's einsum leaves orders that NumPy's does not."""
    return product if isinstance(product, np.ndarray) else packed(product)


def adopt_operand(device: Device, array: Array) -> Array:
    """`device.adopt`; a lone number goes as a kernel's argument, since an upload would wait for the GPU."""
    if device is HOST or array.ndim or not isinstance(array, np.ndarray):
        return device.adopt(array)
    held = device.empty((), array.dtype)
    fill(held, array[()])
    return held
