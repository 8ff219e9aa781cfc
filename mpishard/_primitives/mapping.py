"""The driver of every elementwise operation: only what differs between the operands' layouts travels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from mpishard._array import detached
from mpishard._array.distarray import DistArray, wrap
from mpishard._array.fusing import is_large
from mpishard._array.methods import Operand
from mpishard._comm.mesh import DeviceMesh
from mpishard._device import bridge
from mpishard._device.arrays import apart_from, is_array, may_overlap
from mpishard._device.host import reading_rows_in_place
from mpishard._device.interface import Array, DType
from mpishard._device.ufunc_loops import is_strided, is_worth_recycling, loops_of
from mpishard._engine.moves import fetch_slivers
from mpishard._layout.broadcasting import align
from mpishard._layout.layout import local_shape, replicated
from mpishard._primitives.alignment import block_in
from mpishard._primitives.arguments import as_distarray, as_replicated, mesh_of, plain, resolve_partial, untyped_np
from mpishard._primitives.deferring import deferred
from mpishard._primitives.grown_results import align_operands
from mpishard._primitives.results import to_result
from mpishard._primitives.writing import prepare_write
from mpishard._settings import settings

_SCALARS = (int, float, complex, np.generic, str, bytes, type(None))
_LARGE_BYTES = 1 << 20


class _Operands:
    """The operands of one call, aligned: `parts` pairs each cell of the local result with the arguments for it."""

    __slots__ = ("_values", "layout", "mesh", "parts")

    def __init__(self, values: Sequence[Any], mesh: DeviceMesh, outs: Sequence[DistArray] = ()) -> None:
        arguments = list(values)
        slots, layouts = [], []
        for slot, value in enumerate(values):
            if isinstance(value, (list, tuple)):
                value = as_distarray(value, mesh)
            if isinstance(value, DistArray):
                value = resolve_partial(value)
                arguments[slot], layout = value._local, value._layout
            elif isinstance(value, _SCALARS):
                # Python's numbers stay as they are, since they promote differently from arrays.
                if settings().debug:
                    plain(value, mesh)
                continue
            else:
                arguments[slot] = plain(value, mesh)
                layout = replicated(arguments[slot].shape, mesh._shape)
            slots.append(slot)
            layouts.append(layout)
        self.mesh, self._values = mesh, values
        destination = outs[0]._layout if outs else None
        self.layout, needed, slivers, cells = align_operands(tuple(layouts), values, destination, mesh._rank)
        pieces = []
        for slot, layout, wanted, plan in zip(slots, layouts, needed, slivers, strict=True):
            local = arguments[slot]
            if plan is None:
                arguments[slot] = block_in(local, layout, wanted, mesh)
                pieces.append([arguments[slot]])
            else:
                pieces.append([local, *fetch_slivers(mesh, local, layout, self.layout)])
                if not cells:
                    arguments[slot] = mesh._device.empty(local_shape(wanted, mesh._rank), local.dtype)
        self.parts: list[tuple[Any, list[Any]]] = [] if cells else [(None, arguments)]
        if outs and len(cells) > 1:
            # NumPy guards against overlap within one call, but not from one cell to the next.
            for own in pieces:
                if any(own[0] is not out._local and may_overlap(own[0], out._local) for out in outs):
                    own[0] = own[0].copy()
        for cell in cells:
            arguments = arguments.copy()
            for slot, own, (number, where) in zip(slots, pieces, cell.sources, strict=True):
                arguments[slot] = own[number][where] if where else own[number]
            self.parts.append((cell.slices if len(cells) > 1 else None, arguments))

    def new_block(self, dtype: DType) -> Array:
        return self.mesh._device.empty(local_shape(self.layout, self.mesh._rank), dtype)

    def result(self, block: Array) -> DistArray:
        if not is_array(block):
            block = np.asarray(block)
        if block.dtype.hasobject:
            self.mesh._device.check_dtype(block.dtype)
        detached.pass_order_on(block, self._values)
        return wrap(block, self.layout, self.mesh)


def elementwise(func: Callable[..., Array], *values: object) -> DistArray:
    """`func`, which works element by element and returns one fresh array, on broadcast operands."""
    operands = _Operands(values, mesh_of(*values))
    block = None
    for where, arguments in operands.parts:
        part = func(*arguments)
        if where is None:
            return operands.result(part)
        if block is None:
            block = operands.new_block(part.dtype)
        block[where] = part
    return operands.result(block)


def update(target: DistArray, func: Callable[..., object], *values: object) -> None:
    """`func(block, *operands)`, which writes element by element into the block of `target`."""
    prepare_write(target)
    for where, arguments in _Operands(values, mesh_of(target, *values), [target]).parts:
        block = target._local if where is None else target._local[where]
        func(block, *(apart_from(block, argument) for argument in arguments))
    detached.note_written(target._local)


def call_ufunc(
    ufunc: np.ufunc, inputs: Sequence[Any], out: Sequence[Any] = (), where: Operand = True, **options: Any
) -> Any:
    if options:
        options = {name: value for name, value in options.items() if name not in ("order", "subok")}
    can_wait = settings().fuse and where is True and options.keys() <= {"dtype"}
    if can_wait and (pending := deferred(ufunc, inputs, out, **options)) is not None:
        return pending
    mesh = mesh_of(*inputs, *out, where)
    if out and not _are_aligned(out):
        return _into_other_outs(ufunc, inputs, out, where, options, mesh)
    for target in out:
        prepare_write(target)
    operands = _Operands(inputs if where is True else (*inputs, where), mesh, out)
    ufunc = loops_of(ufunc)[mesh._device.xp.ndarray]
    parts, first = operands.parts, operands.parts[0][1]
    if out:
        blocks = [target._local for target in out]
    elif len(parts) == 1 and where is True and not is_worth_recycling(first):
        results = ufunc(*first, **options)
        if ufunc.nout == 1:
            return to_result(operands.result(results))
        return tuple([to_result(operands.result(block)) for block in results])
    else:
        blocks = [operands.new_block(dtype) for dtype in _result_dtypes(ufunc, first[: ufunc.nin], options)]
    if blocks[0].nbytes >= _LARGE_BYTES and blocks[0].ndim > 1 and any(map(is_strided, (*first, *blocks))):
        with reading_rows_in_place(blocks[0].shape[-1]):
            _fill(ufunc, parts, blocks, where is True, options)
    else:
        _fill(ufunc, parts, blocks, where is True, options)
    if out and detached.WATCHED:
        for block in blocks:
            detached.note_written(block)
    results = out or [to_result(operands.result(block)) for block in blocks]
    return results[0] if ufunc.nout == 1 else tuple(results)


def call_on_pair(ufunc: np.ufunc, first: DistArray, second: DistArray) -> Any:
    """`call_ufunc` for two arrays. Shifted slices of small ones, as in a time step, take a third of the time here."""
    may_wait = settings().fuse and (
        first._layout._shape != second._layout._shape or is_large(first._layout, first._mesh)
    )
    if may_wait and (pending := deferred(ufunc, (first, second))) is not None:
        return pending
    mesh, ours, theirs = first._mesh, first._local, second._local
    if second._mesh is not mesh or first._layout._partial or second._layout._partial or ours.nbytes >= _LARGE_BYTES:
        return call_ufunc(ufunc, (first, second))
    layout, needed, (first_moves, second_moves), cells = align((first._layout, second._layout), None, mesh._rank)
    # As in `x - x.max(axis=1, keepdims=True)`, the blocks may broadcast as they are.
    is_aligned = layout is first._layout and needed[1] is second._layout and layout._is_plain
    if is_aligned and not is_worth_recycling([ours]):
        block = loops_of(ufunc)[type(ours)](ours, theirs)
        detached.pass_order_on(block, (first, second))
        return wrap(block, layout, mesh)
    dtypes = _resolved(ufunc, (ours.dtype, theirs.dtype))
    if not (
        cells and dtypes and (first_moves or first._layout is layout) and (second_moves or second._layout is layout)
    ):
        return call_ufunc(ufunc, (first, second))
    left = [ours, *fetch_slivers(mesh, ours, first._layout, layout)] if first_moves else [ours]
    right = [theirs, *fetch_slivers(mesh, theirs, second._layout, layout)] if second_moves else [theirs]
    block, call = mesh._device.empty(local_shape(layout, mesh._rank), dtypes[0]), loops_of(ufunc)[type(ours)]
    for place, ((one, within_one), (other, within_other)) in cells:
        call(left[one][within_one], right[other][within_other], out=block[place])
    if block.ndim > 1:
        detached.pass_order_on(block, (first, second))
    return wrap(block, layout, mesh)


def _fill(
    ufunc: np.ufunc,
    parts: Sequence[tuple[Any, list[Any]]],
    blocks: list[Array],
    is_unmasked: bool,
    options: dict[str, Any],
) -> None:
    for cell, arguments in parts:
        targets = tuple(blocks if cell is None else [block[cell] for block in blocks])
        if is_unmasked and ufunc is np.negative and is_strided(targets[0]):
            # NumPy 2.4 misreads some strided inputs when the output is strided too, and a shard's strides are ours.
            ufunc(arguments[0].copy() if is_array(arguments[0]) else arguments[0], out=targets, **options)
        elif is_unmasked:
            ufunc(*arguments, out=targets, **options)
        else:
            bridge.masked_call(ufunc, arguments[:-1], targets, arguments[-1], options)


def _are_aligned(outs: Sequence[Any]) -> bool:
    return all(isinstance(out, DistArray) and out._layout is outs[0]._layout for out in outs)


def _into_other_outs(
    ufunc: np.ufunc,
    inputs: Sequence[Any],
    outs: Sequence[Any],
    where: Operand,
    options: dict[str, Any],
    mesh: DeviceMesh,
) -> Any:
    """For outs that are plain, missing or laid out differently: compute apart, then fill each."""
    if not any(isinstance(value, DistArray) for value in inputs):
        inputs = (as_replicated(plain(inputs[0], mesh), mesh), *inputs[1:])
    results = call_ufunc(ufunc, inputs, (), where, **options)
    delivered = []
    for out, result in zip(outs, results if ufunc.nout > 1 else [results], strict=True):
        if out is not None:
            target = out if isinstance(out, DistArray) else as_replicated(out, mesh)
            untyped_np.copyto(target, result, options.get("casting", "same_kind"), where)
            if target is not out and target._local is not out:
                target.unshard(out=out)
        delivered.append(result if out is None else out)
    return delivered[0] if ufunc.nout == 1 else tuple(delivered)


def _result_dtypes(ufunc: np.ufunc, arguments: Sequence[Any], options: dict[str, Any]) -> Sequence[DType]:
    kinds: tuple[Any, ...] = tuple([getattr(value, "dtype", type(value)) for value in arguments])
    if not options and (resolved := _resolved(ufunc, kinds)):
        return resolved
    results = ufunc(*(np.empty(0, value.dtype) if is_array(value) else value for value in arguments), **options)
    return [result.dtype for result in (results if ufunc.nout > 1 else [results])]


@lru_cache(maxsize=512)
def _resolved(ufunc: np.ufunc, kinds: tuple[Any, ...]) -> tuple[DType, ...]:
    try:
        return ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout))[ufunc.nin :]
    except TypeError:
        return ()
