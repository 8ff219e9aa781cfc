"""One array to or from a file, in the format that its extension names."""

import importlib
import warnings
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol, cast

import numpy as np

from mpishard._array.distarray import DistArray
from mpishard._array.provenance import public_call
from mpishard._comm.mesh import DeviceMesh, mesh_or_default
from mpishard._engine.agreement import agreed, from_each
from mpishard._layout.requests import Placements, layout_for
from mpishard._user_frames import stack_level_of_user
from mpishard.io._access import Access, PathLike, as_path, optional
from mpishard.io._formats._packing import Unpacked, is_packed, is_same_type
from mpishard.io._node_caches import refresh
from mpishard.io._progress import Bar, progress_bar
from mpishard.io._stored import Source
from mpishard.io._transfer import open_everywhere, read_array, shape_of
from mpishard.io._versions import Version, load_one_version


class _FormatModule(Protocol):
    def locate(self, path: Path, name: str | None) -> list[Path]:
        """The files or folders that a save of this array would replace. Local."""

    def open_array(self, path: Path, name: str | None) -> Source:
        """Local."""

    def save(self, access: Access, x: DistArray, name: str | None, bar: Bar) -> None:
        """Collective."""


class _Format(NamedTuple):
    name: str  # also that of its module, and of its extra
    endings: tuple[str, ...]
    packages: tuple[str, ...]

    def module(self) -> _FormatModule:
        for package in self.packages:
            optional(package, self.name)
        return cast(_FormatModule, importlib.import_module(f"mpishard.io._formats._{self.name}"))


_FORMATS = (
    _Format("npy", (".npy",), ()),
    _Format("safetensors", (".safetensors", ".safetensors.index.json"), ("safetensors", "ml_dtypes")),
    _Format("hdf5", (".h5", ".hdf5"), ("h5py",)),
    _Format("zarr", (".zarr",), ("zarr",)),
)


@public_call
def save(path: PathLike, x: DistArray, name: str | None = None, *, progress: bool = False) -> None:
    """Write `x` to a .npy, .safetensors, .h5, .hdf5 or .zarr path, whole or not at all. Collective.

    The save replaces the values of that array. Its attributes, dimension names, fill value, chunks and compression
    stay, as do the container's other contents. If it fails, or the job is killed, what was there stays whole. Every
    rank must see the folder.

    Args:
        name: the array's name in the container. None means its only array, or else a new one: the root array of
            a Zarr store, "data" in the other containers.
        progress: show a bar on mesh rank 0.

    Raises:
        OSError: on every rank, for what the system refuses, such as a full disk.
        ValueError: on every rank, for what the format cannot hold, or a container that is damaged.
    """
    if not isinstance(x, DistArray):
        raise TypeError(f"save takes a path and a DistArray, not {type(x).__name__}; make one with distribute")
    access, format_ = _begin(x._mesh, "save", path, name)
    with progress_bar(access, progress, x.nbytes) as bar:
        format_.save(access, x, name, bar)


@public_call
def load(
    path: PathLike,
    name: str | None = None,
    *,
    mesh: DeviceMesh | None = None,
    placements: Placements = None,
    decode: bool | None = None,
    progress: bool = False,
) -> DistArray:
    """Read an array from a .npy, .safetensors, .h5, .hdf5 or .zarr path; each rank reads its share. Collective.

    It changes nothing on disk. While another job saves there, it gives one whole version or an error that says so.

    Args:
        path: may also be the `.safetensors.index.json` of a model in several files.
        name: the array's name in the container; None if that holds only one.
        placements: one for each mesh axis, or another array's `.layout`. None splits array axis `i` over mesh axis `i`.
        decode: True applies the CF attributes of an HDF5 or Zarr array as xarray does: the numbers are scaled, and
            fill values become NaN. False gives the stored numbers. So does None, but it warns if they are packed.
        progress: show a bar on mesh rank 0.

    Raises:
        OSError: on every rank, for what the system refuses, such as a missing file.
        ValueError: on every rank, for a damaged file, an unknown name, or pickled objects.
    """
    mesh = mesh_or_default(mesh)
    access, format_ = _begin(mesh, "load", path, name, decode)

    def read(access: Access, version: Version) -> DistArray:
        with ExitStack() as stack:
            source = open_everywhere(access, stack, partial(format_.open_array, access.path), name)
            version.check_current()
            values = access.agreed(partial(Unpacked, source)) if decode and source.attributes else source
            layout = agreed(mesh, lambda: layout_for(shape_of(source), mesh._shape, placements))
            with progress_bar(access, progress, source.nbytes) as bar:
                x = read_array(access, values, layout, bar)
            if source.is_held:
                version.check_unwritten()
            else:
                version.check_current()
        _warn_of_packing(access.path, source, x, decode)
        return x

    return load_one_version(access, partial(format_.locate, access.path, name), read)


def _warn_of_packing(path: Path, source: Source, x: DistArray, decode: bool | None) -> None:
    if not is_packed(source.dtype, source.attributes):
        return
    array = repr(str(path)) if source.name is None else f"{source.name!r} in {str(path)!r}"
    if decode is None:
        message = (
            f"{array} is packed, and these are its stored numbers; "
            "pass decode=True for the values that they stand for, or decode=False to keep the numbers"
        )
    elif decode and is_same_type(source.dtype, x.dtype):
        message = (
            f"{array} is packed as {x.dtype}, which is also the dtype of its values, so a save in its place would "
            "take those for stored numbers, and they would be scaled twice; save them under another name"
        )
    else:
        return
    warnings.warn(message, stacklevel=stack_level_of_user())


def _begin(
    mesh: DeviceMesh, verb: str, path: PathLike, name: str | None, decode: bool | None = None
) -> tuple[Access, _FormatModule]:
    """Check the arguments together: a library may be missing on some nodes, and each format has its own steps."""

    def request() -> tuple[str, str | None, bool | None]:
        if not isinstance(name, (str, type(None))):
            raise TypeError(f"name must be a str or None, not {name!r}")
        if not isinstance(decode, (bool, np.bool_, type(None))):
            raise TypeError(f"decode must be True, False or None, not {decode!r}")
        format_ = _format_of(as_path(path))
        format_.module()
        refresh(as_path(path))
        return format_.name, name, decode

    requests = from_each(mesh, request)
    for rank, asked in enumerate(requests):
        if asked != requests[0]:
            raise ValueError(
                f"ranks 0 and {rank} {verb} different things (format, name and decode {requests[0]} and {asked}); "
                "pass the same arguments on every rank"
            )
    return Access(mesh, verb, as_path(path)), _format_of(as_path(path)).module()


def _format_of(path: Path) -> _Format:
    for format_ in _FORMATS:
        if path.name.lower().endswith(format_.endings):
            return format_
    endings = ", ".join(ending for format_ in _FORMATS for ending in format_.endings)
    raise ValueError(f"cannot tell the format of {str(path)!r}; end its name with one of {endings}")
