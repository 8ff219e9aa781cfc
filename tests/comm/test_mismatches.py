"""Which calls match. Where every rank is in a small reduction, a mismatch is an error that leaves the mesh usable."""

import contextlib
import os
import signal
import threading

import numpy as np
import pytest

import mpishard as ms
import mpishard.numpy as dnp
from mpishard.testing import assert_array_equal
from tests.support.arrays import numbered

pytestmark = [pytest.mark.mpi(min_size=2), pytest.mark.wide]


@pytest.fixture
def x(mesh):
    return ms.distribute(numbered((16, 4)), mesh)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, odd: x[odd, 0],
        lambda x, odd: x[-1 - odd, 0],
        lambda x, odd: x[:, odd].sum(),
        lambda x, odd: (abs(x[:, odd]) + 1).mean(),
        lambda x, odd: (x[:, 0] * x[:, odd]).sum(),
        lambda x, odd: x[:, :: 1 - 2 * odd].unshard(),
        lambda x, odd: x[odd : odd + 2].sum(),
        lambda x, odd: x[:, [odd]].unshard(),
        lambda x, odd: x[np.array([odd, 9])],
        lambda x, odd: np.take(x, odd, 1).gather(),
        lambda x, odd: np.hsplit(x, 2)[odd].sum(),
        lambda x, odd: [x, ms.distribute(numbered((16, 4)))][odd].sum(),
        lambda x, odd: x.gather(odd),
    ],
)
def test_arguments_that_depend_on_the_rank(mesh, x, call):
    with pytest.raises(ms.CollectiveMismatchError, match=r"(?s)test_mismatches.py:\d+.*use x.local"):
        call(x, int(mesh.rank == 1))
    assert x.sum() == numbered((16, 4)).sum()


@pytest.mark.parametrize(
    "pair",
    [
        lambda x: (x, x * x),
        lambda x: (x * 2, x * 3),
        lambda x: (x + x, x * x),
        lambda x: (np.sin(x), np.cos(x)),
        lambda x: (x.copy(), x.copy()),
        lambda x: (dnp.zeros(16), dnp.zeros(16)),
        lambda x: (dnp.random.default_rng(0).random(16), dnp.random.default_rng(1).random(16)),
    ],
)
@pytest.mark.parametrize("value", [np.sum, np.std, ms.unshard, ms.gather])
def test_one_call_on_two_arrays_from_two_lines(mesh, x, pair, value):
    first, second = pair(x)
    with pytest.raises(ms.CollectiveMismatchError, match=r"(?s)array A.*array B.*on every rank"):
        value(first) if mesh.rank else value(second)


@pytest.mark.parametrize("write", ["x += 1", "x[:, 0] = 7", "x[x > 3] = 0", "np.add(x, 1, out=x)", "x.fill(2)"])
def test_a_sum_before_a_write_is_not_the_sum_after_it(mesh, x, write):
    source = f"if rank == 0: x.sum()\n{write}\nx.sum()"
    with pytest.raises(ms.CollectiveMismatchError):
        exec(source, {"x": x, "rank": mesh.rank, "np": np})


def test_a_helper_is_named_with_its_callers(mesh, x):
    def norm(a, wrappers=3):
        return norm(a, wrappers - 1) if wrappers else a.sum()

    with pytest.raises(ms.CollectiveMismatchError, match=r"py:\d+, from tests"):  # noqa: PT012
        if mesh.rank == 0:
            norm(x * x)
        norm(x)


def test_local_work_may_differ_between_ranks(mesh, x):
    whole = numbered((16, 4))
    y = x * 2 if mesh.rank else x + x
    source = ms.distribute(np.zeros((16, 4)), mesh)
    z = dnp.zeros(16) if mesh.rank else dnp.empty(16)
    z[z.local_slices] = 1
    if mesh.rank == 0:
        y = y.copy()[:] + source
        repr((x * x)[1:].T)
    assert (y.sum(), z.sum()) == (2 * whole.sum(), 16)


def test_one_call_may_come_from_two_lines(mesh, x):
    whole = numbered((16, 4))
    whole[0] = 0
    if mesh.rank == 0:
        x[0] = 0  # by its owner alone
        dnp.zeros(3), x * x, x.copy()
        found = np.sum(x * 2.0), np.nanmax(np.where(x > 9, np.nan, x)), x[3, 1], dnp.ones(16).sum()
    else:
        found = (np.multiply(x, 2.0)).sum(), np.nanmax(np.where(x > 9, np.nan, x)), x[-13, 1], dnp.ones(16).sum()
    assert found == (2 * whole.sum(), whole[whole <= 9].max(), whole[3, 1], 16)


def test_ranks_whose_blocks_take_different_paths_agree_on_an_array(mesh):
    sizes = (50_000, *[1] * (mesh.size - 1))
    x = ms.distribute(np.ones(sum(sizes)), mesh, sizes={0: sizes})
    y = 2 - x * x / 4
    y += x
    assert (y.sum() if mesh.rank else np.sum(y)) == 2.75 * x.size


def test_debug_mode_warns_of_different_arrays_on_one_line(mesh):
    fields = [dnp.ones(16), dnp.zeros(16)]
    with ms.options(debug=True), pytest.warns(RuntimeWarning, match="made or wrote in different ways"):
        fields[mesh.rank == 1].sum()


def test_bad_input_on_one_rank_keeps_its_own_error(mesh, x):
    with pytest.raises(TypeError, match="already distributed"):
        ms.distribute(None if mesh.rank else x)
    with pytest.raises(TypeError, match="needs a plain array"):
        ms.from_local(x if mesh.rank else x.local)
    assert ms.from_local(x.local, mesh, None if mesh.rank else [ms.Shard(0)]).sum() == x.sum()


@pytest.mark.parametrize("combine", [np.prod, np.cumprod])
def test_an_overflow_between_ranks_leaves_nobody_waiting(mesh, on_host, combine):
    x = ms.distribute(np.full((mesh.size, 9), 1e200), mesh)
    with np.errstate(over="raise"), contextlib.suppress(FloatingPointError):
        combine(x, 0)
    assert x.max() == 1e200


def test_another_thread_makes_distarrays_during_a_stencil(x, on_host):
    made = []

    def func(a):
        thread = threading.Thread(target=lambda: made.append(dnp.zeros(3)))
        thread.start()
        thread.join()
        return a + dnp.zeros(a.shape)

    assert_array_equal(ms.stencil(func, x, halo=0), x)
    assert {type(array) for array in made} == {ms.DistArray}


def test_catch_signals_tells_every_rank_and_restores_the_handler(mesh):
    before = signal.getsignal(signal.SIGUSR2)
    with ms.catch_signals(signal.SIGUSR2) as caught:
        assert not caught()
        if mesh.rank == 1:
            os.kill(os.getpid(), signal.SIGUSR2)
        assert caught()
        assert caught()
    assert signal.getsignal(signal.SIGUSR2) == before
    with pytest.raises(ValueError, match="no signal that can be caught"), ms.catch_signals(signal.SIGUSR2, "TERM"):
        pass
    assert signal.getsignal(signal.SIGUSR2) == before
