"""The distributed array."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable
from importlib import import_module
from sys import _getframe, getrefcount
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from mpishard._array import detached
from mpishard._array.converting import as_numpy
from mpishard._array.excerpts import excerpt
from mpishard._array.flags import Flags
from mpishard._array.flat_iterator import FlatIterator
from mpishard._array.operators import ARITHMETIC, ORDINARY, Method
from mpishard._array.protocols import Protocols
from mpishard._array.provenance import as_call, public_call, source_call, with_new_origin
from mpishard._array.records import LocalShard, ShardMetadata
from mpishard._array.registry import dispatch
from mpishard._array.temporaries import is_subscripted
from mpishard._comm.mesh import DeviceMesh, DeviceOnMesh, check_mesh, mesh_or_default
from mpishard._device.arrays import read_only_view, to_host
from mpishard._device.interface import Array, DType
from mpishard._engine.collect import gathered_on_host, whole_everywhere, whole_on_root
from mpishard._engine.relayout import allocate, relayout, relayout_between_meshes
from mpishard._engine.scatter import scatter_and_stack
from mpishard._fusion.passes import lent
from mpishard._fusion.pending import Pending, PendingView
from mpishard._layout.boxes import box_shape
from mpishard._layout.layout import Layout, box_of, holds, is_replicated, local_slices, placements_of
from mpishard._layout.placements import Placement
from mpishard._layout.requests import Placements, Sizes, balanced, layout_for


class DistArray(Protocols):
    """An array of which each rank of a mesh holds a part. Shapes and indices are global.

    Make one with `distribute`, `from_local`, `from_shards` or `shard_and_stack`. Properties and `print` are local.
    """

    __module__ = "mpishard"
    __slots__ = ("__weakref__", "_local", "_pending", "_unlocked")
    _local: Array
    _pending: Pending | PendingView | None  # only while `_is_pending`
    _unlocked: Array  # the writeable block, only while `setflags` has made this very array read-only
    _is_writeable = True
    _is_pending = False

    def __new__(
        cls,
        shape: Any = None,
        dtype: DTypeLike | None = None,
        buffer: Any = None,
        offset: int = 0,
        strides: Any = None,
        order: Any = None,
        *,
        mesh: DeviceMesh | None = None,
        placements: Placements = None,
    ) -> Any:
        """For `mpishard.numpy.ndarray(shape, dtype)`, an old spelling of `empty`."""
        # An array is far more likely meant as the values than as the shape.
        if cls is not DistArray or shape is None or getattr(shape, "shape", None):
            raise TypeError("make a DistArray with distribute, from_local, from_shards or shard_and_stack")
        if buffer is None and strides is None:
            where = {} if mesh is None and placements is None else {"mesh": mesh, "placements": placements}
            # By name, as it lies on a higher floor.
            return import_module("mpishard.numpy").empty(shape, dtype, order or "C", **where)
        if buffer is None or mesh is not None or placements is not None:
            raise TypeError("a DistArray takes no buffer or strides; make a plain array, and pass it to from_local")
        return np.ndarray(shape, dtype, buffer, offset, strides, order)  # the memory is this rank's own

    @property
    def shape(self) -> tuple[int, ...]:
        """Setting it is collective, and moves the elements that must change ranks."""
        return self._layout._shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        dispatch(np.ndarray.shape, self, shape)

    @property
    def ndim(self) -> int:
        return len(self._layout._shape)

    @property
    def size(self) -> int:
        return math.prod(self._layout._shape)

    @property
    def dtype(self) -> DType:
        return self._local.dtype  # type: ignore[no-any-return]

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def flat(self) -> FlatIterator:
        """As `numpy.ndarray.flat`. Reading, writing and each step of iterating are collective."""
        return FlatIterator(self)

    @flat.setter
    def flat(self, values: Any) -> None:
        FlatIterator(self)[:] = values

    @property
    def flags(self) -> Flags:
        """Only `writeable`, which `setflags` explains. The other flags are those of `x.local`."""
        return Flags(self)

    def setflags(self, write: bool | None = None, align: bool | None = None, uic: bool | None = None) -> None:
        """With `write=False` this array and later views of it refuse writes. Local, but make the call on every rank."""
        if uic or not (align is None or align):
            raise ValueError("a DistArray has only the flag write; set the others on x.local")
        if write is None or bool(write) == self._is_writeable:
            return
        block = self._local  # first, as reading the block can change the array's type
        if not write:
            self._unlocked, self._local = block, read_only_view(block)
        elif hasattr(self, "_unlocked"):
            self._local = self._unlocked
            del self._unlocked
        else:
            raise ValueError(
                "cannot make this array writeable, as it was made read-only, or from a read-only array; use a copy()"
            )
        self.__class__ = DistArray if write else ReadOnlyArray

    def tofile(self, file: str | os.PathLike[str], /, sep: str = "", format: str = "%s") -> None:
        """As `numpy.ndarray.tofile`, to a path. Each rank writes its part, as safely as `io.save` does. Collective."""
        dispatch(np.ndarray.tofile, self, file, sep, format)

    @property
    def mesh(self) -> DeviceMesh:
        return self._mesh

    @property
    def device(self) -> str:
        """Where this rank's shard lives: "cpu" or "cuda:N". A new array with `device=x.device` is on `x`'s mesh."""
        return DeviceOnMesh._of(self._mesh)

    @property
    def layout(self) -> Layout:
        """Exactly which rank holds what. Pass it as `placements` to align another array with this one."""
        return self._layout

    @property
    def placements(self) -> tuple[Placement, ...]:
        """What each mesh axis does; says nothing of the shards' sizes."""
        return placements_of(self._layout)

    @property
    def local(self) -> Array:
        """This rank's shard itself, a NumPy or CuPy array. Writing to it changes the DistArray."""
        return lent(self._local)

    @local.setter
    def local(self, value: Array) -> None:
        # `x.local += 1` assigns the same array back.
        if value is not self._local:
            raise AttributeError("a shard cannot be replaced; write into it with x.local[...] = values")

    @property
    def local_slices(self) -> tuple[slice, ...]:
        """Where this rank's shard lies: `whole[x.local_slices]` equals `x.local`."""
        return local_slices(self._layout, self._mesh._rank)

    @property
    def local_shard(self) -> LocalShard:
        """This rank's shard with its metadata."""
        return LocalShard(self.local, self._metadata_of(self._mesh._rank))

    @property
    def metadata(self) -> tuple[ShardMetadata, ...]:
        """Every rank's shard, described, in mesh order."""
        return tuple(map(self._metadata_of, range(self._mesh.size)))

    @property
    def _block_with_order(self) -> Array | None:
        """The block, for a look at its strides; a pending one in C order need not be computed for that."""
        return self._local

    def _metadata_of(self, rank: int) -> ShardMetadata:
        box = box_of(self._layout, rank)
        return ShardMetadata([start for start, _ in box], box_shape(box), rank, self._mesh._device_name(rank))

    @staticmethod
    @source_call
    def shard_and_stack(
        arrays: Iterable[Any] | None,
        mesh: DeviceMesh | None = None,
        axis: int = 0,
        *,
        root: int = 0,
        over: str | int | None = None,
        uneven: bool = False,
    ) -> DistArray:
        """Split each of root's arrays along `axis`, and stack each rank's chunks on a new axis 0. Collective.

        The result has shape `(len(arrays), *shape)` and is split on `axis + 1`. Root never builds the stack.

        Args:
            arrays: arrays of one shape, dtype and device. Only root's are read.
            over: the mesh axis to split over, by name or index; the others get copies. None means all, in mesh order.
            uneven: allow a length that does not divide, split as `np.array_split` does.
        """
        mesh = mesh_or_default(mesh)
        named = range(len(mesh.shape)) if over is None else (over,)
        parts = scatter_and_stack(mesh, arrays, axis, root, {*map(mesh._axis_index, named)}, uneven)
        return with_new_origin(wrap(*parts, mesh))

    @public_call
    def redistribute(
        self, placements: Placements = None, *, mesh: DeviceMesh | None = None, sizes: Sizes = None
    ) -> DistArray:
        """The same values in another layout, in fresh memory. Collective.

        Args:
            placements: one for each mesh axis, or another array's `.layout`. None means the default ones.
            mesh: another mesh of the same ranks; None keeps this array's.
            sizes: the blocks' lengths along split axes, as in `{0: (3, 0, 7)}`.
        """
        if mesh is None or mesh is self._mesh:
            return moved(self, layout_for(self.shape, self._mesh._shape, placements, sizes))
        check_mesh(mesh)
        if sorted(mesh._world_ranks) != sorted(self._mesh._world_ranks):
            raise ValueError(
                f"cannot redistribute from {self._mesh} to {mesh}, as they do not have the same ranks; "
                "gather the array on a rank of both, and distribute it from there"
            )
        layout = layout_for(self.shape, mesh._shape, placements, sizes)
        mesh._device.check_dtype(self.dtype)
        local = allocate(mesh._on_device(self._mesh._device.kind), layout, self.dtype)
        relayout_between_meshes(self._mesh, self._local, self._layout, mesh, local, layout)
        return wrap(mesh._device.adopt(local), layout, mesh)

    @public_call
    def rebalance(self) -> DistArray:
        """The same placements with even shards in rank order, in fresh memory. Collective."""
        return moved(self, balanced(self._layout))

    @public_call
    def to_device(self, device: str, /, *, stream: None = None) -> DistArray:
        """A copy on "cpu" or "cuda", whose mesh differs from this one's only by its device. Collective."""
        if stream is not None:
            raise ValueError("to_device copies on the current stream; enter `with stream:` in place of passing one")
        mesh = self._mesh._on_device(device)
        mesh._device.check_dtype(self.dtype)
        local = mesh._device.adopt(self._local)
        return wrap(mesh._device.clone(local) if local is self._local else local, self._layout, mesh)

    def unshard(self, *, out: Array | None = None, device: str | None = None) -> Array:
        """The whole array on every rank: see `mpishard.unshard`. Collective."""
        if out is None and device is None:
            # Not through a variable, with which this frame would refer to itself and outlive the call.
            whole = gathered_on_host(
                self._mesh, self._local, self._layout, ("unshard", _getframe(), self._origin, self._history)
            )
            if whole is not None:
                return whole
        return as_call("unshard", lambda x: whole_everywhere(x._mesh, x._local, x._layout, out, device), (self,))

    @public_call
    def gather(self, root: int = 0) -> Array | None:
        """The whole array on `root`, and None elsewhere. Collective."""
        return whole_on_root(self._mesh, self._local, self._layout, root)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """Within `gather_limit`. Collective, unless the array is replicated."""
        return as_numpy(self, dtype, copy)

    def __dlpack__(self, **options: Any) -> Any:
        if not is_replicated(self._layout):
            raise BufferError("only a replicated DistArray can be exported whole; export x.local, or unshard(x)")
        return self.local.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._local.__dlpack_device__()

    def __repr__(self) -> str:
        # Libraries print an array by its repr, and of a mean it is the number that is wanted.
        has_value = not self.shape and is_replicated(self._layout)
        return self._summary(f"value={to_host(self._local)!s}, " if has_value else "")

    def _summary(self, value: str = "") -> str:
        return (
            f"DistArray(shape={self.shape}, {value}dtype={self.dtype}, placements={list(self.placements)}, "
            f"mesh={self._mesh.shape}, device={self.device!r})"
        )

    def __str__(self) -> str:
        opening = f"{self._summary()}\nrank {self._mesh._rank} holds"
        if not holds(self._layout, self._mesh._rank):
            return f"{opening} none of it"
        spans = ", ".join(f"{span.start}:{span.stop}" for span in self.local_slices)
        part = "all of it" if self._local.shape == self.shape else f"[{spans}]"
        with excerpt(self._local, to_host) as shown:
            return f"{opening} {'a term of ' if self._layout._partial else ''}{part}:\n{shown}"

    def __copy__(self) -> DistArray:
        return as_call("copy", copy_of, (self,))

    def __deepcopy__(self, memo: dict[int, Any]) -> DistArray:
        return self.__copy__()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a DistArray cannot be pickled, as each rank holds only a part; "
            "use mpishard.io.save_checkpoint, or pickle gather(x) on root"
        )


class ReadOnlyArray(DistArray):
    """Being read-only is a type, not a flag on the shard: all ranks must see it alike, and CuPy has no such flag."""

    __slots__ = ()
    _is_writeable = False


def _storing_back(in_place: Method) -> Method:
    """`v[..., 3] *= 2` meets a read-only 0-d copy. Python then makes a new value, and assigns that to `v`."""

    def operator_method(self: DistArray, other: Any) -> Any:
        if not self.shape and is_subscripted(getrefcount(self), _getframe().f_back):
            return NotImplemented
        return in_place(self, other)

    return operator_method


for _name in ARITHMETIC:
    setattr(ReadOnlyArray, f"__i{_name}__", _storing_back(getattr(DistArray, f"__i{_name}__")))

ORDINARY.add(DistArray)
_new = object.__new__


def wrap(local: Array, layout: Layout, mesh: DeviceMesh) -> DistArray:
    """A DistArray of parts that are known to fit together."""
    array = _new(DistArray)
    array._local = local
    array._layout = layout
    array._mesh = mesh
    array._origin = array._history = 0
    return array


def copy_of(array: DistArray) -> DistArray:
    return wrap(array._mesh._device.clone(array._local), array._layout, array._mesh)


def read_only(array: DistArray) -> DistArray:
    """A view of `array` that refuses writes."""
    frozen = _new(ReadOnlyArray)
    frozen._local, frozen._layout, frozen._mesh = read_only_view(array._local), array._layout, array._mesh
    frozen._origin, frozen._history = array._origin, array._history
    detached.note_view(frozen)
    return frozen


def moved(array: DistArray, layout: Layout) -> DistArray:
    """A copy of `array` in `layout`."""
    local = allocate(array._mesh, layout, array._local.dtype)
    relayout(array._mesh, array._local, array._layout, local, layout)
    return wrap(local, layout, array._mesh)


def common_mesh(values: Iterable[object]) -> DeviceMesh:
    """The mesh of the DistArrays among `values`, of which there is at least one."""
    first: Any = None
    for value in values:
        if isinstance(value, DistArray) and value._mesh is not first:
            if first is None:
                first = value._mesh
            elif value._mesh != first:
                raise ValueError(
                    f"cannot mix arrays on {first} and on {value._mesh}; move one with redistribute(mesh=), or with "
                    "to_device if only the devices differ"
                )
    if first is None:
        raise TypeError("a DistArray is needed among the operands, not only among the options")
    return first  # type: ignore[no-any-return]
