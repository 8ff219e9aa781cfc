"""Meshes of the same ranks and shape share their communicators, if they were made on the same communicator.

Those made on different ones share nothing, and so may be used from different threads.
"""

from collections import defaultdict
from functools import cache
from typing import NamedTuple, TypeAlias, cast

from mpi4py import MPI

from mpishard._comm.communicators import Communicators, explaining_exhaustion
from mpishard._comm.monitor.watchdog import watchdog
from mpishard._comm.tags import GROUP_TAG
from mpishard._layout.boxes import Shape
from mpishard._settings import settings

_Key: TypeAlias = tuple[tuple[int, ...], Shape]  # world ranks, and the mesh's shape


class _Family(NamedTuple):
    """An attribute of the user's communicator, and of the ones that its meshes show as `comm`."""

    members: dict[_Key, Communicators]
    is_borrowed: bool = False


# MPICH has only about 2,000 communicators, so those whose parent was freed serve later ones: but not the latest few,
# which threads may still be using.
_SPARED_ORPHANS = 64
_orphans: dict[_Key, list[Communicators]] = defaultdict(list)


@cache
def _attribute() -> int:
    def orphan(comm: MPI.Comm, attribute: int, family: _Family) -> None:
        for key, comms in () if family.is_borrowed else family.members.items():
            _orphans[key].append(comms)

    return MPI.Comm.Create_keyval(delete_fn=orphan)


def _family_of(parent: MPI.Intracomm) -> dict[_Key, Communicators]:
    if parent.Get_attr(_attribute()) is None:
        parent.Set_attr(_attribute(), _Family({}))
    members = cast(_Family, parent.Get_attr(_attribute())).members
    for key in [key for key, comms in members.items() if not comms.shares]:
        del members[key]
    return members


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
    family, key = _family_of(parent), (world_ranks, shape)
    comms = family.get(key) or _adopted(key)
    if comms is None:
        with watchdog().joining(world_ranks), explaining_exhaustion():
            members = _communicator_of(parent, ranks, world_ranks, family)
            try:
                _check_same_request(members.allgather(_request(shape, world_ranks, device)))
                comms = Communicators(members, world_ranks, shape)
            finally:
                members.free()
    if key not in family:
        family[key] = comms
        for comm in (comms.user_comm, comms.whole.comm):
            comm.Set_attr(_attribute(), _Family(family, is_borrowed=True))
    comms.shares += 1
    return comms


def share_part(whole: Communicators, ranks: tuple[int, ...], shape: Shape) -> Communicators:
    """The same for some of the ranks of a mesh, this one among them."""
    return share(whole.whole.comm, ranks, tuple(whole.world_ranks[rank] for rank in ranks), shape)


def _adopted(key: _Key) -> Communicators | None:
    _orphans[key] = [comms for comms in _orphans[key] if comms.shares]
    return _orphans[key].pop(0) if len(_orphans[key]) > _SPARED_ORPHANS else None


def _communicator_of(
    parent: MPI.Intracomm, ranks: tuple[int, ...], world_ranks: tuple[int, ...], family: dict[_Key, Communicators]
) -> MPI.Intracomm:
    # In Open MPI, a wildcard receive pending on a communicator swallows the messages of Create_group. So that call
    # is for subsets only, and is made on a communicator of our own if one has all the ranks.
    if len(ranks) == parent.size:
        return parent.Split(0, ranks.index(parent.rank))  # type: ignore[return-value]
    if supersets := [key for key in family if set(world_ranks) <= set(key[0])]:
        superset = family[min(supersets)]
        places = {world_rank: rank for rank, world_rank in enumerate(superset.world_ranks)}
        parent, ranks = superset.whole.comm, tuple(places[world_rank] for world_rank in world_ranks)
    everyone = parent.Get_group()
    group = everyone.Incl(ranks)
    members = parent.Create_group(group, GROUP_TAG)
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
        "nccl (or MPISHARD_NCCL)": settings().nccl,
        "fuse (or MPISHARD_FUSE)": settings().fuse,
        "reproducible (or MPISHARD_REPRODUCIBLE)": settings().reproducible,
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
