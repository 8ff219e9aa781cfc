import copy
import pickle

import numpy as np
import pytest

import mpishard as ms
from mpishard.testing import assert_array_equal
from tests.support.arrays import host

pytestmark = [pytest.mark.mpi, pytest.mark.wide]


@pytest.fixture
def mpi():
    from mpi4py import MPI

    return MPI


def test_the_default_is_all_ranks_in_a_line(mesh, mpi):
    world = mpi.COMM_WORLD
    assert (mesh.shape, mesh.rank, mesh.coords, mesh.names) == ((world.size,), world.rank, (world.rank,), None)
    assert mesh == ms.DeviceMesh() == ms.DeviceMesh(-1) == ms.DeviceMesh([world.size], range(world.size))
    assert hash(mesh) == hash(ms.DeviceMesh())
    assert mesh != ms.DeviceMesh(names="x")


def test_comm_is_cartesian_and_apart_from_our_traffic(grid, mpi):
    assert (grid.comm.topology, tuple(grid.comm.dims), tuple(grid.comm.coords)) == (mpi.CART, grid.shape, grid.coords)
    listening = grid.comm.irecv()
    assert_array_equal(ms.distribute(np.eye(5), grid).redistribute([ms.Shard(1), ms.Shard(0)]), np.eye(5))
    grid.comm.send("mine", (grid.rank + 1) % grid.size)
    assert listening.wait() == "mine"


def test_sub_meshes(grid):
    table = np.array(grid.ranks).reshape(grid.shape)
    row, column = grid.coords
    assert (grid["tp"].ranks, grid["tp"].rank, grid["tp"].names) == (tuple(table[row]), column, ("tp",))
    assert grid[0] == grid["dp"] == grid[-2]
    assert grid["dp"].comm.allgather(grid.rank) == table[:, column].tolist()
    assert grid["tp", "dp"].ranks == tuple(table.T.ravel())
    assert host(ms.distribute([grid.rank] * 3, grid["tp"]).unshard()).tolist() == [table[row, 0]] * 3
    with pytest.raises(ValueError, match="no axis named 'pp'"):
        grid["pp"]
    with pytest.raises(IndexError, match="out of range"):
        grid[2]
    with pytest.raises(ValueError, match="different axes"):
        grid[0, "dp"]


@pytest.mark.mpi(min_size=3)
def test_outsiders_are_told_and_block_nobody(mesh):
    pair = ms.DeviceMesh(ranks=[2, 0])
    assert pair.rank == {2: 0, 0: 1}.get(mesh.rank)
    if pair.is_member:
        assert host(ms.distribute([mesh.rank] * 2, pair).local).tolist() == [2]
    else:
        assert (pair.coords, pair.device, bool(pair.comm)) == (None, None, False)
        with pytest.raises(ValueError, match="is_member"):
            ms.distribute([1], pair)
    pair.close()


def test_any_parent_communicator(mesh):
    half = mesh.comm.Split(mesh.rank % 2, -mesh.rank)
    part = ms.DeviceMesh(comm=half)
    assert (part.ranks, part.rank) == (tuple(range(half.size)), half.rank)
    members = half.allgather(mesh.rank)
    half.free()
    assert host(ms.distribute([mesh.rank], part).unshard()).tolist() == members[:1]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"shape": (97,)}, "does not fit"),
        ({"shape": (-1, 97)}, "does not fit"),
        ({"shape": (-1, -1)}, "one may be -1"),
        ({"shape": (0,)}, "positive"),
        ({"shape": ()}, "one or more"),
        ({"ranks": [0, 0]}, r"\[0\] are listed more than once"),
        ({"ranks": [0, 97, -1]}, r"\[97, -1\] do not exist"),
        ({"ranks": []}, "empty"),
        ({"names": ("a", "b")}, "1 different strings"),
        ({"shape": (1, -1), "names": ("a", "a")}, "2 different strings"),
        ({"device": "tpu"}, "not 'tpu'"),
    ],
)
def test_bad_arguments(arguments, words):
    with pytest.raises(ValueError, match=words):
        ms.DeviceMesh(**arguments)


@pytest.mark.mpi(min_size=2)
def test_ranks_that_ask_for_different_shapes_are_told(mesh):
    with pytest.raises(ValueError, match="same arguments on every rank"):
        ms.DeviceMesh((1, 1, 1, -1) if mesh.rank else (-1, 1, 1, 1))


def test_the_same_mesh_5000_times(mesh):
    handles = [ms.DeviceMesh((1, -1)) for _ in range(5000)]
    assert all(handle.comm is handles[0].comm for handle in handles)


def test_closing_gives_up_only_one_share(mesh):
    first, second = (ms.DeviceMesh((1, -1, 1, 1, 1)) for _ in range(2))
    x, comm = ms.distribute(np.arange(4), first, [ms.Replicate(), ms.Shard(0), *[ms.Replicate()] * 3]), first.comm
    first.close()
    first.close()
    with pytest.raises(ValueError, match="closed"):
        x.unshard()
    assert repr(x).startswith("DistArray(")
    assert second.comm.allreduce(1) == mesh.size
    second.close()
    assert not comm


def test_meshes_are_not_pickled(mesh):
    assert copy.deepcopy(mesh) is mesh
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(mesh)


def test_options_nest_and_restore(mesh, grid):
    with ms.options(mesh=grid):
        with pytest.raises(KeyError), ms.options(mesh=mesh):
            raise KeyError
        assert ms.distribute(np.eye(2)).mesh is grid
    assert ms.distribute(np.eye(2)).mesh is mesh
    for bad in ({"timeout": 0}, {"timeout": float("nan")}, {"debug": "no"}):
        with pytest.raises(ValueError, match="must be"), ms.options(**bad):
            pass
    with pytest.raises(TypeError, match="must be a DeviceMesh"):
        ms.options(mesh=(2, 2))


def test_a_pending_wildcard_receive_does_not_stop_a_mesh(mesh):
    listening = mesh.comm.irecv()
    for ranks in (None, range(0, mesh.size, 2)):
        ms.DeviceMesh((1, 1, -1, 1, 1, 1), ranks, comm=mesh.comm).close()
    mesh.comm.send("mine", mesh.rank)
    assert listening.wait() == "mine"


def test_sub_meshes_close_with_their_parent(mesh):
    parent = ms.DeviceMesh((1, 1, 1, 1, 1, 1, 1, -1))  # shapes whose communicators no other test shares
    child = parent[0, 1, 2, 3, 4, 5, 7]
    child.close()
    comm = child.comm
    assert comm.size == mesh.size
    parent.close()
    assert not comm
    with pytest.raises(TypeError):
        list(mesh)
