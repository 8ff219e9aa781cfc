"""FFTs: transform the axes that are whole, make another whole by a transpose, and go on."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mpishard._array.distarray import DistArray, wrap
from mpishard._array.registry import NoDistributedForm, implements
from mpishard._device.fourier import Transform, transform
from mpishard._layout.layout import Split
from mpishard._layout.views import with_axis, with_whole_axes
from mpishard._ops.operands import aligned, axes_of, empty, finished, lift, mesh_of


class _Family(NamedTuple):
    """The 1-D transforms that make up an N-D one."""

    last_axis: str
    other_axes: str


def _run(x: DistArray, stages: Sequence[list[Transform]], norm: str | None) -> DistArray:
    """Within a stage the transforms commute."""
    pending, is_scratch = [stage for stage in stages if stage], False
    while pending:
        ready = []
        while pending:
            ready += [step for step in pending[0] if not x._layout._splits[step.axis].mesh_axes]
            pending[0] = [step for step in pending[0] if x._layout._splits[step.axis].mesh_axes]
            if pending[0]:
                break
            del pending[0]
        if ready:
            x, is_scratch = _locally(x, ready, norm, is_scratch), True
        if pending:
            axis = pending[0][0].axis
            # The freed mesh axes go to an axis that is done, where there is one.
            later = {step.axis for stage in pending for step in stage}
            layout = with_whole_axes(x._layout, (axis,), tuple(later)) or with_whole_axes(x._layout, (axis,))
            if layout is None:
                raise NoDistributedForm("along the only long axis of a split array")
            x, is_scratch = aligned(x, layout), True
    return x


def _locally(x: DistArray, steps: Sequence[Transform], norm: str | None, is_scratch: bool) -> DistArray:
    layout, dtype = x._layout, x.dtype
    for step in steps:
        layout = with_axis(layout, step.axis, Split.whole(step.result_length))
        # NumPy gives the dtype, and raises its own errors.
        dtype = getattr(np.fft, step.name)(np.zeros(2, dtype), min(step.points, 2), norm=norm).dtype
    if not x._local.size:
        result = empty(layout, dtype, x._mesh)
        result._local.fill(0)
        return result
    return wrap(transform(x._local, steps, norm, dtype, is_scratch), layout, x._mesh)


def _step(name: str, x: DistArray, axis: int, points: int | None) -> Transform:
    axis = normalize_axis_index(axis, x.ndim)
    if points is None:
        points = 2 * (x.shape[axis] - 1) if name in ("irfft", "hfft") else x.shape[axis]
    return Transform(name, axis, int(points))


def _along_one(
    name: str, a: Any, n: int | None = None, axis: int = -1, norm: str | None = None, out: Any = None
) -> Any:
    x = lift(a, mesh_of(a, out))
    return finished(_run(x, [[_step(name, x, axis, n)]], norm), out, "same_kind")


def _along_many(
    family: _Family, default_axes: Any, a: Any, s: Any = None, axes: Any = ..., norm: str | None = None, out: Any = None
) -> Any:
    x = lift(a, mesh_of(a, out))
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
    return finished(_run(x, stages, norm), out, "same_kind")


for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    implements(getattr(np.fft, _name))(partial(_along_one, _name))
for _family in (_Family("fft", "fft"), _Family("ifft", "ifft"), _Family("rfft", "fft"), _Family("irfft", "ifft")):
    implements(getattr(np.fft, f"{_family.last_axis}n"))(partial(_along_many, _family, None))
    implements(getattr(np.fft, f"{_family.last_axis}2"))(partial(_along_many, _family, (-2, -1)))


def _shift(direction: int, x: DistArray, axes: Any = None) -> Any:
    listed = axes_of(axes, x.ndim)
    return np.roll(x, [direction * (x.shape[axis] // 2) for axis in listed], listed)


implements(np.fft.fftshift)(partial(_shift, 1))
implements(np.fft.ifftshift)(partial(_shift, -1))
