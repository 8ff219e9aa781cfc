"""What users say of a halo: its widths, and what lies beyond the array's ends."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from mpishard._array.distarray import DistArray
from mpishard._array.methods import Operand
from mpishard._layout.halo_plans import MODES, Border
from mpishard._layout.placements import as_integer
from mpishard._primitives.arguments import as_replicated, pairs_for_axes


def borders_for(widths: Any, modes: str | Sequence[str], shape: tuple[int, ...]) -> tuple[Border, ...]:
    ndim = len(shape)
    if type(widths) is int and widths >= 0 and modes in MODES and ndim and all(shape):
        return (Border(widths, widths, str(modes)),) * ndim
    widths = list(widths) if np.iterable(widths) else [widths] * ndim
    if ndim == 1 and len(widths) == 2:
        widths = [widths]
    modes = [modes] * ndim if isinstance(modes, str) else modes
    if not ndim or len(widths) != ndim or len(modes) != ndim:
        raise ValueError(f"give one halo width and mode, or one for each of the {ndim} axes, not {widths} and {modes}")
    borders = []
    for width, mode, length in zip(widths, modes, shape, strict=True):
        pair = [as_integer(side, "a halo width") for side in (width if np.iterable(width) else (width, width))]
        if len(pair) != 2 or min(pair) < 0:
            raise ValueError(f"a halo width is a non-negative integer or a (before, after) pair, not {width}")
        if mode not in MODES:
            raise ValueError(f"mode must be one of {MODES}, not {mode!r}")
        if not length and any(pair) and mode not in ("valid", "constant"):
            raise ValueError(f"cannot extend an empty axis with mode {mode!r}; use 'constant'")
        borders.append(Border(pair[0], pair[1], mode))
    return tuple(borders)


def constants_for(values: Operand, x: DistArray, borders: Sequence[Border]) -> list[list[Any]]:
    if all(border.mode != "constant" for border in borders):
        return []
    pairs = [pair.astype(x.dtype) for pair in pairs_for_axes(values, x.ndim)]
    # As arrays, since CuPy assigns a scalar -0.0 as 0.0.
    return [[as_replicated(pair[side, ...], x._mesh)._local for side in (0, 1)] for pair in pairs]
