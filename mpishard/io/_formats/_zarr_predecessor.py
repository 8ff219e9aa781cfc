"""What a Zarr array passes on to its replacement: attributes, dimension names, fill value, chunks and codecs."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import zarr
from zarr.storage import MemoryStore, StorePath

from mpishard._device.interface import DType
from mpishard._layout.boxes import Shape
from mpishard.io._formats._packing import (
    ATTRIBUTES,
    Packing,
    converted,
    is_same_type,
    retyped_attributes,
    reusable_packing,
)
from mpishard.io._formats._zarr_codecs import are_lossless, check_codecs, may_round
from mpishard.io._formats._zarr_metadata import DIMENSIONS, dimension_names, fill_as_text, packing_attributes
from mpishard.io._formats._zarr_tree import METADATA_FILES, Node, attributes_at, quietly


def fresh_settings(name: str, shape: Shape, dtype: DType, version: Literal[2, 3]) -> dict[str, Any]:
    """Arguments of `zarr.create_array` for an array without a past.

    xarray opens no group in which an axis lacks a name, or two axes share one and differ in length.
    """
    names = [f"{name}_dim_{axis}" if name else f"dim_{axis}" for axis in range(len(shape))]
    settings = {"shape": shape, "dtype": dtype, "zarr_format": version}
    if version == 2:
        return settings | {"attributes": {DIMENSIONS: names}, "fill_value": None}  # xarray would mask any other
    return settings | {"dimension_names": names}


class Predecessor:
    """An array that is about to be replaced. Local."""

    def __init__(self, node: Node) -> None:
        self.node, self._attributes = node, attributes_at(node)
        metadata = node.metadata | {"attributes": self._attributes}
        self._has_codecs = True
        try:
            check_codecs(node)
        except ValueError:
            self._has_codecs = False
            plain = [{"name": "bytes", "configuration": {"endian": "little"}}]
            metadata |= {"filters": None, "compressor": None} if node.version == 2 else {"codecs": plain}
        self._array: Any = None  # where Zarr cannot make it out, only attributes and names are passed on
        with quietly(), suppress(KeyError, TypeError, ValueError):
            self._array = zarr.Array.from_dict(StorePath(MemoryStore()), metadata)

    def packing_for(self, dtype: DType) -> Packing | None:
        old = self._array
        return None if old is None else reusable_packing(old.dtype, packing_attributes(old), dtype)

    def _has_type(self, dtype: DType) -> bool:
        return self._array is not None and self._has_codecs and is_same_type(self._array.dtype, dtype)

    def needs_trial(self, shape: Shape, dtype: DType) -> bool:
        """Whether it has codecs that could be passed on, but might change the values."""
        return self._has_type(dtype) and self._array.ndim == len(shape) and may_round(self.node)

    def fits(self, shape: Shape, dtype: DType) -> bool:
        return self._has_type(dtype) and self._array.shape == shape

    def copy_metadata(self, folder: Path) -> None:
        """Byte for byte, so that whatever read the old array reads the new one."""
        for name in METADATA_FILES:
            with suppress(FileNotFoundError):
                shutil.copyfile(self.node.folder / name, folder / name)

    def settings(self, name: str, shape: Shape, dtype: DType, keeps_codecs: bool) -> dict[str, Any]:
        """Arguments of `zarr.create_array`."""
        node, old = self.node, self._array
        settings = fresh_settings(name, shape, dtype, node.version)
        attributes = dict(self._attributes)
        names = dimension_names(node)
        if not isinstance(names, list) or len(names) != len(shape):
            attributes |= settings.get("attributes", {})
        elif node.version == 3:
            settings["dimension_names"] = names
        if old is None:
            return settings | {"attributes": {key: value for key, value in attributes.items() if key not in ATTRIBUTES}}
        # An array in one piece tells nothing of what chunks a larger one should have.
        is_chunked = any(step < length for step, length in zip(old.chunks, old.shape, strict=False))
        if old.shape == shape or (old.ndim == len(shape) and is_chunked):
            settings |= {"chunks": old.chunks, "shards": old.shards}
        settings |= self._fill_and_attributes(attributes, dtype) | self._codecs(
            keeps_codecs and self._has_type(dtype) and old.ndim == len(shape)
        )
        if node.version == 2:
            separator = old.metadata.dimension_separator
            return settings | {"order": old.order, "chunk_key_encoding": {"name": "v2", "separator": separator}}
        return settings | {"chunk_key_encoding": old.metadata.chunk_key_encoding}

    def _fill_and_attributes(self, attributes: dict[str, Any], dtype: DType) -> dict[str, Any]:
        old = self._array
        if is_same_type(old.dtype, dtype):
            return {"dtype": old.dtype, "fill_value": old.fill_value, "attributes": attributes}
        changes = retyped_attributes(old.dtype, packing_attributes(old), dtype)
        fill = changes.get("_FillValue") if self.node.version == 2 else converted(old.fill_value, dtype)
        for key, value in changes.items():
            if value is None:
                attributes.pop(key, None)
            elif key == "_FillValue" and self.node.version == 3 and dtype.kind == "f":
                attributes[key] = fill_as_text(value.item())
            elif key in attributes:
                attributes[key] = value.tolist()
        return {"attributes": attributes} | ({} if fill is None else {"fill_value": fill[()]})

    def _codecs(self, with_all: bool) -> dict[str, Any]:
        old = self._array
        if not self._has_codecs:
            return {}
        if with_all:
            serializer = {"serializer": old.serializer} if self.node.version == 3 else {}
            return {"filters": old.filters, "compressors": old.compressors} | serializer
        described = [codec.to_dict() if self.node.version == 3 else codec.get_config() for codec in old.compressors]
        kept = [codec for codec, entry in zip(old.compressors, described, strict=True) if are_lossless(entry)]
        return {"compressors": kept} if kept or not old.compressors else {}
