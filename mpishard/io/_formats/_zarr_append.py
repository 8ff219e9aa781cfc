"""Growing Zarr arrays in place. The chunks come first, where no reader looks yet, and a rename then gives the shape."""

import errno
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.storage import MemoryStore, StorePath

from mpishard._layout.boxes import Box, box_shape, slices_within, whole_box
from mpishard.io._access import Access
from mpishard.io._formats._appended_values import Stored, announce, cut_at_chunk, joining, shifted, units_among
from mpishard.io._formats._descriptors import lock
from mpishard.io._formats._trials import have_same_bits
from mpishard.io._formats._zarr_codecs import EVERY_CHUNK, may_round
from mpishard.io._formats._zarr_metadata import amended, dims_at
from mpishard.io._formats._zarr_reader import Reader, keys_within
from mpishard.io._formats._zarr_tree import METADATA_FILES, Node, attributes_at, node_at, quietly, unconsolidated
from mpishard.io._node_caches import refresh, relist, reopen_along
from mpishard.io._progress import Bar
from mpishard.io._replace import real_path, staged, sync
from mpishard.io._stored import HostArray, Saved, Sink, check_lengths
from mpishard.io._tiles import Tiling
from mpishard.io._transfer import part_in, write_array


class _Extension(Sink):
    """Takes rows that begin at `start`. Chunks are encoded in memory, as Zarr would neither sync nor always rename."""

    def __init__(self, node: Node, rows: int) -> None:
        self._node, self._old, self._may_round = node, Reader(node, None), may_round(node)
        self.start, *step = self._old.shape
        self._files: dict[str, Any] = {}
        with quietly(), zarr.config.set(EVERY_CHUNK):
            metadata = node.metadata | {"shape": [self.start + rows, *step]}
            self._array: Any = zarr.Array.from_dict(StorePath(MemoryStore(self._files)), metadata)
        self.dtype, self.chunks = self._array.dtype, self._array.shards or self._array.chunks

    def write(self, box: Box, values: HostArray) -> None:
        files = Tiling(box := shifted(box, self.start), self.chunks or ())
        for new in map(files.tile, range(files.total)):
            first = new[0][0] - new[0][0] % files.tile_shape[0]
            chunk, content = ((first, new[0][1]), *new[1:]), part_in(values, box, new)
            if first < new[0][0]:
                earlier = ((first, new[0][0]), *new[1:])
                self._old.read(earlier, kept := np.empty(box_shape(earlier), self.dtype))
                content = np.concatenate([kept, content])
            self._store(chunk, content)

    def _store(self, chunk: Box, content: HostArray) -> None:
        where = slices_within(chunk, whole_box(self._array.shape))
        self._array[where] = content
        if self._may_round and not have_same_bits(self._array[where], content):
            raise ValueError(
                f"the codecs of {self._node.folder.name!r} would change these values; round them as those do, "
                "or append to a new array"
            )
        ((key, data),) = self._files.items()
        self._files.clear()
        reopen_along((path := self._node.folder / key).parent)
        path.parent.mkdir(parents=True, exist_ok=True)
        os.replace(staged(path, data.to_bytes()), path)

    def _paths_from(self, row: int) -> list[Path]:
        shape = self._array.shape
        keys = keys_within(self._array, ((row, shape[0]), *whole_box(shape[1:]))) if row < shape[0] else []
        return [self._node.folder / key for key in keys]

    def paths(self) -> list[Path]:
        """Those of the chunks that hold new rows."""
        return self._paths_from(self._old.shape[0])

    def check_complete(self) -> None:
        """Nothing would report a missing chunk later. Also puts the chunks' names on the disk."""
        paths, top = self.paths(), self._node.folder
        for folder in sorted({folder for path in paths for folder in path.relative_to(top).parents}):
            reopen_along(top / folder)
            with suppress(FileNotFoundError):
                sync(top / folder)
        for path in paths:
            if not path.exists():
                refresh(path)
                if not path.exists():
                    reason = "a chunk was written, but rank 0 does not find it; use a file system that all ranks share"
                    raise OSError(errno.EIO, reason, path)

    def abandon(self) -> None:
        step = (self.chunks or ())[0]
        for path in self._paths_from(-(-self._old.shape[0] // step) * step):
            path.unlink(missing_ok=True)


def grow(
    access: Access, members: Sequence[tuple[Path, Saved]], others: Sequence[Saved], create: Callable[[], None], bar: Bar
) -> None:
    """Append to the arrays in these folders. Just before that shows, `create` makes the `others`. Collective."""
    with ExitStack() as stack:
        found = access.from_root(lambda: [_claim(stack, folder) for folder, _ in members])
        # Another node may have the folder under another real path.
        nodes = [node._replace(folder=real_path(path)) for (path, _), (node, _) in zip(members, found, strict=True)]
        arrays = [joining(access, one, stored) for (_, one), (_, stored) in zip(members, found, strict=True)]

        def draft_metadata() -> None:
            shapes = [
                (one.name, one.dims, (stored.shape[0] + one.array.shape[0], *stored.shape[1:]))
                for one, (_, stored) in zip(arrays, found, strict=True)
            ]
            check_lengths([*shapes, *((one.name, one.dims, one.array.shape) for one in others)])
            for node, one in zip(nodes, arrays, strict=True):
                metadata.update(amended(node, one, one.array.shape[0]))

        def check_complete() -> None:
            for extension in extensions:
                extension.check_complete()

        def finish() -> None:
            _switch([folder for folder, _ in members], nodes, metadata)
            stack.close()  # before any rank can begin the next append

        metadata: dict[Path, bytes] = {}  # on root
        extensions: list[_Extension] = []
        access.from_root(draft_metadata)
        with access.undoing(lambda: _abandon(nodes, extensions)):
            for node, one in zip(nodes, arrays, strict=True):
                extensions.append(extension := access.reach(node.folder, partial(_extension, node, one)))
                for start, rows in cut_at_chunk(one.array, extension.start, extension.chunks or ()):
                    extension.start = start
                    write_array(access, rows, extension, bar)
            access.from_root(check_complete)
            create()
            access.from_root(finish)
    files = [node.folder / name for node in nodes for name in METADATA_FILES]
    announce(access, lambda: [*files, *(path for extension in extensions for path in extension.paths())])
    for node in nodes:
        relist(node.folder)  # for whatever the program does with the array next


def _claim(stack: ExitStack, member: Path) -> tuple[Node, Stored]:
    descriptor = os.open(folder := real_path(member), os.O_RDONLY)
    stack.callback(os.close, descriptor)
    lock(descriptor, folder, 0, "another job is appending to it; make one append at a time")
    if not os.access(folder, os.W_OK):
        raise OSError(errno.EACCES, "it is write-protected")
    if (node := node_at(folder)) is None:
        raise OSError(errno.EBUSY, "a save is replacing it; make one save at a time")
    old, dims = Reader(node, None), dims_at(node)
    coordinate = node_at(member.parent / dims[0]) if dims else None
    length = coordinate.metadata["shape"][0] if coordinate and len(coordinate.metadata.get("shape", ())) == 1 else None
    return node, Stored(old.shape, old.dtype, old.attributes, dims, units_among(attributes_at(node)), length)


def _is_unchanged(node: Node) -> bool:
    return repr(node_at(node.folder)) == repr(node)  # an attribute may be NaN


def _extension(node: Node, one: Saved) -> _Extension:
    refresh(node.folder / "zarr.json")
    if not _is_unchanged(node):
        raise ValueError("it is another array")
    return _Extension(node, one.array.shape[0])


def _abandon(nodes: Sequence[Node], extensions: Sequence[_Extension]) -> None:
    for node, extension in zip(nodes, extensions, strict=False):
        if _is_unchanged(node):  # or else the chunks are in use
            extension.abandon()


def _switch(members: Sequence[Path], nodes: Sequence[Node], metadata: dict[Path, bytes]) -> None:
    if not all(map(_is_unchanged, nodes)):
        raise OSError(errno.EBUSY, "another job has changed it meanwhile; make one save or append at a time")
    # All are ready before the first shows, so that the arrays differ in length only between two renames.
    ready = {path: staged(path, content) for path, content in metadata.items()}
    with unconsolidated(*(member.absolute() for member in members), *(node.folder for node in nodes)):
        for path, scratch in ready.items():
            os.replace(scratch, path)
        for node in nodes:
            sync(node.folder)
