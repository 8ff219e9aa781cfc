"""Inputs for which CuPy's own kernels give other values than NumPy, or none."""

import ml_dtypes
import numpy as np
import pytest
import scipy.special

import mpishard as ms
from mpishard._device import block_functions
from mpishard.testing import assert_allclose, assert_array_equal
from tests.support.versions import skip_before_2_4

pytestmark = [pytest.mark.mpi, pytest.mark.filterwarnings("ignore::RuntimeWarning")]
NAN, INF = np.nan, np.inf
AWKWARD = [1.0, -1.0, 0.1, -0.1, 0.0, -0.0, 3.0, 1e15, -5.0, INF, -INF, NAN]


def added_at(x):
    np.add.at(x, [0, 0, 2], 1.0)
    return x


def written_through_windows(x):
    np.lib.stride_tricks.sliding_window_view(x, 2, 1, writeable=True)[:, 0] = 0
    return x


CASES = {
    "add.at": (added_at, [0.0, 0.0, 0.0]),
    "first NaN": (lambda x: np.array([x.argmax(), x.argmin()]), [1, NAN, NAN, NAN, NAN, 2, NAN, NAN]),
    "first NaN of each row": (lambda x: x.argmax(1), [[1, NAN, NAN], [3, 2, 1]]),
    "sinc": (np.sinc, [NAN, 0.0, 0.5]),
    "sinc of bytes": (lambda x: np.sinc(x.astype("u1")), [0, 0]),
    "NaN in a histogram": (lambda x: np.histogram(x, 2, (0, 2), weights=[10, 1])[0], [NAN, 1.5]),
    "beyond the last edge": (lambda x: np.histogram(x, [0, 1, 2.5])[0], [0, 1, 2, 3]),
    "on the last edge": (lambda x: np.histogram(x.astype("f4"), 2)[0], [0, 2e7, 2e7]),
    "ends of a table": (lambda x: np.interp(x, [0, 1], [3, 5], -0.5, NAN), [-1, 0.5, 2]),
    "rounded integers": (lambda x: np.round(x, -10), [123456789012345]),
    "wide bounds": (lambda x: np.clip(x.astype("u1"), -1, 300), [0, 255]),
    "divmod of shifted slices": (lambda x: np.stack(divmod(x[1:], x[:-1])), np.arange(1, 4000)),
    "searching mixed signs": (lambda x: np.searchsorted(x.astype("i4"), np.uint32([0, 3])), [-1, 2, 5, 7]),
    "searching complex NaN": (lambda x: np.searchsorted(x, x), [1j, complex(1, NAN), complex(NAN, 1), NAN * 1j]),
    "NaN in a convolution": (lambda x: np.convolve(x, [1.0, 1.0]), [NAN, 1, 2, 3, 4]),
    "bits along an axis": (lambda x: np.unpackbits(np.packbits(x, 1), 1), [[1, 0, 1], [0, 1, 1]]),
    "a write through windows": (written_through_windows, [[1.0, 2, 3], [4, 5, 6]]),
    "bins of mixed signs": (lambda x: np.digitize(x.astype("u4"), np.int32([-1, 2])), [0, 3]),
    "members of mixed signs": (lambda x: np.isin(x.astype("u4"), np.int32([-1, 2])), [2**32 - 1, 2]),
    "fmod beyond 2**53": (lambda x: np.fmod(x, 10), [2**53 + 1, 1]),
    "complex over zero": (lambda x: (x / 0).view(float)[:, 0], [[1 + 1j], [-1 + 0j]]),
    "a wide exponent": (lambda x: np.ldexp(1.0, x), [2**32, -(2**32)]),
    "the root of -inf": (lambda x: x**0.5, [-INF, 4.0]),
    "the angle of -0.0": (np.angle, [-0.0, NAN, 2.0]),
    "i0 of inf": (np.i0, [INF, 0.0]),
    "a choice beyond 64 bits": (lambda x: np.where(x > 1, x.astype("f4"), 2**70), [1, 2]),
    "a periodic table": (lambda x: np.interp(x, [0, 0.05], [1, 2], period=0.1), [1e17, 0.02]),
    "a table at booleans": (lambda x: np.interp(x, [0, 1], [3, 5]), [True, False]),
    "infinite bfloat16": (lambda x: np.nan_to_num(x.astype(ml_dtypes.bfloat16)).astype("f4"), [1, INF]),
    "a scan of bfloat16": (lambda x: np.cumsum(x.astype(ml_dtypes.bfloat16)).astype("f4"), [1.0, 2.0, 3.0]),
    "remainders of bfloat16": (lambda x: (x.astype(ml_dtypes.bfloat16) % -2).astype("f4"), [1.0, 2.0, 3.5]),
    "a lone negative": (lambda x: np.array([np.hypot.reduce(x), np.gcd.reduce(x)]), [-3]),
    "squared booleans": (lambda x: x**2, [True, False]),
    "complex add.at": (added_at, [0j, 1j, 0j]),
    "add.at of doubles into singles": (lambda x: added_at(x.astype("f4")), [0, 1, 0]),
    "a SciPy ufunc": (scipy.special.gamma, [0.5, -1.5]),
    "a spectrum of no real array": (lambda x: np.fft.irfftn(1j * np.fft.rfftn(x)).round(9), np.eye(8)[[1, 3, 0, 3]]),
    "a missing ufunc": (np.spacing, [1.0, 1e9]),
    "a missing loop": (lambda x: np.logical_and(x, x), [0j, 1j]),
}


@pytest.mark.parametrize(("func", "values"), CASES.values(), ids=CASES)
def test_as_in_numpy(mesh, func, values):
    if func is CASES["the root of -inf"][0]:
        skip_before_2_4("gives another value for np.power, which we follow, than for **")
    assert_allclose(func(ms.distribute(values, mesh)), func(np.array(values)), strict=True)


@pytest.mark.parametrize(
    "function",
    [f for f in block_functions.GPU_FORMS if f is not np.shares_memory],
    ids=lambda function: function.__name__,
)
def test_without_its_correction_a_function_is_wrong(emulated, monkeypatch, function):
    from mpi4py import MPI

    mesh = ms.DeviceMesh(comm=MPI.COMM_SELF)  # CuPy's errors would spare the ranks with empty shards
    monkeypatch.delitem(block_functions.GPU_FORMS, function)
    wrong = 0
    for func, values in CASES.values():
        try:
            test_as_in_numpy(mesh, func, values)
        except (AssertionError, NotImplementedError, OverflowError, TypeError):
            wrong += 1
    assert wrong


def test_remainders_are_exact(mesh):
    a, b = np.meshgrid(AWKWARD, AWKWARD)
    x, y = ms.distribute(a, mesh), ms.distribute(b, mesh)
    for ours, theirs in zip(
        (x // y, x % y, *divmod(x, 0.1), 1 % y), (a // b, a % b, *divmod(a, 0.1), 1 % b), strict=True
    ):
        assert_allclose(ours, theirs, 1e-15, strict=True)
        assert_array_equal(np.signbit(ours) & (ours == ours), np.signbit(theirs) & (theirs == theirs))
    x %= y
    assert_array_equal(x, a % b)


def test_negative_zero_keeps_its_sign(mesh):
    x = ms.distribute(np.ones(5), mesh)
    assert np.signbit(np.full_like(x, -0.0)).all()
    assert np.signbit(np.outer(np.array(-0.0), x)).all()
    x[1:] = -0.0
    assert_array_equal(np.signbit(x), [False, True, True, True, True])
    assert np.signbit(ms.stencil(lambda a: a[:-2], x, halo=1, mode="constant", constant_values=-0.0)[0])


def test_bins_must_be_in_order(mesh):
    with pytest.raises(ValueError, match="monotonically"):
        np.digitize(ms.distribute([1.0], mesh), [0, 2, 1])
