"""For awkward values: the functions whose answer in NumPy itself depends on the order of its arithmetic."""

from tests.support.awkward import Rule

_RULES = {
    # Either of two zeros, or of two NaN, may be picked.
    Rule(signs_zeros=False): """
        min max amin amax nanmin nanmax ptp clip sort partition argpartition unique unique_counts
        unique_values median nanmedian any_ufunc""",
    # Sums cancel. A complex infinity times a real number has a NaN part, so it matters when they are scaled.
    Rule(signs_zeros=False, rounds=True, takes_special="f"): """
        sum nansum cumsum nancumsum cumulative_sum mean nanmean average trace trapezoid gradient interp sinc at
        histogram histogram_bin_edges pad norm vector_norm""",
    Rule(signs_zeros=False, rounds=True, takes_special="f", takes_huge=False): "var nanvar std nanstd bincount",
    # NumPy sorts distinct NaN in any order, and its interpolation makes NaN of infinities and overflows integers.
    Rule(signs_zeros=False, rounds=True, takes_special="", takes_huge=False): """
        unique_all unique_inverse quantile nanquantile percentile nanpercentile""",
    # The processor decides which integer a NaN becomes.
    Rule(takes_special="c"): "astype",
    # Whether an infinity ever meets a zero depends on the algorithm.
    Rule(signs_zeros=False, rounds=True, takes_special=""): """
        prod nanprod cumprod nancumprod cumulative_prod matmul dot einsum vdot inner vecdot matvec vecmat tensordot
        multi_dot outer matrix_norm qr svd svdvals lstsq cov corrcoef fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2
        irfft2 fftn ifftn rfftn irfftn""",
}
_BY_NAME = {name: rule for rule, names in _RULES.items() for name in names.split()}


def rule_for(function, case):
    return _BY_NAME.get(case.__name__) or _BY_NAME.get(function.__name__, Rule())
