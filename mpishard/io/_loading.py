"""An array from a file."""

import warnings
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from mpishard._array.distarray import DistArray
from mpishard._array.provenance import public_call
from mpishard._comm.mesh import DeviceMesh, mesh_or_default
from mpishard._engine.agreement import agreed
from mpishard._layout.requests import Placements, layout_for
from mpishard._user_frames import stack_level_of_user
from mpishard.io._access import Access, PathLike
from mpishard.io._format_table import begin
from mpishard.io._formats._packing import Unpacked, is_packed, is_same_type
from mpishard.io._progress import progress_bar
from mpishard.io._selection import Index, entries_of, selected
from mpishard.io._stored import Source
from mpishard.io._transfer import open_everywhere, read_array, shape_of
from mpishard.io._versions import Version, load_one_version


@public_call
def load(
    path: PathLike,
    name: str | None = None,
    *,
    mesh: DeviceMesh | None = None,
    placements: Placements = None,
    format: str | None = None,
    index: Index = None,
    decode: bool | None = None,
    progress: bool = False,
) -> DistArray:
    """Read an array from a .npy, .npz, .safetensors, HDF5, NetCDF or Zarr path; each rank reads its share. Collective.

    It changes nothing on disk. While another job saves there, it gives one whole version or an error that says so.

    Args:
        path: may also be the `.safetensors.index.json` of a model in several files.
        name: the array's name in the container; None if that holds only one.
        placements: one for each mesh axis, or another array's `.layout`. None splits array axis `i` over mesh axis `i`.
        format: "npy", "hdf5" and so on, for a path whose ending does not tell.
        index: load only `array[index]`: integers, slices, Ellipsis and None, as NumPy reads them. A lone None is the
            whole array. `placements` refer to the result's axes.
        decode: True applies the array's CF attributes as xarray does: the numbers are scaled, and fill values become
            NaN. False gives the stored numbers. None is True for NetCDF; for HDF5 and Zarr it is False, but warns if
            the numbers are packed.
        progress: show a bar on mesh rank 0.

    Raises:
        OSError: on every rank, for what the system refuses, such as a missing file.
        IndexError, TypeError: on every rank, for an index that is out of bounds, or of another kind.
        ValueError: on every rank, for a damaged file, an unknown name, or pickled objects.
    """
    mesh = mesh_or_default(mesh)
    entries = () if index is None else agreed(mesh, partial(entries_of, index))
    access, found = begin(mesh, "load", path, name, format, index=entries, decode=repr(decode))
    format_ = found.module()
    if not isinstance(decode, (bool, np.bool_, type(None))):
        raise TypeError(f"decode must be True, False or None, not {decode!r}")

    def read(access: Access, version: Version) -> DistArray:
        with ExitStack() as stack:
            source = open_everywhere(access, stack, partial(format_.open_array, access.path), name)
            version.check_current()
            is_decoded = source.decodes_by_default if decode is None else decode
            values = access.agreed(partial(Unpacked, source)) if is_decoded and source.attributes else source
            values = selected(values, entries)
            layout = agreed(mesh, lambda: layout_for(shape_of(values), mesh._shape, placements))
            with values.checking(access), progress_bar(access, progress, values.nbytes) as bar:
                x = read_array(access, values, layout, bar)
            if source.is_held:
                version.check_unwritten()
            else:
                version.check_current()
        _warn_of_packing(access.path, source, x, decode)
        return x

    return load_one_version(access, partial(format_.locate, access.path, name), read)


def _warn_of_packing(path: Path, source: Source, x: DistArray, decode: bool | None) -> None:
    if (decode is None and source.decodes_by_default) or not is_packed(source.dtype, source.attributes):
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
