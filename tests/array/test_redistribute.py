import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import mpishard as ms
from mpishard._device import pool
from mpishard.testing import assert_array_equal
from tests.support.arrays import assert_holds, host, numbered, on_device, place, random_placements, random_shape

pytestmark = pytest.mark.mpi

PADDED = np.dtype({"names": ["a", "b"], "formats": ["u1", "f8"], "offsets": [0, 8], "itemsize": 24})
DTYPES = [
    "?",
    "u1",
    "i2",
    "f2",
    "f4",
    "c16",
    ml_dtypes.bfloat16,
    ">f8",
    "g",
    "M8[ns]",
    "m8[D]",
    "S3",
    "U2",
    "V5",
    PADDED,
]


def check_random_pairs(rng, meshes, count):
    for _ in range(count):
        mesh = meshes[rng.integers(len(meshes))]
        other = meshes[rng.integers(len(meshes))] if rng.random() < 0.3 else mesh
        whole = numbered(random_shape(rng), [np.float64, np.int16][rng.integers(2)])
        before, after = (random_placements(rng, whole.shape, m.shape) for m in (mesh, other))
        root = int(rng.integers(mesh.size))
        x = ms.distribute(whole if mesh.rank == root else None, mesh, before[0], root=root, sizes=before[1])
        assert_holds(x, whole, *before)
        assert_holds(ms.distribute(whole, mesh, before[0], root=None, sizes=before[1]), whole, *before)
        x = place(whole, mesh, *before)
        y = x.redistribute(after[0], mesh=other, sizes=after[1])
        assert_holds(y, whole, *after)
        assert_holds(x, whole, *before)
        assert not np.may_share_memory(x.local, y.local)
        np.testing.assert_array_equal(host(ms.unshard(x)), whole, strict=True)
        gathered = ms.gather(x, root)
        assert np.array_equal(host(gathered), whole) if mesh.rank == root else gathered is None


@pytest.mark.wide
def test_every_rank_holds_its_slice_for_random_layout_pairs(rng, meshes):
    check_random_pairs(rng, meshes, 250 if meshes[0].size <= 4 else 100)


def test_the_same_with_a_tiny_message_limit(rng, meshes, small_messages):
    check_random_pairs(rng, meshes, 60)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_moves_bit_for_bit(rng, grid, dtype):
    dtype = np.dtype(dtype)
    raw = rng.integers(0, 2 if dtype == np.bool_ else 256, (7, 5, dtype.itemsize), np.uint8)
    whole = raw.view(dtype)[..., 0]
    if not grid._device.supports(dtype):
        with pytest.raises(TypeError, match="device='cpu'"):
            ms.distribute(whole, grid)
        return
    x = ms.distribute(whole, grid).redistribute([ms.Shard(1), ms.Shard(0)])
    assert x.dtype == dtype
    assert bytes(host(x.local).view(np.uint8)) == raw[x.local_slices].tobytes()
    assert bytes(host(x.unshard()).view(np.uint8)) == raw.tobytes()


@pytest.mark.parametrize("array", [np.array([{}, 1]), np.array(["a"], np.dtypes.StringDType()), np.zeros(2, "i4,O")])
def test_object_arrays_are_refused(mesh, array):
    for make in (ms.distribute, lambda a: ms.shard_and_stack([a], uneven=True)):
        with pytest.raises(TypeError, match="hold references"):
            make(array)


@pytest.mark.parametrize(
    "view", [np.asfortranarray, np.transpose, lambda a: a[::-1, ::2], lambda a: np.broadcast_to(a[0], (6, 10))]
)
@pytest.mark.parametrize("axis", [0, 1])
def test_memory_order_does_not_matter(mesh, view, axis):
    whole = view(numbered((12, 10)))
    x = ms.distribute(whole, mesh, ms.Shard(axis))
    assert_holds(x, whole, [ms.Shard(axis)], {})
    strided = ms.from_local(on_device(mesh, np.asfortranarray(whole[x.local_slices])), mesh, ms.Shard(axis))
    assert_holds(strided.redistribute(ms.Shard(1 - axis)), whole, [ms.Shard(1 - axis)], {})
    assert np.array_equal(host(strided.unshard()), whole)


def test_pieces_large_enough_to_travel_in_rounds(mesh):
    whole = numbered((701, 1003))
    x = ms.distribute(whole, mesh, ms.Shard(1))
    assert_holds(x.redistribute(ms.Shard(0)), whole, [ms.Shard(0)], {})
    assert np.array_equal(host(x.unshard()), whole)


@pytest.mark.wide
@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "u2", "f2", "c8", "i8"])
@pytest.mark.parametrize("placement", [ms.Replicate(), ms.Shard(0)])
def test_partial_sums_follow_numpy(mesh, dtype, placement):
    # Open MPI's own sum saturates small integers, but only from about 16 elements.
    piece = np.full(70, 200).astype(dtype)
    total = ms.from_local(on_device(mesh, piece), mesh, ms.Partial()).redistribute(placement)
    assert_array_equal(total, np.add.reduce([piece] * mesh.size, dtype=dtype), strict=True)


def test_passing_through_partial_keeps_negative_zero(mesh):
    assert np.signbit(host(ms.distribute([-0.0], mesh, ms.Partial()).unshard())).all()
    with pytest.raises(TypeError, match="dtype"):
        ms.distribute(["a"], mesh, ms.Partial())


def test_rebalancing_keeps_the_order(mesh):
    x = ms.distribute(np.arange(10), mesh, sizes={0: (*[0] * (mesh.size - 1), 10)})
    assert_holds(x.rebalance(), np.arange(10), [ms.Shard(0)], {})


def test_a_layout_aligns_another_array(mesh):
    x = ms.distribute(numbered((10, 3)), mesh, sizes={0: (10, *[0] * (mesh.size - 1))})
    assert ms.distribute(np.arange(10), mesh, x.layout).local_slices == x.local_slices[:1]


@pytest.mark.mpi(min_size=2)
def test_a_mesh_of_other_ranks_is_refused(mesh):
    with pytest.raises(ValueError, match="same ranks"):
        ms.distribute([1, 2], mesh).redistribute(mesh=ms.DeviceMesh(ranks=[0]))


@pytest.mark.parametrize("operation", ["unshard0", "unshard1", "reshard", "stack", "fortran"])
def test_extra_memory_is_at_most_one_shard(mesh, on_host, operation):
    whole = numbered((1200, 1200))
    rows, columns = (ms.distribute(whole, mesh, ms.Shard(axis)) for axis in (0, 1))
    run = {
        "unshard0": rows.unshard,
        "unshard1": columns.unshard,
        "reshard": lambda: rows.redistribute(ms.Shard(1)).local,
        "stack": lambda: ms.shard_and_stack(np.split(whole, 4), mesh, axis=1).local,
        "fortran": lambda: ms.distribute(whole.T, mesh).local,
    }[operation]
    pool._idle.clear()
    tracemalloc.start()
    result = run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.nbytes <= peak <= result.nbytes + rows.local.nbytes
