"""`special` and `cdist` against SciPy."""

import numpy as np
import pytest
import scipy.spatial.distance
import scipy.special

import mpishard as ms
from mpishard.scipy import special
from mpishard.scipy.spatial.distance import cdist
from mpishard.testing import assert_allclose
from tests.support.against_scipy import SCIPY
from tests.support.jobs import run_script

VALUES = np.random.default_rng(0).random((5, 4))


@pytest.fixture
def split(grid):
    with ms.options(gather_limit=0):
        yield lambda whole: ms.distribute(whole, grid, [ms.Shard(1), ms.Shard(0)], root=None)


@pytest.mark.mpi
def test_every_ufunc(grid, split):
    names = [name for name in special.__all__ if isinstance(getattr(special, name), np.ufunc)]
    assert len(names) > 200
    x = split(VALUES)
    for name in names if grid.device == "cpu" else ["erf", "xlogy", "airy", "dawsn"]:
        ufunc = getattr(special, name)
        if ufunc.signature is None:
            results, expected = (ufunc(*[2] * (ufunc.nin - 1), last) for last in (x, VALUES))
            for result, value in zip(results, expected, strict=True) if ufunc.nout > 1 else [(results, expected)]:
                assert_allclose(result, value, 1e-13, err_msg=name, strict=True)


@pytest.mark.mpi
def test_elementwise_functions_that_are_no_ufuncs(mesh, split):
    orders = np.arange(4)
    assert_allclose(special.spherical_jn(orders, split(VALUES), True), scipy.special.spherical_jn(orders, VALUES, True))
    assert_allclose(special.lambertw(z=split(VALUES), k=1), scipy.special.lambertw(VALUES, 1), strict=True)
    assert_allclose(special.spherical_yn(1, split(-VALUES)), scipy.special.spherical_yn(1, -VALUES))
    if SCIPY >= (1, 15):
        expected = scipy.special.sph_harm_y(2, 1, VALUES, orders)
        assert_allclose(special.sph_harm_y(2, 1, split(VALUES), orders), expected)
    on_one_rank = ms.distribute(orders, sizes={0: (4, *[0] * (mesh.size - 1))})
    assert_allclose(special.factorial(on_one_rank), scipy.special.factorial(orders), strict=True)
    if SCIPY >= (1, 17):  # 1.14 fails to word this error
        with pytest.raises(ValueError, match="condition"):
            special.multigammaln(split(np.where(VALUES.max() == VALUES, 0, 9.0)), 3)


@pytest.mark.mpi
def test_sums_of_exponentials(grid, split):
    logs = VALUES * 2000
    for name in ("softmax", "log_softmax", "logsumexp"):
        for axis in (0, None) if grid.device == "cpu" else (0,):
            assert_allclose(getattr(special, name)(split(logs), axis), getattr(scipy.special, name)(logs, axis))
    if grid.device != "cpu":
        return
    assert_allclose(special.logsumexp([split(logs), split(-logs)], 0), np.logaddexp(logs, -logs))
    if SCIPY < (1, 17):  # 1.14 loses the small terms, and has other answers for infinities
        return
    logs = np.array([[0, -50, -60], [-np.inf] * 3, [np.inf, 0, 1], [np.nan, 0, 1], [1, 1, 0], [900, 0, 1]], np.float32)
    for b in (None, 2, np.array([0, 1, -2]), np.array([1, -1, 3], np.float32)):
        for return_sign in (False, True):
            result, expected = (
                f(a, 1, b, return_sign=return_sign)
                for f, a in [(special.logsumexp, split(logs)), (scipy.special.logsumexp, logs)]
            )
            assert_allclose(np.stack(result) if return_sign else result, np.array(expected), 1e-6, strict=True)


@pytest.mark.mpi
def test_cdist(grid, split, monkeypatch):
    monkeypatch.setattr("mpishard.scipy.spatial.distance._all_pairs._SMALLEST_PANEL", 8)
    more = np.random.default_rng(1).random((9, 4))
    cases = [("euclidean", {}), ("minkowski", {"p": 3, "w": VALUES[0]}), ("seuclidean", {}), ("mahalanobis", {})]
    cases += [(lambda u, v: u[0] - 2 * v[1], {})]
    for metric, options in cases if grid.device == "cpu" else cases[:2]:
        for first, second in [(VALUES, more), (more, VALUES)]:
            expected = scipy.spatial.distance.cdist(first, second, metric, **options)
            assert_allclose(cdist(split(first), split(second), metric, **options), expected, 1e-10, strict=True)
            assert_allclose(cdist(first, split(second), metric, **options), expected, 1e-10, strict=True)
    if grid.device == "cpu":
        long = more.astype(np.longdouble)
        assert_allclose(cdist(split(long), VALUES), scipy.spatial.distance.cdist(long, VALUES), strict=True)
    with pytest.raises(ValueError, match="equally many columns"):
        cdist(split(VALUES), VALUES.T)


def test_special_under_scipys_array_api_switch(tmp_path):
    script = f"""
        import numpy as np, scipy.special
        import mpishard as ms
        from mpishard.scipy import special

        whole = np.linspace(0.1, 0.9, 7)
        with ms.options(gather_limit=0):
            x = ms.distribute(whole)
            for call in (lambda f, v: f.erf(v), lambda f, v: f.xlogy(2.0, v), lambda f, v: f.polygamma(1, v)):
                for module in (scipy.special, special) if {SCIPY >= (1, 17)} else [special]:  # 1.14's converts
                    assert np.array_equal(call(module, x).unshard(), call(scipy.special, whole))
            assert np.array_equal(special.xlogy(np.float32(2), x).unshard(), scipy.special.xlogy(2, whole))
            assert np.isclose(special.logsumexp(x), scipy.special.logsumexp(whole))
    """
    job = run_script(tmp_path, script, ranks=2, env={"SCIPY_ARRAY_API": "1"})
    assert job.status == 0, job.output
