"""Functions that are put together from others: their traffic, their errors, and what they leave to the fallback."""

import datetime
import math
from fractions import Fraction

import numpy as np
import pytest
from numpy.lib import recfunctions
from numpy.lib.stride_tricks import sliding_window_view

import mpishard as ms
import mpishard.numpy as dnp
from mpishard.testing import assert_allclose, assert_array_equal
from tests.support.arrays import numbered
from tests.support.differential import assert_same

pytestmark = pytest.mark.mpi
DAYS = np.arange("2024-02-20", "2024-02-25", dtype="M8[D]")

# D distributes an array, or in NumPy's run copies it.
UNUSUAL = {
    "objects as choices": lambda D: np.choose(D(np.array([0, 1, 1])), [[None] * 3, "a"]).tolist(),
    "fractions as coefficients": lambda D: np.polyval([Fraction(1, 3), 1], D(np.arange(4))).tolist(),
    "a masked operand": lambda D: np.kron(D(np.arange(3)), np.ma.array([1, 2], mask=[0, 1])).tolist(),
    "a mode as a number": lambda D: np.ravel_multi_index((D(np.array([5, -1, 2])),), (3,), mode=1),
    "a piece that needs numbers": lambda D: np.piecewise(x := D(np.arange(5.0)), [x > 1], [np.vectorize(math.log)]),
    "a line that must be plain": lambda D: np.apply_along_axis(lambda v: np.asarray(v)[::-1], 0, D(np.arange(5))),
    "a fit as a poly1d": lambda D: np.poly1d(np.polyfit(x := D(np.arange(9.0)), x * x - 1, 2)).deriv()(x),
    "the roots of a fit": lambda D: np.sort(np.roots(np.polyfit(x := D(np.arange(9.0)), x * x - 1, 2))),
    "a poly1d as operand": lambda D: np.polyadd(np.poly1d([1.0, 2]), D(np.ones(4)))(2.0),
    "date objects": lambda D: np.busday_count([datetime.date(2024, 1, 1)], D(DAYS)),
    "masked records": lambda D: recfunctions.append_fields(D(np.ones(3, "i4,f8")), "z", np.arange(2)).tolist(),
    "a block of a grid": lambda D: D(numbered((6, 5)))[np.ix_(D(np.array([4, 0])), D(np.arange(5)) > 2)],
}


@pytest.mark.parametrize("case", UNUSUAL.values(), ids=UNUSUAL)
def test_unusual_arguments_of_small_calls(mesh, on_host, case):
    assert_same(case(lambda whole: ms.distribute(whole, mesh)), case(np.copy), "")


def test_a_random_function_of_lines_keeps_the_ranks_generators_in_step(mesh, on_host):
    rng, x = np.random.default_rng(0), ms.distribute(np.tile(np.arange(20), (2 * mesh.size + 1, 1)), mesh)
    assert len(np.unique(np.apply_along_axis(rng.permutation, 1, x).unshard(), axis=0)) == len(x)
    assert len(set(mesh.comm.allgather(rng.random()))) == 1
    with ms.options(gather_limit=0), pytest.raises(NotImplementedError, match="different results for one line"):
        np.apply_along_axis(rng.permutation, 1, x)


def test_an_error_from_one_element_reaches_every_rank(mesh, on_host):
    with pytest.raises(ZeroDivisionError):
        np.apply_along_axis(lambda line: 1 / int(line[0] - 19), 1, ms.distribute(numbered((7, 3)), mesh))
    with pytest.raises(ValueError, match="Non-business day"):
        np.busday_offset(ms.distribute(DAYS, mesh), 1)


def test_windows_and_convolutions_send_only_halos(mesh):
    whole = numbered((600 * mesh.size,)) % 7
    x = ms.distribute(whole, mesh)
    for call in (
        lambda a: sliding_window_view(a, 5),
        lambda a: np.convolve(a, np.ones(5), "same"),
        lambda a: np.correlate(a, a[:-4]),
        lambda a: np.unwrap(a, period=7.0),
    ):
        with ms.options(gather_limit=0), ms.trace() as seen:
            found = call(x)
        assert seen.bytes_sent < x.local.nbytes / 10
        assert_array_equal(found, call(whole))


def test_writeable_windows_reach_their_source_or_warn(mesh):
    x = ms.distribute(np.ones((3 * mesh.size, 4)), mesh)
    sliding_window_view(x, 2, 1, writeable=True)[:, 0] = 0
    assert_array_equal(x.sum(1), np.full(len(x), 2.0))
    if mesh.size > 1:
        with pytest.warns(RuntimeWarning, match="made by sliding_window_view"):
            sliding_window_view(x, 2, 0, writeable=True).fill(0)


def test_large_ends_of_a_linspace_are_not_gathered(mesh):
    starts = numbered((10_000,))
    with ms.options(gather_limit=0):
        assert_allclose(dnp.linspace(ms.distribute(starts, mesh), 0, 3), np.linspace(starts, 0, 3))
        assert_allclose(dnp.logspace(0, 1, 3, base=ms.distribute(starts, mesh)), np.logspace(0, 1, 3, base=starts))
