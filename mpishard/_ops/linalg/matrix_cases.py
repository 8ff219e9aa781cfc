"""What all of dense algebra does first: choosing between one rank, each rank's own matrices, and the whole grid."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mpishard._array.distarray import DistArray, wrap
from mpishard._array.methods import Operand
from mpishard._array.registry import NoDistributedForm
from mpishard._device.arrays import packed, to_host
from mpishard._device.interface import Array
from mpishard._engine.agreement import agreed
from mpishard._layout.boxes import Shape
from mpishard._layout.derived import resized
from mpishard._layout.layout import Layout, Split, is_replicated, make_layout, replicated
from mpishard._layout.requests import layout_for
from mpishard._primitives.alignment import aligned, copied_to_all
from mpishard._primitives.arguments import untyped_np
from mpishard._primitives.results import to_result
from mpishard._settings import settings

SMALLEST_SHARED_BYTES = 1 << 20  # a replicated matrix below it is quicker on one rank, whatever the limit


def is_small(*operands: DistArray) -> bool:
    """Whether they can be gathered, and are not worth sharing out."""
    are_here = all(is_replicated(x._layout) for x in operands)
    return sum(x.nbytes for x in operands) <= (_most_for_one_rank() if are_here else settings().gather_limit)


def _most_for_one_rank() -> float:
    return max(settings().gather_limit, SMALLEST_SHARED_BYTES)


def leave_small_to_numpy(*values: Operand | None) -> None:
    """One rank then runs NumPy's own function, so that the answer has NumPy's signs and bits."""
    given = [x for x in values if isinstance(x, DistArray)]
    plain = [np.shape(x) for x in values if x is not None and not isinstance(x, DistArray)]
    is_single = all(x.ndim <= 2 or is_replicated(x._layout) for x in given)
    if is_single and is_small(*given) and 8 * sum(map(math.prod, plain)) <= _most_for_one_rank():
        raise NoDistributedForm


def model_of(x: DistArray) -> Array:
    """A stand-in with which NumPy's function checks its options and the dtype, and shows its results' dtypes."""
    return np.ones((1,) * min(x.ndim, 2), x.dtype)


def check_square(x: DistArray) -> None:
    if x.shape[-1] != x.shape[-2]:
        raise np.linalg.LinAlgError(f"Last 2 dimensions of the array must be square, but its shape is {x.shape}")


def layout_like(shape: Shape, *operands: DistArray) -> Layout:
    """For a result: the placements of the first operand that is split and has as many axes."""
    mesh_shape, split = operands[0]._mesh._shape, [x for x in operands if not is_replicated(x._layout)]
    for x in split:
        if x.ndim == len(shape) and all(
            n > 1 for n, old in zip(shape, x._layout._splits, strict=True) if old.mesh_axes
        ):
            return resized(x._layout, shape)
    return layout_for(shape, mesh_shape, None) if split else replicated(shape, mesh_shape)


def for_each_matrix(local: Callable[..., Any], shared: Callable[..., Any] | None, *operands: DistArray) -> Any:
    """NumPy's `local` of matrices that ranks hold whole, or `shared` of one at a time; for stacks of one shape."""
    first = operands[0]
    mesh, stack = first._mesh, first.shape[:-2]
    count, is_alone = math.prod(stack), mesh.size == 1 and (mesh._device.is_addressable or stack)
    is_large = count and sum(x.nbytes for x in operands) > count * settings().gather_limit
    if not first.size:
        return _of_nothing(local, operands)
    if shared is None or is_alone or (stack and (count >= mesh.size or not is_large)):
        return _of_own_matrices(local, operands)
    with np.errstate(all="ignore"):
        results = [shared(*(x[index] for x in operands)) for index in np.ndindex(stack)] if stack else shared(*operands)
    if not stack:
        return results
    columns = zip(*results, strict=True) if isinstance(results[0], tuple) else [results]
    return _like(results[0], [_stacked(column, stack, first) for column in columns])


def _stacked(parts: Sequence[Any], stack: Shape, like: DistArray) -> DistArray:
    whole = untyped_np.stack(parts).reshape(*stack, *parts[0].shape)
    return whole if isinstance(whole, DistArray) else _everywhere(whole, like)


def _everywhere(values: Array, like: DistArray) -> DistArray:
    return wrap(like._mesh._device.adopt(values), replicated(values.shape, like._mesh._shape), like._mesh)


def _parts(result: Any) -> Sequence[Any]:
    return result if isinstance(result, tuple) else [result]


def _like(model: Any, parts: Sequence[Any]) -> Any:
    if not isinstance(model, tuple):
        return parts[0]
    return type(model)(*parts) if hasattr(model, "_fields") else tuple(parts)


def _of_nothing(local: Callable[..., Any], operands: Sequence[DistArray]) -> Any:
    result = local(*(np.empty(x.shape, x.dtype) for x in operands))
    return _like(result, [to_result(_everywhere(np.asarray(part), operands[0])) for part in _parts(result)])


def _of_own_matrices(local: Callable[..., Any], operands: Sequence[DistArray]) -> Any:
    """No two ranks take the same matrix, as they could disagree on a sign."""
    first = operands[0]
    mesh, splits = first._mesh, list(first._layout._splits[:-2])
    spare = [axis for axis in range(len(mesh._shape)) if not any(axis in split.mesh_axes for split in splits)]
    if splits and (spare or any(len(split.sizes) > split.length for split in splits)):
        longest = int(np.argmax(first.shape[:-2]))
        every_axis = tuple(range(len(mesh._shape)))
        splits = [Split.even(every_axis * (axis == longest), n, mesh._shape) for axis, n in enumerate(first.shape[:-2])]

    def layout(lengths: Shape) -> Layout:
        return make_layout(mesh._shape, [*splits, *map(Split.whole, lengths[len(splits) :])])

    blocks = [to_host(aligned(x, layout(x.shape))._local) for x in operands]
    result = agreed(mesh, lambda: local(*blocks), first.shape)
    parts = [
        wrap(mesh._device.adopt(packed(np.asarray(part))), layout(np.shape(part)), mesh) for part in _parts(result)
    ]
    if all(is_replicated(x._layout) for x in operands):
        parts = list(map(copied_to_all, parts))
    return _like(result, [to_result(part) for part in parts])
