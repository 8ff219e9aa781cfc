"""Changing a NetCDF file. The serial library allows one writer, so root stores the tiles that the ranks send it."""

import errno
import os
import shutil
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from io import FileIO
from pathlib import Path
from typing import Any

import numpy as np

from mpishard._array.distarray import DistArray
from mpishard._device.interface import DType
from mpishard._layout.boxes import Box, Shape, box_shape, whole_box
from mpishard._layout.layout import replicated
from mpishard.io._access import Access
from mpishard.io._bytes import copy_bytes, open_regular, size_of, write_at
from mpishard.io._formats._descriptors import is_open_for_writing, lock
from mpishard.io._formats._netcdf_files import (
    QUANTIZED,
    attributes_of,
    chunks_of,
    created,
    dtype_of,
    groups_in,
    name_of,
    opened,
    packing_attributes,
    slices_of,
    storage_of,
    variables_in,
)
from mpishard.io._formats._netcdf_plans import Definition, Plan
from mpishard.io._formats._packing import FILLS
from mpishard.io._progress import Bar
from mpishard.io._replace import has_content, sync
from mpishard.io._stored import HostArray
from mpishard.io._tiles import tiling
from mpishard.io._transfer import write_through_root

_SPARE_BYTES = 1 << 20
_PATIENCE_SECONDS = 10


def check_not_being_written(path: Path) -> None:
    """What goes through an open handle would land in the replaced file, and the library tells of none."""
    if path.exists() and is_open_for_writing(path):
        raise OSError(errno.EBUSY, "this job has it open for writing; close it first")


def await_turn(path: Path, nbytes: int) -> None:
    """Before a write in place. The library waits for no reader, and cannot undo a write that has filled the disk."""
    with FileIO(path, "r+") as file:
        lock(file.fileno(), path, _PATIENCE_SECONDS, "a program has it open, perhaps this one; close it there")
    if shutil.disk_usage(path).free < nbytes + _SPARE_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@contextmanager
def finding_cause(path: Path) -> Iterator[None]:
    """The library reports a failed write as "HDF error", so ask the system by a write like it."""
    try:
        yield
    except (RuntimeError, PermissionError):
        with tempfile.TemporaryFile(buffering=0, dir=path.parent) as probe:
            write_at(probe, path.stat().st_size, bytes(_SPARE_BYTES))
            os.fsync(probe.fileno())
        raise


@contextmanager
def editing(path: Path, data_model: str | None = None) -> Iterator[Any]:
    """The file as it is, or emptied if it is given a data model. It is on the disk afterwards."""
    with finding_cause(path):
        container = opened(path, "r+") if data_model is None else created(path, data_model)
        try:
            yield container
        except BaseException:
            with suppress(RuntimeError):  # the first error is the one to report
                container.close()
            raise
        container.close()
    sync(path)


def prepare(old: Any, path: Path, scratch: Path, plan: Plan) -> None:
    """Give `scratch` what the plan keeps of `old`, which is open at `path` unless it is blank, and what it defines."""
    is_copied = has_content(path) and not plan.redefines
    if is_copied:
        with open_regular(path) as file, FileIO(scratch, "r+") as copy:
            copy_bytes(file, 0, size_of(file), copy, 0)
    elif plan.redefines:
        _check_all_is_copied(path)
    with editing(scratch, None if is_copied else old.data_model) as container:
        kept = {} if is_copied else _copy_definitions(old, container, plan)
        _add_dimensions(container, plan)
        defined = variables_in(container)
        for name, definition in plan.variables.items():
            if name not in defined:
                _define(container, name, definition)
        for name, variable in kept.items():
            if plan.starts.get(name) != 0:  # else its values are about to be replaced
                _copy_values(variable, container[name])


def _place(container: Any, name: str) -> tuple[Any, str]:
    groups, _, last = name.rpartition("/")
    return container.createGroup(groups) if groups else container, last


def _define(container: Any, name: str, definition: Definition) -> None:
    group, last = _place(container, name)
    # With these attributes the library would round the values again.
    attributes = {key: value for key, value in definition.attributes.items() if not key.startswith(QUANTIZED)}
    storage = {"fill_value": False} | definition.storage
    if "_FillValue" in attributes:
        storage["fill_value"] = attributes.pop("_FillValue")
    variable = group.createVariable(last, definition.dtype, definition.dims, **storage)
    variable.setncatts(attributes)
    variable.set_auto_maskandscale(False)
    variable.set_auto_chartostring(False)


def _check_all_is_copied(path: Path) -> None:
    # netCDF4 leaves out a variable of a type that it does not know, with a warning.
    with warnings.catch_warnings(record=True, action="always") as skipped, opened(path) as old:
        if skipped or any(group.cmptypes or group.vltypes or group.enumtypes for group in groups_in(old)):
            raise ValueError(
                "to redefine a variable the file must be written anew, which would lose its user-defined types; "
                "keep the variable's dtype, shape and fill value, or save under another name"
            )


def _copy_definitions(old: Any, container: Any, plan: Plan) -> dict[str, Any]:
    """In their order, with the plan's in place of those that it changes. Gives the old variables that stay."""
    for group in groups_in(old):
        copy = container if group is old else container.createGroup(group.path)
        copy.setncatts(attributes_of(group))
        for dim in group.dimensions.values():
            copy.createDimension(dim.name, plan.dimensions.get(name_of(dim), None if dim.isunlimited() else len(dim)))
    _add_dimensions(container, plan)
    variables = variables_in(old)
    for name, variable in variables.items():
        same = Definition(_native(variable.dtype), variable.dimensions, attributes_of(variable), storage_of(variable))
        _define(container, name, plan.variables.get(name, same))
    return {name: variable for name, variable in variables.items() if name not in plan.variables}


def _native(dtype: Any) -> Any:
    return dtype if dtype is str else dtype.newbyteorder("=")


def _add_dimensions(container: Any, plan: Plan) -> None:
    for name, length in plan.dimensions.items():
        group, last = _place(container, name)
        if last not in group.dimensions:
            group.createDimension(last, length)


def _copy_values(old: Any, new: Any) -> None:
    tiles = tiling(whole_box(old.shape), replicated(old.shape, (1,)), dtype_of(old).itemsize, chunks_of(old))
    for tile in map(tiles.tile, range(tiles.total)):
        _put(new, tile, old[slices_of(tile)])


def _put(variable: Any, box: Box, values: HostArray) -> None:
    if box and variable.dtype is not str and "least_significant_digit" in variable.ncattrs():
        # An assignment would round to that digit, which many files only mention.
        variable._put(values, [start for start, _ in box], list(values.shape), [1] * len(box))
    else:
        variable[slices_of(box)] = values


def write_values(access: Access, path: Path, arrays: Mapping[str, DistArray], plan: Plan, bar: Bar) -> None:
    """Fill the variables, from the plan's starts on, and set its attributes. Collective."""
    with ExitStack() as stack:
        variables: dict[str, Any] = {}  # on root

        def start() -> dict[str, tuple[DType, Shape | None, Any]]:
            container = stack.enter_context(editing(path))
            variables.update((name, container[name]) for name in arrays)
            for name, attributes in plan.attributes.items():
                if attributes:  # even none would have the library rewrite a NetCDF 3 header
                    variables[name].setncatts(attributes)
            return {name: (dtype_of(it), chunks_of(it), _fill_of(it)) for name, it in variables.items()}

        def store(name: str, dtype: DType, box: Box, _: None, data: HostArray) -> None:
            offsets = (plan.starts.get(name, 0), *(0 for _ in box))
            moved = tuple((first + by, last + by) for (first, last), by in zip(box, offsets, strict=False))
            with finding_cause(path):
                _put(variables[name], moved, data.view(dtype).reshape(box_shape(box)))

        try:
            for name, (dtype, chunks, fill) in access.from_root(start).items():
                encode = partial(_encoded, fill)
                write_through_root(access, arrays[name], dtype, chunks, encode, partial(store, name, dtype), bar)
        except Exception:
            with suppress(RuntimeError, OSError):  # root must raise what the others do
                stack.close()
            raise
        access.from_root(stack.close)


def _fill_of(variable: Any) -> Any:
    """The number that stands for NaN, if there is one."""
    attributes = packing_attributes(variable) if dtype_of(variable).kind == "f" else {}
    return next((fill for name in FILLS for fill in np.ravel(attributes.get(name, [])) if not np.isnan(fill)), None)


def _encoded(fill: Any, box: Box, values: HostArray) -> tuple[None, HostArray]:
    if fill is not None:
        values = np.where(np.isnan(values), fill, values).astype(values.dtype, copy=False)
    return None, values.reshape(-1).view(np.uint8)
