"""FFTs: transform the axes that are whole, make another whole by a transpose, and go on."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mpishard._array.distarray import DistArray, wrap
from mpishard._array.methods import Axes, Operand, Out
from mpishard._array.registry import NoDistributedForm, implements
from mpishard._device.arrays import may_overlap
from mpishard._device.block_transforms import Transform, result_dtype, transform
from mpishard._layout.derived import with_axis, with_whole_axes
from mpishard._layout.layout import Layout, Split
from mpishard._primitives.alignment import aligned
from mpishard._primitives.arguments import as_distarray, axes_of, mesh_of
from mpishard._primitives.blocks import empty
from mpishard._primitives.results import to_result


class _Family(NamedTuple):
    """The 1-D transforms that make up an N-D one."""

    last_axis: str
    other_axes: str


class _Pass(NamedTuple):
    """Transforms along axes that are whole in `source`."""

    source: Layout
    steps: list[Transform]
    result: Layout


def _passes(layout: Layout, stages: Sequence[list[Transform]]) -> list[_Pass]:
    """Within a stage the transforms commute."""
    pending, passes = [stage for stage in stages if stage], []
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
        if pending:
            axis = pending[0][0].axis
            # The freed mesh axes go to an axis that is done, where there is one.
            later = {step.axis for stage in pending for step in stage}
            turned = with_whole_axes(layout, (axis,), tuple(later)) or with_whole_axes(layout, (axis,))
            if turned is None:
                raise NoDistributedForm("along the only long axis of a split array")
            layout = turned
    return passes


def _run(x: DistArray, stages: Sequence[list[Transform]], norm: str | None) -> DistArray:
    result_dtype(x.dtype, [step for stage in stages for step in stage], norm)  # errors come before any message
    passes, given = _passes(x._layout, stages), x._local
    # A lone rank's block is the whole array in any layout, so a GPU can take all the axes at once.
    for group in [passes] if x._mesh.size == 1 else [[each] for each in passes]:
        x, steps, layout = aligned(x, group[0].source), [each.steps for each in group], group[-1].result
        if x._local.size:
            x = wrap(transform(x._local, steps, norm, not may_overlap(x._local, given)), layout, x._mesh)
        else:
            x = empty(layout, result_dtype(x.dtype, [step for each in steps for step in each], norm), x._mesh)
            x._local.fill(0)
    return x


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
    if len({normalize_axis_index(axis, x.ndim) for axis in axes}) < len(axes) or not axes:
        raise NoDistributedForm("over no axes, or one axis twice")
    points = (
        [None] * len(axes) if s is None else [x.shape[axis] if n == -1 else n for n, axis in zip(s, axes, strict=True)]
    )
    last = [_step(family.last_axis, x, axes[-1], points[-1])]
    others = [_step(family.other_axes, x, axis, n) for axis, n in zip(axes[-2::-1], points[-2::-1], strict=True)]
    stages = {"rfft": [last, others], "irfft": [others, last]}.get(family.last_axis, [last + others])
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
