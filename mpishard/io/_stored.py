"""An array in a file, whatever the format, and how it is found by name."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from mpishard._array.distarray import DistArray, wrap
from mpishard._comm.mesh import DeviceMesh
from mpishard._device.interface import Array, DType
from mpishard._layout.boxes import Box, Shape
from mpishard._layout.layout import Split, holds, on_one_rank, replicated, with_splits
from mpishard.io._access import Access

HostArray: TypeAlias = NDArray[Any]

_DEFAULT_NAME = "data"
_MOST_LISTED = 40


class Saved(NamedTuple):
    """An array to save or append, as the driver has checked it. The arrays of one call share a mesh."""

    name: str | None  # with its groups; None only for a lone array
    array: DistArray  # in an append never 0-d, but it may still lack the stored array's first axis
    dims: tuple[str, ...] | None  # one for each axis of `array`
    attrs: Mapping[str, Any] | None  # root's count


def with_step_axis(x: DistArray) -> DistArray:
    """`x[None]`, also for a plain array that a mesh's device could not hold. Local."""
    local = x._local[None] if holds(x._layout, x._mesh._rank) else x._local[None][:0]
    return wrap(local, with_splits(x._layout, (Split.whole(1), *x._layout._splits)), x._mesh)


def roots_copy(mesh: DeviceMesh, plain: Array) -> DistArray:
    """Root's copy of a plain array, to be written: were the ranks' to differ, a mixture would be nobody's. Local."""
    return wrap(plain, on_one_rank(plain.shape, mesh._shape, 0) if plain.ndim else replicated((), mesh._shape), mesh)


def check_bare(arrays: Sequence[Saved], format: str) -> None:
    """For the formats that hold nothing but values."""
    for word in ("dims", "attrs"):
        if any(getattr(one, word) for one in arrays):
            raise ValueError(f"{format} cannot hold {word}; leave out {word}=, or use .nc, .zarr or .h5")


class Source(ABC):
    """An open array of which any rank can read any box."""

    shape: Shape
    dtype: DType
    name: str | None = None
    chunks: Shape | None = None  # None where the elements lie in one run
    element_ndim = 0  # so many last axes lie within a stored element, and a box must hold them whole
    is_transposed = False  # Fortran order: `shape` and boxes are those of the transpose
    attributes: Mapping[str, Any] = {}  # those that tell how it is packed
    decodes_by_default = False  # whether its usual readers apply those
    is_held = True  # False where each read opens files by name, and would find those of a later save
    fingerprint: object = None  # differs between ranks that have opened different files

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @abstractmethod
    def read(self, box: Box, out: HostArray) -> None:
        """Fill `out`, which is C-ordered and of this dtype."""

    def checking(self, access: Access) -> AbstractContextManager[object]:
        """Around a read of all of it by the ranks, to check it if the format can. Collective."""
        return nullcontext()

    def close(self) -> None:  # noqa: B027
        """Nothing, for one that reads through another source, which stays its opener's to close."""


class Sink(ABC):
    """A new array that the ranks fill with disjoint boxes, each of whole chunks."""

    dtype: DType
    chunks: Shape | None = None

    @abstractmethod
    def write(self, box: Box, values: HostArray) -> None:
        """Store `values`, which are C-ordered and of this dtype."""


def check_fixed_size(dtype: DType) -> None:
    if dtype.hasobject:
        raise ValueError(
            f"its dtype, {dtype}, stands for Python objects or values of varying length, and nothing is ever "
            "unpickled; store the array with a fixed-size dtype"
        )


def unknown_name(name: str | None, names: Collection[str]) -> ValueError:
    if not names:
        return ValueError("it holds no arrays")
    listed = ", ".join(map(repr, sorted(names)[:_MOST_LISTED]))
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    found = f"it holds {len(names)} arrays" if name is None else f"it holds no array named {name!r}"
    return ValueError(f"{found}; pass one of these as name: {listed}{more}")


def name_to_load(name: str | None, names: Collection[str]) -> str:
    if name is None and len(names) == 1:
        return next(iter(names))
    if name is None or name not in names:
        raise unknown_name(name, names)
    return name


def default_name(names: Collection[str]) -> str:
    """The name under which a nameless array is saved into a container that holds `names`."""
    return name_to_load(None, names) if names else _DEFAULT_NAME


def name_parts(name: str) -> list[str]:
    """The groups that lead to an array, and its own name last."""
    parts = name.removeprefix("/").split("/")
    if "\0" in name or {"", ".", ".."} & {*parts}:
        raise ValueError(f"{name!r} is not the name of an array; write it as in 'group/array', without '.' or '..'")
    return parts


def check_apart(arrays: Sequence[Saved]) -> None:
    """For the formats with groups: no two names may mean one array, nor one the group of another."""
    paths = sorted(name_parts(one.name or "") for one in arrays) if len(arrays) > 1 else []
    for first, second in itertools.pairwise(paths):
        if second[: len(first)] == first:
            raise ValueError(f"{'/'.join(first)!r} and {'/'.join(second)!r} cannot both be arrays; rename one")


def check_lengths(arrays: Iterable[tuple[str | None, tuple[str, ...] | None, Shape]]) -> None:
    """Given names, dims and shapes: xarray opens no group in which a dimension has two lengths."""
    seen: dict[tuple[str, str], tuple[str | None, int]] = {}
    for name, dims, shape in arrays:
        for dim, length in zip(dims or (), shape, strict=False):
            other, expected = seen.setdefault(((name or "").lstrip("/").rpartition("/")[0], dim), (name, length))
            if length != expected:
                raise ValueError(
                    f"the dimension {dim!r} would have length {expected} in {other or 'the array'!r} and {length} in "
                    f"{name or 'the array'!r}; make the lengths agree, or give the axes different names"
                )
