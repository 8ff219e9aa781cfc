"""The metadata of a Zarr array: its dimension names, attributes and length, as xarray keeps them. All local."""

import base64
import json
import struct
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from mpishard._device.arrays import is_array
from mpishard._device.interface import DType
from mpishard.io._formats._packing import ATTRIBUTES, converted
from mpishard.io._formats._zarr_tree import Node, attributes_at
from mpishard.io._stored import Saved

DIMENSIONS = "_ARRAY_DIMENSIONS"  # xarray's names for the axes in version 2
_DOUBLE = struct.Struct("<d")
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def packing_attributes(array: Any) -> dict[str, Any]:
    """As xarray finds them: in version 2 the fill value is the mask, and in version 3 a float's is in base64."""
    attributes = {name: array.attrs[name] for name in ATTRIBUTES if name in array.attrs}
    if array.metadata.zarr_format == 2:
        if array.fill_value is not None:
            attributes["_FillValue"] = array.fill_value
    elif array.dtype.kind == "f" and isinstance(text := attributes.get("_FillValue"), str):
        with suppress(ValueError, struct.error):
            (attributes["_FillValue"],) = _DOUBLE.unpack(base64.standard_b64decode(text))
    return attributes


def fill_as_text(fill: float) -> str:
    return base64.standard_b64encode(_DOUBLE.pack(fill)).decode()


def dimension_names(node: Node) -> object:
    return attributes_at(node).get(DIMENSIONS) if node.version == 2 else node.metadata.get("dimension_names")


def dims_at(node: Node) -> tuple[str, ...] | None:
    """None also for the names that we make up for an array that was given none."""
    names = dimension_names(node)
    if not isinstance(names, list) or len(names) != len(node.metadata["shape"]) or not all(names):
        return None
    return None if all(f"_{name}".endswith(f"_dim_{axis}") for axis, name in enumerate(names)) else tuple(names)


def amended(node: Node, one: Saved, added_rows: int = 0) -> dict[Path, bytes]:
    """The metadata files that change, with their new contents; the one with the shape comes last."""
    metadata, old_attributes = dict(node.metadata), attributes_at(node)
    attributes = old_attributes | {key: _as_json(one, key, value) for key, value in (one.attrs or {}).items()}
    if added_rows:
        metadata["shape"] = [metadata["shape"][0] + added_rows, *metadata["shape"][1:]]
    if (fill := _fill_value(one, one.array.dtype)) is not None:
        # Where xarray looks for it.
        if node.version == 2:
            del attributes["_FillValue"]
            metadata["fill_value"] = _NOT_FINITE.get(str(fill), fill)
        else:
            attributes["_FillValue"] = fill_as_text(fill) if isinstance(fill, float) else fill
    if node.version == 2:
        attributes |= {DIMENSIONS: list(one.dims)} if one.dims else {}
        files = {".zattrs": (old_attributes, attributes), ".zarray": (node.metadata, metadata)}
    else:
        metadata |= {"dimension_names": list(one.dims)} if one.dims else {}
        files = {"zarr.json": (node.metadata, metadata | ({"attributes": attributes} if attributes else {}))}
    return {node.folder / name: _text(new) for name, (old, new) in files.items() if _text(new) != _text(old)}


def _fill_value(one: Saved, dtype: DType) -> Any:
    value = (one.attrs or {}).get("_FillValue")
    if value is None or isinstance(value, str) or dtype.kind not in "iuf":
        return None
    if (fill := converted(value, dtype)) is None or fill.size != 1:
        raise ValueError(f"_FillValue={value!r} is not a number that dtype {dtype} can hold; choose another")
    return fill.item()


def _as_json(one: Saved, key: str, value: object) -> Any:
    def plain(value: Any) -> Any:
        has_dtype = is_array(value) or isinstance(value, np.generic)
        if has_dtype and value.dtype.kind in "biufU" and value.dtype != np.longdouble:
            return value.tolist()
        raise TypeError(f"JSON has no {getattr(value, 'dtype', type(value).__name__)}")

    try:
        return json.loads(json.dumps(value, default=plain))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Zarr cannot hold the attribute {key!r} of {one.name or 'the array'!r} ({error}); "
            "pass strings, real numbers, or lists or dicts of those"
        ) from error


def _text(content: dict[str, Any]) -> bytes:
    return json.dumps(content, indent=2).encode()
