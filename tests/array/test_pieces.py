import numpy as np
import pytest

import mpishard as ms
from mpishard.testing import assert_array_equal
from tests.support.arrays import assert_holds, host, numbered, on_device, place, random_placements, random_shape

pytestmark = pytest.mark.mpi


def test_from_local_asks_for_sizes_and_shares_memory(mesh):
    piece = on_device(mesh, np.full((2, 2 + mesh.rank), mesh.rank))
    x = ms.from_local(piece, mesh, [ms.Shard(1)])
    assert x.local is piece
    assert_array_equal(x, np.concatenate([np.full((2, 2 + rank), rank) for rank in range(mesh.size)], axis=1))
    assert ms.from_local(piece[0][:, None] * 0.5, mesh).shape == (x.shape[1], 1)
    assert ms.from_local(piece, mesh, x.layout).layout is x.layout


def test_from_local_without_a_mesh_follows_the_pieces(mesh):
    assert ms.from_local(np.ones(2)).device == "cpu"
    assert ms.from_local(on_device(mesh, np.ones(2))).mesh == mesh


@pytest.mark.mpi(min_size=2)
@pytest.mark.parametrize(
    ("odd", "placement", "error", "words"),
    [
        (np.ones((2, 4)), ms.Shard(0), ValueError, r"ranks 0 and 1 must agree along axis 1.*\(2, 3\) and \(2, 4\)"),
        (np.ones((1, 3)), ms.Replicate(), ValueError, "must agree along axis 0"),
        (np.ones(0), ms.Shard(0), ValueError, "same number of axes"),
        (np.ones((2, 3), "f4"), ms.Shard(0), ValueError, "rank 0 has float64 and rank 1 has float32"),
        (np.ones((2, 3)), ms.Owned(0), ValueError, "pass an empty array"),
        (None, ms.Shard(0), TypeError, "on every rank"),
    ],
)
def test_pieces_that_do_not_fit_raise_everywhere(mesh, odd, placement, error, words):
    piece = odd if mesh.rank == 1 else np.ones((2, 3))
    with pytest.raises(error, match=words):
        ms.from_local(None if piece is None else on_device(mesh, piece), mesh, placement)


def random_tiles(rng, box, depth=4):
    axes = [axis for axis, part in enumerate(box) if part.stop - part.start > 1]
    if not depth or not axes:
        return [box]
    axis = rng.choice(axes)
    cut = rng.integers(box[axis].start + 1, box[axis].stop)
    halves = [slice(box[axis].start, cut), slice(cut, box[axis].stop)]
    return [tile for half in halves for tile in random_tiles(rng, (*box[:axis], half, *box[axis + 1 :]), depth - 1)]


@pytest.mark.wide
def test_from_shards_takes_any_tiling(rng, meshes):
    for mesh in meshes * 8:
        whole = numbered(random_shape(rng))
        tiles = random_tiles(rng, tuple(slice(0, length) for length in whole.shape))
        mine = [
            tile
            for tile, holder in zip(tiles, rng.integers(mesh.size, size=len(tiles)), strict=True)
            if holder == mesh.rank
        ]
        shards = [
            ms.LocalShard.from_array_and_offsets(
                on_device(mesh, whole[(*tile, ...)]), [s.start for s in tile], mesh.rank
            )
            for tile in mine
        ]
        placements, _ = random_placements(rng, whole.shape, mesh.shape)
        assert_holds(ms.from_shards(shards, mesh, placements), whole, placements, {})


@pytest.mark.parametrize(
    ("offset", "words"),
    [((3, 0), r"gap at \[2:3, 0:4\]"), ((1, 0), r"\[1:3, 0:4\] of rank \d.* overlap at \[1:2, 0:4\]")],
)
def test_from_shards_names_a_gap_or_an_overlap(mesh, offset, words):
    wanted = [((0, 0), 0), (offset, mesh.size - 1)]
    shards = [
        ms.LocalShard.from_array_and_offsets(np.ones((2, 4)), at, rank) for at, rank in wanted if rank == mesh.rank
    ]
    with pytest.raises(ValueError, match=words):
        ms.from_shards(shards, mesh)


def test_from_shards_refuses_other_input(mesh):
    with pytest.raises(ValueError, match="no rank passed a shard"):
        ms.from_shards([], mesh)
    with pytest.raises(TypeError, match="list of LocalShard"):
        ms.from_shards([np.ones(2)] if mesh.rank == 0 else [], mesh)
    with pytest.raises(ValueError, match="names rank 99"):
        ms.from_shards([ms.LocalShard.from_array_and_offsets(np.ones(2), [0], 99)], mesh)


def test_map_shards_aligns_its_arguments(rng, meshes):
    for mesh in meshes * 8:
        whole = numbered(random_shape(rng, 1))
        x, y = (place(whole, mesh, *random_placements(rng, whole.shape, mesh.shape)) for _ in range(2))
        total, same = ms.map_shards(lambda a, b, c, d: (a + b + c + d, a), x, y, whole, 1)
        assert_array_equal(total, 3 * whole + 1, strict=True)
        assert not np.may_share_memory(same.local, x.local)


def test_map_shards_may_change_unsplit_axes(mesh):
    whole = numbered((7, 3))
    weighted = ms.map_shards(
        lambda a, w: a.sum(axis=1) * w > 50, ms.distribute(whole, mesh), ms.distribute(np.arange(7), mesh, ms.Owned(0))
    )
    assert_array_equal(weighted, whole.sum(axis=1) * np.arange(7) > 50, strict=True)


def test_map_shards_errors_reach_every_rank(mesh):
    x = ms.distribute(numbered((8, 3)), mesh)
    with pytest.raises(ZeroDivisionError):
        ms.map_shards(lambda a: a * (1 / mesh.rank), x)
    with pytest.raises(ValueError, match="keep each shard's length"):
        ms.map_shards(lambda a: a[1:] if mesh.rank == 0 else a, x)
    with pytest.raises(TypeError, match="returned None"):
        ms.map_shards(lambda a: None, x)
    with pytest.raises(ValueError, match="close over it"):
        ms.map_shards(np.matmul, x, np.eye(3))
    with pytest.raises(ValueError, match=r"redistribute\(mesh=\)"):
        ms.map_shards(np.add, x, ms.distribute(host(x.unshard()), ms.DeviceMesh(names="other")))


class TwoArguments(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def test_an_error_keeps_its_type_on_other_ranks(mesh):
    def kernel(block):
        if mesh.rank == 0:
            raise TwoArguments(1, 2)
        return block

    with pytest.raises(TwoArguments, match="1 and 2"):
        ms.map_shards(kernel, ms.distribute([1], mesh))


def test_ambiguous_requests_are_refused(grid):
    with pytest.raises(ValueError, match="pass placements"):
        ms.from_local(on_device(grid, np.arange(2)), grid)
    with pytest.raises(ValueError, match="same number of axes"):
        ms.map_shards(np.add, ms.distribute(np.eye(3), grid), np.arange(3))
