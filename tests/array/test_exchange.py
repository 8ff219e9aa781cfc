"""The engine's exchange and its one driver of reductions."""

import numpy as np
import pytest

import mpishard as ms
from mpishard._engine.exchange import Exchange
from mpishard._engine.index_plans import IndexReader
from mpishard.testing import assert_array_equal
from tests.support.arrays import host, numbered, on_device

pytestmark = [pytest.mark.mpi(min_size=2), pytest.mark.wide]


@pytest.mark.parametrize("limits", [None, "small_messages", "low_thresholds"])
def test_exchanges_overlap_each_other_and_other_steps_and_run_backwards(mesh, request, limits):
    if limits:
        request.getfixturevalue(limits)
    left, right = (mesh.rank - 1) % mesh.size, (mesh.rank + 1) % mesh.size
    onward = Exchange.of_arrays([right], [left], dense=False)
    mine = on_device(mesh, numbered((9, 6)) + mesh.rank)
    from_left, from_right = on_device(mesh, np.zeros((2, 6, 9)))
    first = onward.start(mesh, [mine.T], [from_left])
    second = onward.backwards().start(mesh, [mine.T], [from_right])
    assert ms.distribute(np.arange(5), mesh).sum() == 10
    second.wait()
    first.wait()
    assert np.array_equal(host(from_left), numbered((9, 6)).T + left)
    assert np.array_equal(host(from_right), numbered((9, 6)).T + right)


@pytest.mark.parametrize("rows", [40, 40_000])
def test_an_index_plan_asks_for_each_row_once_and_is_run_often(mesh, rng, rows):
    x, labels = ms.distribute(numbered((rows, 3)), mesh), rng.choice([0, 7, rows - 1], 500)
    with ms.trace() as seen:
        assert_array_equal(x[labels], numbered((rows, 3))[labels])
    assert seen.bytes_sent <= 3 * (8 + 24 * (mesh.size - 1))
    reader = IndexReader(mesh, x.layout, [on_device(mesh, labels)], (0,))
    arrived = on_device(mesh, np.zeros((reader.count, 3)))
    for factor in (1, 2):
        reader.start(x.local * factor, arrived).wait()
        assert np.array_equal(host(arrived[reader.places]), factor * numbered((rows, 3))[labels])


@pytest.mark.parametrize("length", [1, 4, 5, 254, 255, 40_001])
@pytest.mark.parametrize(("ufunc", "dtype"), [(np.add, "f4"), (np.add, "c16"), (np.add, "i1"), (np.maximum, "f8")])
def test_every_size_of_reduction_with_empty_and_reversed_blocks(mesh, rng, length, ufunc, dtype):
    whole = rng.integers(-99, 99, (mesh.size, length)).astype(dtype)
    for sizes in ([1] * mesh.size, [0, 2] + [1] * (mesh.size - 2)):
        x = ms.distribute(whole, mesh, sizes={0: sizes})
        for view in (x, x[::-1]):
            assert_array_equal(ufunc.reduce(view, 0, dtype), ufunc.reduce(whole, 0, dtype), strict=True)


def test_a_large_sum_on_a_gpu_is_scattered_and_gathered_there(mesh, emulated):
    x = ms.distribute(np.ones((mesh.size, 100_000)), mesh)
    with ms.options(nccl=False), ms.trace() as seen:
        total = x.sum(0)
    assert [call.pattern.removesuffix("v") for call in seen.calls] == ["Isend/Irec", "Allgather"]
    assert_array_equal(total, mesh.size)


@pytest.mark.parametrize(
    "values",
    [[0.0, -0.0], [-0.0, -0.0], [np.nan, 1], [-np.inf, np.inf], [-3.5, -2], np.array([2**63 - 1, 5]), [-(2**62), -7]],
)
def test_scalars_are_numpys_and_the_same_bits_on_every_rank(mesh, values):
    whole = np.resize(values, 2 * mesh.size + 1)[::-1].copy()
    whole[2:] = whole[1]
    x = ms.distribute(whole, mesh)
    for ours, numpys in [(x.max(), whole.max()), (x.min(), whole.min()), (x[0], whole[0]), (x[-1], whole[-1])]:
        np.testing.assert_array_equal(ours, numpys, strict=True)
        assert len(set(mesh.comm.allgather(ours.tobytes()))) == 1
    assert x[0].tobytes() == whole[0].tobytes()
    if whole.dtype.kind == "i":
        assert x.sum() == whole.sum()
