"""Inputs for which CuPy's own kernels give other values than NumPy, or none."""

import numpy as np
import pytest

import mpishard as ms
from mpishard.testing import assert_allclose, assert_array_equal

pytestmark = [pytest.mark.mpi, pytest.mark.filterwarnings("ignore::RuntimeWarning")]
NAN, INF = np.nan, np.inf
AWKWARD = [1.0, -1.0, 0.1, -0.1, 0.0, -0.0, 3.0, 1e15, -5.0, INF, -INF, NAN]


def added_at(x):
    np.add.at(x, [0, 0, 2], 1.0)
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
    "a missing ufunc": (np.spacing, [1.0, 1e9]),
    "a missing loop": (lambda x: np.logical_and(x, x), [0j, 1j]),
}


@pytest.mark.parametrize(("func", "values"), CASES.values(), ids=CASES)
def test_as_in_numpy(mesh, func, values):
    assert_allclose(func(ms.distribute(values, mesh)), func(np.array(values)), strict=True)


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


def test_bins_must_be_in_order(mesh):
    with pytest.raises(ValueError, match="monotonically"):
        np.digitize(ms.distribute([1.0], mesh), [0, 2, 1])
