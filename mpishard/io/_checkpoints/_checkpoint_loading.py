"""The state in a checkpoint, with each array checked against the manifest as it is read."""

import errno
import math
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from mpishard._array.distarray import DistArray
from mpishard._array.provenance import public_call
from mpishard._comm.mesh import DeviceMesh, mesh_or_default
from mpishard._engine.agreement import agreed
from mpishard._layout.layout import Layout, replicated
from mpishard._layout.requests import layout_for
from mpishard.io._access import Access, PathLike, access_to
from mpishard.io._bytes import read_at, size_of
from mpishard.io._checkpoints._manifest import (
    MANIFEST,
    file_name,
    read_manifest,
)
from mpishard.io._checkpoints._sparse_entries import PARTS, restored_sparse
from mpishard.io._checkpoints._state import (
    Entry,
    Key,
    NestedPlacements,
    asked_placements,
    decoded,
    saved_layout,
    spelled,
)
from mpishard.io._checkpoints._values import is_from_ml_dtypes, ml_dtype
from mpishard.io._formats import _npy
from mpishard.io._formats._crc import RunningCrc, combined
from mpishard.io._formats._flat import FlatArray
from mpishard.io._progress import Bar, progress_bar
from mpishard.io._transfer import open_everywhere, read_array, shape_of
from mpishard.io._versions import load_one_version


@public_call
def load_checkpoint(
    dir: PathLike, *, mesh: DeviceMesh | None = None, placements: NestedPlacements = None, progress: bool = False
) -> dict[Any, Any]:
    """The state that `save_checkpoint` stored, on any number of ranks and either device. Collective.

    Args:
        placements: for all the DistArrays, or a dict nested like the state with those for some of them. The others
            get their saved placements where those fit the mesh, and else the default ones.
        progress: show a bar on mesh rank 0.

    Raises:
        FileNotFoundError: on every rank, if the folder holds no checkpoint.
        ValueError: on every rank, if it is damaged.
    """
    mesh = mesh_or_default(mesh)
    access = access_to(mesh, "load the checkpoint", dir)
    return load_one_version(
        access, lambda: [access.path / MANIFEST], lambda attempt, _: _read_state(attempt, placements, progress)
    )


def _read_state(access: Access, placements: NestedPlacements, progress: bool) -> dict[Any, Any]:
    """Each save has a folder of its own, so a later one can make this fail, but cannot mix with it."""
    mesh = access.mesh
    folder, tree = access.from_root(lambda: read_manifest(access.path))
    access.reach(access.path, (access.path / MANIFEST).stat)
    entries: dict[Key, Entry] = {}

    def survey() -> tuple[dict[Key, Layout], int]:
        decoded(tree, entries.__setitem__)
        distributed = {key: entry for key, entry in entries.items() if entry["kind"] == "distributed"}
        nbytes = sum(map(_nbytes, entries.values()))
        return {key: saved_layout(entry, mesh._shape) for key, entry in distributed.items()}, nbytes

    saved, nbytes = access.agreed(survey)
    layouts = agreed(mesh, lambda: _with_asked(saved, placements))
    with progress_bar(access, progress, nbytes) as bar:

        def access_for(key: Key, entry: Entry) -> Access:
            path = access.path / folder / access.agreed(lambda: file_name(entry))
            return replace(access, verb=f"load {spelled(key)} from", path=path)

        def array_for(key: Key, entry: Entry) -> Any:
            if entry["kind"] == "sparse":
                return restored_sparse(
                    entry, mesh, lambda part, layout: _read(access_for(key, part), part, layout, bar)
                )
            part = access_for(key, entry)
            return _read(part, entry, layouts[key], bar) if key in layouts else _read_plain(part, entry, bar)

        return cast(dict[Any, Any], decoded(tree, array_for))


def _nbytes(entry: Entry) -> int:
    if entry["kind"] == "sparse":
        return sum(_nbytes(entry[name]) for name in PARTS)
    return int(math.prod(entry["shape"]) * entry["itemsize"])


def _with_asked(saved: dict[Key, Layout], placements: NestedPlacements) -> dict[Key, Layout]:
    layouts = dict(saved)
    for key, asked in asked_placements(placements, list(saved)).items():
        # Placements meant for a whole tree should not fail on a 0-d array in it, which has no axis to split.
        if asked is not None and saved[key]._shape:
            try:
                layouts[key] = layout_for(saved[key]._shape, saved[key]._mesh_shape, asked)
            except (TypeError, ValueError) as error:
                error.add_note(f"(in the placements for {spelled(key)}; a dict gives each array its own)")
                raise
    return layouts


def _read_plain(access: Access, entry: Entry, bar: Bar) -> Any:
    mesh = access.mesh if entry.get("device") == "cuda" else access.mesh._on_device("cpu")
    array = _read(replace(access, mesh=mesh), entry, replicated(tuple(entry["shape"]), mesh._shape), bar)._local
    return array[()] if entry["kind"] == "scalar" else array


def _read(access: Access, entry: Entry, layout: Layout, bar: Bar) -> DistArray:
    """Read one .npy file, and check it."""
    with ExitStack() as stack:
        # What root has found is not damaged for being out of another rank's sight.
        open_ = _open_part if access.is_root else _npy.open_array
        source = open_everywhere(access, stack, partial(open_, access.path), None)

        def check_header() -> None:
            found = (shape_of(source), source.dtype.itemsize, size_of(source.file))
            _check_intact(found == (layout._shape, entry["itemsize"], source.end))
            if "dtype" in entry:
                source.dtype = ml_dtype(entry["dtype"])
                _check_intact(is_from_ml_dtypes(source.dtype) and source.dtype.itemsize == entry["itemsize"])

        access.agreed(check_header)
        source.crc = crc = RunningCrc()
        x = read_array(access, source, layout, bar)
        shares = access.from_each(lambda: crc.share(source.end))

        def check_crc() -> None:
            _check_intact(combined(read_at(source.file, 0, source.offset), shares, x.nbytes) == entry["crc32"])

        access.agreed(check_crc)
    return x


def _open_part(path: Path, name: str | None) -> FlatArray:
    try:
        return _npy.open_array(path, name)
    except FileNotFoundError as error:
        # That type would tell a restarting job that there is no checkpoint yet.
        raise OSError(errno.EIO, "the file is missing, so the checkpoint is damaged; use another") from error


def _check_intact(is_intact: bool) -> None:
    if not is_intact:
        raise ValueError("it is damaged, as its size or checksum is not the manifest's; use another checkpoint")
