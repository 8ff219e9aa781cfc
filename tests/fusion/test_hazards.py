"""A pending block keeps the values that its operands had, however they are changed, and its warnings."""

import operator
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mpishard as ms
import mpishard.numpy as dnp
from mpishard._array import deferred
from mpishard._fusion import passes
from mpishard.testing import assert_array_equal
from tests.support.arrays import by_the_fallback, numbered, on_device
from tests.support.versions import IS_DLPACK_WRITEABLE

pytestmark = [pytest.mark.mpi, pytest.mark.usefixtures("way")]
WHOLE = numbered((24, 24))


@pytest.fixture
def x(mesh):
    return ms.distribute(WHOLE, mesh)


WRITES = {
    "a slice": lambda x: x.__setitem__(slice(1, None), 0),
    "an element": lambda x: x.__setitem__((3, 3), 0),
    "indices": lambda x: x.__setitem__([0, 23], 0),
    "a mask": lambda x: x.__setitem__(x > 9, 0),
    "in place": lambda x: x.__imul__(x),
    "out": lambda x: np.sqrt(x, out=x),
    "out and where": lambda x: np.sqrt(x, out=x, where=x > 9),
    "a view": lambda x: x.T[::2].fill(0),
    "at": lambda x: np.add.at(x, [0, 23], 1),
    "put": lambda x: x.put([0, 500], 0),
    "copyto": lambda x: np.copyto(x, 0.0),
    "sort": lambda x: x[:, ::-1].sort(),
    "a product": lambda x: np.matmul(x, x, out=x),
    "a scan": lambda x: np.cumsum(x, 0, out=x),
    "diagonal": lambda x: np.fill_diagonal(x, 0),
    "place": lambda x: np.place(x, x > 9, [0]),
    "random": lambda x: dnp.random.default_rng(0).random(out=x),
    "stencil": lambda x: ms.stencil(lambda a: -a, x + 0, halo=0, out=x),
    "local": lambda x: x.local.fill(0),
    "local_shard": lambda x: x.local_shard.array.fill(0),
    "map_shards": lambda x: ms.map_shards(lambda block: block.__imul__(0), x),
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("is_still_on", [True, False])
def test_a_write_comes_after_the_reads_before_it(x, write, is_still_on):
    with ms.options(fuse=True):
        doubled = x * 2
        assert doubled._is_pending
        with ms.options(fuse=is_still_on):
            WRITES[write](x)
        assert (x != WHOLE).any()
        assert_array_equal(doubled, 2 * WHOLE)


def test_the_fallback_lends_a_replicated_block(x):
    x, kept = x.redistribute(ms.Replicate()), []
    with ms.options(fuse=True):
        doubled = x * 2
        assert doubled._is_pending
        by_the_fallback(lambda whole: kept.append(whole.__imul__(3)), x)
        tripled = x + 0
        kept[0][...] = 0
    assert_array_equal(doubled, 2 * WHOLE)
    assert_array_equal(tripled, 3 * WHOLE)


def kept_view(x):
    return x, x.local[:]


def kept_by_map_shards(x):
    kept = []
    return ms.map_shards(lambda block: kept.append(block + 0) or kept[0], x), kept[0]


def adopted(x):
    piece = x.local.copy()
    return ms.from_local(piece, x.mesh), piece


def exported(x):
    if not IS_DLPACK_WRITEABLE:
        pytest.skip("this NumPy imports tensors read-only")
    whole = x.redistribute(ms.Replicate())
    return whole, (np if x.device == "cpu" else __import__("cupy")).from_dlpack(whole)


def with_ghosts(x):
    halo = ms.Halo(x, 1, "wrap")
    return halo.array, halo.padded


def broadcast_from_plain(x):
    plain = on_device(x.mesh, WHOLE.copy())
    return np.broadcast_arrays(x, plain)[1], plain


@pytest.mark.parametrize("reach", [kept_view, kept_by_map_shards, adopted, exported, with_ghosts, broadcast_from_plain])
def test_memory_that_was_handed_out_earlier_is_not_read_late(x, reach):
    array, memory = reach(x)
    with ms.options(fuse=True):
        doubled, shifted = array * 2, array[1:] + array[:-1]
        memory[...] = 0
    assert_array_equal(doubled, 2 * WHOLE)
    assert_array_equal(shifted, WHOLE[1:] + WHOLE[:-1])


def test_one_look_does_not_stop_fusion_for_ever(x, monkeypatch):
    def waits(array):
        with ms.options(fuse=True):
            return deferred.pending_of(array + 1) is not None

    kept = x.local[1:]
    assert not waits(x)
    del kept
    assert waits(x)
    # With a view of its own, counting the references takes a search.
    inner = x[1:-1]
    x.local.fill(1)
    monkeypatch.setattr(deferred._searches, "_due", 0)
    assert waits(inner)


def test_a_thread_that_writes_computes_the_blocks_of_another(x, on_host):
    with ms.options(fuse=True):
        doubled = x * 2
        writer = threading.Thread(target=lambda: x.local.fill(0))
        writer.start()
        writer.join()
    assert_array_equal(doubled, 2 * WHOLE)


def test_threads_may_look_at_once(x, on_host):
    with ms.options(fuse=True), ThreadPoolExecutor(2) as threads:
        y = np.exp(x / 999)
        with passes.LOCK:  # so that both have started before either ends
            looks = [threads.submit(lambda: y.local) for _ in range(2)]
            time.sleep(0.02)
    assert looks[0].result() is looks[1].result()


def test_results_have_the_unfused_order_in_memory(x):
    for func in (lambda: x.T * 2, lambda: x.T.astype("f4"), lambda: np.roll(x.T, 1, 0), lambda: x + x.T):
        with ms.options(fuse=False):
            expected = func()
        assert ms.fuse(func)().local.flags.c_contiguous == expected.local.flags.c_contiguous


def test_views_of_a_pending_block_share_its_memory(x):
    with ms.options(fuse=True):
        y = x + 1
        rows, turned = y[2:], y.T
        y += 1
        assert y._is_pending
        rows[...] = rows * 2
    expected = WHOLE + 2
    expected[2:] *= 2
    assert_array_equal(y, expected)
    assert_array_equal(turned, expected.T)


def test_the_right_side_of_an_update_is_kept_if_anything_refers_to_it(x):
    def viewed(array):
        kept.append(array[:])
        return array

    kept = []
    with ms.options(fuse=True):
        named = x * 1
        x += named
        held = (x, x * 1)
        operator.iadd(*held)
        x += viewed(x * 1)
        x += (later := x * 1) * 1
        chosen = x * 1
        x += chosen if kept else x * 1
        x += x * 1
        found = np.stack([named, held[1], kept[0], later, chosen, x])
        assert_array_equal(found, np.multiply.outer([1, 2, 4, 8, 16, 64], WHOLE))


def test_a_warning_follows_the_state_at_its_call(x, on_host):
    with warnings.catch_warnings(record=True, action="always") as caught, ms.options(fuse=True):
        with np.errstate(divide="ignore"):
            quiet = 1 / (x - x)
        loud = np.sqrt(-x) + quiet
        with np.errstate(all="ignore"):
            assert np.isnan(loud.local).all()
    assert [(str(each.message)[:13], each.filename) for each in caught] == [("invalid value", __file__)]


def test_under_errstate_raise_nothing_waits(x, on_host):
    with ms.options(fuse=True), np.errstate(divide="raise"):
        zeros = x - x
        assert not zeros._is_pending
        with pytest.raises(FloatingPointError):
            1 / zeros


def test_a_late_warning_that_is_an_error_leaves_the_write_whole(x, on_host):
    with ms.options(fuse=True):
        named, value = x + 1, x / (x - x)
        with pytest.raises(RuntimeWarning, match="divide by zero"):
            x[...] = value
    assert_array_equal(named, WHOLE + 1)
    assert np.isinf(x).all()
    assert np.isinf(value).all()


def test_errors_that_depend_on_values_do_not_wait(x, on_host):
    counts = x.astype(int)
    with ms.options(fuse=True), pytest.raises(ValueError, match="negative integer powers"):
        counts**-counts


def test_the_decorator(x):
    @ms.fuse
    def inner(a, *, by):
        """Its words."""
        return a * by

    outer = ms.fuse(lambda a: deferred.pending_of(inner(a, by=2)) is not None)
    assert outer(x), "only the outermost scope computes what waits"
    assert (inner.__name__, inner.__doc__) == ("inner", "Its words.")
    with ms.options(fuse=False):
        assert deferred.pending_of(inner(x, by=2)) is None
    with pytest.raises(TypeError, match="takes a function"):
        ms.fuse(True)
    with pytest.raises(TypeError, match="would have no effect"):
        ms.fuse(lambda: (yield))
    with pytest.raises(ValueError, match="fuse must be True or False"):
        ms.options(fuse="yes")
