"""NumPy functions with no distributed form: run on whole operands, if those are replicated or small."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mpishard._array import detached
from mpishard._array.distarray import DistArray, read_only
from mpishard._array.registry import FALLBACK, implements
from mpishard._comm.mesh import DeviceMesh
from mpishard._device.arrays import is_plain_array, to_host
from mpishard._device.interface import Array
from mpishard._layout.layout import is_replicated
from mpishard._primitives.arguments import as_distarray, as_replicated, mesh_of
from mpishard._primitives.once import computed_once, map_nested
from mpishard._primitives.results import to_result
from mpishard._primitives.writing import assign, prepare_write
from mpishard._settings import is_too_much_to_gather, settings

# Every rank would write the same file.
_WRITERS = (np.savetxt, np.savez, np.savez_compressed)
# These write into their first argument, so its gathered copy is written back.
_IN_PLACE = (np.fill_diagonal, np.place, np.put, np.put_along_axis, np.putmask, np.ndarray.sort, np.ndarray.partition)


@implements(FALLBACK)
def on_whole_arrays(func: Callable[..., Any], args: Sequence[object], kwargs: dict[str, Any], reason: str = "") -> Any:
    # With `where`, some of what `out` holds must stay, so that is gathered and written back.
    out = kwargs.pop("out") if isinstance(kwargs.get("out"), DistArray) and "where" not in kwargs else None
    found: dict[int, DistArray] = {}
    map_nested(
        (args, kwargs), lambda value: found.setdefault(id(value), value) if isinstance(value, DistArray) else None
    )
    mesh = mesh_of(*found.values(), out)
    needed = sum(x.nbytes for x in found.values() if not is_replicated(x._layout))
    if is_too_much_to_gather(needed, mesh.size):
        raise NotImplementedError(
            f"{_name(func)} has no distributed form{reason and ' '}{reason}, and gathering its operands takes "
            f"{needed:,} bytes on every rank, above gather_limit={settings().gather_limit:,.0f}. Raise the limit with "
            "ms.options(gather_limit=) or MPISHARD_GATHER_LIMIT, or call it on unshard(x) or gather(x)"
        )
    runs_once = func in _WRITERS or ".linalg" in (getattr(func, "__module__", None) or "")
    written = id(next(iter([*args, *kwargs.values()])) if func in _IN_PLACE else kwargs.get("out"))
    if written in found:
        prepare_write(found[written])
    wholes = {key: _whole(x, key == written) for key, x in found.items()}

    def call() -> Any:
        host_args, host_kwargs = map_nested((args, kwargs), lambda value: wholes.get(id(value), value))
        return func(*host_args, **host_kwargs)

    def delivered(value: object) -> Any:
        if written in found and value is wholes[written]:
            return found[written]
        array = _replicated(value, mesh)
        for key, x in found.items():
            if isinstance(array, DistArray) and wholes[key] is not x._local and np.may_share_memory(value, wholes[key]):
                detached.mark(array, x._local, _name(func))
        return array

    result = computed_once(mesh, call) if runs_once else map_nested(call(), delivered)
    for key, x in found.items():
        # Any function may write to a replicated array, which on a GPU it met as a copy.
        is_copy = wholes[key] is not x._local and wholes[key].flags.writeable and not runs_once
        if key == written or (is_copy and wholes[key].tobytes() != to_host(x._local).tobytes()):
            assign(x, wholes[key])
    return result if out is None else to_result(as_distarray(result, mesh), out)


def _name(func: Callable[..., Any]) -> str:
    if getattr(np.char, name := func.__name__.lstrip("_"), None) is func:
        return f"numpy.char.{name}"
    owner = getattr(func, "__self__", None)
    prefix = f"numpy.{owner.__name__}" if isinstance(owner, np.ufunc) else getattr(func, "__module__", "ndarray")
    return f"{prefix.partition('._')[0]}.{func.__name__}"


def _whole(x: DistArray, is_written_back: bool) -> Array:
    whole = to_host(x.local) if is_replicated(x._layout) else x.unshard(device="cpu")
    if not (is_written_back or (is_replicated(x._layout) and x._is_writeable)):
        whole.flags.writeable = False  # a write to a gathered copy would be lost
    return whole


def _replicated(value: Any, mesh: DeviceMesh) -> Any:
    if not is_plain_array(value) or value.dtype.hasobject or not mesh._device.supports(value.dtype):
        return value
    return as_replicated(value, mesh) if value.flags.writeable else read_only(as_replicated(value, mesh))
