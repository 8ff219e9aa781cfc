"""Reading a Zarr array's chunks, past a node's caches, and without taking a damaged one for the fill value."""

import itertools
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import zarr
from zarr.storage import LocalStore

from mpishard._layout.boxes import Box, slices_within, whole_box
from mpishard.io._bytes import check_holds, open_regular, read_at
from mpishard.io._formats._zarr_codecs import check_codecs, codec_names
from mpishard.io._formats._zarr_metadata import packing_attributes
from mpishard.io._formats._zarr_tree import Node, quietly
from mpishard.io._node_caches import relist
from mpishard.io._stored import HostArray, Source, check_fixed_size
from mpishard.io._versions import identity

_BLOSC_LENGTH_AT = 12  # where the header of a Blosc buffer gives the buffer's length


def opened(folder: Path, version: Literal[2, 3], writable: bool = False) -> Any:
    # Given a string, Zarr would take some paths for URLs.
    store = LocalStore(folder, read_only=not writable)
    with quietly():
        return zarr.open_array(store, mode="r+" if writable else "r", zarr_format=version)


def keys_within(array: Any, box: Box) -> list[str]:
    """The files that hold a part of `box`."""
    steps = zip(box, array.shards or array.chunks, strict=True)
    positions = itertools.product(*(range(start // step, -(-stop // step)) for (start, stop), step in steps))
    return [array.metadata.encode_chunk_key(position) for position in positions]


class Reader(Source):
    is_held = False

    def __init__(self, node: Node, name: str | None) -> None:
        folder = node.folder
        check_codecs(node)
        self._array = array = opened(folder, node.version)
        check_fixed_size(array.dtype)
        self.name, self.shape, self.dtype, self.chunks = name, array.shape, array.dtype, array.chunks
        self.attributes = packing_attributes(array)
        last_codec = node.metadata["codecs"][-1] if node.version == 3 else node.metadata.get("compressor")
        self._folder, self._is_blosc = folder, "blosc" in codec_names(last_codec) and not array.shards
        self._reopened: set[Path] = set()

    def _reopen_folders(self, keys: list[str]) -> None:
        """A chunk that this node remembers as missing would be read as the fill value."""
        folders = {folder for key in keys for folder in Path(key).parents}
        for folder in sorted(folders - self._reopened):
            relist(self._folder / folder)
        self._reopened |= folders

    def _check_lengths(self, keys: list[str]) -> None:
        """Zarr takes an empty shard for the fill value, and Blosc reads on past the end of a short chunk."""
        for key in keys:
            with suppress(FileNotFoundError), open_regular(self._folder / key) as file:
                check_holds(file, int.from_bytes(read_at(file, _BLOSC_LENGTH_AT, 4), "little") if self._is_blosc else 1)

    def _unfilled_shards(self, box: Box) -> list[tuple[int, ...] | None]:
        """The versions of those that hold a part of `box`, and that an append would replace."""
        if not self._array.shards or not box:
            return []
        full = self.shape[0] - self.shape[0] % self._array.shards[0]
        keys = keys_within(self._array, ((full, box[0][1]), *box[1:])) if full < box[0][1] else []
        return [identity(self._folder / key) for key in keys]

    def read(self, box: Box, out: HostArray) -> None:
        # Zarr opens a shard once for its index, and again for each chunk.
        while True:
            before = self._unfilled_shards(box)
            try:
                self._read(box, out)
                if self._unfilled_shards(box) == before:
                    return
            except ValueError:
                if self._unfilled_shards(box) == before:
                    raise

    def _read(self, box: Box, out: HostArray) -> None:
        keys = keys_within(self._array, box)
        self._reopen_folders(keys)
        try:
            if self._is_blosc or self._array.shards:
                self._check_lengths(keys)
            out[...] = self._array[slices_within(box, whole_box(self.shape))]
        except (RuntimeError, ValueError, EOFError) as error:
            raise ValueError(f"a chunk is truncated or damaged ({error})") from error

    def close(self) -> None:
        self._array.store.close()
