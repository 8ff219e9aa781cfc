"""Places where a program written for NumPy could go wrong without a word."""

import warnings

import numpy as np
import pytest

import mpishard as ms
import mpishard.numpy as dnp
from mpishard.testing import assert_allclose, assert_array_equal
from tests.support.arrays import by_the_fallback, numbered

pytestmark = pytest.mark.mpi


@pytest.fixture(autouse=True)
def nothing_gathered():
    with ms.options(gather_limit=0):
        yield


@pytest.mark.parametrize(
    "write", [lambda y: y.fill(0), lambda y: y.__iadd__(1), lambda y: y[1:].__setitem__(2, 0), lambda y: y.real.fill(0)]
)
def test_a_write_that_misses_the_source_of_a_reshape_warns(mesh, write):
    def columns():
        return ms.distribute(numbered((4, 12)), mesh, ms.Shard(1))

    x = columns()
    with pytest.warns(RuntimeWarning, match="does not reach") as caught:
        write(x.ravel())
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        for deliberate in (x.flatten(), x.reshape(-1, copy=True), columns().ravel()):
            write(deliberate)


COPIES_FOR_VIEWS = {
    "reshape": lambda x: x.reshape(-1, 7),
    "a transposed reshape": lambda x: x.T.reshape(14, 2, -1),
    "a view of one": lambda x: x.ravel()[3:].real,
    "a copy of one": lambda x: x.ravel().reshape(7, -1),
    "an element": lambda x: x[3, 3, ...],
    "a stretched row": lambda x: np.broadcast_to(x[:, :1], x.shape),
    "a function of whole arrays": lambda x: by_the_fallback(lambda whole: whole[1:], x),
    "windows across blocks": lambda x: np.lib.stride_tricks.sliding_window_view(x, 2, 1),
    "windows within blocks": lambda x: np.lib.stride_tricks.sliding_window_view(x, 2, 0),
    "ascontiguousarray": dnp.ascontiguousarray,
}
WRITES = [
    lambda x: x.fill(0),
    lambda x: x.__imul__(0),
    lambda x: x.T.__setitem__(np.arange(x.shape[1]), 0),
    lambda x: np.multiply(x, 0, out=x),
    lambda x: x.__setitem__(x > 0, 0),
    lambda x: ms.stencil(lambda a: 0 * a, np.ones_like(x), halo=0, out=x),
]


@pytest.mark.parametrize("make", COPIES_FOR_VIEWS.values(), ids=COPIES_FOR_VIEWS)
def test_a_copy_follows_its_source_or_warns_once_when_used(mesh, make):
    for write in WRITES:
        x = ms.distribute(numbered((10, 14)), mesh, ms.Shard(1))
        with ms.options(gather_limit=1 << 20):
            copy = make(x)
        write(x)
        assert (copy.dtype, copy.ndim, repr(copy)[:9]) == (float, len(copy.shape), "DistArray")
        with warnings.catch_warnings(record=True, action="always") as caught:
            is_outdated = (copy * 1).any() and copy.any()
        assert [(w.filename, "since been written" in str(w.message)) for w in caught] == [(__file__, True)] * int(
            is_outdated
        )


def test_writes_through_reshapes_land_or_warn(mesh):
    x = ms.distribute(np.ones((4, 6)), mesh)
    with warnings.catch_warnings(record=True, action="always") as caught:
        x.T.reshape(6, 2, 2)[...] = 0
    assert len(caught) == (x.sum() != 0)
    taken = np.take(ms.distribute(np.ones((6, 4)), mesh), [0, 2], axis=1)
    taken.ravel()[:] = 0
    assert not taken.any()
    for fortran in (dnp.ones((6, 4), order="F"), ms.distribute(np.ones((4, 6)), mesh).T.astype("f4")):
        with pytest.warns(RuntimeWarning, match="does not reach"):
            fortran.T.ravel()[:] = 0
    plain = np.ones(5)
    for convert in (dnp.asarray, dnp.ascontiguousarray):
        with pytest.warns(RuntimeWarning, match="made by asarray"):
            convert(plain).fill(0)
    dnp.asarray(taken.T, order="C").fill(1)
    assert not taken.any()


def test_what_numpy_copies_too_is_not_warned_of_and_nothing_stays_watched(mesh):
    from mpishard._array.detached import WATCHED

    before = len(WATCHED)
    x = ms.distribute(numbered((24, 6)), mesh)
    for copy in (x.T.ravel(), x[:, :4].ravel(), x.ravel("F"), dnp.ascontiguousarray(x.T), dnp.array(x)):
        x += 1
        copy += 1
    x[...] = x.reshape(9, 16).reshape(24, 6)
    assert len(WATCHED) <= before


def test_orders_of_ravel(mesh):
    whole = numbered((24, 5))
    x = ms.distribute(whole, mesh)
    for order in ("f", "K", "A", None):
        assert_array_equal(x.ravel(order), whole.ravel(order))
    with pytest.raises(ValueError, match="use 'C' or 'F'"):
        ms.distribute(numbered((24, 5)), mesh).T.ravel("K")
    if mesh.size > 1:
        with pytest.raises(ValueError, match="use 'C' or 'F'"):
            ms.distribute(numbered((mesh.size, 5)), mesh).T.ravel("K")
    with pytest.raises(ValueError, match="order"):
        x.flatten("Z")


def test_new_arrays_are_plain_within_functions_of_blocks(mesh):
    def doubled(a):
        result = dnp.zeros_like(a)
        result += dnp.asarray(a) * dnp.full(a.shape, 2.0)
        return result

    whole = numbered((13, 5))
    x = ms.distribute(whole, mesh)
    assert_array_equal(ms.stencil(doubled, x, halo=0), 2 * whole)
    assert_array_equal(ms.map_shards(doubled, x), 2 * whole)
    assert isinstance(dnp.zeros(3), ms.DistArray)


def test_a_stencil_that_communicates_is_refused(mesh):
    x, weights = dnp.ones((13, 5)), dnp.arange(3.0)
    with pytest.raises(RuntimeError, match="cannot communicate"):
        ms.stencil(lambda a: a * weights.sum(), x, halo=0)
    with pytest.raises(RuntimeError, match="cannot make a DistArray"):
        ms.stencil(lambda a: a + dnp.ones(a.shape, mesh=mesh), x, halo=0)
    assert_array_equal(ms.stencil(np.multiply, x, weights[2, ...], halo=0), np.full((13, 5), 2.0))


@pytest.mark.parametrize(
    "grow",
    [
        lambda r: np.outer(r[0], r[-1]),
        lambda r: np.diag(r[0]),
        lambda r: np.tile(r[0], (48, 1)),
        lambda r: np.tril(r[0]),
    ],
)
def test_what_grows_from_one_row_is_spread_again(meshes, grow):
    whole = numbered((8, 48))
    for mesh in meshes[:3]:  # a third mesh axis would hold copies
        result = grow(ms.distribute(whole, mesh))
        assert_array_equal(result, grow(whole))
        assert result.local.size == result.size // mesh.size


def test_lists_of_distributed_arrays(mesh):
    whole = numbered((6, 5))
    x = ms.distribute(whole, mesh)
    for array in (whole, x):
        array[:2] = [array[2], array[5] * 2]
        array[[3, 4]] = [array[0], array[1]]
        array[2:4] += [array[5], array[0]]
    assert_array_equal(x, whole)
    with pytest.raises(TypeError, match=r"np\.stack"):
        np.sum([x, x], 0)


def test_large_arguments_are_not_gathered_unasked(mesh):
    x, table = dnp.linspace(0, 1, 20_000), dnp.linspace(0, 1, 5)
    assert_allclose(np.interp(x, table, 2 * table), 2 * x)
    with pytest.raises(NotImplementedError, match="gather_limit"):
        np.histogram(x, x)


def test_arguments_that_numpy_refuses_are_refused_on_every_rank(mesh):
    one, x = dnp.array([2]), dnp.arange(6.0)
    for call, kind in [
        (lambda: one**-1, ValueError),
        (lambda: one.__ipow__(-1), ValueError),
        (lambda: np.repeat(x, x), TypeError),
        (lambda: np.cov(x, fweights=x / 2), TypeError),
        (lambda: np.select([x], [x]), TypeError),
        (lambda: dnp.random.default_rng(0).uniform(1, 0, 5), ValueError),
        (lambda: dnp.random.default_rng(0).poisson(1, 3, lam=2), TypeError),
        (lambda: np.delete(x, True), IndexError),
        (lambda: np.partition(x, 1.5), TypeError),
        (lambda: np.searchsorted(x, 1, sorter=[0, 1]), ValueError),
        (lambda: np.unravel_index(one, (2, 2), "K"), ValueError),
    ]:
        with pytest.raises(kind):
            call()


@pytest.mark.parametrize(("dtype", "width"), [("f4", 4), ("f8", 8)])
def test_negating_a_column_in_place(mesh, on_host, dtype, width):
    whole = numbered((12, width)).astype(dtype)
    x = ms.distribute(whole, mesh)
    np.negative(x[:, 1], out=x[:, 1])
    whole[:, 1] *= -1
    assert_array_equal(x, whole)


@pytest.mark.parametrize(
    ("values", "call"),
    [
        ([5, 7], lambda x: np.stack([np.unravel_index(x, (3, 4), order)[0] for order in ("c", "f", None)])),
        ([[1.5, 2], [3, 4]], lambda x: np.einsum("ij,ij->i", x, x, dtype="i2", casting="unsafe")),
        ([5, 6, 7, 8], lambda x: np.concatenate([np.delete(x, obj) for obj in ((0, 2), np.nonzero(x > 6), ())])),
        ([5, 6], lambda x: np.array_equal(None, x)),
        ([-4, 2j], lambda x: x**0.5),
        (["2001-02", "NaT", "2002-02-03T04"], lambda x: x.astype("datetime64")),
    ],
)
def test_rarer_spellings(on_host, values, call):
    assert_array_equal(call(dnp.array(values)), call(np.array(values)), strict=True)


def test_the_fallback_keeps_what_a_mask_leaves_of_out(mesh):
    x, out = dnp.arange(5.0), dnp.arange(10.0, 15)
    with ms.options(gather_limit=1000):
        assert np.clip(x, 0, 3, out=out, where=x > 1) is out
    assert_array_equal(out, [10, 11, 2, 3, 3])


def test_warnings_and_refusals_name_what_the_user_wrote(on_host):
    with pytest.warns(RuntimeWarning, match="empty slice|freedom") as caught:
        assert np.isnan([dnp.ones(0).mean(), np.var(dnp.ones(1), ddof=1)]).all()
    assert {each.filename for each in caught} == {__file__}
    if hasattr(np.char.split, "_implementation"):  # older versions of NumPy do not hand it over
        with pytest.raises(NotImplementedError, match=r"numpy\.char\.split has"):
            np.char.split(dnp.array(["a b"]))


def test_smaller_matters(mesh):
    x = dnp.ones((4, 3))
    assert np.median(x, 0, keepdims=1).shape == (1, 3)
    x[np.array(1)][0] = 5
    assert x.max() == 1
    assert np.bincount(dnp.zeros(0, int), dnp.zeros(0), 2).dtype == np.intp
    assert dnp.ndarray[float].__origin__ is ms.DistArray
    with pytest.raises(AttributeError, match="shard"):
        x.strides  # noqa: B018
    with pytest.raises(AttributeError, match="default_rng"):
        dnp.random.get_state()


@pytest.mark.mpi(min_size=2)
def test_arithmetic_on_an_outdated_copy_warns_and_gives_an_ordinary_array(mesh):
    source = ms.distribute(np.ones(77), mesh)
    copy = source.reshape(7, 11)
    source[...] = 0
    with pytest.warns(RuntimeWarning, match="has since been written to"):
        doubled = copy + copy
    assert (doubled.unshard().sum(), type(doubled)) == (154, ms.DistArray)


def test_an_element_changes_in_place_behind_an_ellipsis(mesh):
    v = ms.distribute(np.arange(5.0), mesh)
    v[..., 3] *= 2
    assert_array_equal(v, [0, 1, 2, 6, 4])
    element = v[..., 3]
    with pytest.raises(ValueError, match="read-only"):
        element *= 2
