"""`scipy.stats`, whose summaries, ranks, correlations, t-tests and distributions take DistArrays."""

# ruff: noqa: F401
from mpishard.scipy._own import complete_from_scipy as _complete_from_scipy
from mpishard.scipy.stats._correlations import linregress, pearsonr, spearmanr
from mpishard.scipy.stats._distributions import DISTRIBUTIONS as _DISTRIBUTIONS
from mpishard.scipy.stats._ranks import rankdata
from mpishard.scipy.stats._student import ttest_1samp, ttest_ind, ttest_rel
from mpishard.scipy.stats._summaries import describe, iqr, kurtosis, median_abs_deviation, sem, skew, zscore

globals().update(_DISTRIBUTIONS)
_complete_from_scipy(__name__)
