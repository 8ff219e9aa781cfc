"""Costs that once grew with the whole array, or with the square of a count, each on an input that shows it."""

import operator
import sys
import tracemalloc
from functools import partial

import numpy as np
import pytest

import mpishard as ms
import mpishard.numpy as dnp
from mpishard._device.host import keep_temporaries_mapped
from mpishard._settings import settings
from mpishard.testing import assert_array_equal
from tests.ops.cases import CASES
from tests.ops.test_differential import ROUNDS
from tests.support.array_memory import with_peak
from tests.support.differential import KINDS, compare
from tests.support.versions import skip_before_2_4

pytestmark = pytest.mark.mpi

SIZE = 3 * 256**2


def added_at(x, labels):
    np.add.at(target := np.zeros_like(x), labels, np.sqrt(x))
    return target


def assigned(x, labels):
    (target := np.zeros_like(x))[labels] = x
    return target


# Of arange(SIZE) and of labels; with the most shards that a rank holds, and sends.
LOOKUPS = {
    "table[labels]": (lambda x, labels: x[labels], 4, 0.1),
    "add.at": (added_at, 5, 2.1),
    "assignment": (assigned, 4, 2.1),
    "searchsorted": (np.searchsorted, 5, 0.1),
    "isin": (lambda x, labels: np.isin(labels, x), 6, 0.5),
    "bincount": (lambda x, labels: np.bincount(labels, x, SIZE), 6, 0.1),
}
# Of arange(SIZE); with the most shards that a rank holds.
REARRANGEMENTS = {
    "two rows": (lambda x: x.reshape(2, -1), 1.5),
    "three planes": (lambda x: x.reshape(3, 256, 256), 1.5),
    "from columns to columns": (lambda x: x.reshape(3, -1).reshape(2, -1), 3.5),
    "tile": (lambda x: np.tile(x[:96], SIZE // 96), 1.5),
    "kron": (lambda x: np.kron(x[:768], x[:256]), 2),
    "vander": (lambda x: np.vander(x[:768] % 2, 256), 2.5),
}


def spent(monkeypatch, func, *wholes):
    """After checking its values: the most shards that any rank held, and sent."""
    arrays = [ms.distribute(whole, root=None) for whole in wholes]
    monkeypatch.setattr(settings(), "pool_bytes", 0)
    keep_temporaries_mapped()  # allocates once in a process
    with ms.options(gather_limit=0), ms.trace() as seen:
        tracemalloc.start()
        result = func(*arrays)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert_array_equal(result, func(*wholes), strict=True)
    return np.max(result.mesh.comm.allgather((peak, seen.bytes_sent)), axis=0) / arrays[0].local.nbytes


@pytest.mark.wide
@pytest.mark.mpi(min_size=3)
@pytest.mark.parametrize("name", LOOKUPS)
@pytest.mark.parametrize("distinct", [10, SIZE // 8])
def test_labels_that_all_lie_on_one_rank(on_host, monkeypatch, name, distinct):
    func, most_held, most_sent = LOOKUPS[name]
    held, sent = spent(monkeypatch, func, np.arange(SIZE, dtype=float), np.arange(SIZE) * 7 % distinct)
    assert held <= most_held + 2 * (distinct > 10)
    assert sent <= most_sent or distinct > 10


@pytest.mark.wide
@pytest.mark.parametrize("name", REARRANGEMENTS)
def test_rearranging_takes_no_index_for_each_element(on_host, monkeypatch, name):
    func, most_held = REARRANGEMENTS[name]
    held, _ = spent(monkeypatch, func, np.arange(SIZE, dtype=float))
    assert held <= most_held


def on_one_rank(mesh, whole):
    return ms.distribute(whole, mesh, root=None, sizes={0: [len(whole)] + [0] * (mesh.size - 1)})


GRIDS = {
    "ix_": lambda a, i: a[np.ix_(i, i[::-1])],
    "assignment to ix_": lambda a, i: a.__setitem__(np.ix_(i, i), 3.0) or a,
    "polygrid2d": lambda a, i: np.polynomial.polynomial.polygrid2d(i, i / 2, [[1, 2], [3, 4]]),
    "one row as a table": lambda a, i: a[5, np.zeros_like(a, int)],
}


@pytest.mark.parametrize("name", GRIDS)
def test_a_grid_is_even_although_its_vectors_lie_on_one_rank(on_host, mesh, name):
    if name == "polygrid2d":
        skip_before_2_4("does not hand it over")
    whole, index = np.arange(240.0**2).reshape(240, 240), np.arange(240) * 7 % 240
    a, i = ms.distribute(whole, mesh, root=None), on_one_rank(mesh, index)
    with ms.options(gather_limit=0):
        found, peak = with_peak(lambda: GRIDS[name](a, i))
    assert_array_equal(found, GRIDS[name](whole, index), strict=True)
    assert found.local.size == whole.size // mesh.size
    assert peak < 12 * a.local.nbytes


def test_many_indices_into_a_small_replicated_array_are_not_gathered(on_host, mesh, monkeypatch):
    def counted(labels):
        totals = np.zeros(96)
        if isinstance(labels, ms.DistArray):
            totals = ms.distribute(totals, mesh, [ms.Replicate()], root=None)
        np.add.at(totals, labels, 1)
        return totals

    _, sent = spent(monkeypatch, counted, np.arange(SIZE) * 7 % 96)
    assert sent <= 2


@pytest.mark.parametrize(
    ("function", "name"), [(operator.getitem, "<lambda>"), (operator.setitem, "write"), (np.ufunc, "at")]
)
def test_the_plans_for_many_indices_on_every_layout(on_host, function, name, meshes, monkeypatch):
    monkeypatch.setattr("mpishard._primitives.grown_results.ALWAYS_COPIED_BYTES", 0)
    case = partial(next(case for case in CASES[function] if case.__name__ == name), function)
    assert sum(compare(case, [n], meshes[n % 4], KINDS[n % len(KINDS)]) for n in range(8 * ROUNDS * len(KINDS)))


@pytest.mark.parametrize("func", [lambda x: np.tile(x, (2500, 2)), lambda x: np.bincount(x * 9000)])
def test_large_results_are_split_above_the_limit(mesh, func):
    whole = np.array([3, 0, 1, 3])
    x = ms.distribute(whole, mesh, [ms.Replicate()])
    assert func(x).placements == (ms.Replicate(),)
    with ms.options(gather_limit=0):
        result = func(x)
    assert result.placements == (ms.Shard(0),)
    assert_array_equal(result, func(whole), strict=True)


def calls_made(func, *args):
    """Of Python functions and built-in ones: a measure of work that does not depend on the machine."""
    events = []
    sys.setprofile(lambda frame, event, arg: events.append(event) if "_comm" not in frame.f_code.co_filename else None)
    try:
        func(*args)
    finally:
        sys.setprofile(None)
    return len(events)


@pytest.mark.parametrize("join", [np.stack, np.concatenate, np.vstack])
def test_joining_is_linear_in_the_number_of_parts(on_host, join):
    few, many = (calls_made(join, [dnp.ones(1)] * count) for count in (60, 240))
    assert many < 4.6 * few


def test_numpy_finds_a_distributed_argument_without_iterating_over_it(mesh):
    table = np.arange(50.0)
    x = ms.distribute(table, mesh, root=None)
    with ms.trace() as seen:
        chosen = np.choose([3, 49], x)
        halved = np.piecewise(x, x < 9, [1, 2])
    assert_array_equal(chosen, table[[3, 49]])
    assert_array_equal(halved, np.where(table < 9, 1, 2))
    assert len(seen.calls) < 30


def test_searching_a_table_that_is_not_sorted_ends(mesh):
    places = np.searchsorted(ms.distribute(np.arange(40)[::-1], mesh), dnp.arange(0, 40, 4))
    assert 0 <= places.min() <= places.max() <= 40


def test_writing_an_array_into_itself_in_turns(mesh):
    whole = np.arange(120) * 7 % 10
    x = ms.distribute(whole, mesh)
    np.add.at(x, x, x)
    np.add.at(whole, whole.copy(), whole.copy())
    assert_array_equal(x, whole)


@pytest.mark.parametrize("mode", ["wrap", "reflect", "symmetric"])
def test_wide_padding_takes_few_steps(mesh, mode):
    whole = np.arange(4.0)
    with ms.trace() as seen:
        padded = np.pad(ms.distribute(whole, mesh), 10**4, mode)
    assert_array_equal(padded, np.pad(whole, 10**4, mode))
    assert len(seen.calls) < 100


@pytest.mark.parametrize("order", ["y", ["name", "x"], []])
@pytest.mark.parametrize("shape", [(24,), (2, 12), (12, 2)])
def test_records_are_sorted_by_fields_without_gathering(on_host, rng, order, shape):
    whole = np.zeros(shape, np.dtype([("x", "i1"), ("y", "f8"), ("name", "U2")], align=True))
    for name in whole.dtype.names:
        whole[name] = rng.integers(3, size=shape)
    x = ms.distribute(whole)
    with ms.options(gather_limit=0):
        assert_array_equal(np.argsort(x, 0, order=order), np.argsort(whole, 0, "stable", order), strict=True)
        assert_array_equal(np.sort(x, None, order=order), np.sort(whole, None, order=order), strict=True)
        x.sort(order=order)
    assert_array_equal(x, np.sort(whole, order=order), strict=True)
