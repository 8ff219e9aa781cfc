"""The communicators that all meshes of the same ranks and shape share, and collective steps on them."""

from collections.abc import Callable
from typing import Any, TypeVar

from mpi4py import MPI

from mpishard._comm.errors import Failure
from mpishard._comm.monitor.departures import Departures
from mpishard._comm.monitor.roll_call import compare_calls
from mpishard._comm.monitor.watchdog import Progress, watchdog
from mpishard._comm.runtime import cuda_support
from mpishard._comm.transport import Transport
from mpishard._device.interface import Device
from mpishard._layout.boxes import Shape
from mpishard._settings import settings

T = TypeVar("T")

_GROUP_TAG = 0x6D73
# MPICH has only about 2,000 communicators, so they are made once and shared.
_open: dict[tuple[tuple[int, ...], Shape], "Communicators"] = {}


class Communicators:
    def __init__(self, members: MPI.Intracomm, world_ranks: tuple[int, ...], shape: Shape) -> None:
        self._watchdog = watchdog()
        abilities = members.allgather((cuda_support()[0], self._watchdog.can_exchange_notices()))
        self.world_ranks = world_ranks
        self.shape = shape
        self.rank = members.rank
        self.size = members.size
        self.shares = 0
        # Once a mesh has asked: this rank's GPU and the names of all, or why some rank has none.
        self.gpu: Device | str | None = None
        self.gpu_names: list[str] = []
        self.user_comm = members.Create_cart(shape, periods=[False] * len(shape), reorder=False)
        self._private = self.user_comm.Dup()
        self._is_cuda_aware = all(aware for aware, _ in abilities)
        self.transport = Transport(self._private, self._is_cuda_aware)
        self._along = {tuple(range(len(shape))): self.transport}
        watched = self.size > 1 and all(notices for _, notices in abilities)
        self._progress = Progress(world_ranks, Departures(self._private) if watched else None)
        self._watchdog.watched.append(self._progress)

    def step(self, *details: object) -> Progress:
        """A context for one collective step. Every rank enters it, even one with nothing to send.

        `details` are what must be equal on all ranks; debug mode compares their text.
        """
        progress = self._progress
        progress.entered += 1
        if settings().debug or settings().in_stencil or self._watchdog.is_finalized:
            try:
                self._check_step(details)
            except BaseException:
                progress.entered -= 1
                raise
        return progress

    def _check_step(self, details: tuple[object, ...]) -> None:
        if self._watchdog.is_finalized:
            raise RuntimeError("MPI has been finalized; call MPI.Finalize() after the last use of a mesh")
        if settings().in_stencil:
            raise RuntimeError(
                "a stencil's func cannot communicate, as ranks call it unequally often; read the elements or "
                "reductions that it needs beforehand, or pass the DistArray as an argument"
            )
        if self.size > 1:
            compare_calls(self._private, self.world_ranks, details)

    def along(self, mesh_axes: tuple[int, ...]) -> Transport:
        """The ranks that differ from this one only along these ascending mesh axes. Every rank calls it, in a step."""
        transport = self._along.get(mesh_axes)
        if transport is None:
            comm = self._private.Sub([axis in mesh_axes for axis in range(len(self.shape))])
            transport = self._along[mesh_axes] = Transport(comm, self._is_cuda_aware)
        return transport

    def from_root(self, compute: Callable[[], T], root: int, *details: object) -> T:
        """Run `compute` on root; every rank returns its small result, or raises its error."""
        result: Any = None
        error = None
        if self.rank == root:
            result, error = _attempt(compute)
        with self.step(f"root={root}", *details):
            result, failure = self.transport.broadcast_object((result, _failure(error, root)), root)
        if failure is not None:
            raise error or failure.as_exception()
        return result  # type: ignore[no-any-return]

    def from_each(self, compute: Callable[[], T], *details: object) -> list[T]:
        """Run `compute` everywhere; every rank returns all the small results, or raises the lowest rank's error."""
        result, error = _attempt(compute)
        with self.step(*details):
            outcomes = self.transport.all_gather_objects((result, _failure(error, self.rank)))
        for rank, (_, failure) in enumerate(outcomes):
            if failure is not None:
                raise error if error and rank == self.rank else failure.as_exception()
        return [result for result, _ in outcomes]

    def agreed(self, compute: Callable[[], T], *details: object) -> T:
        """Run `compute` everywhere and return this rank's result, unless it fails anywhere: then all raise."""
        result, error = _attempt(compute)
        with self.step(*details):
            first = self.transport.lowest(self.size if error is None else self.rank)
            if first == self.size:
                return result  # type: ignore[no-any-return]
            failure = self.transport.broadcast_object(_failure(error, self.rank), first)
        raise error if error and first == self.rank else failure.as_exception()  # type: ignore[union-attr]

    def holds_everywhere(self, condition: bool, *details: object) -> bool:
        with self.step(*details):
            return bool(self.transport.lowest(condition))

    def part(self, ranks: tuple[int, ...], shape: Shape) -> "Communicators":
        """A share in the communicators of some of these ranks, this one among them."""
        return share(self._private, ranks, tuple(self.world_ranks[rank] for rank in ranks), shape)

    def release(self, place: str) -> None:
        """Give up one share. The last one waits for the other ranks, and frees the communicators."""
        self.shares -= 1
        if self.shares or self._watchdog.is_finalized:
            return
        del _open[self.world_ranks, self.shape]
        self._watchdog.leave([self._progress], "has closed the mesh", place)
        for comm in (self.user_comm, *(transport.comm for transport in self._along.values())):
            comm.free()


def _attempt(compute: Callable[[], T]) -> tuple[Any, Exception | None]:
    try:
        return compute(), None
    except Exception as error:
        return None, error


def _failure(error: Exception | None, rank: int) -> Failure | None:
    return None if error is None else Failure.of(error, rank)


def world_ranks_of(parent: MPI.Intracomm, ranks: tuple[int, ...]) -> tuple[int, ...]:
    """The numbers in COMM_WORLD of these ranks of `parent`."""
    if parent == MPI.COMM_WORLD:
        return ranks
    group, world = parent.Get_group(), MPI.COMM_WORLD.Get_group()
    translated = tuple(group.Translate_ranks(ranks, world))
    group.free()
    world.free()
    if MPI.UNDEFINED in translated:
        raise ValueError("a mesh cannot span spawned or connected jobs; use ranks of one MPI.COMM_WORLD")
    return translated


def share(
    parent: MPI.Intracomm, ranks: tuple[int, ...], world_ranks: tuple[int, ...], shape: Shape, device: str | None = None
) -> Communicators:
    """A share in the communicators of these ranks of `parent`. Only they call, so the others hold nobody up."""
    comms = _open.get((world_ranks, shape))
    if comms is None:
        with watchdog().joining_with(world_ranks):
            members = _communicator_of(parent, ranks, world_ranks)
            try:
                _check_same_request(members.allgather(_request(shape, world_ranks, device)))
                comms = _open[world_ranks, shape] = Communicators(members, world_ranks, shape)
            finally:
                members.free()
    comms.shares += 1
    return comms


def _communicator_of(parent: MPI.Intracomm, ranks: tuple[int, ...], world_ranks: tuple[int, ...]) -> MPI.Intracomm:
    # In Open MPI, a wildcard receive pending on a communicator swallows the messages of Create_group. So that call
    # is for subsets only, and is made on a communicator of our own if one has all the ranks.
    if len(ranks) == parent.size:
        return parent.Split(0, ranks.index(parent.rank))  # type: ignore[return-value]
    if supersets := [key for key in _open if set(world_ranks) <= set(key[0])]:
        superset = _open[min(supersets)]
        places = {world_rank: rank for rank, world_rank in enumerate(superset.world_ranks)}
        parent, ranks = superset._private, tuple(places[world_rank] for world_rank in world_ranks)
    everyone = parent.Get_group()
    group = everyone.Incl(ranks)
    members = parent.Create_group(group, _GROUP_TAG)
    group.free()
    everyone.free()
    return members


def _request(shape: Shape, world_ranks: tuple[int, ...], device: str | None) -> dict[str, object]:
    """What must be the same on all ranks, lest they make different MPI calls."""
    return {
        "shape": shape,
        "a list of ranks with checksum": hash(world_ranks),
        "device (or MPISHARD_DEVICE)": device and device.partition(":")[0],
        "debug (or MPISHARD_DEBUG)": settings().debug,
        "cuda_aware (or MPISHARD_CUDA_AWARE)": settings().cuda_aware,
        "gather_limit (or MPISHARD_GATHER_LIMIT)": settings().gather_limit,
    }


def _check_same_request(requests: list[dict[str, object]]) -> None:
    for rank, request in enumerate(requests):
        for name, value in request.items():
            if value != requests[0][name]:
                raise ValueError(
                    f"mesh rank 0 has {name} {requests[0][name]!r}, but rank {rank} has {value!r}; pass the same "
                    "arguments on every rank, and export variables to every host (Open MPI: mpiexec -x NAME)"
                )
