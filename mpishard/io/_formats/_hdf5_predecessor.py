"""What an HDF5 dataset passes on to its replacement. Local: root calls it on the copy of the file.

A dataset that can hold the new values stays, and with it every reference to it. Otherwise a new one is made like it.
"""

import math
from contextlib import suppress
from typing import Any, NamedTuple, cast

import h5py  # type: ignore[import-untyped]
import numpy as np

from mpishard._device.interface import DType
from mpishard._layout.boxes import Shape
from mpishard.io._formats._packing import ATTRIBUTES, converted, is_packed, is_same_type, retyped_attributes

# Deflate, shuffle, Fletcher-32, SZIP, bzip2, LZF, Blosc, LZ4 and Zstandard give back any bytes, in any chunks.
LOSSLESS_FILTERS = {1, 2, 3, 4, 307, 32000, 32001, 32004, 32015}

_HEADER_BYTES = 60_000  # about the largest attribute that the oldest kind of header holds
_CHUNK_BYTES = 1 << 20
SCALE_LINKS = ("DIMENSION_LIST", "REFERENCE_LIST")  # the library keeps both ends of these in step
_PER_AXIS = ("DIMENSION_LABELS", "_Netcdf4Coordinates")


def filters_of(dataset: Any) -> list[tuple[int, int, tuple[int, ...]]]:
    """The code, flags and parameters of each."""
    creation = dataset.id.get_create_plist()
    return [creation.get_filter(index)[:3] for index in range(creation.get_nfilters())]


def packing_attributes(dataset: Any) -> dict[str, Any]:
    found = {}
    for name in set(ATTRIBUTES).intersection(dataset.attrs):
        with suppress(OSError, TypeError):  # of a type that NumPy lacks
            if not isinstance(value := dataset.attrs[name], h5py.Empty):
                found[name] = value
    return found


def dtype_of(dataset: Any) -> DType:
    try:
        return cast(DType, dataset.dtype.base)
    except (TypeError, ValueError):  # NumPy has no such type
        return np.dtype(object)


def _has_one_name(container: Any, name: str) -> bool:
    is_link = not isinstance(container.get(name, getlink=True), h5py.HardLink)
    return not is_link and h5py.h5o.get_info(container[name].id).rc == 1


def can_stay(container: Any, name: str, shape: Shape, dtype: DType) -> bool:
    """Whether the dataset can take these values as they are, without a change to any other name or file."""
    old = container.get(name)
    if old is None or old.shape is None or not is_same_type(dtype_of(old), dtype) or not _has_one_name(container, name):
        return False
    if old.is_virtual or old.external or old.id.get_type() != h5py.h5t.py_create(dtype_of(old), logical=True):
        return False
    if not all(h5py.h5z.filter_avail(code) for code, *_ in filters_of(old)):
        return False
    if old.chunks and old.ndim == len(shape):
        return all(most is None or length <= most for length, most in zip(shape, old.maxshape, strict=True))
    return bool(old.shape == shape)


class _Attribute(NamedTuple):
    name: str
    type: Any
    space: Any
    value: Any  # its bytes, unless they hold pointers or references
    is_raw: bool


def _read_attribute(dataset: Any, name: str) -> _Attribute:
    attribute = dataset.attrs.get_id(name)
    type_, space = attribute.get_type().copy(), attribute.get_space()
    with suppress(TypeError, ValueError):
        if attribute.shape is not None and attribute.dtype.hasobject:
            return _Attribute(name, attribute.dtype, space, dataset.attrs[name], False)
    value = None
    if attribute.shape is not None:
        attribute.read(value := np.empty(attribute.shape, f"V{type_.get_size()}"), type_)
    return _Attribute(name, type_, space, value, True)


def _write_attribute(dataset: Any, attribute: _Attribute) -> None:
    if not attribute.is_raw:
        dataset.attrs.create(attribute.name, attribute.value, dtype=attribute.type)
        return
    name = attribute.name if isinstance(attribute.name, bytes) else attribute.name.encode()
    made = h5py.h5a.create(dataset.id, name, attribute.type, attribute.space)
    if attribute.value is not None:
        made.write(attribute.value, attribute.type)


class _Predecessor:
    """All that is passed on, in memory: the old dataset goes first, so that the new one can take its space."""

    def __init__(self, container: Any, name: str, shape: Shape, dtype: DType) -> None:
        old = container[name]
        stored, packing = dtype_of(old), packing_attributes(old)
        self.dtype = stored if is_same_type(stored, dtype) else dtype
        self.changes = retyped_attributes(stored, packing, dtype)
        has_same_axes, is_here = old.shape is not None and old.ndim == len(shape), old.file == container
        left_out = {*SCALE_LINKS, *(() if has_same_axes else _PER_AXIS)}
        if not is_here:  # a reference means nothing in another file
            left_out |= {key for key in old.attrs if old.attrs.get_id(key).get_type().detect_class(h5py.h5t.REFERENCE)}
        self.attributes = [_read_attribute(old, key) for key in old.attrs if key not in left_out]
        self.attribute_order = old.id.get_create_plist().get_attr_creation_order()
        if any(np.asarray(attribute.value).nbytes > _HEADER_BYTES for attribute in self.attributes):
            # That takes the newer kind of header, which can keep attributes outside itself.
            self.attribute_order = h5py.h5p.CRT_ORDER_TRACKED | h5py.h5p.CRT_ORDER_INDEXED

        self.fill = None
        if old.id.get_create_plist().fill_value_defined() == h5py.h5d.FILL_VALUE_USER_DEFINED:
            is_meaningful = self.dtype is stored or not is_packed(stored, packing)
            self.fill = converted(old.fillvalue, self.dtype) if is_meaningful and stored.kind in "iufc" else None
        self.filters = [one for one in filters_of(old) if one[0] in LOSSLESS_FILTERS and h5py.h5z.filter_avail(one[0])]
        self.is_unlimited = [has_same_axes and old.maxshape[axis] is None for axis in range(len(shape))]
        self.chunks = self._chunks(old, shape) if old.chunks and shape else None

        self.scales = scales_of(container, old) if is_here and has_same_axes else []
        self.users = []
        if _has_one_name(container, name):
            self.users = [(user, axis) for user, axis in users_of(container, old) if user != old]
            for scale, axis in scales_of(container, old):
                with suppress(RuntimeError):  # the scale does not list it
                    h5py.h5ds.detach_scale(old.id, scale.id, axis)
            for user, axis in self.users:
                h5py.h5ds.detach_scale(user.id, old.id, axis)

    def _chunks(self, old: Any, shape: Shape) -> Shape:
        # An array in one piece tells nothing of what chunks a larger one should have.
        is_chosen = old.shape == shape or old.chunks != old.shape or any(self.is_unlimited)
        if old.ndim == len(shape) and is_chosen:
            limits = zip(old.chunks, shape, self.is_unlimited, strict=True)
            return tuple(step if is_unlimited else min(step, max(1, length)) for step, length, is_unlimited in limits)
        chunks = [max(1, length) for length in shape]
        while math.prod(chunks) * self.dtype.itemsize > _CHUNK_BYTES and max(chunks) > 1:
            chunks[chunks.index(max(chunks))] = -(-max(chunks) // 2)
        return tuple(chunks)

    def create(self, container: Any, shape: Shape) -> Any:
        creation = _creation(self.chunks)
        creation.set_attr_creation_order(self.attribute_order)
        if self.fill is not None:
            creation.set_fill_value(self.fill)
        most = tuple(h5py.h5s.UNLIMITED if free else n for n, free in zip(shape, self.is_unlimited, strict=True))
        space = h5py.h5s.create_simple(shape, most if self.chunks else None)
        if self.chunks and self.filters:
            filtered = creation.copy()
            for one in self.filters:
                filtered.set_filter(*one)
            with suppress(ValueError, RuntimeError, OSError):  # SZIP refuses some dtypes, and very small chunks
                return _created(container, self.dtype, space, filtered)
        return _created(container, self.dtype, space, creation)

    def hand_over(self, dataset: Any) -> None:
        for attribute in self.attributes:
            if attribute.name not in self.changes:
                _write_attribute(dataset, attribute)
            elif self.changes[attribute.name] is not None:
                dataset.attrs[attribute.name] = self.changes[attribute.name]
        for scale, axis in self.scales:
            h5py.h5ds.attach_scale(dataset.id, scale.id, axis)
        for user, axis in self.users:
            h5py.h5ds.attach_scale(user.id, dataset.id, axis)


def scales_of(container: Any, dataset: Any) -> list[tuple[Any, int]]:
    listed = enumerate(dataset.attrs.get("DIMENSION_LIST", []))
    found = [(_followed(container, reference), axis) for axis, references in listed for reference in references]
    return [(scale, axis) for scale, axis in found if scale is not None and scale.is_scale]


def users_of(container: Any, scale: Any) -> list[tuple[Any, int]]:
    found = [(_followed(container, reference), int(axis)) for reference, axis in scale.attrs.get("REFERENCE_LIST", [])]
    return [(user, axis) for user, axis in found if user is not None and (scale, axis) in scales_of(container, user)]


def _followed(container: Any, reference: Any) -> Any:
    """None where the dataset has been deleted, which leaves the references to it behind."""
    with suppress(KeyError, OSError, RuntimeError, TypeError, ValueError):
        if isinstance(found := container[reference], h5py.Dataset):
            return found
    return None


def _creation(chunks: Shape | None) -> Any:
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    creation.set_obj_track_times(False)
    if chunks:
        creation.set_chunk(chunks)
    else:
        # The bytes are set aside and not filled. `create_dataset` cannot make a 0-d dataset so.
        creation.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
        creation.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    return creation


def _created(container: Any, dtype: DType, space: Any, creation: Any) -> Any:
    return h5py.Dataset(h5py.h5d.create(container.id, None, h5py.h5t.py_create(dtype, logical=True), space, creation))


def make_dataset(container: Any, name: str, shape: Shape, dtype: DType) -> Any:
    """A new dataset of that name, like the one that it replaces."""
    old = None if container.get(name) is None else _Predecessor(container, name, shape, dtype)
    if name in container:
        del container[name]
    if old is None:
        container[name] = dataset = _created(container, dtype, h5py.h5s.create_simple(shape), _creation(None))
    else:
        container[name] = dataset = old.create(container, shape)
        old.hand_over(dataset)
    return dataset
