import numpy as np
import pytest

import mpishard as ms
import mpishard.numpy as dnp
from mpishard.numpy import random
from mpishard.numpy.random import default_rng
from mpishard.testing import assert_allclose, assert_array_equal
from tests.support.arrays import host, numbered, random_placements

pytestmark = pytest.mark.mpi


@pytest.mark.wide
def test_random_is_numpys_bit_for_bit_through_a_sequence_of_calls(rng, meshes):
    ours, theirs = random.default_rng(5), np.random.default_rng(5)
    for mesh in meshes * 8:
        shape, dtype = tuple(rng.integers(0, 6, rng.integers(4)).tolist()), rng.choice(["f4", "f8"])
        placements, _ = random_placements(rng, shape, mesh.shape)
        assert_array_equal(
            ours.random(shape, dtype, mesh=mesh, placements=placements), theirs.random(shape, dtype), strict=True
        )
    assert ours.random() == theirs.random()
    assert_allclose(ours.uniform([0, 5], 9, (4, 2)), theirs.uniform([0, 5], 9, (4, 2)), 1e-15)


@pytest.mark.parametrize("bits", [np.random.PCG64, np.random.PCG64DXSM])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_long_streams_of_either_generator_are_numpys(mesh, bits, dtype):
    ours, theirs = random.Generator(bits(3)), np.random.Generator(bits(3))
    for size in (1, 1, 3, 600_001 * mesh.size, 2):
        assert_array_equal(ours.random(size, dtype), theirs.random(size, dtype), strict=True)


DRAWS = {
    "normal": lambda rng, **where: rng.normal(1, [2, 3, 4], (25000, 3), **where),
    "standard_normal": lambda rng, **where: rng.standard_normal((25000, 3), np.float32, **where),
    "integers": lambda rng, **where: rng.integers(200, size=(25000, 3), dtype=np.uint8, **where),
    "poisson": lambda rng, **where: rng.poisson([1, 10, 100], (25000, 3), **where),
}
PINNED = {
    "normal": [2.9909085816486476, 1.9561546157319984, -2.2186995993260465],
    "standard_normal": [1.7822481393814087, -1.1564689874649048, 1.2501544952392578],
    "integers": [157, 128, 12],
    "poisson": [1, 7, 98],
}


@pytest.mark.parametrize("name", DRAWS)
def test_streams_depend_on_the_seed_alone_and_are_kept_for_good(meshes, name):
    def draw(**where):
        rng = random.default_rng(42)
        DRAWS[name](rng)
        return host(DRAWS[name](rng, **where).unshard())

    whole = draw(placements=ms.Replicate())
    for where in ({}, {"placements": ms.Shard(1)}, {"mesh": meshes[1]}):
        assert np.array_equal(draw(**where), whole)
    assert whole[[0, 12000, -1], [0, 1, 2]].tolist() == pytest.approx(PINNED[name], rel=1e-7)


def test_distributions_have_their_moments_and_blocks_are_unrelated():
    rng = random.default_rng(1)
    x = rng.normal(3, 2, (4, 1 << 15))
    assert (x.mean(), x.std()) == pytest.approx((3, 2), abs=0.02)
    assert_allclose(np.corrcoef(x), np.eye(4), atol=0.02)
    assert_allclose(np.bincount(rng.integers(1, 3, 90000, endpoint=True)), [0, 30000, 30000, 30000], 0.02)
    assert rng.exponential(2.0, size=50000).mean() == pytest.approx(2, abs=0.04)


def test_without_a_seed_the_ranks_agree(mesh):
    random.seed()
    values = [random.default_rng().random(), random.rand(), random.randn(), random.choice(10**9), random.normal()]
    assert mesh.comm.allgather(values) == [values] * mesh.size
    assert random.default_rng().random() != values[0]


def test_a_seed_may_be_a_distributed_array():
    assert default_rng(dnp.array([1, 2])).random() == np.random.default_rng([1, 2]).random()


def test_the_familiar_functions():
    def draws():
        random.seed(3)
        return [random.rand(4, 2), random.randn(5), random.randint(0, 9, 6), random.uniform(size=3)]

    for first, second in zip(draws(), draws(), strict=True):
        assert isinstance(first, ms.DistArray)
        assert_array_equal(first, second)
    with pytest.raises(AttributeError):
        random.get_state  # noqa: B018


def test_shuffling_and_choosing_give_numpys_values():
    whole = np.arange(22).reshape(11, 2)
    x, ours, theirs = ms.distribute(whole), random.default_rng(8), np.random.default_rng(8)
    ours.shuffle(x)
    theirs.shuffle(whole)
    assert ours.permuted(x, axis=1, out=x) is x
    assert_array_equal(x, theirs.permuted(whole, axis=1, out=whole))
    assert_array_equal(ours.choice(ms.distribute(9, placements=ms.Replicate()), 3), theirs.choice(9, 3))
    assert_array_equal(ours.choice(x, 4, replace=False), theirs.choice(whole, 4, replace=False))


@pytest.mark.parametrize(
    "call",
    [
        lambda r: r.normal(0, -1, 3),
        lambda r: r.integers(5, 5, 1),
        lambda r: r.poisson([1, -1]),
        lambda r: r.normal([0, 0], 1, 3),
    ],
)
def test_bad_parameters_raise_on_every_rank(call):
    with pytest.raises(ValueError, match=r"<|>=|broadcast"):
        call(random.default_rng(0))


def test_a_distributions_last_arguments_may_be_positional():
    out = default_rng(1).random(9)
    assert default_rng(0).standard_gamma(2, 9, float, out) is out
    by_name = default_rng(0).standard_exponential(9, method="inv")
    assert np.array_equal(default_rng(0).standard_exponential(9, float, "inv"), by_name)


@pytest.mark.parametrize("name", ["random", "uniform", "normal", "standard_normal", "standard_exponential"])
def test_out_is_filled_whether_plain_or_not_and_must_have_the_size(name):
    def draw(**options):
        return getattr(default_rng(0), name)(**options)

    for out in (np.zeros((5, 2)), ms.distribute(np.zeros((5, 2)))):
        assert draw(out=out) is out
        assert_array_equal(out, draw(size=(5, 2)))
        with pytest.raises(ValueError, match=r"size must match out\.shape"):
            draw(size=2, out=out)


@ms.options(gather_limit=0)
def test_distributed_parameters_give_the_same_draws_as_plain_ones(meshes):
    rates = numbered((300, 250)) % 7
    for mesh in meshes:
        x = ms.distribute(rates, mesh)
        for draw in (
            lambda r, p, mesh=mesh: r.poisson(p, mesh=mesh),
            lambda r, p, mesh=mesh: r.integers(p.astype(int) + 1, mesh=mesh),
        ):
            assert_array_equal(*(draw(default_rng(3), p) for p in (x, rates)), strict=True)
        x[-1, -1] = -1
        with pytest.raises(ValueError, match="lam"):
            default_rng(3).poisson(x)


@pytest.mark.parametrize(
    "draw", [lambda r, n: r.normal(), lambda r, n: r.normal(size=n), lambda r, n: r.permutation(n)]
)
def test_functions_of_blocks_cannot_draw_from_a_shared_generator(grid, on_host, draw):
    x, shared = dnp.zeros((7, 5), mesh=grid), default_rng(0)
    for apply in (ms.map_shards, lambda func, x: ms.stencil(func, x, halo=0)):
        with pytest.raises(RuntimeError, match="shared generator"):
            apply(lambda block: block + draw(shared, block.shape[1]), x)
        assert apply(lambda block: block + draw(default_rng(0), block.shape[1]), x).shape == x.shape
    assert shared.random() == np.random.default_rng(0).random()


def test_draws_follow_the_mesh_of_their_arrays(grid):
    x, generator = dnp.ones((7, 5), mesh=grid), default_rng(0)
    assert generator.normal(x).mesh == generator.uniform(0, x).mesh == grid
    assert generator.standard_gamma(2.0, out=x) is x
    assert x.std() > 0
