"""A state into a checkpoint. Each save writes a new folder of .npy files, and then switches the manifest to it."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mpishard._array.distarray import DistArray
from mpishard._array.provenance import public_call
from mpishard._comm.mesh import DeviceMesh, mesh_or_default
from mpishard._device.arrays import as_array, device_of
from mpishard._engine.agreement import agreed, check_same_everywhere, check_same_request, from_root
from mpishard.io._access import Access, PathLike, access_to
from mpishard.io._checkpoints._manifest import (
    MANIFEST,
    clear_for_save,
    manifest_text,
    new_folder_name,
    read_manifest,
    remove_arrays,
)
from mpishard.io._checkpoints._state import Entry, Key, describe_layout, encoded, in_order, meshes_within, spelled
from mpishard.io._checkpoints._values import is_from_ml_dtypes
from mpishard.io._formats import _npy
from mpishard.io._formats._crc import RunningCrc, combined
from mpishard.io._formats._single_file import write_file
from mpishard.io._node_caches import reopen_along
from mpishard.io._progress import Bar, progress_bar
from mpishard.io._replace import fill, replacing_file, sync
from mpishard.io._stored import roots_copy


@public_call
def save_checkpoint(dir: PathLike, state: Mapping[Any, Any], *, progress: bool = False) -> None:
    """Store a nested dict of DistArrays, plain arrays and ordinary values in a folder, whole or not at all. Collective.

    It replaces the folder's checkpoint and deletes nothing else. If it fails, or the job is killed, the earlier
    checkpoint stays whole. The ranks of the DistArrays' mesh call it, or with none those of the default mesh.

    Args:
        dir: a folder that every rank sees; it is made if need be.
        state: its keys are strings, integers or tuples of those. It may also hold distributed sparse arrays,
            numbers, strings, bytes, paths, dtypes and `mpishard.numpy.random` generators. All that is not distributed
            must be the same on every rank.
        progress: show a bar on mesh rank 0.
    """
    mesh = next(meshes_within(state), None) or mesh_or_default(None)
    access = access_to(mesh, "save the checkpoint", dir)
    tree, arrays = _take_apart(mesh, state)
    directory = access.path
    access.from_root(lambda: _make_folder(directory))
    folder = directory / access.from_root(new_folder_name)

    def abandon() -> None:
        # The manifest may have been switched already, and only the sync after that have failed.
        if not _is_current(folder):
            remove_arrays([folder])

    def start(manifest: Path) -> list[Path]:
        superseded = clear_for_save(manifest)
        folder.mkdir()
        for entry, _ in arrays:
            (folder / entry["file"]).touch()
        sync(folder)
        sync(directory)
        return superseded

    with progress_bar(access, progress, sum(x.nbytes for _, x in arrays)) as bar:
        with access.undoing(abandon), replacing_file(access, directory / MANIFEST) as manifest:
            superseded = access.from_root(partial(start, manifest))
            for entry, x in arrays:
                entry["crc32"] = _write(replace(access, mesh=x._mesh), folder / entry["file"], x, bar)
            access.from_root(lambda: fill(manifest, manifest_text(folder.name, tree)))
        access.from_root(lambda: remove_arrays(superseded))


def _make_folder(folder: Path) -> None:
    reopen_along(folder)
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync(folder.parent)


def _is_current(folder: Path) -> bool:
    try:
        return read_manifest(folder.parent)[0] == folder.name
    except (FileNotFoundError, ValueError):
        return False


def _take_apart(mesh: DeviceMesh, state: object) -> tuple[Any, list[tuple[Entry, DistArray]]]:
    """The encoded state, and its arrays with their entries in it, in an order that all ranks share."""
    found: dict[Key, tuple[Entry, Any]] = {}

    def entry_for(key: Key, value: Any) -> Entry:
        found[key] = _describe(mesh, key, value), value
        return found[key][0]

    def encode() -> Any:
        if not isinstance(state, Mapping):
            raise TypeError(f"state must be a dict, not a {type(state).__name__}; wrap it in one")
        return encoded(state, entry_for)

    tree = agreed(mesh, encode)
    mine = {key: found[key][0] for key in sorted(found, key=in_order)}
    roots = from_root(mesh, lambda: mine, 0)
    agreed(mesh, lambda: _check_same_arrays(roots, mine, mesh._rank))
    check_same_request(mesh, f"values with checksum {zlib.crc32(json.dumps(tree, sort_keys=True).encode()):08x}")
    arrays = []
    for number, (key, entry) in enumerate(mine.items()):
        entry["file"], value = f"{number}.npy", found[key][1]
        if not isinstance(value, DistArray):
            check_same_everywhere(mesh, plain := as_array(value))
            value = roots_copy(mesh, plain)
        arrays.append((entry, value))
    return tree, arrays


def _describe(mesh: DeviceMesh, key: Key, value: Any) -> Entry:
    if isinstance(value, DistArray):
        if sorted(value._mesh._world_ranks) != sorted(mesh._world_ranks):
            raise ValueError(
                f"{spelled(key)} is on {value._mesh}, and another array on {mesh}; "
                "give the arrays of each set of ranks a checkpoint of their own"
            )
        entry = {"kind": "distributed", **describe_layout(value._layout)}
    elif isinstance(value, np.generic):
        entry, value = {"kind": "scalar"}, np.asarray(value)
    else:
        entry = {"kind": "plain", "device": device_of(as_array(value)).kind}
    dtype = value.dtype
    if is_from_ml_dtypes(dtype):
        entry["dtype"] = dtype.name
    elif not _npy.can_hold(dtype):
        raise ValueError(f"{spelled(key)} has dtype {dtype}, which a checkpoint cannot hold; convert it with astype")
    return entry | {"shape": list(value.shape), "itemsize": dtype.itemsize}


def _check_same_arrays(roots: dict[Key, Entry], mine: dict[Key, Entry], rank: int) -> None:
    for key in [*roots, *mine]:
        if roots.get(key) != mine.get(key):
            raise ValueError(
                f"{spelled(key)} is not the same array on rank 0 ({roots.get(key)}) and rank {rank} ({mine.get(key)}); "
                "pass the same state on every rank, and join pieces that differ with from_local"
            )


def _write(access: Access, path: Path, x: DistArray, bar: Bar) -> int:
    """Write one .npy file, and return its CRC."""
    # A header cannot name bfloat16 and its kin, so it declares plain bytes, and the manifest has the name.
    declared = np.dtype((np.void, x.itemsize)) if is_from_ml_dtypes(x.dtype) else x.dtype
    header = access.agreed(lambda: _npy.header_for(x.shape, declared))
    crc = RunningCrc()
    write_file(access, path, x, x.dtype, partial(_npy.write_header, header, x.nbytes), bar, crc)
    return combined(header, access.from_each(lambda: crc.share(len(header) + x.nbytes)), x.nbytes)
