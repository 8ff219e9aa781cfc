"""The box exchange: fill the local arrays of one layout from those of another."""

import math
from collections.abc import Sequence

from mpishard._comm.mesh import DeviceMesh
from mpishard._device.arrays import device_of, may_overlap
from mpishard._device.host import HOST
from mpishard._device.interface import Array
from mpishard._engine.messages import (
    Parcel,
    all_gather_in_rounds,
    broadcast,
    copy_into,
    landing_for,
    packed,
    parcels,
    transfer,
)
from mpishard._layout.boxes import Box, intersect, slices_within
from mpishard._layout.layout import Layout, box_of, holds, rank_of, ranks_meeting, replicated
from mpishard._layout.plans import (
    Plan,
    before_broadcast,
    gathered_pieces,
    is_local,
    piece_between,
    plan_between_meshes,
    plan_exchange,
    plan_gathering,
    plan_scattering,
)


def exchange(
    mesh: DeviceMesh, source: Array, source_layout: Layout, target: Array, target_layout: Layout, strided: bool = False
) -> None:
    """Both layouts have one global shape and both arrays one dtype; they may overlap. Nothing is summed.

    `strided`, the same on every rank, says that the source is not C-ordered and should be packed bit by bit.
    """
    comms, rank = mesh._comms, mesh._comms.rank
    if is_local(source_layout, target_layout):
        if kept := plan_exchange(source_layout, target_layout, rank).kept:
            copy_into(target[(*kept[1], ...)], source[(*kept[0], ...)])
        return
    with comms.step(source.dtype, source_layout, target_layout):
        rooted = before_broadcast(source_layout, target_layout)
        if strided:
            _carry_out(mesh, _in_small_messages(plan_exchange(source_layout, rooted, rank)), source, target)
        else:
            _move(mesh, source, source_layout, target, rooted)
        if rooted is not target_layout:
            roots = {axis: index for axis, index in rooted._owned if (axis, index) not in target_layout._owned}
            root = rank_of(list(roots.values()), tuple(mesh._shape[axis] for axis in roots))
            transport = comms.along(tuple(roots))
            if holds(target_layout, rank):
                broadcast(transport, mesh._device, target, root)


def _in_small_messages(plan: Plan) -> Plan:
    sends, receives = (tuple(piece._replace(dense=False) for piece in pieces) for pieces in (plan.sends, plan.receives))
    return Plan(sends, receives, plan.kept)


def _move(mesh: DeviceMesh, source: Array, source_layout: Layout, target: Array, target_layout: Layout) -> None:
    comms, rank, device = mesh._comms, mesh._comms.rank, mesh._device
    gathering = plan_gathering(source_layout, target_layout, rank)
    if gathering is not None and gathering.mesh_axes:
        transport = comms.along(gathering.mesh_axes)
        if not target.nbytes or not holds(source_layout, rank):
            return
        mine = device_of(source).clone(source) if may_overlap(source, target) else source
        if gathering.runs is not None and target.nbytes <= transport.limit(device):
            landing = landing_for(target)
            transport.all_gather(packed(mine), landing, gathering.runs)
            if landing is not target:
                copy_into(target, landing)
        else:
            pieces = gathered_pieces(source_layout, target_layout, gathering.mesh_axes, rank)
            all_gather_in_rounds(transport, device, target, mine, pieces)
        return
    plan = plan_exchange(source_layout, target_layout, rank)
    scattering = plan_scattering(source_layout, target_layout)
    if scattering is None or not 0 < sum(scattering[1].counts) * source.itemsize <= comms.transport.limit(device):
        _carry_out(mesh, plan, source, target)
        return
    root, runs = scattering
    if rank == root:
        comms.transport.scatter(packed(source), runs, root)
        _carry_out(mesh, Plan((), (), plan.kept), source, target)
    else:
        # A rank that awaits a broadcast has a full target, but no part in the scatter.
        part = target if holds(target_layout, rank) else target[:0]
        landing = landing_for(part)
        comms.transport.scatter(landing, runs, root)
        if landing is not part:
            copy_into(part, landing)


def gathered_on_host(mesh: DeviceMesh, local: Array, layout: Layout) -> Array | None:
    """The whole array, the short way, where `exchange` would make this one Allgatherv too; else None."""
    comms = mesh._comms
    gathering = plan_gathering(layout, replicated(layout._shape, layout._mesh_shape), comms.rank)
    if gathering is None or gathering.runs is None or not gathering.mesh_axes:
        return None
    if math.prod(layout._shape) * local.itemsize not in range(1, comms.transport.limit(HOST) + 1):
        return None
    whole = HOST.empty(layout._shape, local.dtype)
    with comms.step():
        comms.along(gathering.mesh_axes).all_gather(packed(local), whole, gathering.runs)
    return whole


def fetch_slivers(mesh: DeviceMesh, source: Array, layout: Layout, plan: Plan, *details: object) -> list[Array]:
    """The plan's incoming pieces, each in a buffer of its own; what this rank already has stays where it is."""
    device, comms = mesh._device, mesh._comms
    arrived, receives = [], []
    for peer, slices, dense in plan.receives:
        arrived.append(device.empty(tuple([part.stop - part.start for part in slices]), source.dtype))
        receives.append(Parcel(peer, arrived[-1], dense))
    with comms.step(source.dtype, layout, *details):
        transfer(comms.transport, device, parcels(plan.sends, source), receives)
    return arrived


def dealt_from_owner(mesh: DeviceMesh, source: Array, layout: Layout, target: Layout) -> Array:
    """This rank's block of an owned vector that `target` splits forwards over a line. Needs no plan, so no cache."""
    comms, bounds, owner = mesh._comms, target._splits[0].bounds, layout._owned[0][1]
    start, stop = bounds[comms.rank : comms.rank + 2]
    sends, receives = [], []
    if comms.rank == owner:
        block = source[start:stop]
        for peer in range(comms.size):
            if peer != owner and bounds[peer] < bounds[peer + 1]:
                sends.append(Parcel(peer, source[bounds[peer] : bounds[peer + 1]], True))
    else:
        block = mesh._device.empty((stop - start,), source.dtype)
        if start < stop:
            receives.append(Parcel(owner, block, True))
    with comms.step(source.dtype, layout, target):
        if sends or receives:
            transfer(comms.transport, mesh._device, sends, receives)
    return block


def exchange_between_meshes(
    mesh: DeviceMesh,
    source: Array,
    source_layout: Layout,
    target_mesh: DeviceMesh,
    target: Array,
    target_layout: Layout,
) -> None:
    """The same onto another mesh of the same ranks."""
    target_ranks = {world_rank: rank for rank, world_rank in enumerate(target_mesh._world_ranks)}
    renumbering = tuple(target_ranks[world_rank] for world_rank in mesh._world_ranks)
    with mesh._comms.step(source.dtype, source_layout, target_layout, target_mesh._listed()):
        _carry_out(mesh, plan_between_meshes(source_layout, target_layout, mesh._rank, renumbering), source, target)


def exchange_boxes(
    mesh: DeviceMesh, arrays: Sequence[Array], boxes: Sequence[tuple[int, Box]], target: Array, layout: Layout
) -> None:
    """Fill `target` from disjoint (rank, box) pairs, which form no layout; `arrays` hold this rank's boxes in order."""
    rank, device = mesh._rank, mesh._device
    wanted = box_of(layout, rank)
    sends, receives = [], []
    with mesh._comms.step(target.dtype, layout):
        for array, box in zip(arrays, (box for holder, box in boxes if holder == rank), strict=True):
            array = array if device_of(array) is HOST else device.adopt(array)
            for peer in ranks_meeting(layout, box):
                if peer != rank:
                    sends += parcels(filter(None, [piece_between(peer, box, box_of(layout, peer))]), array)
                elif (common := intersect(box, wanted)) is not None:
                    copy_into(target[(*slices_within(common, wanted), ...)], array[(*slices_within(common, box), ...)])
        if holds(layout, rank):
            pieces = (piece_between(holder, wanted, box) for holder, box in boxes if holder != rank)
            receives = parcels(filter(None, pieces), target)
        transfer(mesh._comms.transport, device, sends, receives)


def _carry_out(mesh: DeviceMesh, plan: Plan, source: Array, target: Array) -> None:
    sends = parcels(plan.sends, source)
    kept = None if plan.kept is None else (target[(*plan.kept[1], ...)], source[(*plan.kept[0], ...)])
    if may_overlap(source, target):
        # All that is read must be read before anything is written.
        sends = [Parcel(peer, device_of(view).clone(view), dense) for peer, view, dense in sends]
        if kept is not None:
            copy_into(*kept)
            kept = None
    transfer(mesh._comms.transport, mesh._device, sends, parcels(plan.receives, target), kept)
