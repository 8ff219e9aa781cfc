"""Opening NetCDF files, and finding their variables and what the stored numbers mean. All local."""

import mmap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np

from mpishard._device.interface import DType
from mpishard._layout.boxes import Box, Shape
from mpishard.io._bytes import open_regular
from mpishard.io._formats._netcdf_classic import check_whole
from mpishard.io._formats._packing import ATTRIBUTES, BOUNDS, FILLS, converted, is_packed
from mpishard.io._replace import has_content

QUANTIZED = "_Quantize"  # how the attributes begin by which the library rounds what is written
_BLANK = "blank"


def local_name(path: Path) -> str:
    """The library would take some relative paths for URLs."""
    return str(path.absolute())


def opened(path: Path, mode: str = "r") -> Any:
    """An existing file, whose variables give and take their stored numbers."""
    with open_regular(path) as file:
        check_whole(file)
    try:
        container = netCDF4.Dataset(local_name(path), mode)  # type: ignore[arg-type]
    except OSError as error:
        if (error.errno or 0) > 0:  # the library's own codes are negative
            raise OSError(error.errno, error.strerror) from error
        raise ValueError(
            f"it is truncated, damaged or not NetCDF, or another program has it open ({error.strerror})"
        ) from error
    return _undecoded(container)


def opened_for_strings(path: Path) -> Any:
    """Like `opened`, to read strings too.

    HDF5 shares a file among a process's handles. If one reads strings and closes while the user's stays open, the next
    to open it crashes. A mapped file is shared with none.
    """
    container = opened(path)
    if not any(variable.dtype is str for variable in variables_in(container).values()):
        return container
    container.close()
    with open_regular(path) as file:
        mapped: Any = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return _undecoded(netCDF4.Dataset(local_name(path), memory=mapped))


def _undecoded(container: Any) -> Any:
    container.set_auto_maskandscale(False)
    container.set_auto_chartostring(False)
    return container


def created(path: Path, data_model: Any) -> Any:
    return netCDF4.Dataset(local_name(path), "w", format=data_model)


def opened_or_blank(path: Path) -> Any:
    """A file that does not exist yet is one in memory that holds nothing."""
    return opened_for_strings(path) if has_content(path) else netCDF4.Dataset(_BLANK, "w", memory=0)


def groups_in(group: Any) -> Iterator[Any]:
    """The group itself first, and each before those within it."""
    yield group
    for member in group.groups.values():
        yield from groups_in(member)


def name_of(member: Any) -> str:
    """That of a variable or a dimension, with the groups that lead to it."""
    return f"{member.group().path}/{member.name}".lstrip("/")


def variables_in(container: Any) -> dict[str, Any]:
    return {name_of(variable): variable for group in groups_in(container) for variable in group.variables.values()}


def main_names(variables: dict[str, Any]) -> list[str]:
    """The names that a nameless array may mean: a lone variable among its coordinates, or else any."""
    fields = [name for name, variable in variables.items() if variable.dimensions != (variable.name,)]
    return fields if len(fields) == 1 else list(variables)


def attributes_of(member: Any) -> dict[str, Any]:
    """As they can be written again: text that is not UTF-8 is given as its bytes."""
    attributes = {name: member.getncattr(name) for name in member.ncattrs()}
    garbled = [name for name, value in attributes.items() if isinstance(value, str) and "\ufffd" in value]
    return attributes | {name: member.getncattr(name, encoding="latin-1").encode("latin-1") for name in garbled}


def dtype_of(variable: Any) -> DType:
    return np.dtype(object if isinstance(variable.datatype, netCDF4.VLType) else variable.dtype)


def chunks_of(variable: Any) -> Shape | None:
    chunks = variable.chunking()
    return tuple(chunks) if isinstance(chunks, list) else None


def slices_of(box: Box) -> tuple[Any, ...]:
    return (*(slice(*span) for span in box), ...)


def storage_of(variable: Any, shape: Shape | None = None) -> dict[str, Any]:
    """The arguments of createVariable that store an array as this one is; of `shape`, if that is another."""
    shape, filters, chunks = variable.shape if shape is None else shape, variable.filters(), chunks_of(variable)
    is_filled = variable.dtype is str or variable.get_fill_value() is not None
    storage: dict[str, Any] = {"fill_value": None if is_filled else False}
    if not (filters and shape):
        return storage
    storage |= {name: filters[name] for name in ("shuffle", "complevel", "fletcher32")}
    storage["compression"] = next((name for name in ("zlib", "zstd", "bzip2") if filters[name]), None)
    if blosc := filters["blosc"]:
        storage |= {"compression": blosc["compressor"], "blosc_shuffle": blosc["shuffle"]}
    if szip := filters["szip"]:
        storage |= {"compression": "szip", **{f"szip_{name}": value for name, value in szip.items()}}
    if chunks and len(chunks) == len(shape):
        steps = zip(chunks, shape, variable.shape, strict=True)
        storage["chunksizes"] = [step if new == old else min(step, max(1, new)) for step, new, old in steps]
    return storage


def packing_attributes(variable: Any) -> dict[str, Any]:
    """As `Packing` takes them, with the valid range that netCDF4 applies."""
    dtype = dtype_of(variable)
    if dtype.kind not in "iuf":
        return {}
    attributes = {name: variable.getncattr(name) for name in variable.ncattrs() if name in ATTRIBUTES}
    # netCDF4 passes over a remark such as "n/a", and a bound that is not a number of the stored type.
    attributes = {name: value for name, value in attributes.items() if name not in FILLS or not isinstance(value, str)}
    low, high, both = (_exactly(attributes.get(name), dtype) for name in ("valid_min", "valid_max", "valid_range"))
    if len(both) == 2:
        low, high = both[:1], both[1:]
    if len(low) == 1 or len(high) == 1:
        attributes[BOUNDS] = tuple(bound[0] if len(bound) == 1 else None for bound in (low, high))
    return attributes


def _exactly(value: object, dtype: DType) -> list[Any]:
    numbers = converted(value, dtype)
    return list(np.ravel(numbers)) if numbers is not None and np.array_equal(numbers, np.asarray(value)) else []


def decoding_attributes(variable: Any) -> dict[str, Any]:
    """Also with the number that marks what was never written, unless that alone would turn integers into floats."""
    dtype, attributes = dtype_of(variable), packing_attributes(variable)
    gives_floats = dtype.kind == "f" or attributes.keys() & {*FILLS, BOUNDS, "scale_factor", "add_offset"}
    is_resigned = is_packed(dtype, {"_Unsigned": attributes.get("_Unsigned")})
    # Bytes have no number to spare, unless the file was filled with it.
    is_marked = dtype.itemsize > 1 or variable.get_fill_value() is not None
    if gives_floats and is_marked and not is_resigned:
        attributes.setdefault("_FillValue", dtype.type(netCDF4.default_fillvals[dtype.str[1:]]))
    return attributes
