"""NumPy functions with no distributed form: run on whole operands, if those are replicated or small."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mpishard._array import detached
from mpishard._array.distarray import DistArray, read_only, wrap
from mpishard._array.registry import FALLBACK, implements
from mpishard._comm.mesh import DeviceMesh
from mpishard._device.arrays import is_array
from mpishard._device.host import HOST
from mpishard._engine.scatter import scatter
from mpishard._layout.layout import is_replicated
from mpishard._layout.placements import Replicate
from mpishard._ops.operands import assign, check_writeable, everywhere, finished, lift, mesh_of
from mpishard._settings import settings

# Every rank would write the same file.
_WRITERS = (np.savetxt, np.savez, np.savez_compressed)
# These write into their first argument, so its gathered copy is written back.
_IN_PLACE = (np.fill_diagonal, np.place, np.put, np.put_along_axis, np.putmask, np.ndarray.sort, np.ndarray.partition)


class _Deferred(NamedTuple):
    """Stands for one of root's result arrays while the rest of the result is broadcast."""

    number: int


def _mapped(value: Any, convert: Callable[[Any], Any]) -> Any:
    """`convert` applied to everything within nested lists, tuples and dicts."""
    if isinstance(value, dict):
        return {name: _mapped(item, convert) for name, item in value.items()}
    if not isinstance(value, (list, tuple)) or isinstance(value, _Deferred):
        return convert(value)
    items = [_mapped(item, convert) for item in value]
    return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)


@implements(FALLBACK)
def on_whole_arrays(func: Any, args: Any, kwargs: dict[str, Any], reason: str = "") -> Any:
    out = kwargs.pop("out") if isinstance(kwargs.get("out"), DistArray) else None
    found: dict[int, DistArray] = {}
    _mapped((args, kwargs), lambda value: found.setdefault(id(value), value) if isinstance(value, DistArray) else None)
    mesh = mesh_of(*found.values(), out)
    needed = sum(x.nbytes for x in found.values() if not is_replicated(x._layout))
    if needed > settings.gather_limit:
        raise NotImplementedError(
            f"{_name(func)} has no distributed form{reason and ' '}{reason}, and gathering its operands takes "
            f"{needed:,} bytes on every rank, above gather_limit={settings.gather_limit:,.0f}. Raise the limit with "
            "ms.options(gather_limit=) or MPISHARD_GATHER_LIMIT, or call it on unshard(x) or gather(x)"
        )
    runs_once = func in _WRITERS or getattr(func, "__module__", None) == "numpy.linalg"
    written = id(next(iter([*args, *kwargs.values()]))) if func in _IN_PLACE else None
    if written in found:
        check_writeable(found[written])
    wholes = {key: _whole(x, key == written) for key, x in found.items()}

    def call() -> Any:
        host_args, host_kwargs = _mapped((args, kwargs), lambda value: wholes.get(id(value), value))
        return func(*host_args, **host_kwargs)

    def delivered(value: Any) -> Any:
        array = _replicated(value, mesh)
        for key, x in found.items():
            if isinstance(array, DistArray) and wholes[key] is not x._local and np.may_share_memory(value, wholes[key]):
                detached.mark(array, x._local, _name(func))
        return array

    result = computed_once(mesh, call) if runs_once else _mapped(call(), delivered)
    for key, x in found.items():
        # Any function may write to a replicated array, which on a GPU it met as a copy.
        is_copy = wholes[key] is not x._local and wholes[key].flags.writeable and not runs_once
        if key == written or (is_copy and wholes[key].tobytes() != HOST.adopt(x._local).tobytes()):
            assign(x, wholes[key])
    return result if out is None else finished(lift(result, mesh), out)


def _name(func: Any) -> str:
    owner = getattr(func, "__self__", None)
    prefix = f"numpy.{owner.__name__}" if isinstance(owner, np.ufunc) else getattr(func, "__module__", "ndarray")
    return f"{prefix}.{func.__name__}"


def _whole(x: DistArray, is_written_back: bool) -> Any:
    whole = HOST.adopt(x._local) if is_replicated(x._layout) else x.unshard(device="cpu")
    if not (is_written_back or (is_replicated(x._layout) and x._is_writeable)):
        whole.flags.writeable = False  # a write to a gathered copy would be lost
    return whole


def _replicated(value: Any, mesh: DeviceMesh) -> Any:
    if type(value) is not np.ndarray or value.dtype.hasobject or not mesh._device.supports(value.dtype):
        return value
    return everywhere(value, mesh) if value.flags.writeable else read_only(everywhere(value, mesh))


def computed_once(mesh: DeviceMesh, compute: Callable[[], Any]) -> Any:
    """Rank 0's result on every rank, arrays as replicated DistArrays: two kinds of node can disagree on a sign."""
    arrays: list[Any] = []

    def deferred(value: Any) -> Any:
        if not is_array(value):
            return value
        arrays.append(value)
        return _Deferred(len(arrays) - 1)

    def delivered(value: Any) -> Any:
        if not isinstance(value, _Deferred):
            return value
        return wrap(
            *scatter(mesh, arrays[value.number] if arrays else None, [Replicate()] * len(mesh._shape), None, 0), mesh
        )

    return _mapped(mesh._comms.from_root(lambda: _mapped(compute(), deferred), 0), delivered)


@implements(np.ndarray.item)
def item(x: DistArray, *index: Any) -> Any:
    np.broadcast_to(False, x.shape).item(*index)  # for NumPy's own checks
    if len(index) == 1 and isinstance(index[0], tuple):
        index = index[0]
    if len(index) != x.ndim:
        index = np.unravel_index((index[0] if index else 0) % x.size, x.shape)
    return x[index].item()
