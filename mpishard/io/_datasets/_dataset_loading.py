"""A Dataset from a file. Root reads what stays plain; each rank reads and decodes its share of the rest."""

import math
import warnings
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mpishard._array.provenance import public_call
from mpishard._comm.mesh import DeviceMesh, mesh_or_default
from mpishard._device.interface import DType
from mpishard._layout.boxes import Box, Shape, whole_box
from mpishard._layout.placements import Replicate, Shard
from mpishard._layout.requests import layout_for
from mpishard.io._access import Access, PathLike
from mpishard.io._datasets._stores import NUMERIC_KINDS, StoreModule, begin_dataset
from mpishard.io._format_table import FormatModule
from mpishard.io._progress import progress_bar
from mpishard.io._stored import HostArray, Source
from mpishard.io._transfer import open_everywhere, read_array
from mpishard.io._versions import Version, load_one_version

if TYPE_CHECKING:
    import xarray

_LARGEST_PLAIN_BYTES = 1 << 20


class _Split(NamedTuple):
    """A variable that becomes a DistArray."""

    dims: tuple[str, ...]
    shape: Shape
    dtype: DType
    attrs: dict[str, Any]
    encoding: dict[str, Any]
    stored_attrs: dict[str, Any]
    axes: tuple[int | None, ...]  # the one that each mesh axis splits

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class _Decoded(Source):
    def __init__(self, source: Source, variable: _Split) -> None:
        if source.shape != variable.shape:
            raise ValueError(f"{source.name!r} has changed since the load began")
        self._source, self._variable = source, variable
        self.shape, self.dtype, self.chunks = source.shape, variable.dtype, source.chunks

    def read(self, box: Box, out: HostArray) -> None:
        import xarray

        self._source.read(box, numbers := np.empty(out.shape, self._source.dtype))
        axes = [f"axis_{axis}" for axis in range(out.ndim)]
        with warnings.catch_warnings(action="ignore"):  # root has given them once
            tile = xarray.Dataset({"tile": (axes, numbers, self._variable.stored_attrs)})
            out[...] = xarray.decode_cf(tile, decode_times=False)["tile"].values


@public_call
def load_dataset(
    path: PathLike,
    *,
    mesh: DeviceMesh | None = None,
    split: str | Sequence[str | None] | None = None,
    progress: bool = False,
) -> "xarray.Dataset":
    """Read a NetCDF file or a Zarr group as `xarray.load_dataset` does, with DistArrays as its data. Collective.

    Coordinates, their bounds, times and strings are plain on every rank. So is a variable that has none of the split
    dimensions, up to 1 MiB; a larger one is split along its own.

    Args:
        split: the dimension to split, or one for each mesh axis, with None where that splits nothing. By default,
            the first dimensions of the largest variable that are long enough.
        progress: show a bar on mesh rank 0.

    Raises:
        OSError: on every rank, for what the system refuses, such as a missing file.
        ValueError: on every rank, for a damaged file or an unknown dimension.
    """
    mesh = mesh_or_default(mesh)
    access, format_, stores = begin_dataset(mesh, "load", path, split=repr(split))
    dims = (split,) if isinstance(split, str) else split
    if dims is not None and (not isinstance(dims, Sequence) or len(dims) != len(mesh._shape)):
        raise ValueError(
            f"split is {split!r}, but the mesh has shape {mesh._shape}; name a dimension, or None, for each of its axes"
        )

    def read(access: Access, version: Version) -> "xarray.Dataset":
        plain, order, variables = access.from_root(partial(_survey, access.path, format_, stores, dims, mesh._shape))
        loaded = {}
        with progress_bar(access, progress, sum(variable.nbytes for variable in variables.values())) as bar:
            for name, variable in variables.items():
                placements = [Replicate() if axis is None else Shard(axis) for axis in variable.axes]
                with ExitStack() as stack:
                    source = open_everywhere(access, stack, partial(format_.open_array, access.path), name)
                    values = access.agreed(partial(_Decoded, source, variable))
                    x = read_array(access, values, layout_for(variable.shape, mesh._shape, placements), bar)
                loaded[name] = (variable.dims, x, variable.attrs, variable.encoding)
        version.check_current()
        return _assembled(plain, {name: loaded.get(name) or plain.variables[name] for name in order})

    return load_one_version(access, partial(stores.locate, access.path), read)


def _assembled(plain: "xarray.Dataset", data: dict[str, Any]) -> "xarray.Dataset":
    dataset = type(plain)(data, plain.coords, plain.attrs)
    dataset.encoding = plain.encoding
    return dataset


def _survey(
    path: Path, format_: FormatModule, stores: StoreModule, split: Sequence[str | None] | None, mesh_shape: Shape
) -> tuple["xarray.Dataset", list[str], dict[str, _Split]]:
    """What stays plain, the data variables' names in order, and those to split."""
    from mpishard.io._datasets._cf_encoding import decoded  # which imports xarray

    with stores.reading(path) as store:
        dataset, stored = decoded(store), store.get_variables()
        if unknown := [dim for dim in split or () if dim is not None and dim not in dataset.dims]:
            raise ValueError(f"it has no dimension {unknown[0]!r}; split one of {list(dataset.dims)}")
        bounds = {
            variable.attrs.get(name) for variable in dataset.coords.values() for name in ("bounds", "climatology")
        }
        fields = {
            str(name): field.variable
            for name, field in dataset.data_vars.items()
            if field.ndim and field.dtype.kind in NUMERIC_KINDS and name not in bounds
        }
        if split is None and fields:
            split = _default_split(max(fields.values(), key=lambda field: field.size), mesh_shape)
        variables = {}
        for name, field in fields.items():
            if (axes := _axes_to_split(field, split or (), mesh_shape)) is not None:
                described = (field.dims, field.shape, field.dtype, field.attrs, field.encoding, stored[name].attrs)
                variables[name] = _Split(*described, axes)  # type: ignore[arg-type]
        for name in stored.keys() - variables.keys():
            _check_readable(path, format_, name, stored[name])
        return dataset.drop_vars(variables).load(), list(map(str, dataset.data_vars)), variables


def _check_readable(path: Path, format_: FormatModule, name: str, stored: Any) -> None:
    """The formats' readers notice damage that xarray's do not, such as a Zarr chunk that is cut short."""
    if stored.size and stored.dtype.kind in NUMERIC_KINDS:
        with closing(format_.open_array(path, name)) as source:
            source.read(whole_box(source.shape), np.empty(source.shape, source.dtype))


def _default_split(field: Any, mesh_shape: Shape) -> list[str | None]:
    split: list[str | None] = []
    for ranks in mesh_shape:
        free = [dim for dim in field.dims if dim not in split]
        split.append(next((dim for dim in free if field.sizes[dim] >= ranks), free[0] if free else None))
    return split


def _axes_to_split(field: Any, split: Sequence[str | None], mesh_shape: Shape) -> tuple[int | None, ...] | None:
    if any(split) and not {*split} & {*field.dims}:
        if field.nbytes <= _LARGEST_PLAIN_BYTES:
            return None
        split = _default_split(field, mesh_shape)
    return tuple(field.dims.index(dim) if dim in field.dims else None for dim in split)
