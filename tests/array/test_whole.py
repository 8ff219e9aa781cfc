import copy
import pickle

import numpy as np
import pytest

import mpishard as ms
from mpishard.testing import assert_array_equal
from tests.support.arrays import assert_holds, host, numbered, on_device

pytestmark = pytest.mark.mpi


def test_attributes_have_global_meaning(mesh):
    x = ms.distribute(numbered((7, 3), np.float32), mesh)
    assert (x.shape, x.ndim, x.size, x.nbytes, x.device) == ((7, 3), 2, 21, 84, mesh.device)
    assert [m.shard_sizes for m in x.metadata] == [part.shape for part in np.array_split(np.empty((7, 3)), mesh.size)]
    assert list(x.metadata) == mesh.comm.allgather(x.local_shard.metadata)
    assert x.local_shard.array is x.local
    with ms.trace() as seen:
        assert str(x).startswith("DistArray(shape=(7, 3), dtype=float32")
        assert "rank 0" in ms.draw_layout(x)
    assert not seen.calls


def test_local_is_writable_but_not_replaceable(mesh):
    x = ms.distribute(np.zeros(5), mesh)
    twin = copy.deepcopy(x)
    x.local += 1
    assert_array_equal(x, 1)
    assert_array_equal(twin, 0)
    with pytest.raises(AttributeError, match="write into it"):
        x.local = x.local + 1


def test_pickling_is_refused(mesh):
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(ms.distribute([1, 2], mesh))


@pytest.mark.parametrize(
    ("value", "error", "words"),
    [
        (None, ValueError, "must pass the data"),
        ([[1], [2, 3]], ValueError, "inhomogeneous"),
        (np.ma.array([1]), TypeError, "mask"),
    ],
)
def test_roots_bad_input_is_raised_everywhere(mesh, value, error, words):
    with pytest.raises(error, match=words):
        ms.distribute(value if mesh.rank == mesh.size - 1 else np.ones(3), mesh, root=mesh.size - 1)
    with pytest.raises(ValueError, match="root must be a mesh rank"):
        ms.distribute([1], mesh, root=mesh.size)
    assert_array_equal(ms.distribute([1, 2, 3], mesh), [1, 2, 3])


@pytest.mark.parametrize("placement", [ms.Replicate(), ms.Shard(0), ms.Shard(1), ms.Partial(), ms.Owned(0)])
def test_unshard_gives_fresh_memory_or_fills_out(mesh, placement):
    whole = numbered((5, 4))
    x = ms.distribute(whole, mesh, placement)
    assert not np.may_share_memory(ms.unshard(x), x.local)
    assert type(ms.unshard(x, device="cpu")) is np.ndarray
    for out in (np.zeros((5, 4)), np.zeros((4, 10))[:, ::2].T, on_device(mesh, np.zeros((5, 4), order="F"))):
        assert ms.unshard(x, out=out) is out
        assert np.array_equal(host(out), whole)


def test_unshard_into_memory_that_holds_the_shard(mesh):
    whole = numbered((400, 300))
    out = on_device(mesh, np.zeros_like(whole))
    piece = np.array_split(whole, mesh.size, axis=1)[mesh.rank]
    out[:, : piece.shape[1]] = on_device(mesh, piece)
    ms.from_local(out[:, : piece.shape[1]], mesh, ms.Shard(1)).unshard(out=out)
    assert np.array_equal(host(out), whole)


def test_a_bad_out_on_one_rank_strands_nobody(mesh):
    x = ms.distribute(np.arange(6), mesh)
    if mesh.rank == 0:
        with pytest.raises(ValueError, match=r"out has shape \(5,\).*needs shape \(6,\)"):
            x.unshard(out=np.zeros(5, int))
    else:
        assert host(x.unshard()).tolist() == list(range(6))


@pytest.mark.parametrize("function", [ms.unshard, ms.gather, ms.draw_layout])
def test_only_a_distarray_is_accepted(function):
    with pytest.raises(ValueError, match="takes a DistArray, not ndarray"):
        function(np.ones(3))


@pytest.mark.wide
@pytest.mark.parametrize("axis", [0, 1, -1, -2])
def test_rank_i_stacks_chunk_i_of_each(mesh, axis):
    arrays = list(numbered((3, 5 * mesh.size, 2 * mesh.size)))
    x = ms.DistArray.shard_and_stack(iter(arrays) if mesh.rank == 0 else None, mesh, axis)
    assert_holds(x, np.stack(arrays), [ms.Shard(axis % 2 + 1)], {})
    assert np.array_equal(host(x.local), [np.split(array, mesh.size, axis)[mesh.rank] for array in arrays])
    assert ms.shard_and_stack is ms.DistArray.shard_and_stack


@pytest.mark.wide
@pytest.mark.parametrize(
    ("over", "placements"),
    [("tp", [ms.Replicate(), ms.Shard(1)]), (0, [ms.Shard(1), ms.Replicate()]), (None, [ms.Shard(1), ms.Shard(1)])],
)
def test_stacking_over_a_mesh_axis(grid, over, placements):
    whole = numbered((2, 7, 3))
    inputs = [on_device(grid, array) for array in whole]
    assert_holds(ms.shard_and_stack(inputs, grid, root=grid.size - 1, over=over, uneven=True), whole, placements, {})


@pytest.mark.parametrize(
    ("arrays", "axis", "words"),
    [
        ([], 0, "one or more arrays"),
        (None, 0, "one or more arrays"),
        ([np.ones((12, 2)), np.ones((12, 3))], 0, r"array 0 has \(12, 2\) and array 1 has \(12, 3\)"),
        ([np.ones(12), np.ones(12), np.ones(12, "f4")], 0, "array 0 has float64 and array 2 has float32"),
        ([np.ones(12)], 1, "axis 1 is out of bounds"),
        ([np.ones(12)], -2, "axis -2 is out of bounds"),
    ],
)
def test_bad_stacks_raise_on_every_rank(mesh, arrays, axis, words):
    with pytest.raises(ValueError, match=words):
        ms.shard_and_stack(arrays if mesh.rank == 0 else None, mesh, axis)
    assert_array_equal(ms.shard_and_stack([np.arange(mesh.size)], mesh), [np.arange(mesh.size)])


@pytest.mark.mpi(min_size=2)
def test_a_length_that_does_not_divide(mesh):
    with pytest.raises(ValueError, match=r"length 11 evenly over \d ranks; pass uneven=True for sizes"):
        ms.shard_and_stack([np.ones(11)], mesh)


@pytest.mark.mpi(min_size=2)
def test_the_collectives_are_scatterv_and_allgatherv(mesh):
    with ms.trace() as seen:
        ms.unshard(ms.shard_and_stack([np.ones((mesh.size, 4))] * 2, mesh))
        ms.unshard(ms.distribute(np.ones(mesh.size + 1), mesh, root=None))
    assert [call.pattern for call in seen.calls] == ["bcast", "Scatterv", "Scatterv", "Allgather", "Allgatherv"]


def test_unshard_into_a_memory_map(mesh, tmp_path):
    out = np.lib.format.open_memmap(tmp_path / f"{mesh.rank}.npy", "w+", np.int64, (7,))
    assert ms.distribute(np.arange(7), mesh).unshard(out=out).tolist() == list(range(7))


@pytest.mark.mpi(min_size=2)
def test_large_columns_are_gathered_point_to_point(mesh, on_host, rng, monkeypatch):
    monkeypatch.setattr("mpishard._device.host.Host.packing_bytes", 40)
    monkeypatch.setattr("mpishard._device.host.Host.smallest_cut_bytes", 40)
    whole = rng.random((23, 2 * mesh.size + 3))
    x = ms.distribute(whole, mesh, ms.Shard(1))
    with ms.trace() as seen:
        np.testing.assert_array_equal(x.unshard(), whole)
    assert {call.pattern for call in seen.calls} == {"Isend/Irecv"}
    np.testing.assert_array_equal(x[:, ::-1].unshard(), whole[:, ::-1])
    np.testing.assert_array_equal(x[:, 5:].unshard(), whole[:, 5:])
