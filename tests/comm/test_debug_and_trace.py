import inspect

import numpy as np
import pytest

import mpishard as ms
from mpishard.testing import assert_allclose, assert_array_equal
from tests.support.arrays import numbered, on_device

pytestmark = pytest.mark.mpi(min_size=2)


def here():
    return f"{__name__.replace('.', '/')}.py:{inspect.currentframe().f_back.f_lineno}"


def test_trace_names_the_line_and_counts_the_bytes(mesh):
    x = ms.distribute(numbered((mesh.size, mesh.size)), mesh)
    with ms.trace() as outer:
        with ms.trace() as seen:
            line = (x.redistribute(ms.Shard(1)), here())[1]
        x.unshard()
    assert [(call.operation, call.location) for call in seen.calls] == [("redistribute", line)]
    assert seen.bytes_sent == 8 * (mesh.size - 1)
    assert outer.bytes_sent == seen.bytes_sent + x.local.nbytes * (mesh.size - 1)
    assert seen.report().splitlines()[1].split()[:4] == [line, "redistribute", "1", str(seen.bytes_sent)]


def test_what_every_rank_already_has_is_not_sent(mesh):
    with ms.trace() as seen:
        ms.distribute(np.eye(4), mesh, ms.Replicate(), root=None).redistribute(ms.Shard(1)).rebalance()
    assert seen.report() == "no communication"


@pytest.mark.parametrize(
    ("odd", "words"),
    [
        (lambda x, y: x.gather(), r"(?s)mesh ranks +called +from.*\n0\S* +unshard +tests.*\n1 +gather +tests"),
        (lambda x, y: y.unshard(), r"(?s)float64.*float32"),
        (lambda x, y: ms.distribute([1]), "distribute"),
    ],
)
def test_debug_mode_finds_different_calls(mesh, odd, words):
    x, y = (ms.distribute(numbered((6,), dtype), mesh) for dtype in ("f8", "f4"))
    call = odd if mesh.rank == 1 else lambda x, y: ms.unshard(x)
    with ms.options(debug=True):
        with pytest.raises(ms.CollectiveMismatchError, match=words):
            call(x, y)
        assert_array_equal(x, y)


def test_debug_mode_finds_different_arguments(mesh):
    x = ms.distribute(numbered((6, 6)), mesh)
    with ms.options(debug=True):
        with pytest.raises(ms.CollectiveMismatchError, match=r"Shard\(1\)"):
            x.redistribute(ms.Shard(1) if mesh.rank else ms.Replicate())
        with pytest.raises(ms.CollectiveMismatchError, match=r"Replicate"):
            x.redistribute(ms.Shard(0) if mesh.rank else ms.Replicate())
        with pytest.raises(ms.CollectiveMismatchError, match="root=1"):
            ms.distribute([1], mesh, root=min(mesh.rank, 1))
        with pytest.raises(ms.CollectiveMismatchError, match="checksum"):
            ms.distribute([1, mesh.rank], mesh, root=None)
        with pytest.raises(ms.CollectiveMismatchError, match="checksum"):
            ms.from_local(on_device(mesh, np.array([1, mesh.rank])), mesh, ms.Replicate())


def test_debug_mode_allows_the_same_call_from_different_lines(mesh):
    with ms.options(debug=True):
        if mesh.rank == 0:  # noqa: SIM108
            x = ms.distribute([1, 2, 3])
        else:
            x = ms.distribute(None)
    assert_array_equal(x, [1, 2, 3])


def test_assertions_give_one_verdict_and_the_first_bad_index(mesh):
    whole = numbered((3, 2 * mesh.size))
    x, wrong = ms.distribute(whole, mesh, ms.Shard(1)), whole.copy()
    wrong[1, -1] = wrong[2, 0] = 0
    words = rf"first at index \(1, {2 * mesh.size - 1}\) on rank {mesh.size - 1}, actual {whole[1, -1]}, desired 0.0"
    for desired in (wrong, ms.distribute(wrong, mesh), ms.distribute(wrong, mesh, ms.Partial())):
        for check in (assert_array_equal, assert_allclose):
            with pytest.raises(AssertionError, match=words):
                check(x, desired)
    assert_allclose(whole + 1e-9, x)
    with pytest.raises(AssertionError, match="shapes are"):
        assert_array_equal(x, whole[1:] if mesh.rank == 1 else whole)
    with pytest.raises(AssertionError, match="dtypes are"):
        assert_array_equal(x, whole.astype("f4"), strict=True)


def test_assertions_compare_every_replica_and_accept_nan(mesh):
    assert_array_equal(ms.distribute([np.nan, 1], mesh), [np.nan, 1])
    for shape in ((), (2,)):
        drifted = ms.from_local(on_device(mesh, np.full(shape, mesh.rank == 1)), mesh, ms.Replicate())
        with pytest.raises(AssertionError, match="on rank 1"):
            assert_array_equal(drifted, False)
