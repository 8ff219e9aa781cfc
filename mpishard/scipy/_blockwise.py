"""The driver of elementwise functions that are written in Python: SciPy's own runs on each block."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from mpishard._array.distarray import wrap
from mpishard._array.registry import NoDistributedForm
from mpishard._device.interface import Array, DType
from mpishard._device.ufunc_loops import via_host
from mpishard._engine.agreement import from_each
from mpishard._primitives.alignment import aligned
from mpishard._primitives.arguments import as_distarrays, holds_distributed, stacked, untyped_np
from mpishard._primitives.blocks import empty

_DECLINED = ("exact", "out", "diff_n")


def broadcasting(function: Callable[..., Any], count: int, /, *args: object, **kwargs: object) -> Any:
    """`on_each_block`, for a function of whose parameters only the first `count` broadcast."""
    signature = inspect.signature(function)
    arguments = signature.bind(*args, **kwargs).arguments
    for name in list(signature.parameters)[count:]:
        value = stacked(arguments.get(name))
        if holds_distributed(value) or np.ndim(value) or (name in _DECLINED and value):
            raise NoDistributedForm(f"with this value of {name}")
    return on_each_block(function, *args, **kwargs)


def on_each_block(function: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
    """All arrays among the arguments broadcast, and one at least is distributed."""
    arguments = {key: stacked(value) for key, value in [*enumerate(args), *kwargs.items()]}
    keys = [key for key, value in arguments.items() if holds_distributed(value) or np.ndim(value)]
    arrays = untyped_np.broadcast_arrays(*as_distarrays(*(arguments[key] for key in keys)))
    like = max(arrays, key=lambda x: len(x._layout._splitting))
    blocks = [aligned(x, like._layout)._local for x in arrays]
    results: list[Array] = []

    def call(*values: Array) -> Array:
        given = arguments | dict(zip(keys, values, strict=True))
        return np.asarray(function(*map(given.get, range(len(args))), **{name: given[name] for name in kwargs}))

    def run() -> DType | None:
        if blocks[0].size or not like.size:
            results.append(via_host(call, *blocks))
        return results[0].dtype if results else None

    # Some raise for certain values, which only one rank may hold, and some give an empty block another dtype.
    dtype = np.result_type(*(each for each in from_each(like._mesh, run, like._layout) if each is not None))
    layout, mesh = like._layout, like._mesh
    result = wrap(results[0].astype(dtype, copy=False), layout, mesh) if results else empty(layout, dtype, mesh)
    return result if result.ndim else result[()]
