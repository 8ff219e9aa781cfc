"""What things are called in an HDF5 file: datasets, their axes and their attributes. All local.

An axis is named as NetCDF-4 does it, by a dimension scale of that name, and also by the label that h5py shows. The
scale of a dimension without a coordinate is a placeholder, which stores nothing.
"""

import posixpath
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import h5py  # type: ignore[import-untyped]
import numpy as np

from mpishard._device.arrays import is_array
from mpishard.io._formats._hdf5_predecessor import SCALE_LINKS, scales_of, users_of
from mpishard.io._formats._packing import FILLS, converted
from mpishard.io._stored import Saved, default_name, name_parts

_PLACEHOLDER = "This is a netCDF dimension but not a netCDF variable."
_DIMENSION_ID = "_Netcdf4Dimid"


def _is_placeholder(dataset: Any) -> bool:
    name = dataset.attrs.get("NAME") if dataset.is_scale else None
    return isinstance(name, bytes) and name.startswith(_PLACEHOLDER.encode())


def _datasets(container: Any) -> list[str]:
    names: list[str] = []
    container.visititems(lambda name, node: names.append(name) if isinstance(node, h5py.Dataset) else None)
    return names


def array_names(container: Any) -> list[str]:
    return [name for name in _datasets(container) if not _is_placeholder(container[name])]


def array_at(container: Any, name: str) -> Any:
    found = container.get(name)
    return found if isinstance(found, h5py.Dataset) and not _is_placeholder(found) else None


def name_to_save(container: Any, name: str | None) -> str:
    """The dataset's name, once it is known that replacing it harms nothing else."""
    *groups, last = name_parts(default_name(array_names(container)) if name is None else name)
    name = "/".join([*groups, last])
    node = container
    for part in groups:
        if part not in node:
            return name
        node = node[part]
        if not isinstance(node, h5py.Group):
            raise ValueError(f"{node.name!r} is not a group, so it cannot hold {name!r}; choose another name")
        if node.file != container:
            raise ValueError(f"{part!r} links to {node.file.filename!r}; save into that file")
    if not isinstance(node.get(last), (h5py.Dataset, type(None))):
        raise ValueError(f"{name!r} is not an array, and replacing it would delete what it holds; choose another name")
    return name


def dims_of(container: Any, dataset: Any) -> tuple[str, ...] | None:
    if dataset.is_scale and dataset.ndim == 1:
        return (posixpath.basename(dataset.name),)
    names = {axis: posixpath.basename(scale.name or "") for scale, axis in scales_of(container, dataset)}
    dims = tuple(names.get(axis) or dataset.dims[axis].label for axis in range(dataset.ndim))
    return dims if all(dims) else None


def coordinate_length(container: Any, dataset: Any) -> int | None:
    """For the first axis."""
    scales = [scale for scale, axis in scales_of(container, dataset) if not axis and scale.ndim == 1]
    return next((len(scale) for scale in scales[::-1] if not _is_placeholder(scale)), None)  # as in `dims_of`


def describe(container: Any, arrays: Sequence[Saved], is_growing: bool) -> None:
    """Give these datasets, which have their final shapes, their dims and attributes."""
    datasets = [(one, container[one.name]) for one in arrays]
    for one, dataset in datasets:
        if _is_placeholder(dataset):
            _become_coordinate(container, dataset)
        for key, value in (one.attrs or {}).items():
            _set_attribute(dataset, key, value)
    renamed = [(one.dims, dataset) for one, dataset in datasets if one.dims and one.dims != dims_of(container, dataset)]
    for _, dataset in renamed:
        for scale, axis in scales_of(container, dataset):
            with suppress(RuntimeError):  # the scale does not list it
                dataset.dims[axis].detach_scale(scale)
        dataset.attrs.pop("_Netcdf4Coordinates", None)  # NetCDF would prefer it to the scales
    for dims, dataset in renamed:
        _name_axes(container, dataset, dims, is_growing)
    for one, dataset in datasets:
        for scale, axis in scales_of(container, dataset):
            scale = _fitted(container, scale, dataset.shape[axis])
            # The arrays along an unlimited dimension may grow one after the other.
            fits = scale.shape[:1] == (dataset.shape[axis],) or (is_growing and _grows(scale, axis))
            if not fits and (one.dims or (is_growing and _is_placeholder(scale))):
                raise ValueError(
                    f"axis {axis} of {one.name!r} has length {dataset.shape[axis]}, but the file's dimension "
                    f"{scale.name!r} has shape {scale.shape}; choose another name for it, or "
                    f"{'append to' if is_growing else 'save'} all of its arrays in one dict"
                )


def _grows(scale: Any, axis: int) -> bool:
    return axis == 0 and scale.maxshape[:1] == (None,)


def _become_coordinate(container: Any, dataset: Any) -> None:
    lengths = {user.shape[axis] for user, axis in users_of(container, dataset)}
    if dataset.ndim != 1 or not (_grows(dataset, 0) or lengths <= {dataset.shape[0]}):
        raise ValueError(
            f"{dataset.name!r} is a dimension of length {max(lengths, default=0)}, so an array of that name is its "
            f"coordinate, and cannot have shape {dataset.shape}; choose another name"
        )
    dataset.make_scale(posixpath.basename(dataset.name))


def _set_attribute(dataset: Any, key: str, value: Any) -> None:
    try:
        if key in SCALE_LINKS or "\0" in key:
            raise ValueError("HDF5 reserves that name")
        if key in FILLS and (fill := converted(value, dataset.dtype)) is not None:
            value = fill  # NetCDF ignores one of another type
        elif (is_array(value) or isinstance(value, np.str_)) and value.dtype.kind == "U":
            value = value.tolist()
        # The space of a string is never used again, and each append may pass the same ones.
        if not (isinstance(value, str) and isinstance(old := dataset.attrs.get(key), str) and old == value):
            dataset.attrs[key] = value
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(
            f"HDF5 cannot hold the attribute {key!r} of {dataset.name!r} ({error}); "
            "pass a string, a number, or a short list or array of those"
        ) from error


def _name_axes(container: Any, dataset: Any, dims: tuple[str, ...], is_growing: bool) -> None:
    own = posixpath.basename(dataset.name)
    if dims != (own,) and (own in dims or users_of(container, dataset)):
        raise ValueError(
            f"{dataset.name!r} has the name of a dimension, so it is that one's coordinate, and its dims must be "
            f"{(own,)}, not {dims}; rename the array or the dimension"
        )
    if dims != (own,) and dataset.is_scale:  # of a dimension that nothing uses
        for key in ("CLASS", "NAME", _DIMENSION_ID):
            dataset.attrs.pop(key, None)
    for axis, dim in enumerate(dims):
        scale = _scale_named(container, dataset.parent, dim, dataset.shape[axis], is_growing and not axis)
        if scale != dataset:
            dataset.dims[axis].attach_scale(scale)
        dataset.dims[axis].label = dim


def _scale_named(container: Any, group: Any, dim: str, length: int, is_unlimited: bool) -> Any:
    """The group's own, or a fitting one of a group around it, or else a new placeholder."""
    if dim not in group:
        outer = group
        while outer.name != "/":
            found = (outer := outer.parent).get(dim)
            if isinstance(found, h5py.Dataset) and found.is_scale:
                if _grows(found, 0) if is_unlimited else found.shape == (length,):
                    return found
                break
        return _placeholder(container, posixpath.join(group.name, dim), length, is_unlimited)
    found = group.get(dim)
    if not isinstance(found, h5py.Dataset) or found.ndim != 1 or found.file != container or scales_of(container, found):
        raise ValueError(f"{dim!r} is in the file, and is not a coordinate; choose another name for that dimension")
    if not found.is_scale:
        _make_scale(container, found, dim)
    return found


def _make_scale(container: Any, dataset: Any, name: str) -> None:
    dataset.make_scale(name)
    # Where NetCDF has numbered the dimensions, it could give one without a number that of another.
    numbers = [container[other].attrs.get(_DIMENSION_ID, -1) for other in _datasets(container)]
    if max(numbers) >= 0:
        dataset.attrs[_DIMENSION_ID] = np.int32(max(numbers) + 1)


def _placeholder(container: Any, name: str, length: int, is_unlimited: bool) -> Any:
    scale = container.create_dataset(name, (length,), ">f4", maxshape=(None,) if is_unlimited else None)
    _make_scale(container, scale, f"{_PLACEHOLDER}{length:10}")
    return scale


def _fitted(container: Any, scale: Any, length: int) -> Any:
    """The scale, which if it is a placeholder follows the arrays that use it."""
    if scale.shape == (length,) or not _is_placeholder(scale):
        return scale
    users = users_of(container, scale)
    lengths = {length, *(user.shape[axis] for user, axis in users)}
    if _grows(scale, 0):
        scale.resize((max(lengths),))
    elif len(lengths) == 1:
        name, number = scale.name, scale.attrs.get(_DIMENSION_ID)
        for user, axis in users:
            user.dims[axis].detach_scale(scale)
        del container[name]
        scale = _placeholder(container, name, length, is_unlimited=False)
        if number is not None:
            scale.attrs[_DIMENSION_ID] = number
        for user, axis in users:
            user.dims[axis].attach_scale(scale)
    return scale


def take_over_placeholder(container: Any, name: str, create: Callable[[], Any]) -> Any:
    """Call `create` for the dataset of that name. If a placeholder has the name, it becomes that one's coordinate."""
    if (old := container.get(name)) is None:
        return create()
    users, kept = users_of(container, old), {key: old.attrs[key] for key in old.attrs if key not in SCALE_LINKS}
    for user, axis in users:
        user.dims[axis].detach_scale(old)
    del container[name]
    dataset = create()
    dataset.make_scale(kept["NAME"].decode())  # `describe` checks it, and gives it its own name
    if _DIMENSION_ID in kept:
        dataset.attrs[_DIMENSION_ID] = kept[_DIMENSION_ID]
    for user, axis in users:
        user.dims[axis].attach_scale(dataset)
    return dataset
