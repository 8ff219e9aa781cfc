"""Every ufunc and ufunc method, and the functions that work element by element."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mpishard._array.distarray import DistArray, read_only, wrap
from mpishard._array.registry import FALLBACK, IMPLEMENTATIONS, NoDistributedForm, dispatch, implements
from mpishard._device.arrays import is_array, may_overlap
from mpishard._device.block_functions import on_blocks
from mpishard._device.interface import Array
from mpishard._device.ufunc_loops import via_host
from mpishard._layout.derived import with_axis
from mpishard._layout.layout import Split
from mpishard._ops import reductions, scans, selection
from mpishard._ops.elementwise import call_ufunc, elementwise, update
from mpishard._ops.operands import (
    as_ordered,
    assign,
    empty,
    everywhere,
    finished,
    lift,
    lift_all,
    mesh_of,
    summed,
    view_of,
)


@implements(np.ufunc)
def apply_ufunc(ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    if method == "__call__" and ufunc.signature is None:
        if ufunc is np.power and isinstance(inputs[1], (int, np.integer)) and inputs[1] < 0:
            # Empty shards and CuPy would not object to a negative power of integers.
            np.power(np.ones(1, getattr(inputs[0], "dtype", float)), inputs[1], dtype=options.get("dtype"))
        return call_ufunc(ufunc, inputs, **options)
    if len(options.get("out", ())) == 1:
        (options["out"],) = options["out"]
    if method == "__call__":
        return dispatch(ufunc, *inputs, **options)
    try:
        return _METHODS[method](ufunc, *inputs, **options)
    except NoDistributedForm as gap:
        return IMPLEMENTATIONS[FALLBACK](getattr(ufunc, method), inputs, options, str(gap))


def _compared(test: Callable[[Any, Any], Any], x: DistArray, other: Any) -> Any:
    return finished(elementwise(partial(via_host, test), x, other))


implements(operator.eq)(partial(_compared, operator.eq))
implements(operator.ne)(partial(_compared, operator.ne))


def _outer(ufunc: np.ufunc, first: Any, second: Any, **options: Any) -> Any:
    first, second = lift_all(first, second)
    return ufunc(first[(..., *[None] * second.ndim)], second, **options)


def _reduceat(*args: Any, **options: Any) -> None:
    raise NoDistributedForm


_METHODS: dict[str, Callable[..., Any]] = {
    "reduce": reductions.reduce_with,
    "accumulate": scans.accumulate_with,
    "outer": _outer,
    "at": selection.apply_at,
    "reduceat": _reduceat,
}


def _register_simple(func: Any, arrays: int = 1) -> None:
    """A function whose first arguments are arrays, and whose others say how."""

    @implements(func)
    def implementation(*args: Any, out: Any = None, **options: Any) -> Any:
        if len(args) < arrays or any(
            isinstance(v, DistArray) or is_array(v) for v in (*args[arrays:], *options.values())
        ):
            raise NoDistributedForm("with its arguments in these places")
        result = elementwise(lambda *blocks: on_blocks(func, *blocks, *args[arrays:], **options), *args[:arrays])
        return finished(result, out)


for _func in (np.angle, np.fix, np.iscomplex, np.isneginf, np.isposinf, np.isreal):
    _register_simple(_func)


def _special(func: Any, x: Any) -> Any:
    result = elementwise(partial(on_blocks, func), x)
    return result if func is np.i0 else finished(result)


implements(np.sinc)(partial(_special, np.sinc))
implements(np.i0)(partial(_special, np.i0))


@implements(np.round, np.around)
def round_(a: Any, decimals: int = 0, out: Any = None) -> Any:
    a = lift(a, mesh_of(a, out))
    np.empty(0, a.dtype).round(decimals)  # for NumPy's own checks

    def rounded(block: Array) -> Array:
        # Some NumPy versions return an integer array itself.
        return block.copy() if block.dtype.kind in "iu" and decimals >= 0 else on_blocks(np.round, block, decimals)

    return finished(elementwise(rounded, a), out)


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Any:
    xp = mesh_of(a, b, rtol, atol)._device.xp
    return finished(elementwise(lambda *blocks: xp.isclose(*blocks, equal_nan=equal_nan), a, b, rtol, atol))


@implements(np.where)
def where(condition: Any, /, *choices: Any) -> Any:
    if not choices:
        return np.nonzero(condition)
    if len(choices) != 2:
        raise ValueError("either both or neither of x and y should be given")
    mesh = mesh_of(condition, *choices)
    condition = lift(condition, mesh) if np.isscalar(condition) else condition
    return elementwise(partial(on_blocks, np.where), condition, *choices)


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("list of cases must be same length as list of conditions, and not empty")
    if any(getattr(condition, "dtype", np.bool_) != np.bool_ for condition in condlist):
        raise TypeError("invalid entry in condlist: should be boolean ndarray")
    # NumPy finds the dtype from all the choices at once, and converts Python's numbers to it.
    choices = [
        c if np.isscalar(c) else lift(c, mesh_of(*condlist, *choicelist, default)) for c in (*choicelist, default)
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
    a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, *, min: Any = None, max: Any = None, **options: Any
) -> Any:
    if options:
        raise NoDistributedForm(f"with {', '.join(options)}")
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    a = lift(a, mesh_of(a, low, high, out))
    return finished(elementwise(partial(on_blocks, np.clip), a, low, high), out, "same_kind")


@implements(np.nan_to_num)
def nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    result = elementwise(lambda block, *values: on_blocks(np.nan_to_num, block, True, *values), x, nan, posinf, neginf)
    return finished(result, None if copy else x)


@implements(np.ndarray.astype)
def astype(
    x: DistArray, dtype: Any, order: str = "K", casting: Any = "unsafe", subok: bool = True, copy: bool = True
) -> DistArray:
    dtype = np.empty(0, x.dtype).astype(dtype, casting=casting).dtype
    x._mesh._device.check_dtype(dtype)
    if dtype == x.dtype and not copy and not x._layout._partial:
        return x
    x = summed(x)
    result = empty(x._layout, dtype, x._mesh)
    result._local[...] = x._local.real if x.dtype.kind == "c" and dtype.kind in "iuf" else x._local
    return as_ordered(result, order)


@implements(getattr(np, "astype", None))
def astype_function(x: DistArray, dtype: Any, /, *, copy: bool = True, device: str | None = None) -> DistArray:
    converted = astype(x, dtype, copy=copy)
    return converted if device in (None, x.device) else converted.to_device(device)


@implements(np.copy, np.ndarray.copy)
def copy(a: DistArray, order: str = "K", subok: bool = False) -> DistArray:
    return as_ordered(summed(a) if a._layout._partial else a.__copy__(), order)


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    mesh = mesh_of(dst, src, where)
    is_weak = type(src) in (int, float, complex)
    src = src if is_weak else lift(src, mesh)
    np.copyto(np.empty(0, dst.dtype), src if is_weak else np.empty(0, src.dtype), casting)
    target = dst if isinstance(dst, DistArray) else everywhere(dst, mesh)
    if where is True:
        assign(target, src)
    else:
        xp = mesh._device.xp
        update(target, lambda block, values, mask: xp.copyto(block, values, casting, mask), src, lift(where, mesh))
    if target is not dst and target._local is not dst:
        target.unshard(out=dst)


@implements(np.ndarray.fill)
def fill(x: DistArray, value: Any) -> None:
    if np.ndim(value) and x.dtype.names is None:
        raise ValueError("fill takes a scalar; use x[...] = values for an array")
    assign(x, value)


@implements(np.real)
def real(val: DistArray) -> DistArray:
    return view_of(val, val._layout, lambda block: block.real, np.empty(0, val.dtype).real.dtype)


@implements(np.imag)
def imag(val: DistArray) -> DistArray:
    if val.dtype.kind != "c":
        return read_only(wrap(val._local.imag, val._layout, val._mesh))
    return view_of(val, val._layout, lambda block: block.imag, np.empty(0, val.dtype).real.dtype)


@implements(np.ndarray.view)
def view(x: DistArray, dtype: Any = None) -> DistArray:
    dtype = x.dtype if dtype is None else np.dtype(dtype)
    if x._layout._partial and dtype != x.dtype:
        raise ValueError("the bytes of a Partial array do not add up; redistribute it first")
    if dtype.itemsize == x.itemsize:
        return view_of(x, x._layout, lambda block: block.view(dtype), dtype)
    if not x.ndim or x._layout._splits[-1].mesh_axes or x.shape[-1] * x.itemsize % dtype.itemsize:
        raise ValueError(
            f"a view as {dtype} resizes the last axis, which must be unsplit and hold whole items; redistribute first"
        )
    layout = with_axis(x._layout, x.ndim - 1, Split.whole(x.shape[-1] * x.itemsize // dtype.itemsize))
    return view_of(x, layout, lambda block: block.view(dtype), dtype)


@implements(np.may_share_memory, np.shares_memory)
def may_share_memory(a: Any, b: Any, /, max_work: Any = None) -> bool:
    first, second = (value._local if isinstance(value, DistArray) else value for value in (a, b))

    def overlap() -> bool:
        if not (is_array(first) and is_array(second) and may_overlap(first, second)):
            return False
        return bool(on_blocks(np.shares_memory, first, second))

    return any(mesh_of(a, b)._comms.from_each(overlap))


def _register_metadata(func: Any) -> None:
    """A function that reads only shapes and dtypes gets a stand-in without memory."""

    def stand_in(value: Any) -> Any:
        return np.broadcast_to(np.zeros((), value.dtype), value.shape) if isinstance(value, DistArray) else value

    @implements(func)
    def implementation(*args: Any, **options: Any) -> Any:
        return func(*map(stand_in, args), **{name: stand_in(value) for name, value in options.items()})


for _reader in (np.shape, np.ndim, np.size, np.result_type, np.can_cast, np.iscomplexobj, np.isrealobj, np.common_type):
    _register_metadata(_reader)
