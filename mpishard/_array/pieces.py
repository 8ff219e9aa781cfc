"""A DistArray from pieces that the ranks already hold."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from mpishard._array.distarray import DistArray, read_only, wrap
from mpishard._array.provenance import source_call, with_new_origin
from mpishard._array.records import LocalShard
from mpishard._comm.mesh import DeviceMesh, line_of_all_ranks, mesh_or_default
from mpishard._device.arrays import as_array, device_of
from mpishard._device.interface import Array, DType
from mpishard._engine.agreement import agreed, check_replicas, check_same_request, from_each
from mpishard._engine.moves import move_from_boxes
from mpishard._engine.relayout import allocate, check_summable, zeroed_but_first
from mpishard._fusion.passes import lent
from mpishard._layout.boxes import Box, Shape, describe_box, first_gap, intersect, volume, whole_box
from mpishard._layout.layout import local_shape
from mpishard._layout.requests import Placements, layout_for, layout_of_pieces
from mpishard._settings import settings


@source_call
def from_local(local: Any, mesh: DeviceMesh | None = None, placements: Placements = None) -> DistArray:
    """The array of which each rank holds `local`, without a copy. Collective.

    Pieces may be uneven or empty: the ranks tell each other their shapes. Along a `Replicate()` axis they must
    hold equal values. With no mesh given or set, the pieces' own device is used.
    """
    follows_pieces = mesh is None and settings().mesh is None
    mesh = mesh_or_default(mesh)
    pieces: list[Array] = []

    def describe() -> tuple[Shape, DType, str, bool]:
        if local is None or isinstance(local, DistArray):
            raise TypeError(f"from_local needs a plain array on every rank, if only an empty one, not {local!r}")
        pieces.append(as_array(local))
        return pieces[0].shape, pieces[0].dtype, device_of(pieces[0]).name, getattr(pieces[0].flags, "writeable", True)

    shapes, dtypes, devices, writeable = zip(*from_each(mesh, describe), strict=True)
    if follows_pieces:
        mesh = line_of_all_ranks(devices[0].partition(":")[0])
    for rank, device in enumerate(devices):
        if device != mesh._device_name(rank):
            raise ValueError(
                f"rank {rank}'s piece lives on {device}, but its mesh uses {mesh._device_name(rank)}, and from_local "
                "does not copy; move the piece, or make the mesh with device="
            )
    dtype = one_dtype(list(enumerate(dtypes)))
    mesh._device.check_dtype(dtype)
    layout = layout_of_pieces(shapes, mesh._shape, placements)
    check_same_request(mesh, layout)
    if placements is None and len(layout._shape) < len(mesh._shape):
        raise ValueError(
            f"pieces with {len(layout._shape)} axes leave it open what a mesh of shape {mesh._shape} does with them; "
            "pass placements, with Replicate() only where the pieces are equal"
        )
    if layout._partial:
        check_summable(dtype)
    check_replicas(mesh, pieces[0], layout)
    shape = local_shape(layout, mesh._rank)
    array = wrap(lent(pieces[0]) if pieces[0].shape == shape else mesh._device.empty(shape, dtype), layout, mesh)
    return with_new_origin(array if all(writeable) else read_only(array))


@source_call
def from_shards(
    shards: Iterable[LocalShard], mesh: DeviceMesh | None = None, placements: Placements = None
) -> DistArray:
    """The array that all the ranks' shards tile, in fresh memory laid out by `placements`. Collective.

    A rank may pass any number of shards, or none. Together they must cover the array exactly once.
    """
    mesh = mesh_or_default(mesh)
    mine: list[LocalShard] = []

    def describe() -> list[tuple[Box, DType]]:
        mine.extend(shards if isinstance(shards, Iterable) else [shards])
        return [(_box_of(shard, mesh._rank), shard.array.dtype) for shard in mine]

    described = [(rank, *entry) for rank, entries in enumerate(from_each(mesh, describe)) for entry in entries]
    if not described:
        raise ValueError("no rank passed a shard; at least one is needed to tell the shape and dtype")
    boxes = [(rank, box) for rank, box, _ in described]
    dtype = one_dtype([(rank, dtype) for rank, _, dtype in described])
    shape = _shape_spanned(boxes)
    agreed(mesh, lambda: _check_overlaps(boxes, mesh._rank))
    if (gap := first_gap(whole_box(shape), [box for _, box in boxes])) is not None:
        raise ValueError(f"the shards leave a gap at {describe_box(gap)} in an array of shape {shape}; add one there")
    layout = layout_for(shape, mesh._shape, placements)
    local = allocate(mesh, layout, dtype)
    move_from_boxes(mesh, [shard.array for shard in mine], boxes, local, zeroed_but_first(mesh, local, layout))
    return with_new_origin(wrap(local, layout, mesh))


def one_dtype(dtypes: Sequence[tuple[int, DType]]) -> DType:
    """The dtype that all these (rank, dtype) pairs share."""
    first_rank, first = dtypes[0]
    for rank, dtype in dtypes:
        if dtype != first:
            raise ValueError(
                f"pieces must have one dtype, but rank {first_rank} has {first} and rank {rank} has {dtype}; "
                "convert them with astype, empty ones too"
            )
    return first


def _box_of(shard: object, rank: int) -> Box:
    if not isinstance(shard, LocalShard):
        raise TypeError(f"from_shards takes a list of LocalShard on every rank, but got a {type(shard).__name__}")
    metadata = shard.metadata
    if metadata.rank != rank:
        raise ValueError(f"rank {rank} passed a shard whose metadata names rank {metadata.rank}; use mesh.rank")
    return tuple((at, at + size) for at, size in zip(metadata.shard_offsets, metadata.shard_sizes, strict=True))


def _shape_spanned(boxes: Sequence[tuple[int, Box]]) -> Shape:
    first_rank, first = boxes[0]
    for rank, box in boxes:
        if len(box) != len(first):
            raise ValueError(
                f"shards must have the same number of axes, but rank {first_rank} has {describe_box(first)} and "
                f"rank {rank} has {describe_box(box)}"
            )
    return tuple(max(box[axis][1] for _, box in boxes) for axis in range(len(first)))


def _check_overlaps(boxes: Sequence[tuple[int, Box]], rank: int) -> None:
    """Each rank tests only its own boxes against all, so that none does quadratic work."""
    filled = [(holder, box) for holder, box in boxes if volume(box)]
    faces = np.array([box for _, box in filled], np.int64).reshape(len(filled), len(boxes[0][1]), 2)
    for index, (holder, box) in enumerate(filled):
        if holder == rank:
            meets: Array = ((faces[..., 0] < faces[index, :, 1]) & (faces[..., 1] > faces[index, :, 0])).all(axis=1)
            meets[index] = False
            if meets.any():
                other_rank, other = filled[meets.argmax()]
                raise ValueError(
                    f"shard {describe_box(box)} of rank {rank} and shard {describe_box(other)} of rank {other_rank} "
                    f"overlap at {describe_box(intersect(box, other) or ())}; pass each element once"
                )
