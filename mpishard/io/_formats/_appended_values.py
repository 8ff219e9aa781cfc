"""What an append means in every format: which shapes and values join a stored array, and in which chunks it grows."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mpishard._array.distarray import DistArray, wrap
from mpishard._device.interface import DType
from mpishard._layout.boxes import Box, Shape
from mpishard._layout.layout import box_of, with_splits
from mpishard.io._access import Access
from mpishard.io._formats._packing import FILLS, SCALING, Packing, is_packed, is_same_type, states_scaling
from mpishard.io._formats._trials import packed_if_exact, recoded
from mpishard.io._node_caches import cache_of, forget_file
from mpishard.io._replace import real_path
from mpishard.io._stored import HostArray, Saved, with_step_axis

# A chunk that is not yet full is written again by each append, so small steps share only a small one.
_SMALL_CHUNK_BYTES = 16 << 10
_LARGE_CHUNK_BYTES = 2 << 20
_FAMILIES = ("biufc", "S", "U", "M", "m")  # the kinds of dtype whose values can be compared


class Stored(NamedTuple):
    """An array that is about to grow."""

    shape: Shape
    dtype: DType
    attributes: Mapping[str, Any] = {}  # those that tell how it is packed
    dims: tuple[str, ...] | None = None
    units: Mapping[str, str] = {}
    coordinate_length: int | None = None  # that of its first dimension, where it has a coordinate


def units_among(attributes: Mapping[str, Any]) -> dict[str, str]:
    """Those that say what the values count, such as days since a date, in some calendar."""
    found = {key: attributes.get(key) for key in ("units", "calendar")}
    texts = {key: it.decode(errors="replace") if isinstance(it, bytes) else it for key, it in found.items()}
    return {key: text for key, text in texts.items() if isinstance(text, str)}


def joining(access: Access, one: Saved, stored: Stored) -> Saved:
    """`one` with the stored array's axes, their names if it has any, and the numbers to store. Collective."""
    x, what = one.array, "the stored array" if one.name is None else repr(one.name)
    dims, has_scaling = access.from_root(lambda: (_checked(what, one, stored), states_scaling(one)))
    if x.ndim < len(stored.shape):
        x = with_step_axis(x)
    is_stored = has_scaling and is_same_type(stored.dtype, x.dtype)
    return one._replace(array=x if is_stored else _numbers(access, what, x, stored), dims=dims)


def _checked(what: str, one: Saved, stored: Stored) -> tuple[str, ...] | None:
    shape, dims = one.array.shape, one.dims
    if not stored.shape:
        raise ValueError(f"{what} is 0-d, so it has no axis to grow along; append under another name")
    if stored.shape[1:] not in (shape, shape[1:]):
        raise ValueError(
            f"{what} has shape {stored.shape}, which an array of shape {shape} does not join along axis 0; "
            f"pass one step of shape {stored.shape[1:]}, or several along a first axis"
        )
    # The arrays may take turns, so being ahead is a fault only when the next turn comes.
    if stored.dims and stored.coordinate_length is not None and stored.coordinate_length < stored.shape[0]:
        raise ValueError(
            f"{what} has {stored.shape[0]} steps, but its coordinate {stored.dims[0]!r} only "
            f"{stored.coordinate_length}; append the missing ones to that, and from then on both in one dict"
        )
    binding = {key: stored.attributes.get(key) for key in (*FILLS, *SCALING)} | dict(stored.units)
    for key, value in (one.attrs or {}).items():
        if key in binding and not _is_same_attribute(binding[key], value):
            raise ValueError(
                f"{what} has {key}={binding[key]}, and {value} would change what its earlier steps mean; "
                "pass values that fit the stored attribute, and leave it out of attrs"
            )
    if dims and stored.dims and dims != stored.dims[-len(dims) :]:
        raise ValueError(f"{what} has the dims {stored.dims}, not {dims}; transpose the array, or leave out dims=")
    if dims and not stored.dims and len(dims) < len(stored.shape):
        raise ValueError(f"the axes of {what} have no names yet, so dims={dims} must name the first one too")
    return stored.dims or dims


def _is_same_attribute(stored: object, given: object) -> bool:
    old, new = np.ravel(np.asarray(stored)), np.ravel(np.asarray(given))
    if old.dtype.kind == "f" and new.dtype.kind in "iuf":
        # One of them may have been rounded to the array's dtype.
        return old.shape == new.shape and np.allclose(old, new, rtol=1e-7, atol=0, equal_nan=True)
    return np.array_equal(old.astype(str), new.astype(str)) or np.array_equal(old, new)


def _numbers(access: Access, what: str, x: DistArray, stored: Stored) -> DistArray:
    dtype, is_scaled = stored.dtype, is_packed(stored.dtype, stored.attributes)
    if is_same_type(dtype, x.dtype) and not (is_scaled and dtype.kind == "f"):
        return x
    packing = access.agreed(lambda: Packing.of(dtype, stored.attributes))
    if is_same_type(dtype, x.dtype):
        return packed_if_exact(access, x, packing)  # which warns

    def convert(values: HostArray) -> HostArray | None:
        numbers = None if is_scaled else _cast_exactly(values, dtype)
        if numbers is None and (is_scaled or packing.fills) and values.dtype.kind in "biuf":
            return packing.packed(values)
        return numbers

    def checked() -> DistArray:
        if numbers is not None:
            return numbers
        if is_scaled:
            raise ValueError(
                f"{what} is packed as {dtype} with scale_factor={packing.scale} and add_offset={packing.offset}, which "
                f"cannot hold these {x.dtype} values exactly; pack them yourself, and append those {dtype} numbers"
            )
        raise ValueError(
            f"{what} has dtype {dtype}, which cannot hold these {x.dtype} values exactly; "
            f"convert them with astype, or begin a new series with {x.dtype} values"
        )

    numbers = recoded(access, x, dtype if dtype.isnative else dtype.newbyteorder("="), convert)
    return access.agreed(checked)


def _cast_exactly(values: HostArray, dtype: DType) -> HostArray | None:
    if not any(values.dtype.kind in family and dtype.kind in family for family in _FAMILIES):
        return None
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        numbers = values.astype(dtype)
        # The way back alone would miss a change of sign, and the comparison alone the rounding of a long integer.
        is_kept = (numbers == values) & (numbers.astype(values.dtype) == values)
        return numbers if (is_kept | ((numbers != numbers) & (values != values))).all() else None


def growing_chunks(shape: Shape, itemsize: int) -> Shape:
    """For a new array whose first rows have this shape: later appends of as many then mostly make whole chunks."""
    step = [max(1, length) for length in shape[1:]]
    for axis in range(len(step)):
        while step[axis] > 1 and math.prod(step) * itemsize > _LARGE_CHUNK_BYTES:
            step[axis] = -(-step[axis] // 2)
    nbytes = max(1, math.prod(step) * itemsize)
    return (max(1, _SMALL_CHUNK_BYTES // nbytes, min(shape[0], _LARGE_CHUNK_BYTES // nbytes)), *step)


def cut_at_chunk(x: DistArray, start: int, chunks: Shape) -> list[tuple[int, DistArray]]:
    """The rows that complete the stored array's last chunk, then the others, each with their place in it. Local."""
    seam = min(x.shape[0], -start % chunks[0])
    spans = [(0, seam), (seam, x.shape[0])] if x.size else []
    return [(start + first, _rows(x, first, last)) for first, last in spans if first < last]


def _rows(x: DistArray, first: int, last: int) -> DistArray:
    """`x[first:last]`, also for a plain array that the mesh's device could not hold."""
    split, *others = x._layout._splits
    split = split._replace(bounds=tuple(min(max(bound, first), last) - first for bound in split.bounds))
    origin = box_of(x._layout, x._mesh._rank)[0][0]
    local = x._local[max(0, first - origin) : max(0, last - origin)]
    return wrap(local, with_splits(x._layout, (split, *others)), x._mesh)


def shifted(box: Box, rows: int) -> Box:
    return ((box[0][0] + rows, box[0][1] + rows), *box[1:])


def announce(access: Access, changed: Callable[[], Iterable[Path]]) -> None:
    """Show all ranks what an append has done to these files. NFS does not tell a node's other mounts. Collective."""

    def cache() -> tuple[str, int] | None:
        with suppress(OSError):  # the append has happened, so it must not fail now
            return cache_of(real_path(access.path).parent)
        return None

    def forget() -> None:
        for path in changed():
            forget_file(path)

    caches = set(filter(None, access.from_each(cache)))
    if len(caches) > len({node for node, _ in caches}):
        access.agreed(forget)
