"""Arrays into a file."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mpishard._array.distarray import DistArray
from mpishard._array.provenance import public_call
from mpishard._comm.mesh import DeviceMesh, mesh_or_default
from mpishard._device.arrays import as_array, is_array, to_host
from mpishard._engine.agreement import agreed, check_same_everywhere
from mpishard.io._access import PathLike
from mpishard.io._format_table import begin
from mpishard.io._formats._appended_values import announce
from mpishard.io._progress import progress_bar
from mpishard.io._stored import Saved, check_fixed_size, roots_copy, with_step_axis


@public_call
def save(
    path: PathLike,
    x: DistArray | Mapping[str, Any],
    name: str | None = None,
    *,
    format: str | None = None,
    dims: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    attrs: Mapping[str, Any] | None = None,
    append: bool = False,
    progress: bool = False,
) -> None:
    """Write an array, or a dict of arrays, to a path whose ending tells the format, whole or not at all. Collective.

    The save replaces the values of those arrays. Their attributes, dimension names, fill value, chunks and compression
    stay, as do the container's other contents. If it fails, or the job is killed, what was there stays whole. Every
    rank must see the folder.

    Args:
        x: a dict is written in one pass. Its values are DistArrays of one mesh, and NumPy arrays or numbers that are
            the same on every rank.
        name: the array's name in the container. None means its only array, or else a new one: the root array of
            a Zarr store, "data" in the other containers. For a dict it is the group that takes the arrays.
        format: "npy", "hdf5" and so on, for a path whose ending does not tell.
        dims: a name for each axis; for a dict, a dict of those with some of its keys.
        attrs: attributes, laid over those that the array has; for a dict, a dict of those. Rank 0's are stored.
        append: join `x` to the stored array along axis 0, in place, or create that array. An `x` with one axis fewer
            than the stored array, or than `dims`, is one step. docs/files.md says what a kill leaves in each format.
        progress: show a bar on mesh rank 0.

    Raises:
        OSError: on every rank, for what the system refuses, such as a full disk.
        ValueError: on every rank, for what the format cannot hold, or a container that is damaged.
    """
    if not isinstance(x, (DistArray, Mapping)):
        raise TypeError(
            f"save takes a path and a DistArray or a dict of arrays, not {type(x).__name__}; make one with distribute"
        )
    values = list(x.values()) if isinstance(x, Mapping) else [x]
    mesh = mesh_or_default(next((value._mesh for value in values if isinstance(value, DistArray)), None))
    given = agreed(mesh, lambda: _given(mesh, x, name, dims, attrs, append))
    described = [(one.name, one.array.shape, str(one.array.dtype), one.dims, one.attrs is None) for one in given]
    verb = "append to" if append else "save"
    access, found = begin(mesh, verb, path, name, format, arrays=described, append=append)
    format_ = found.module()
    arrays = []
    for one, value in zip(given, values, strict=True):
        if not isinstance(value, DistArray):
            check_same_everywhere(mesh, one.array._local)
        is_step = append and (not one.array.ndim or len(one.dims or ()) > one.array.ndim)
        arrays.append(one._replace(array=with_step_axis(one.array)) if is_step else one)
    with progress_bar(access, progress, sum(one.array.nbytes for one in arrays)) as bar:
        (format_.append if append else format_.save)(access, arrays, bar)
    if append:
        announce(access, lambda: [access.path])


def _given(mesh: DeviceMesh, x: Any, name: str | None, dims: Any, attrs: Any, append: bool) -> list[Saved]:
    if not isinstance(append, (bool, np.bool_)):
        raise TypeError(f"append must be True or False, not {append!r}; arrays grow along their first axis")
    if isinstance(x, DistArray):
        return [Saved(name, x, _checked_dims(dims, x, "the array", append), _checked_attrs(attrs))]
    if not x:
        raise ValueError("the dict is empty, so there is nothing to save")
    for word, option in {"dims": dims, "attrs": attrs}.items():
        if not isinstance(option, (Mapping, type(None))):
            raise TypeError(f"for a dict of arrays {word} must be a dict with the same keys, not {option!r}")
        if strangers := [key for key in option or () if key not in x]:
            raise ValueError(f"{word} has the key {strangers[0]!r}; its keys must be among the arrays', {list(x)}")
    group, arrays = str(name or "").rstrip("/"), []
    for key, value in x.items():
        if not isinstance(key, str):
            raise TypeError(f"the dict's keys name the arrays, so they must be strings, not {key!r}")
        array = _as_distarray(mesh, key, value)
        axes = _checked_dims((dims or {}).get(key), array, repr(key), append)
        arrays.append(Saved(f"{group}/{key}" if group else key, array, axes, _checked_attrs((attrs or {}).get(key))))
    used = {dim for one in arrays for dim in one.dims or ()}
    return [
        one._replace(dims=(key,)) if key in used and not one.dims and _is_coordinate(one.array, append) else one
        for key, one in zip(x, arrays, strict=True)
    ]


def _is_coordinate(x: DistArray, append: bool) -> bool:
    return x.ndim == 1 or (append and x.ndim == 0)


def _as_distarray(mesh: DeviceMesh, key: str, value: Any) -> DistArray:
    if isinstance(value, DistArray):
        if value._mesh != mesh:
            raise ValueError(f"cannot mix arrays on {mesh} and on {value._mesh}; move {key!r} with redistribute(mesh=)")
        return value
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{key!r} is a masked array, and its mask would be lost; pass its filled()")
    if not (is_array(value) or isinstance(value, (np.generic, int, float, complex))):
        raise TypeError(
            f"{key!r} is a {type(value).__name__}, not an array; convert it with numpy.asarray, "
            "or use save_dataset or save_checkpoint"
        )
    # It stays on the host, as a GPU holds no strings or dates.
    plain = to_host(as_array(value))
    check_fixed_size(plain.dtype)
    return roots_copy(mesh, plain)


def _checked_dims(dims: Any, x: DistArray, what: str, append: bool) -> tuple[str, ...] | None:
    if dims is None:
        return None
    names = (dims,) if isinstance(dims, str) else dims
    if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"the dims of {what} must be a tuple of strings, not {dims!r}")
    if len(names) != x.ndim and not (append and len(names) == x.ndim + 1):
        raise ValueError(f"{what} has shape {x.shape}, but dims is {dims!r}; give one name for each axis")
    if any(name in ("", ".", "..") or "/" in name or "\0" in name for name in names):
        raise ValueError(f"the dims of {what} are {dims!r}; a name must not be empty, only dots, or hold a '/'")
    return tuple(map(str, names)) if names or not append else None


def _checked_attrs(attrs: Any) -> dict[str, Any] | None:
    if not isinstance(attrs, (Mapping, type(None))) or not all(isinstance(key, str) for key in attrs or ()):
        raise TypeError(f"an array's attrs must be a dict whose keys are strings, not {attrs!r}")
    for key, value in (attrs or {}).items():
        if isinstance(value, DistArray):
            raise TypeError(f"the attribute {key!r} is a DistArray; pass its unshard(device='cpu')")
    return dict(attrs) if attrs else None
