"""Comparisons made shard by shard, with one verdict on all ranks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mpishard._array.distarray import DistArray, common_mesh, moved
from mpishard._array.methods import Operand
from mpishard._array.provenance import public_call
from mpishard._comm.mesh import DeviceMesh
from mpishard._device.arrays import as_array, to_host
from mpishard._device.interface import Array
from mpishard._engine.agreement import agreed, from_each
from mpishard._layout.layout import Layout, box_of, local_slices, make_layout

__tracebackhide__ = True


class _Mismatch(NamedTuple):
    position: tuple[int, ...]
    rank: int
    actual: str
    desired: str
    total: int


@public_call
def assert_array_equal(actual: Operand, desired: Operand, err_msg: str = "", *, strict: bool = False) -> None:
    """Raise AssertionError on every rank unless the arrays are equal, NaN to NaN included. Collective.

    Either may be a DistArray, a plain array or a scalar; if neither is a DistArray, the call is local. Every copy of
    a replicated array is compared. With `strict`, dtypes must match too, and a scalar does not stand for an array.
    """
    _compare("equal", actual, desired, _are_equal, err_msg, strict)


@public_call
def assert_allclose(
    actual: Operand,
    desired: Operand,
    rtol: float = 1e-7,
    atol: float = 0,
    equal_nan: bool = True,
    err_msg: str = "",
    *,
    strict: bool = False,
) -> None:
    """Like `assert_array_equal`, but allow `abs(actual - desired) <= atol + rtol * abs(desired)`. Collective."""

    def are_close(first: Array, second: Array) -> Array:
        return np.isclose(first, second, rtol=rtol, atol=atol, equal_nan=equal_nan)

    _compare(f"close (rtol={rtol:g}, atol={atol:g})", actual, desired, are_close, err_msg, strict)


def _are_equal(first: Array, second: Array) -> Array:
    return (first == second) | ((first != first) & (second != second))


def _compare(
    claim: str, actual: Operand, desired: Operand, agree: Callable[[Array, Array], Array], err_msg: str, strict: bool
) -> None:
    heading = f"arrays are not {claim}{f' ({err_msg})' if err_msg else ''}"
    distributed = [value for value in (actual, desired) if isinstance(value, DistArray)]
    mesh = common_mesh(distributed) if distributed else None

    def checked_operands() -> list[Any]:
        first, second = (v if isinstance(v, DistArray) else to_host(as_array(v)) for v in (actual, desired))
        if first.shape != second.shape and (strict or (first.ndim and second.ndim)):
            raise AssertionError(f"{heading}: the shapes are {first.shape} and {second.shape}")
        if strict and first.dtype != second.dtype:
            raise AssertionError(f"{heading}: the dtypes are {first.dtype} and {second.dtype}")
        return [first, second]

    if mesh is None:
        mismatch = _first_mismatch(checked_operands(), agree, None, 0)
        mismatches = [mismatch] if mismatch else []
    else:
        operands = agreed(mesh, checked_operands)
        operands = [to_host(v.unshard()) if isinstance(v, DistArray) and not v.ndim else v for v in operands]
        leader = next((v._layout for v in operands if isinstance(v, DistArray)), None)
        layout = leader and make_layout(leader._mesh_shape, leader._splits, (), leader._owned)
        shards = [_shard(value, layout, mesh) for value in operands]
        found = from_each(mesh, lambda: _first_mismatch(shards, agree, layout, mesh._rank))
        mismatches = sorted(filter(None, found))
    if mismatches:
        first = mismatches[0]
        where = "" if mesh is None else f" on rank {first.rank}"
        raise AssertionError(
            f"{heading}: first at index {first.position}{where}, actual {first.actual}, desired {first.desired}; "
            f"mismatched elements{where}: {first.total}" + f"; ranks with mismatches: {len(mismatches)}" * bool(where)
        )


def _shard(value: Any, layout: Layout | None, mesh: DeviceMesh) -> Array:
    if layout is None:
        return value
    if isinstance(value, DistArray):
        return to_host((value if value._layout is layout else moved(value, layout))._local)
    return value[local_slices(layout, mesh._rank)] if value.ndim else value


def _first_mismatch(
    shards: list[Array], agree: Callable[[Array, Array], Array], layout: Layout | None, rank: int
) -> _Mismatch | None:
    actual, desired = np.broadcast_arrays(*shards)
    bad = ~np.asarray(agree(actual, desired))
    if not bad.any():
        return None
    index = np.unravel_index(bad.argmax(), bad.shape)
    origin = [0] * bad.ndim if layout is None else [start for start, _ in box_of(layout, rank)]
    position = tuple(int(start + offset) for start, offset in zip(origin, index, strict=True))
    return _Mismatch(position, rank, str(actual[index]), str(desired[index]), int(bad.sum()))
