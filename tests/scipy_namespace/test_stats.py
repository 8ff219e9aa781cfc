"""`stats` against SciPy's."""

import pickle

import numpy as np
import pytest
import scipy.stats

import mpishard as ms
from mpishard.scipy import stats
from tests.support.against_scipy import SCIPY, assert_close, samples, spreads, whole_of

pytestmark = pytest.mark.mpi


def with_interval(test):
    with ms.options(gather_limit=1000):
        return (*test, test.df, *test.confidence_interval(0.9))


def line(fit):
    return (*fit, fit.intercept_stderr)


OF_ANY_SAMPLE = {
    "zscore": lambda s, x, **how: s.zscore(x, ddof=1, **how),
    "sem": lambda s, x, **how: s.sem(x, keepdims=True, **how),
    "skew": lambda s, x, **how: (s.skew(x, **how), s.skew(x, bias=False, **how)),
    "kurtosis": lambda s, x, **how: (s.kurtosis(x, **how), s.kurtosis(x, fisher=False, bias=False, **how)),
    "iqr": lambda s, x, **how: s.iqr(x, rng=(80, 10), scale="normal", **how),
    "median_abs_deviation": lambda s, x, **how: s.median_abs_deviation(x, scale="normal", **how),
    "ttest_1samp": lambda s, x, **how: tuple(s.ttest_1samp(x, 0.5, alternative="less", **how)),
    "ttest_rel": lambda s, x, **how: tuple(s.ttest_rel(x, abs(x[::-1]), alternative="greater", **how)),
    "ttest_ind": lambda s, x, **how: (*s.ttest_ind(x, x * x, **how), *s.ttest_ind(x, -x, equal_var=False, **how)),
}
OF_A_VECTOR = {
    "describe": lambda s, x: tuple(s.describe(x, bias=False)),
    "one sample's interval": lambda s, x: with_interval(s.ttest_1samp(x, 1)),
    "Welch's interval": lambda s, x: with_interval(s.ttest_ind(x[:9], x[9:] * 2, equal_var=False)),
    "pearsonr": lambda s, x: (*(r := s.pearsonr(x, x * x, alternative="less")), *r.confidence_interval()),
    "pearsonr of huge values": lambda s, x: tuple(s.pearsonr(1e200 * x, np.arange(len(x)))),
    "spearmanr": lambda s, x: (*(rho := s.spearmanr(x, x * x)), rho.correlation),
    "linregress": lambda s, x: line(s.linregress(x, x * x, "greater")),
    "densities": lambda s, x: (s.norm.pdf(x), s.t.sf(x, df=3), s.gamma.logpdf(2, a=abs(x), scale=[[1], [2]])),
    "frozen distributions": lambda s, x: (s.norm(x, 2).ppf(0.3), pickle.loads(pickle.dumps(s.poisson(4))).pmf(x)),
}


def check(call, whole, arrays, **options):
    expected = call(scipy.stats, whole, **options)
    for x in arrays:
        with ms.options(gather_limit=0):
            assert_close(call(stats, x, **options), expected, 1e-4 if whole.dtype == np.float32 else 1e-11)


@pytest.mark.parametrize("call", OF_ANY_SAMPLE.values(), ids=OF_ANY_SAMPLE)
def test_along_any_axis_with_and_without_gaps(call, mesh, grid, rng):
    whole = samples(rng, (9, 7))
    whole[2, 3] = whole[5, 0] = np.nan
    options = [(0, "omit"), (1, "propagate"), (None, "omit")]
    for x, (axis, nan_policy) in zip(spreads(whole, mesh, grid, rng), options, strict=True):
        check(call, whole, [x], axis=axis, nan_policy=nan_policy)
    with pytest.raises(ValueError, match="contains nan"):
        call(stats, x, nan_policy="raise")
    for dtype in ("f4", "i2") if SCIPY >= (1, 17) else ["i2"]:  # 1.14 widens single precision
        check(call, whole := samples(rng, 20, dtype), [ms.distribute(whole, mesh)], axis=0)


@pytest.mark.parametrize("call", OF_A_VECTOR.values(), ids=OF_A_VECTOR)
def test_of_vectors(call, mesh, grid, rng):
    check(call, whole := samples(rng, 31).round(), spreads(whole, mesh, grid, rng))


@pytest.mark.skipif(SCIPY < (1, 16), reason="linregress has no axis or nan_policy to compare with")
def test_pairs_along_an_axis_and_with_gaps(mesh, grid, rng):
    whole = samples(rng, (11, 4))
    for call in (lambda s, x: tuple(s.pearsonr(x, x[:, :1] ** 2)), lambda s, x: line(s.linregress(x, x * x, axis=1))):
        check(call, whole, spreads(whole, mesh, grid, rng))
    whole[3, 0] = whole[7, 1] = np.nan
    for name in ("spearmanr", "linregress"):
        for nan_policy in ("omit", "propagate"):
            found, expected = (
                getattr(s, name)(x[:, 0], x[:, 1], nan_policy=nan_policy)
                for s, x in [(stats, ms.distribute(whole, mesh)), (scipy.stats, whole)]
            )
            np.testing.assert_allclose(found, np.array(expected, float))


@pytest.mark.parametrize("method", ["average", "min", "max", "dense", "ordinal"])
def test_ranks(method, mesh, grid, rng):
    def call(s, x, **how):
        return s.rankdata(x, method, **how)

    ties = rng.integers(0, 5, (8, 5))
    gaps = np.where(rng.random(ties.shape) < 0.1, np.nan, ties)
    for axis, x, y in zip((0, None, 1), spreads(ties, mesh, grid, rng), spreads(gaps, mesh, grid, rng), strict=True):
        check(call, ties, [x], axis=axis)
        check(call, gaps, [y], axis=axis, nan_policy="propagate" if axis else "omit")
    check(call, distinct := rng.random(9), [ms.distribute(distinct, mesh)])


def test_constant_samples_give_nan(mesh):
    flat, rising = ms.distribute(np.full(12, 0.1), mesh), np.arange(12.0)
    for name in ("zscore", "skew", "kurtosis"):
        with pytest.warns(RuntimeWarning, match="Precision loss"):
            assert np.isnan(whole_of(getattr(stats, name)(flat))).all()
    for test, other in ((stats.ttest_ind, rising), (stats.ttest_1samp, 0.1)):
        with pytest.warns(RuntimeWarning, match="Precision loss"):
            test(flat, other)
    with pytest.warns(scipy.stats.ConstantInputWarning):
        assert np.isnan(stats.pearsonr(flat, rising)).all()
    with pytest.raises(ValueError, match="identical"):
        stats.linregress(flat, rising)


def test_nans_infinities_and_a_lack_of_freedom_spoil_a_result(mesh):
    gap, endless = (ms.distribute(np.array([1, 4, odd, 2, 8]), mesh) for odd in (np.nan, np.inf))
    for test in (stats.ttest_1samp(gap, 0), stats.ttest_ind(gap, np.arange(3))):
        assert np.isnan([*test, test.df]).all()
    assert np.isnan(whole_of(stats.zscore(gap[:2], ddof=2))).all()
    assert np.isnan(stats.ttest_rel(endless, 2 * endless, nan_policy="omit")).all()


def test_distributions_are_scipys_otherwise():
    assert isinstance(stats.gamma, type(scipy.stats.gamma))
    assert stats.gamma.fit([1, 2, 4], floc=0) == scipy.stats.gamma.fit([1, 2, 4], floc=0)
    assert stats.norm(1, 2).interval(0.9) == scipy.stats.norm(1, 2).interval(0.9)
    fits = [s.goodness_of_fit(s.norm, [1, 2, 4, 9], n_mc_samples=1).statistic for s in (stats, scipy.stats)]
    assert fits[0] == fits[1]
    assert "pdf" not in vars(scipy.stats.norm)


def test_what_is_not_covered_is_named(mesh):
    x = ms.distribute(np.arange(12.0) ** 2, mesh)
    assert stats.ttest_ind(x, -x, trim=0.2) == scipy.stats.ttest_ind(whole_of(x), -whole_of(x), trim=0.2)
    if mesh.size > 1:
        with ms.options(gather_limit=0), pytest.raises(NotImplementedError, match="trim"):
            stats.ttest_ind(x, -x, trim=0.2)
    with pytest.raises(ValueError, match="alternative"):
        stats.ttest_1samp(x, 0, alternative="both")
