"""Writing into an array."""

from __future__ import annotations

import numpy as np

from mpishard._array import detached
from mpishard._array.deferred import pending_of
from mpishard._array.distarray import DistArray, common_mesh
from mpishard._comm.mesh import DeviceMesh
from mpishard._device import bridge
from mpishard._device.arrays import apart_from
from mpishard._device.interface import Array
from mpishard._engine.moves import move
from mpishard._fusion import passes
from mpishard._fusion.loans import is_private
from mpishard._fusion.operations import errors_to_warn_of, is_number
from mpishard._fusion.pending import WAITING, Pending
from mpishard._fusion.trees import arranged, converted_to
from mpishard._layout.boxes import Shape
from mpishard._layout.broadcasting import align, narrowed
from mpishard._layout.layout import Layout, Split, replicated, with_splits
from mpishard._primitives.alignment import block_in
from mpishard._primitives.arguments import plain, resolve_partial, stacked
from mpishard._primitives.operand_trees import OperandTrees, runs_backwards, shifting_back


def prepare_write(x: DistArray) -> None:
    """Call this before each write to `x`'s block: it also computes the pending blocks that read it."""
    check_writeable(x)
    if WAITING:
        passes.compute_readers(x._local)


def check_writeable(x: DistArray) -> None:
    if x._layout._partial:
        raise ValueError(
            "cannot write into a Partial array, which stands for a sum; redistribute it first, or use .local"
        )
    if not x._is_writeable:
        raise ValueError("assignment destination is read-only; write into a copy()")
    if detached.WATCHED and not x._is_pending:
        detached.warn_before_writing(x._local)


def assign(target: DistArray, value: object) -> None:
    """`target[...] = value`. The two may overlap."""
    if not (isinstance(value, DistArray) and value._is_pending and _write_pending(target, value)):
        prepare_write(target)
        _write(target, value)
    if detached.WATCHED:
        detached.note_written(target._local)


def _write_pending(target: DistArray, value: DistArray) -> bool:
    """Compute `value` straight into `target`, if that takes the messages that `_write` sends on the other ranks."""
    mesh, layout, local = common_mesh((target, value)), target._layout, target._local
    pending, warns_of = pending_of(value), errors_to_warn_of()
    if pending is None or warns_of is None or value.shape != layout._shape or layout._partial:
        return False
    _, (wanted,), (slivers,), _ = align((value._layout,), layout, mesh._rank)
    is_exact = local.dtype == value.dtype
    # A complex number's conversion to a real one warns.
    converts = is_number(local.dtype) and value.dtype.kind != "c" and mesh._device.is_addressable and slivers is None
    if (slivers is None and value._layout is not layout) or not (is_exact or converts):
        return False
    if not pending.base.node.is_cheap and runs_backwards(target):
        return False
    check_writeable(target)
    operands = OperandTrees(layout, mesh)
    tree = converted_to(operands.aligned(value, wanted, slivers), local.dtype, warns_of)
    copied = None
    if is_exact and type(pending) is Pending and operands.pending and is_private(local):
        # The value may have a name, or not. If it is needed again, it can be read from where it was written.
        arrangement, copies = shifting_back(value._layout, layout, mesh._rank)
        if inputs := [local.view()] * copies + operands.sent:
            copied = pending, arranged(arrangement, inputs)
    passes.write(local, tree, mesh._device, passes.worth_sparing(operands.pending), copied)
    return True


def _write(target: DistArray, value: object) -> None:
    mesh, layout, local = target._mesh, target._layout, target._local
    if isinstance(value, (list, tuple)):
        value = stacked(value)
    if isinstance(value, DistArray):
        common_mesh((target, value))
        value = resolve_partial(value)
        source, source_layout = value._local, value._layout
    else:
        source = plain(value, mesh, local.dtype)
        if not source.ndim:
            bridge.fill(local, value if isinstance(value, np.generic) else source)
            return
        source_layout = replicated(source.shape, mesh._shape)
    if source_layout._shape != layout._shape:
        source, source_layout = _fitted(source, source_layout, layout._shape, mesh)
    # Records go field by field: in a view of some fields, the bytes between them are the others.
    if source_layout._shape == layout._shape and source.dtype == local.dtype and local.dtype.names is None:
        move(mesh, source, source_layout, local, layout)
    else:
        local[...] = apart_from(local, block_in(source, source_layout, narrowed(layout, source_layout._shape), mesh))


def _fitted(source: Array, layout: Layout, shape: Shape, mesh: DeviceMesh) -> tuple[Array, Layout]:
    """Check that the source broadcasts to `shape`, after dropping surplus leading axes of length 1."""
    given = layout._shape
    surplus = max(0, len(given) - len(shape))
    pairs = zip(given[::-1], (*shape[::-1], *[1] * surplus), strict=False)
    if any(length not in (1, wanted) for length, wanted in pairs):
        raise ValueError(f"could not broadcast input array from shape {given} into shape {shape}")
    if not surplus:
        return source, layout
    rest = layout._splits[surplus:]
    whole = with_splits(layout, (*[Split.whole(1)] * surplus, *rest)) if rest else replicated(given, mesh._shape)
    block = block_in(source, layout, whole, mesh)
    return block.reshape(block.shape[surplus:]), with_splits(whole, rest)
