"""The codecs of a Zarr array: whether they are installed, and whether they can change a value. All local."""

import warnings
from collections.abc import Iterator
from typing import Any

import numcodecs  # type: ignore[import-untyped]
import numpy as np
import zarr
from zarr.registry import get_codec_class
from zarr.storage import MemoryStore

from mpishard.io._formats._zarr_tree import Node, quietly
from mpishard.io._stored import HostArray

# Else Zarr leaves out the chunks that compare equal to the fill value, and some of those differ in their bits.
EVERY_CHUNK = {"array.write_empty_chunks": True}
# These give back any bytes. Others may round, or suit only one dtype or number of axes.
_LOSSLESS = {"blosc", "bz2", "gzip", "lz4", "lzma", "zlib", "zstd", "adler32", "crc32", "crc32c", "fletcher32"}
_LOSSLESS |= {"jenkins_lookup3", "bytes", "sharding_indexed"}


def _codecs_in(entries: object) -> Iterator[tuple[str, dict[str, Any]]]:
    """The name and configuration of each codec, those within shards too."""
    for entry in entries if isinstance(entries, list) else [entries]:
        if isinstance(entry, list):
            yield from _codecs_in(entry)
        elif isinstance(entry, str):
            yield entry, {}
        elif isinstance(entry, dict) and "id" in entry:
            yield str(entry["id"]), entry
        elif isinstance(entry, dict):
            configuration = entry.get("configuration") or {}
            yield str(entry.get("name")), configuration
            yield from _codecs_in(configuration.get("codecs"))
            yield from _codecs_in(configuration.get("index_codecs"))


def _entries_of(node: Node) -> list[object]:
    return [node.metadata.get(key) for key in ("filters", "compressor", "codecs")]


def codec_names(entries: object) -> set[str]:
    return {name.removeprefix("numcodecs.") for name, _ in _codecs_in(entries)}


def are_lossless(entries: object) -> bool:
    return codec_names(entries) <= _LOSSLESS


def may_round(node: Node) -> bool:
    return not are_lossless(_entries_of(node))


def check_codecs(node: Node) -> None:
    """Zarr finds some codecs missing only when it reads a chunk, and then it looks like damage."""
    for name, configuration in _codecs_in(_entries_of(node)):
        plain = name.removeprefix("numcodecs.")
        if plain == "pickle":
            raise ValueError("its chunks are pickles, and nothing is ever unpickled; store it with another codec")
        try:
            if node.version == 3:
                get_codec_class(name)
            if node.version == 2 or plain != name:
                numcodecs.get_codec(configuration | {"id": plain})
        except (ImportError, KeyError, TypeError, ValueError) as error:
            raise ValueError(
                f"it needs the codec {name!r}, which Zarr cannot load here ({error}); "
                "install the package that provides it, such as an extra of numcodecs, or imagecodecs"
            ) from error


class Rehearsal:
    """Runs single chunks through the codecs of an array with these settings, in memory."""

    def __init__(self, settings: dict[str, Any]) -> None:
        with quietly():
            whole = zarr.create_array(MemoryStore(), **settings)
        self.dtype, self.chunks = whole.dtype, whole.chunks
        self._settings: dict[str, Any] = settings | {"chunks": whole.chunks, "shards": None}
        del self._settings["shape"]

    def round_trip(self, chunk: HostArray) -> HostArray:
        with warnings.catch_warnings(action="ignore"), zarr.config.set(EVERY_CHUNK):
            array = zarr.create_array(MemoryStore(), shape=chunk.shape, **self._settings)
            array[...] = chunk
            return np.asarray(array[...])
