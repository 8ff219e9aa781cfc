"""Moving boxes: from the local arrays of one layout to those of another, by a collective where one fits."""

from collections.abc import Callable, Mapping, Sequence

from mpishard._comm.mesh import DeviceMesh
from mpishard._device.arrays import copy_into, device_of, landing_for, may_overlap, packed
from mpishard._device.host import HOST
from mpishard._device.interface import Array
from mpishard._engine.collectives import all_gather_in_rounds, broadcast
from mpishard._engine.exchange import Exchange, Kept
from mpishard._layout.boxes import (
    Box,
    Shape,
    Slices,
    box_shape,
    boxes_of_range,
    flat_offset,
    intersect,
    slices_within,
    volume,
    whole_box,
)
from mpishard._layout.caches import cached
from mpishard._layout.layout import Layout, box_of, holds, largest_block, overlaps, rank_of, ranks_meeting
from mpishard._layout.plans import (
    Piece,
    Plan,
    before_broadcast,
    gathered_pieces,
    is_local,
    own_copy,
    piece_between,
    plan_between_meshes,
    plan_exchange,
    plan_gathering,
    plan_roll,
    plan_scattering,
)


def move(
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
        if strided or not (
            _gather(mesh, source, source_layout, target, rooted)
            or _scatter(mesh, source, source_layout, target, rooted)
        ):
            exchange = _between(source_layout, rooted, rank, strided)
            exchange.post(comms.whole, mesh._device, [source], [target], may_overlap(source, target))()
        if rooted is not target_layout:
            roots = {axis: index for axis, index in rooted._owned if (axis, index) not in target_layout._owned}
            root = rank_of(list(roots.values()), tuple(mesh._shape[axis] for axis in roots))
            transport = comms.along(tuple(roots)).transport(mesh._device)
            if holds(target_layout, rank):
                broadcast(transport, target, root)


@cached(maxsize=512)
def _between(source: Layout, target: Layout, rank: int, strided: bool) -> Exchange:
    plan = plan_exchange(source, target, rank)
    if strided:
        sends, receives = (tuple(piece._replace(dense=False) for piece in side) for side in (plan.sends, plan.receives))
        plan = plan._replace(sends=sends, receives=receives)
    return Exchange.of_plan(plan)


def _gather(mesh: DeviceMesh, source: Array, source_layout: Layout, target: Array, target_layout: Layout) -> bool:
    """By Allgatherv, if the move only makes split axes whole."""
    gathering = plan_gathering(source_layout, target_layout, mesh._rank)
    if gathering is None or not gathering.mesh_axes:
        return False
    transport = mesh._comms.along(gathering.mesh_axes).transport(mesh._device)
    if _is_quicker_by_messages(mesh, source_layout, target_layout, source.itemsize, transport.size):
        return False
    if not target.nbytes or not holds(source_layout, mesh._rank):
        return True
    mine = device_of(source).clone(source) if may_overlap(source, target) else source
    if gathering.runs is not None and target.nbytes <= transport.limit:
        landing = landing_for(target)
        transport.all_gather(packed(mine), landing, gathering.runs)
        if landing is not target:
            copy_into(target, landing)
    else:
        pieces = gathered_pieces(source_layout, target_layout, gathering.mesh_axes, mesh._rank)
        all_gather_in_rounds(transport, mesh._device, target, mine, pieces)
    return True


def _is_quicker_by_messages(mesh: DeviceMesh, source: Layout, target: Layout, itemsize: int, ranks: int) -> bool:
    """Pieces that are not runs would pass through Allgatherv's buffer, a rank's own too, which takes twice as long.

    They must be so large that one message from each rank stays within half a shard.
    """
    is_by_rows = source._splits[1:] == target._splits[1:]
    is_large = not is_by_rows and largest_block(target) * itemsize >= 2 * ranks**2 * mesh._device.packing_bytes
    return is_large and mesh._is_addressable


def _scatter(mesh: DeviceMesh, source: Array, source_layout: Layout, target: Array, target_layout: Layout) -> bool:
    """By Scatterv, if one rank holds the source and each piece is a run."""
    scattering = plan_scattering(source_layout, target_layout)
    if scattering is None:
        return False
    (root, runs), transport = scattering, mesh._comms.whole.transport(mesh._device)
    if not 0 < sum(runs.counts) * source.itemsize <= transport.limit:
        return False
    if mesh._rank == root:
        transport.scatter(packed(source), runs, root)
        if kept := plan_exchange(source_layout, target_layout, root).kept:
            copy_into(target[kept[1]], source[kept[0]])
        return True
    # A rank that awaits a broadcast has a full target, but no part in the scatter.
    part = target if holds(target_layout, mesh._rank) else target[:0]
    landing = landing_for(part)
    transport.scatter(landing, runs, root)
    if landing is not part:
        copy_into(part, landing)
    return True


def fetch_slivers(mesh: DeviceMesh, source: Array, layout: Layout, wanted: Layout) -> list[Array]:
    """The pieces that `plan_exchange` receives, each in a buffer of its own; what is here already stays put."""
    exchange, shapes = _slivers(layout, wanted, mesh._rank)
    arrived = [mesh._device.empty(shape, source.dtype) for shape in shapes]
    exchange.run(mesh, [source], arrived, source.dtype, layout, wanted)
    return arrived


@cached(maxsize=512)
def _slivers(layout: Layout, wanted: Layout, rank: int) -> tuple[Exchange, list[Shape]]:
    return _arriving_apart(plan_exchange(layout, wanted, rank))


def _arriving_apart(plan: Plan | Exchange) -> tuple[Exchange, list[Shape]]:
    receives, shapes = _apart(plan.receives)
    return Exchange(plan.sends, receives), shapes


def _apart(pieces: Sequence[Piece]) -> tuple[list[Piece], list[Shape]]:
    """Each as the whole of an array of its own, and the shapes of those."""
    whole = [Piece(peer, (), dense, number) for number, (peer, _, dense, _) in enumerate(pieces)]
    return whole, [tuple([part.stop - part.start for part in piece.slices]) for piece in pieces]


def fetch_parts(mesh: DeviceMesh, source: Array, layout: Layout, wanted: Layout) -> list[tuple[Slices, Array]]:
    """This rank's block in the `wanted` layout, as parts and their places, none of which has been unpacked."""
    plan = plan_exchange(layout, wanted, mesh._rank)
    arrived = [] if is_local(layout, wanted) else fetch_slivers(mesh, source, layout, wanted)
    kept = [(plan.kept[1], source[plan.kept[0]])] if plan.kept else []
    return kept + [(piece.slices, part) for piece, part in zip(plan.receives, arrived, strict=True)]


def move_from_parts(
    mesh: DeviceMesh,
    fill: Callable[[list[tuple[Slices, Array]]], object],
    source_layout: Layout,
    target: Array,
    target_layout: Layout,
) -> None:
    """`move` of a block that is never whole: `fill` gets its parts and their places, and they need no packing."""
    plan = plan_exchange(source_layout, target_layout, mesh._rank)
    sends, shapes = _apart(plan.sends)
    leaving = [mesh._device.empty(shape, target.dtype) for shape in shapes]
    kept = [(plan.kept[0], target[plan.kept[1]])] if plan.kept else []
    fill(kept + [(piece.slices, part) for piece, part in zip(plan.sends, leaving, strict=True)])
    if not is_local(source_layout, target_layout):
        Exchange(sends, plan.receives).run(mesh, leaving, [target], target.dtype, source_layout, target_layout)


def dealt_from_owner(mesh: DeviceMesh, source: Array, layout: Layout, target: Layout) -> Array:
    """This rank's block of an owned vector that `target` splits forwards over a line.

    A triangular solve never meets the same layouts twice, and planning by boxes would double its time.
    """
    bounds, owner, rank = target._splits[0].bounds, layout._owned[0][1], mesh._rank
    start, stop = bounds[rank : rank + 2]
    if rank == owner:
        block = source[start:stop]
        exchange = Exchange(
            [Piece(p, (slice(*bounds[p : p + 2]),), True) for p in range(mesh._shape[0]) if p != rank], ()
        )
    else:
        block = mesh._device.empty((stop - start,), source.dtype)
        exchange = Exchange((), [Piece(owner, (), True)])
    exchange.run(mesh, [source], [block], source.dtype, layout, target)
    return block


def move_rolled(mesh: DeviceMesh, source: Array, target: Array, layout: Layout, shifts: tuple[int, ...]) -> None:
    """Fill the fresh `target` with `source` rolled along each axis, by less than its length. Both have `layout`."""
    exchange, needs_others = _rolling(layout, shifts, mesh._rank)
    if needs_others:
        exchange.run(mesh, [source], [target], source.dtype, layout, shifts)
    else:
        for part in exchange.kept:
            copy_into(target[(*part.target, ...)], source[(*part.source, ...)])


def fetch_rolled(mesh: DeviceMesh, source: Array, layout: Layout, shifts: tuple[int, ...]) -> list[Array]:
    """The pieces that `move_rolled` receives, each in a buffer of its own."""
    whole, needs_others = _rolling(layout, shifts, mesh._rank)
    exchange, shapes = _arriving_apart(whole)
    arrived = [mesh._device.empty(shape, source.dtype) for shape in shapes]
    if needs_others:
        exchange.run(mesh, [source], arrived, source.dtype, layout, shifts)
    return arrived


@cached(maxsize=256)
def _rolling(layout: Layout, shifts: tuple[int, ...], rank: int) -> tuple[Exchange, bool]:
    plans = plan_roll(layout, shifts, rank)
    sends, receives = [p for plan in plans for p in plan.sends], [p for plan in plans for p in plan.receives]
    needs_others = any(shift and split.mesh_axes for shift, split in zip(shifts, layout._splits, strict=True))
    return Exchange(sends, receives, [Kept(*plan.kept) for plan in plans if plan.kept]), needs_others


def move_reshaped(mesh: DeviceMesh, source: Array, source_layout: Layout, target: Array, target_layout: Layout) -> None:
    """`move` in C order, into a fresh `target`, where one layout is a vector's and the other any shape's."""
    flattens = len(target_layout._shape) == 1
    exchange, runs = _reshaping(source_layout, target_layout, mesh._rank)
    parts = [(target if flattens else source)[run].reshape(shape) for run, shape in runs]
    sources, targets = ([source], parts) if flattens else (parts, [target])
    exchange.run(mesh, sources, targets, source.dtype, source_layout, target_layout)


@cached(maxsize=64)
def _reshaping(source: Layout, target: Layout, rank: int) -> tuple[Exchange, list[tuple[slice, Shape]]]:
    """A block of the vector is a few boxes of the other shape. Also gives where in this rank's block those lie."""
    flattens = len(target._shape) == 1
    flat, shaped = (target, source) if flattens else (source, target)
    shape, mine, copy = shaped._shape, box_of(shaped, rank), own_copy(source, rank)
    of_shaped: list[Piece] = []
    of_flat, kept, runs, start = [], [], [], 0
    for number, box in enumerate(boxes_of_range(shape, *box_of(flat, rank)[0])):
        runs.append((slice(start, start := start + volume(box)), box_shape(box)))
        for peer, slices, *_ in overlaps(shaped, box, copy):
            if peer == rank and (common := intersect(box, mine)):
                kept.append(Kept(slices, slices_within(common, mine), number))
            elif piece := piece_between(peer, box, box_of(shaped, peer)):
                of_flat.append(piece._replace(array=number))
    if volume(mine):
        last = tuple((stop - 1, stop) for _, stop in mine)
        span = flat_offset(mine, whole_box(shape)), flat_offset(last, whole_box(shape)) + 1
        for peer, *_ in overlaps(flat, (span,), copy):
            theirs = boxes_of_range(shape, *box_of(flat, peer)[0]) if peer != rank else []
            of_shaped += filter(None, (piece_between(peer, mine, box) for box in theirs))
    exchange = Exchange(of_flat, of_shaped, kept)
    return exchange.backwards() if flattens else exchange, runs


def move_between_meshes(
    mesh: DeviceMesh,
    source: Array,
    source_layout: Layout,
    target_mesh: DeviceMesh,
    target: Array,
    target_layout: Layout,
) -> None:
    """`move`, into a fresh `target` on another mesh of the same ranks."""
    target_ranks = {world_rank: rank for rank, world_rank in enumerate(target_mesh._world_ranks)}
    renumbering = tuple(target_ranks[world_rank] for world_rank in mesh._world_ranks)
    exchange = Exchange.of_plan(plan_between_meshes(source_layout, target_layout, mesh._rank, renumbering))
    exchange.run(mesh, [source], [target], source.dtype, source_layout, target_layout, f"ranks {hash(renumbering):x}")


def move_from_boxes(
    mesh: DeviceMesh, arrays: Sequence[Array], boxes: Sequence[tuple[int, Box]], target: Array, layout: Layout
) -> None:
    """Fill `target` from disjoint (rank, box) pairs, which form no layout; `arrays` hold this rank's boxes in order."""
    rank, wanted = mesh._rank, box_of(layout, mesh._rank)
    sources = [array if device_of(array) is HOST else mesh._device.adopt(array) for array in arrays]
    sends, receives, kept = [], [], []
    for number, box in enumerate(box for holder, box in boxes if holder == rank):
        for peer in ranks_meeting(layout, box):
            if peer != rank and (piece := piece_between(peer, box, box_of(layout, peer))):
                sends.append(piece._replace(array=number))
            elif peer == rank and (common := intersect(box, wanted)) is not None:
                kept.append(Kept(slices_within(common, box), slices_within(common, wanted), number))
    if holds(layout, rank):
        receives = [*filter(None, (piece_between(holder, wanted, box) for holder, box in boxes if holder != rank))]
    Exchange(sends, receives, kept).run(mesh, sources, [target], target.dtype, layout)


def move_to_boxes(mesh: DeviceMesh, local: Array, layout: Layout, boxes: Mapping[int, Box]) -> Array | None:
    """The reverse: the box, if any, that `boxes` gives this rank, on the host. Each replica serves its own ranks."""
    rank, held, copy = mesh._rank, box_of(layout, mesh._rank), own_copy(layout, mesh._rank)
    served = [peer for peer in boxes if peer != rank and own_copy(layout, peer) == copy]
    sends = [*filter(None, (piece_between(peer, held, boxes[peer]) for peer in served))]
    values, receives, kept = None, [], []
    if (box := boxes.get(rank)) is not None:
        values = HOST.empty(box_shape(box), local.dtype)
        holders = [peer for peer, *_ in overlaps(layout, box, copy) if peer != rank]
        receives = [*filter(None, (piece_between(peer, box, box_of(layout, peer)) for peer in holders))]
        if (common := intersect(box, held)) is not None:
            kept.append(Kept(slices_within(common, held), slices_within(common, box)))
    Exchange(sends, receives, kept).run(mesh, [local], [values], local.dtype, layout)
    return values
