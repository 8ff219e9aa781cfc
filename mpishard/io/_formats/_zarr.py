"""Zarr stores of versions 2 and 3. Every chunk is a file, so each has exactly one writer."""

import errno
import os
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Literal

import zarr
from zarr.storage import LocalStore

from mpishard._layout.boxes import Box, slices_within, whole_box
from mpishard.io._access import Access
from mpishard.io._formats._appended_values import growing_chunks
from mpishard.io._formats._packing import Packing
from mpishard.io._formats._trials import repacked, survives
from mpishard.io._formats._zarr_append import grow
from mpishard.io._formats._zarr_codecs import EVERY_CHUNK, Rehearsal
from mpishard.io._formats._zarr_metadata import amended
from mpishard.io._formats._zarr_plans import Plan, can_hold, check_nameless, planned
from mpishard.io._formats._zarr_predecessor import Predecessor, fresh_settings
from mpishard.io._formats._zarr_reader import Reader, keys_within, opened
from mpishard.io._formats._zarr_tree import (
    Node,
    array_names,
    checked_parts,
    copy_strangers,
    find_node,
    first_key,
    node_at,
    quietly,
    root_of,
    unconsolidated,
)
from mpishard.io._progress import Bar
from mpishard.io._replace import check_not_overtaken, real_path, replacing_folder, swap, sync
from mpishard.io._stored import (
    HostArray,
    Saved,
    Sink,
    Source,
    check_lengths,
    name_to_load,
    unknown_name,
)
from mpishard.io._tiles import Tiling
from mpishard.io._transfer import write_array
from mpishard.io._versions import Growing, identity


def _find(store: Path, name: str | None) -> tuple[Node, str | None]:
    if (root := root_of(store)).is_array:
        check_nameless(name)
        return root, None
    name = name_to_load(None, array_names(store)) if name is None else name
    node = find_node(store.joinpath(*checked_parts(name)))
    if node is None or not node.is_array:
        raise unknown_name(name, array_names(store))
    return node, name


def locate(path: Path, name: str | None) -> list[Growing]:
    node = _find(path, name)[0]
    # A save makes every chunk anew, and an append only the last. NFS may give a new folder an old one's inode.
    found = identity(first := node.folder / first_key(node))
    return [Growing(node.folder, lambda: identity(first) == found)]


def open_array(path: Path, name: str | None) -> Source:
    return Reader(*_find(path, name))


class ChunkWriter(Sink):
    def __init__(self, folder: Path, version: Literal[2, 3]) -> None:
        with zarr.config.set(EVERY_CHUNK):
            self._folder, self._array = folder, opened(folder, version, writable=True)
        self.dtype, self.chunks = self._array.dtype, self._array.shards or self._array.chunks

    def write(self, box: Box, values: HostArray) -> None:
        files = Tiling(box, self.chunks or ())
        # One file a call: after an error Zarr would go on writing the others, into a folder that is being removed.
        for chunk in map(files.tile, range(files.total)):
            self._array[slices_within(chunk, whole_box(self._array.shape))] = values[slices_within(chunk, box)]
            position = tuple(start // step for (start, _), step in zip(chunk, files.tile_shape, strict=True))
            sync(self._folder / self._array.metadata.encode_chunk_key(position))

    def check_complete(self) -> None:
        """Nothing would report a missing chunk later."""
        found = {os.path.join(parent, name) for parent, _, names in os.walk(self._folder) for name in names}
        for key in keys_within(self._array, whole_box(self._array.shape)) if self._array.size else []:
            if os.path.join(self._folder, key) not in found:
                raise OSError(
                    errno.EIO,
                    f"chunk {key} was written, but rank 0 does not find it; nothing was replaced. "
                    "Make one save at a time, to a file system that all ranks share",
                )


def _predecessor_at(target: Path, plan: Plan) -> Predecessor | None:
    if (node := node_at(target)) is None:
        return None
    if plan.within or not node.is_array:
        raise ValueError("another job has just made a group there; save again")
    return Predecessor(node)


def _create(
    fresh: Path, plan: Plan, one: Saved, old: Predecessor | None, keeps_codecs: bool, grows: bool
) -> Literal[2, 3]:
    """Write the metadata, and give the array's version."""
    version, x = plan.version if old is None else old.node.version, one.array
    for depth in range(len(plan.within)):
        if node_at(group := fresh.joinpath(*plan.within[:depth])) is None:
            zarr.create_group(LocalStore(group), zarr_format=version)
            sync_files(group)
    if old is not None:
        copy_strangers(old.node.folder, fresh)
    if old is not None and keeps_codecs and old.fits(x.shape, x.dtype):
        old.copy_metadata(fresh)
    else:
        if not can_hold(x.dtype, version):
            raise ValueError(f"Zarr {version} cannot hold dtype {x.dtype}; convert it with astype, or use .npy")
        if old is None:
            settings = fresh_settings(plan.name, x.shape, x.dtype, version)
            settings |= {"chunks": growing_chunks(x.shape, x.itemsize)} if grows else {}
        else:
            settings = old.settings(plan.name, x.shape, x.dtype, keeps_codecs)
        with quietly():
            zarr.create_array(LocalStore(fresh.joinpath(*plan.within)), **settings)
    if node := node_at(folder := fresh.joinpath(*plan.within)):
        for path, content in amended(node, one).items():
            path.write_bytes(content)
    sync_files(folder)
    return version


def sync_files(folder: Path) -> None:
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            if path.is_file():
                sync(path)


def _write(access: Access, fresh: Path, target: Path, plan: Plan, one: Saved, grows: bool, bar: Bar) -> ChunkWriter:
    """Make the array like the one that it replaces, and fill it."""
    old: Predecessor | None = None  # known to root alone

    def survey() -> Packing | None:
        nonlocal old
        old = _predecessor_at(target, plan)
        return None if old is None else old.packing_for(one.array.dtype)

    def settings_to_try() -> dict[str, Any] | None:
        if old is None or not old.needs_trial(x.shape, x.dtype):
            return None
        return old.settings(plan.name, x.shape, x.dtype, keeps_codecs=True)

    one = repacked(access, one, access.from_root(survey))
    x, keeps_codecs = one.array, True
    if (settings := access.from_root(settings_to_try)) is not None:
        rehearsal = access.agreed(partial(Rehearsal, settings))
        keeps_codecs = survives(access, x, rehearsal.dtype, rehearsal.chunks, rehearsal.round_trip)
    version = access.from_root(lambda: _create(fresh, plan, one, old, keeps_codecs, grows))
    folder = fresh.joinpath(*plan.within)
    writer = access.reach(folder, partial(ChunkWriter, folder, version))
    write_array(access, x, writer, bar)
    return writer


def switch_to(writers: list[ChunkWriter], members: dict[Path, tuple[Path, Path]]) -> None:
    for fresh, _ in members.values():
        check_not_overtaken(fresh)
    for writer in writers:
        writer.check_complete()
    # Through a symbolic link, an array belongs to the groups around both of its ends.
    with unconsolidated(*(member.absolute() for member in members), *(target for _, target in members.values())):
        for fresh, target in members.values():
            swap(fresh, target)


def _save(access: Access, store: Path, jobs: list[tuple[Plan, Saved]], grows: bool, bar: Bar) -> None:
    """No folder is swapped until all are written."""
    with ExitStack() as stack:
        members: dict[Path, tuple[Path, Path]] = {}  # the new folder of each, and where its links lead
        writers = []
        for plan, one in jobs:
            if (member := store.joinpath(*plan.replaced)) not in members:
                target = real_path(member)
                members[member] = stack.enter_context(replacing_folder(access, target)), target
            writers.append(_write(access, *members[member], plan, one, grows, bar))
        access.from_root(partial(switch_to, writers, members))


def save(access: Access, arrays: Sequence[Saved], bar: Bar) -> None:
    access.agreed(lambda: check_lengths([(one.name, one.dims, one.array.shape) for one in arrays]))
    store, plans = planned(access, arrays)
    _save(access, store, list(zip(plans, arrays, strict=True)), False, bar)


def append(access: Access, arrays: Sequence[Saved], bar: Bar) -> None:
    store, plans = planned(access, arrays)
    folders = [store.joinpath(*plan.replaced, *plan.within) for plan in plans]
    are_new = access.from_root(lambda: [node_at(folder) is None for folder in folders])
    new = [(plan, one) for plan, one, is_new in zip(plans, arrays, are_new, strict=True) if is_new]
    old = [(folder, one) for folder, one, is_new in zip(folders, arrays, are_new, strict=True) if not is_new]
    grow(access, old, [one for _, one in new], partial(_save, access, store, new, True, bar), bar)
