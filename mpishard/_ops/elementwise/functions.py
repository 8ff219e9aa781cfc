"""The functions that work element by element, but are no ufuncs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from mpishard._array.distarray import DistArray
from mpishard._array.methods import Operand, Out
from mpishard._array.registry import NoDistributedForm, implements
from mpishard._device.arrays import is_array
from mpishard._device.block_functions import on_blocks
from mpishard._device.interface import Array
from mpishard._primitives.arguments import as_distarray, mesh_of
from mpishard._primitives.deferring import deferred
from mpishard._primitives.mapping import elementwise
from mpishard._primitives.results import to_result
from mpishard._settings import settings


def _simple(func: Callable[..., Any], *args: Any, out: Out = None, **options: Any) -> Any:
    """A function whose first argument is an array, and whose others say how."""
    if not args or any(isinstance(v, DistArray) or is_array(v) for v in (*args[1:], *options.values())):
        raise NoDistributedForm("with its arguments in these places")
    return to_result(elementwise(lambda block: on_blocks(func, block, *args[1:], **options), args[0]), out)


for _func in (np.angle, np.fix, np.iscomplex, np.isneginf, np.isposinf, np.isreal):
    implements(_func)(partial(_simple, _func))


def _special(func: Callable[..., Any], x: Operand) -> Any:
    result = elementwise(partial(on_blocks, func), x)
    return result if func is np.i0 else to_result(result)


implements(np.sinc)(partial(_special, np.sinc))
implements(np.i0)(partial(_special, np.i0))


@implements(np.round, np.around)
def round_(a: Operand, decimals: int = 0, out: Out = None) -> Any:
    a = as_distarray(a, mesh_of(a, out))
    np.empty(0, a.dtype).round(decimals)  # for NumPy's own checks

    def rounded(block: Array) -> Array:
        # Some NumPy versions return an integer array itself.
        return block.copy() if block.dtype.kind in "iu" and decimals >= 0 else on_blocks(np.round, block, decimals)

    return to_result(elementwise(rounded, a), out)


@implements(np.isclose)
def isclose(a: Operand, b: Operand, rtol: Operand = 1e-05, atol: Operand = 1e-08, equal_nan: bool = False) -> Any:
    xp = mesh_of(a, b, rtol, atol)._device.xp
    return to_result(elementwise(lambda *blocks: xp.isclose(*blocks, equal_nan=equal_nan), a, b, rtol, atol))


@implements(np.where)
def where(condition: Any, /, *choices: Operand) -> Any:
    if not choices:
        return np.nonzero(condition)
    if len(choices) != 2:
        raise ValueError("either both or neither of x and y should be given")
    if settings().fuse and (pending := deferred(np.where, (condition, *choices))) is not None:
        return pending
    mesh = mesh_of(condition, *choices)
    condition = as_distarray(condition, mesh) if np.isscalar(condition) else condition
    return elementwise(partial(on_blocks, np.where), condition, *choices)


@implements(np.select)
def select(condlist: Sequence[Operand], choicelist: Sequence[Operand], default: Operand = 0) -> Any:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("list of cases must be same length as list of conditions, and not empty")
    if any(getattr(condition, "dtype", np.bool_) != np.bool_ for condition in condlist):
        raise TypeError("invalid entry in condlist: should be boolean ndarray")
    # NumPy finds the dtype from all the choices at once, and converts Python's numbers to it.
    choices = [
        c if np.isscalar(c) else as_distarray(c, mesh_of(*condlist, *choicelist, default))
        for c in (*choicelist, default)
    ]
    *models, fallback = (np.zeros(1, c.dtype) if isinstance(c, DistArray) else c for c in choices)
    converted = np.select(list(np.eye(len(models), len(choices), dtype=bool)), models, fallback)
    *choices, result = (
        c.astype(converted.dtype, copy=False) if isinstance(c, DistArray) else converted[place]
        for place, c in enumerate(choices)
    )
    for condition, choice in zip(condlist[::-1], choices[::-1], strict=True):
        result = np.where(condition, choice, result)
    return result


@implements(np.clip)
def clip(
    a: Operand,
    a_min: Operand | None = None,
    a_max: Operand | None = None,
    out: Out = None,
    *,
    min: Operand | None = None,
    max: Operand | None = None,
    **options: Any,
) -> Any:
    if options:
        raise NoDistributedForm(f"with {', '.join(options)}")
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    a = as_distarray(a, mesh_of(a, low, high, out))
    if settings().fuse and (pending := _deferred_clip(a, low, high, () if out is None else (out,))) is not None:
        return pending
    return to_result(elementwise(partial(on_blocks, np.clip), a, low, high), out, "same_kind")


def _deferred_clip(a: DistArray, low: Operand | None, high: Operand | None, out: Sequence[Out]) -> Any:
    """With one bound, NumPy too calls the ufunc."""
    if low is None:
        return deferred(np.minimum, (a, high), out)
    return deferred(np.maximum, (a, low), out) if high is None else deferred(np.clip, (a, low, high), out)


@implements(np.nan_to_num)
def nan_to_num(
    x: Any, copy: bool = True, nan: Operand = 0.0, posinf: Operand | None = None, neginf: Operand | None = None
) -> Any:
    result = elementwise(lambda block, *values: on_blocks(np.nan_to_num, block, True, *values), x, nan, posinf, neginf)
    return to_result(result, None if copy else x)
