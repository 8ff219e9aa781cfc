"""FFTs: transform the axes that are whole, make another whole by a transpose, and go on."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mpishard._array.distarray import DistArray, wrap
from mpishard._array.methods import Axes, Operand, Out
from mpishard._array.registry import implements
from mpishard._device.arrays import may_overlap
from mpishard._device.block_transforms import Parts, result_dtype, transform, transform_parts
from mpishard._device.interface import Array
from mpishard._device.line_transforms import Transform
from mpishard._engine.moves import fetch_parts, move_from_parts
from mpishard._layout.caches import cached
from mpishard._layout.derived import split_on_one_axis, spread_from_owners, with_axis, with_whole_axes
from mpishard._layout.layout import Layout, Split, largest_block, local_shape, replicated
from mpishard._ops.fft.folding import block_count
from mpishard._ops.fft.long_axis import along_split_axis
from mpishard._primitives.alignment import aligned
from mpishard._primitives.arguments import as_distarray, axes_of, mesh_of
from mpishard._primitives.blocks import empty
from mpishard._primitives.results import to_result
from mpishard._settings import settings

_SMALL_BYTES = 2 << 20  # below which sharing out the work costs more than it saves
_SMALLEST_BY_PLANES = 512 << 10  # bytes of a block; a smaller one is in cache anyway


class _Family(NamedTuple):
    """The 1-D transforms that make up an N-D one."""

    last_axis: str
    other_axes: str


class _Pass(NamedTuple):
    """Transforms along axes that are whole in `source`, or one along an axis that stays split."""

    source: Layout
    steps: list[Transform]
    result: Layout


def _spread(layout: Layout, steps: Sequence[Transform]) -> Layout:
    """`layout`, or an even one if it leaves half of the ranks idle. It splits the axis that is needed last."""
    unowned, needed = spread_from_owners(layout), [step.axis for step in steps]
    axes = [axis for axis in range(len(layout._shape)) if axis not in needed] + needed[::-1]
    options = [*(split_on_one_axis(unowned, layout._shape, axis) for axis in axes), unowned]
    least = min(map(largest_block, options))
    if not layout._owned and largest_block(layout) <= 1.9 * least:
        return layout
    return next(option for option in options if largest_block(option) <= 1.25 * least)


def _split_with_length(layout: Layout, axis: int, length: int) -> Layout:
    return split_on_one_axis(layout, (*layout._shape[:axis], length, *layout._shape[axis + 1 :]), axis)


def _turned(layout: Layout, step: Transform, later: tuple[int, ...], few: float) -> Layout | None:
    """A layout in which the step's axis is whole; None if the other axes are too short to share the work."""
    length = max(layout._shape[step.axis], step.points)
    allowed = 2 * largest_block(_split_with_length(layout, step.axis, length))
    # The freed mesh axes go to an axis that is done, where there is one.
    for spared in (later, ()):
        if (turned := with_whole_axes(layout, (step.axis,), spared)) is not None:
            largest = largest_block(with_axis(turned, step.axis, Split.whole(length)))
            if largest <= max(allowed, few):
                return turned
    return None


def _passes(layout: Layout, stages: Sequence[Sequence[Transform]], few: float) -> list[_Pass]:
    """Within a stage the transforms commute. A block of `few` elements may be of any shape."""
    pending, passes = [list(stage) for stage in stages if stage], []
    while pending:
        source, ready = layout, []
        while pending:
            ready += [step for step in pending[0] if not layout._splits[step.axis].mesh_axes]
            pending[0] = [step for step in pending[0] if layout._splits[step.axis].mesh_axes]
            if pending[0]:
                break
            del pending[0]
        for step in ready:
            layout = with_axis(layout, step.axis, Split.whole(step.result_length))
        if ready:
            passes.append(_Pass(source, ready, layout))
        if not pending:
            break
        step, later = pending[0][0], {step.axis for stage in pending for step in stage}
        if (turned := _turned(layout, step, tuple(later), few)) is None:
            turned = _split_with_length(layout, step.axis, step.result_length)
            passes.append(_Pass(layout, [pending[0].pop(0)], turned))
        layout = turned
    return passes


@cached(maxsize=128)
def _plan(
    layout: Layout, stages: tuple[tuple[Transform, ...], ...], itemsize: int, result_itemsize: int, gather_limit: float
) -> tuple[list[_Pass], Layout | None]:
    """The passes, and the result's layout if it is then to be gathered."""
    steps = [step for stage in stages for step in stage]
    lengths = {step.axis: step.result_length for step in steps}
    shape = tuple(lengths.get(axis, length) for axis, length in enumerate(layout._shape))
    size, small = math.prod(layout._shape), min(_SMALL_BYTES, gather_limit)
    nbytes = max(size * itemsize, math.prod(shape) * result_itemsize)
    # A vector's transform is replicated within the limit, so that plots and other libraries can take it.
    is_wanted_whole = nbytes <= gather_limit and any(with_whole_axes(layout, (step.axis,)) is None for step in steps)
    if nbytes <= small:
        layout = replicated(layout._shape, layout._mesh_shape) if is_wanted_whole else layout
    elif size:
        layout = _spread(layout, steps)
    passes = _passes(layout, stages, small / result_itemsize)
    return passes, replicated(shape, layout._mesh_shape) if is_wanted_whole else None


def _on_whole_axes(x: DistArray, passes: Sequence[_Pass], norm: str | None, given: Array) -> DistArray:
    steps, layout = [each.steps for each in passes], passes[-1].result
    if x._local.size:
        return wrap(transform(x._local, steps, norm, not may_overlap(x._local, given)), layout, x._mesh)
    x = empty(layout, result_dtype(x.dtype, [step for each in steps for step in each], norm), x._mesh)
    x._local.fill(0)
    return x


def _suits_planes(x: DistArray, this: _Pass, next_layout: Layout) -> bool:
    """Whether the pass has a large transpose beside it, and can go through its first axis in slabs."""
    has_transpose = x._layout is not this.source or next_layout is not this.result
    is_held_once = not any(each._copying or each._owned for each in (x._layout, this.source, next_layout))
    is_large = largest_block(this.source) * x.itemsize >= _SMALLEST_BY_PLANES
    by_slabs = x._mesh._is_addressable and all(step.axis for step in this.steps)
    return has_transpose and is_held_once and is_large and by_slabs and x._mesh.size > 1


def _by_planes(x: DistArray, this: _Pass, norm: str | None, next_layout: Layout) -> DistArray:
    """The pass, with the transposes before and after it."""
    mesh = x._mesh
    sources = fetch_parts(mesh, x._local, x._layout, this.source)
    result = empty(next_layout, result_dtype(x.dtype, this.steps, norm), mesh)

    def fill(targets: Parts) -> None:
        if sources:
            transform_parts(sources, local_shape(this.source, mesh._rank), this.steps, norm, targets)
        sources.clear()  # before the next transpose takes its memory

    move_from_parts(mesh, fill, this.result, result._local, next_layout)
    return result


def _run(x: DistArray, stages: Sequence[list[Transform]], norm: str | None) -> DistArray:
    dtype = result_dtype(x.dtype, [step for stage in stages for step in stage], norm)  # errors come before any message
    mesh, given = x._mesh, x._local
    passes, whole = _plan(x._layout, tuple(map(tuple, stages)), x.itemsize, dtype.itemsize, settings().gather_limit)
    # A lone rank's block is the whole array in any layout, so a GPU can take all the axes at once.
    groups = [passes] if mesh.size == 1 else [[each] for each in passes]
    for group, following in itertools.zip_longest(groups, groups[1:]):
        source, (step, *_), result = group[0]
        if source._splits[step.axis].mesh_axes and x.size and block_count(source) > 1:
            x = along_split_axis(aligned(x, source), step, norm)
        elif _suits_planes(x, group[0], next_layout := following[0].source if following else result):
            x = _by_planes(x, group[0], norm, next_layout)
        else:
            x = _on_whole_axes(aligned(x, source), group, norm, given)
    return x if whole is None else aligned(x, whole)


def _step(name: str, x: DistArray, axis: int, points: int | None) -> Transform:
    axis = normalize_axis_index(axis, x.ndim)
    if points is None:
        points = 2 * (x.shape[axis] - 1) if name in ("irfft", "hfft") else x.shape[axis]
    return Transform(name, axis, int(points))


def _along_one(
    name: str, a: Operand, n: int | None = None, axis: int = -1, norm: str | None = None, out: Out = None
) -> Any:
    x = as_distarray(a, mesh_of(a, out))
    return to_result(_run(x, [[_step(name, x, axis, n)]], norm), out, "same_kind")


def _along_many(
    family: _Family,
    default_axes: Any,
    a: Operand,
    s: Any = None,
    axes: Any = ...,
    norm: str | None = None,
    out: Out = None,
) -> Any:
    x = as_distarray(a, mesh_of(a, out))
    axes = default_axes if axes is ... else axes
    axes = list(range(-(x.ndim if s is None else len(s)), 0) if axes is None else axes)
    if s is not None and len(s) != len(axes):
        raise ValueError("Shape and axes have different lengths.")
    if not axes and family.last_axis == family.other_axes:
        return x  # as NumPy does, whatever `out` is
    points = (
        [None] * len(axes) if s is None else [x.shape[axis] if n == -1 else n for n, axis in zip(s, axes, strict=True)]
    )
    last = [_step(family.last_axis, x, axes[-1], points[-1])]
    others = [_step(family.other_axes, x, axis, n) for axis, n in zip(axes[-2::-1], points[-2::-1], strict=True)]
    stages = {"rfft": [last, others], "irfft": [others, last]}.get(family.last_axis, [last + others])
    if len({step.axis for step in last + others}) < len(axes):
        # Transforms along one axis do not commute, so they take NumPy's order.
        *earlier, final = others[::-1] + last if family.last_axis == "irfft" else last + others
        for step in earlier:
            x = _run(x, [[step]], norm)
        stages = [[final]]
    return to_result(_run(x, stages, norm), out, "same_kind")


for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    implements(getattr(np.fft, _name))(partial(_along_one, _name))
for _family in (_Family("fft", "fft"), _Family("ifft", "ifft"), _Family("rfft", "fft"), _Family("irfft", "ifft")):
    implements(getattr(np.fft, f"{_family.last_axis}n"))(partial(_along_many, _family, None))
    implements(getattr(np.fft, f"{_family.last_axis}2"))(partial(_along_many, _family, (-2, -1)))


def _shift(direction: int, x: DistArray, axes: Axes = None) -> Any:
    listed = axes_of(axes, x.ndim)
    return np.roll(x, [direction * (x.shape[axis] // 2) for axis in listed], listed)


implements(np.fft.fftshift)(partial(_shift, 1))
implements(np.fft.ifftshift)(partial(_shift, -1))
