"""The driver of every sum of products: it lays the operands out, multiplies blocks and reduces."""

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np

from mpishard._array.distarray import DistArray, wrap
from mpishard._device import bridge
from mpishard._device.arrays import packed
from mpishard._device.interface import Array
from mpishard._engine.combining import all_reduce
from mpishard._layout.derived import with_axis
from mpishard._layout.groups import ReductionGroup
from mpishard._layout.layout import largest_block, local_shape
from mpishard._layout.product_plans import Contraction, Labels, plan_contraction
from mpishard._primitives.alignment import aligned
from mpishard._primitives.views import along

PANEL_BYTES = 1 << 20  # an operand that needs less than this is fetched in one piece


def contract(
    product: Callable[..., Array], operands: Sequence[DistArray], labels: Sequence[Labels], result: Labels
) -> DistArray:
    """`product` of aligned blocks, which sums over the labels that `result` lacks."""
    mesh = operands[0]._mesh
    plan = plan_contraction(tuple([x._layout for x in operands]), tuple(labels), result)
    total = None
    for panel in _panels(operands, labels, result, plan):
        blocks = [x._local for x in panel]
        if all(block.size for block in blocks):
            part = product(*blocks)
        else:
            dtype = product(*(mesh._device.xp.ones((1,) * block.ndim, block.dtype) for block in blocks)).dtype
            part = mesh._device.xp.zeros(local_shape(plan.result, mesh._rank), dtype)
        if total is None:
            total = np.asarray(part) if isinstance(part, np.generic) else part
        else:
            total += part
    total = packed(total) if plan.summed else bridge.in_numpys_order(total)
    all_reduce(mesh, ReductionGroup(plan.summed), total, np.add, plan.operands)
    return wrap(total, plan.result, mesh)


def _panels(
    operands: Sequence[DistArray], labels: Sequence[Labels], result: Labels, plan: Contraction
) -> Iterator[list[DistArray]]:
    """The aligned operands: whole, or, where one would be gathered along a summed axis, a few blocks at a time."""
    label, cuts = _panel_cuts(operands, labels, result, plan)
    if len(cuts) <= 2:
        yield [aligned(x, layout) for x, layout in zip(operands, plan.operands, strict=True)]
        return
    unchanging = [
        None if label in names else aligned(x, to) for x, names, to in zip(operands, labels, plan.operands, strict=True)
    ]
    for start, stop in itertools.pairwise(cuts):
        panel = []
        for x, names, layout, whole in zip(operands, labels, plan.operands, unchanging, strict=True):
            if whole is None:
                axis = names.index(label)
                narrow = with_axis(layout, axis, layout._splits[axis].whole(stop - start))
                whole = aligned(x[along(axis, slice(start, stop))], narrow)
            panel.append(whole)
        yield panel


def _panel_cuts(
    operands: Sequence[DistArray], labels: Sequence[Labels], result: Labels, plan: Contraction
) -> tuple[Hashable, list[int]]:
    for x, names, layout in zip(operands, labels, plan.operands, strict=True):
        if x._layout is not layout:
            for name, old, new in zip(names, x._layout._splits, layout._splits, strict=True):
                if old.mesh_axes and not new.mesh_axes and name not in result:
                    count = max(1, largest_block(layout) * x.itemsize // PANEL_BYTES)
                    return name, sorted({*old.bounds[:: max(1, (len(old.bounds) - 1) // count)], old.length})
    return None, []


def unstretched(x: DistArray, labels: Labels) -> DistArray:
    """`x` with a copy, on every rank, of its axes of length 1 that broadcasting stretches."""
    layout = x._layout
    for axis, label in enumerate(labels):
        if isinstance(label, tuple):
            layout = with_axis(layout, axis, layout._splits[axis].whole(1))
    return aligned(x, layout)
