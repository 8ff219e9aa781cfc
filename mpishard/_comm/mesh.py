"""A grid of ranks."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Self

from mpishard._comm import runtime
from mpishard._comm.device_choice import choose_device, describe_gpus
from mpishard._comm.monitor.calls import current_line
from mpishard._comm.monitor.steps import Steps
from mpishard._device.binding import device_kind
from mpishard._device.host import HOST
from mpishard._device.interface import Device
from mpishard._layout.boxes import Shape
from mpishard._layout.drawing import describe_ranks
from mpishard._layout.layout import coords_of
from mpishard._layout.placements import as_integer, as_integers
from mpishard._layout.plans import ranks_along
from mpishard._settings import load_environment, settings

if TYPE_CHECKING:
    from mpi4py import MPI

    from mpishard._comm.communicators import Communicators


class _Unusable:
    """Stands in for the communicators of a mesh that this rank cannot use, so that usable meshes need no check."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def __getattr__(self, name: str) -> NoReturn:
        raise ValueError(self.reason)


class DeviceMesh:
    """An N-dimensional grid of ranks, each with a device. Collective: every rank of `comm` constructs it.

    Args:
        shape: the grid's lengths; one may be -1. None puts all the ranks in a line.
        ranks: the ranks of `comm` that fill the grid, in C order. None means all of them.
        names: a name for each axis.
        comm: the parent communicator; None means `MPI.COMM_WORLD`.
        device: "cpu" or "cuda". None means MPISHARD_DEVICE, or else "cuda" if every rank has a GPU.

    Every rank number used with a mesh counts within the mesh; only `ranks` speaks of the parent's.
    """

    __module__ = "mpishard"
    __slots__ = (
        "_all_compile",
        "_comms",
        "_derived",
        "_device",
        "_identity",
        "_is_addressable",
        "_is_derived",
        "_names",
        "_namespace",
        "_rank",
        "_ranks",
        "_shape",
        "_steps",
        "_world_ranks",
    )
    _comms: Communicators
    _device: Device
    _rank: int  # -1 outside the mesh

    def __init__(
        self,
        shape: int | Sequence[int] | None = None,
        ranks: Iterable[int] | None = None,
        *,
        names: str | Sequence[str] | None = None,
        comm: MPI.Intracomm | None = None,
        device: str | None = None,
    ) -> None:
        mpi = runtime.start(None if device is None else device_kind(device))
        from mpishard._comm.monitor.watchdog import watchdog
        from mpishard._comm.sharing import share, world_ranks_of

        parent = mpi.COMM_WORLD if comm is None else comm
        if not isinstance(parent, mpi.Intracomm):
            raise TypeError(f"comm must be an mpi4py intracommunicator, not {comm!r}")
        if not parent:
            raise ValueError("comm is MPI.COMM_NULL on this rank; construct the mesh only on the ranks of comm")
        if parent.size > 1:
            watchdog().arm()
        members = _checked_ranks(ranks, parent.size)
        grid = _checked_shape(shape, len(members))
        labels = _checked_names(names, grid)
        world_ranks, device = world_ranks_of(parent, members), device or settings().device
        comms = share(parent, members, world_ranks, grid, device) if parent.rank in members else None
        self._set_up(comms, grid, members, world_ranks, labels, device)

    def _set_up(
        self,
        comms: Communicators | None,
        shape: Shape,
        ranks: tuple[int, ...],
        world_ranks: tuple[int, ...],
        names: tuple[str, ...] | None,
        device: str | None,
    ) -> Self:
        self._shape, self._ranks, self._world_ranks, self._names = shape, ranks, world_ranks, names
        self._derived: dict[object, DeviceMesh] = {}
        self._namespace: Any = None  # that of the array API, made on first use
        self._is_derived = False
        self._steps = Steps(0, ()) if comms is None else comms.steps  # outlives the communicators
        self._all_compile = comms is not None and comms.all_compile
        if comms is None:
            self._rank, self._device = -1, HOST
            self._disable(f"this rank is not one of the mesh's ranks ({self._listed()}); test mesh.is_member first")
        else:
            try:
                self._rank, self._device, self._comms = comms.rank, choose_device(comms, device), comms
            except (RuntimeError, ValueError):
                comms.release("in DeviceMesh")
                raise
        self._is_addressable = self._device.is_addressable  # for the operators, which count every lookup
        self._identity = (shape, names, self._device.kind, world_ranks)
        return self

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def names(self) -> tuple[str, ...] | None:
        return self._names

    @property
    def size(self) -> int:
        return len(self._ranks)

    @property
    def ranks(self) -> tuple[int, ...]:
        """For each mesh rank, its rank in the parent communicator."""
        return self._ranks

    @property
    def is_member(self) -> bool:
        return self._rank >= 0

    @property
    def rank(self) -> int | None:
        """This rank's number in the mesh; None outside it."""
        return self._rank if self.is_member else None

    @property
    def coords(self) -> tuple[int, ...] | None:
        """This rank's index along each axis; None outside the mesh."""
        return coords_of(self._rank, self._shape) if self.is_member else None

    @property
    def device(self) -> str | None:
        """Where this rank's shards live, "cpu" or "cuda:N"; None outside the mesh."""
        return self._device.name if self.is_member else None

    @property
    def comm(self) -> MPI.Cartcomm:
        """A Cartesian communicator for your own messages; null outside the mesh. Do not free it."""
        if self.is_member:
            return self._comms.user_comm
        mpi = runtime.start()
        return mpi.Cartcomm(mpi.COMM_NULL)  # type: ignore[no-any-return]

    def __getitem__(self, axes: str | int | tuple[str | int, ...]) -> DeviceMesh:
        """The sub-mesh through this rank along these axes, by name or index. Collective."""
        kept = tuple(map(self._axis_index, axes if isinstance(axes, tuple) else (axes,)))
        if not kept or len(set(kept)) < len(kept):
            raise ValueError(f"a sub-mesh needs one or more different axes, not {axes!r}")
        return self._derive(kept, self._device.kind)

    def close(self) -> None:
        """Give up this handle's share of the communicators; arrays made with it can no longer communicate. Collective.

        Only a program that makes hundreds of different meshes needs to. Sub-meshes, and the meshes that `to_device`
        gives, belong to the mesh that they came from: they close with it, and not before.
        """
        if self._is_open and not self._is_derived:
            for mesh in self._derived.values():
                mesh._is_derived = False
                mesh.close()
            comms = self._comms
            self._disable("the mesh has been closed; make a new DeviceMesh, or close it after its last use")
            comms.release(f"in close at {current_line()}")

    # Otherwise `in` and `list` would go through __getitem__, and make sub-meshes.
    __iter__ = __contains__ = None

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, DeviceMesh) and self._identity == other._identity)

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        names = "" if self._names is None else f", names={self._names}"
        return f"DeviceMesh({self._shape}, ranks=[{self._listed()}]{names}, device={self.device!r})"

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a DeviceMesh belongs to a running job and cannot be pickled; store its shape and names")

    @property
    def _is_open(self) -> bool:
        return type(self._comms) is not _Unusable  # type: ignore[comparison-overlap]

    def _disable(self, reason: str) -> None:
        self._comms = _Unusable(reason)  # type: ignore[assignment]

    def _listed(self) -> str:
        return describe_ranks(self._ranks, ", ")

    def _axis_index(self, axis: str | int) -> int:
        if isinstance(axis, str):
            if axis not in (self._names or ()):
                remedy = f"its axes are {self._names}" if self._names else "give DeviceMesh names=, or use an index"
                raise ValueError(f"the mesh has no axis named {axis!r}; {remedy}")
            return (self._names or ()).index(axis)
        index, count = as_integer(axis, "a mesh axis that is not a name"), len(self._shape)
        if not -count <= index < count:
            raise IndexError(f"mesh axis {index} is out of range for a mesh of shape {self._shape}")
        return index % count

    def _checked_root(self, root: int) -> int:
        root = as_integer(root, "root")
        if not 0 <= root < self._comms.size:
            raise ValueError(f"root must be a mesh rank, from 0 to {self.size - 1}, not {root}")
        return root

    def _device_name(self, rank: int) -> str:
        return HOST.name if self._device is HOST else self._comms.gpu_names[rank]

    def _describe_gpus(self) -> list[tuple[str, str]]:
        return describe_gpus(self._comms, self._device)

    def _on_device(self, device: str) -> DeviceMesh:
        """The mesh that differs from this one only by its device."""
        kind = choose_device(self._comms, device).kind
        return self if kind == self._device.kind else self._derive(tuple(range(len(self._shape))), kind)

    def _derive(self, axes: tuple[int, ...], kind: str) -> DeviceMesh:
        here = self._comms.rank
        if (axes, kind) not in self._derived:
            members = tuple(ranks_along(axes, here, self._shape))
            names = None if self._names is None else tuple(self._names[axis] for axis in axes)
            self._derived[axes, kind] = self._part(members, tuple(self._shape[axis] for axis in axes), names, kind)
        return self._derived[axes, kind]

    def _reshaped(self, shape: Shape) -> DeviceMesh:
        """The same ranks, in the same order, as another grid. Collective the first time."""
        if shape not in self._derived:
            self._derived[shape] = self._part(tuple(range(self._comms.size)), shape, None, self._device.kind)
        return self._derived[shape]

    def _part(self, members: tuple[int, ...], shape: Shape, names: tuple[str, ...] | None, kind: str) -> DeviceMesh:
        from mpishard._comm.sharing import share_part

        comms = share_part(self._comms, members, shape)
        ranks = tuple(self._ranks[member] for member in members)
        mesh = object.__new__(DeviceMesh)._set_up(comms, shape, ranks, comms.world_ranks, names, kind)
        mesh._is_derived = True
        return mesh


class DeviceOnMesh(str):
    """An array's `.device`. As the `device` of a new array, it also stands for that array's mesh."""

    __slots__ = ("_mesh",)
    _mesh: DeviceMesh

    @classmethod
    def _of(cls, mesh: DeviceMesh) -> DeviceOnMesh:
        device = cls(mesh._device.name)
        device._mesh = mesh
        return device

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


_lines: dict[str | None, DeviceMesh] = {}


def check_mesh(mesh: object) -> None:
    if not isinstance(mesh, DeviceMesh):
        raise TypeError(f"mesh must be a DeviceMesh or None, not {mesh!r}")


def line_of_all_ranks(device: str | None = None) -> DeviceMesh:
    load_environment()
    device = device or settings().device
    if device not in _lines or not _lines[device]._is_open:
        _lines[device] = DeviceMesh(device=device)
    return _lines[device]


def mesh_or_default(mesh: DeviceMesh | None) -> DeviceMesh:
    """What a `mesh` argument stands for."""
    if mesh is None:
        return settings().mesh or line_of_all_ranks()
    check_mesh(mesh)
    return mesh


def _checked_ranks(ranks: Iterable[int] | None, available: int) -> tuple[int, ...]:
    if ranks is None:
        return tuple(range(available))
    members = as_integers(ranks, "ranks")
    if not members:
        raise ValueError("ranks is empty; a mesh needs at least one rank")
    if unknown := [rank for rank in members if not 0 <= rank < available]:
        raise ValueError(f"ranks {unknown} do not exist: the communicator has ranks 0 to {available - 1}")
    if repeated := [rank for rank, count in Counter(members).items() if count > 1]:
        raise ValueError(f"ranks {repeated} are listed more than once; a rank has one place in a mesh")
    return members


def _checked_shape(shape: int | Sequence[int] | None, count: int) -> Shape:
    if shape is None:
        return (count,)
    asked = as_integers(shape if isinstance(shape, Iterable) else (shape,), "shape")
    if not asked or asked.count(-1) > 1 or any(length < 1 and length != -1 for length in asked):
        raise ValueError(f"a mesh's shape has one or more positive lengths, of which one may be -1; got {asked}")
    grid = tuple(count // -math.prod(asked) if length == -1 else length for length in asked)
    if math.prod(grid) != count:
        raise ValueError(
            f"a mesh of shape {asked} does not fit {count} rank{'s' * (count > 1)}; change the shape or the number "
            "of processes, or choose the ranks with ranks="
        )
    return grid


def _checked_names(names: str | Sequence[str] | None, shape: Shape) -> tuple[str, ...] | None:
    if names is None:
        return None
    labels = (names,) if isinstance(names, str) else tuple(names)
    if not all(isinstance(label, str) for label in labels) or not len(labels) == len(set(labels)) == len(shape):
        raise ValueError(f"names must be {len(shape)} different strings, one for each axis of {shape}; got {names!r}")
    return labels
