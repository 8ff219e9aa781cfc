"""Sorting, searching and quantiles."""

import numpy as np

from tests.ops import rules
from tests.ops.table import case
from tests.support.versions import IS_BEFORE_2_4

rules.judge_by(rules.PICKS_ANY_ZERO, "sort partition argpartition unique unique_counts unique_values median nanmedian")
rules.judge_by(rules.FINITE, "unique_all unique_inverse quantile nanquantile percentile nanpercentile")


def sample(s, nan=True, writeable=False):
    return s.array(s.pick(s.shape(empty=False), (s.integer(1, 60),)), "if", nan, writeable)


@case(np.quantile, np.nanquantile, np.percentile, np.nanpercentile)
def quantile(f, s):
    x = s.of(s.values(s.shape(empty=False), "f", nan=True).astype(float))
    q = np.multiply(s.pick(0.5, 0.3, [0, 0.25, 1], [[0.125], [0.75]]), 100 if "percentile" in f.__name__ else 1)
    methods = ["linear", "linear", "lower", "higher", "nearest", "midpoint", "hazen", "weibull", "median_unbiased"]
    methods += [
        "inverted_cdf",
        "averaged_inverted_cdf",
        "closest_observation",
        "interpolated_inverted_cdf",
        "normal_unbiased",
    ]
    return f(x, q, s.pick(None, s.axis(x)), method=s.pick(*methods), keepdims=s.flag()), f(sample(s, False), 0.25)


@case(np.partition, np.argpartition, np.ndarray.partition)
def partition(f, s):
    x = s.array(s.shape(1, 1), "if", writeable=True)
    place = s.integer(-len(x), len(x))
    result = x.partition(place) or x if f is np.ndarray.partition else f(x, place)
    result = x[result] if f is np.argpartition else result.copy()
    x.sort()
    return result[place], np.sort(result[:place])


case(np.sort, np.argsort)(
    lambda f, s: f(x := s.pick(sample(s), s.array(nan=True)), s.pick(None, s.axis(x)), kind="stable")
)
case(np.ndarray.sort)(lambda f, s: (x := sample(s, writeable=True)).sort(s.axis(x)))
case(np.median, np.nanmedian)(
    lambda f, s: f(x := sample(s), s.pick(None, s.axis(x), (0, -1)[: x.ndim]), keepdims=s.flag())
)
case(np.unique)(lambda f, s: f(s.pick(sample(s), s.array()), s.flag(), s.flag(), s.flag()))
case(np.unique_all, np.unique_counts, np.unique_inverse)(lambda f, s: f(sample(s, False)))
case(np.unique_values)(lambda f, s: np.sort(f(sample(s))))
case(np.searchsorted)(
    lambda f, s: f(
        s.of(np.sort(s.values((s.integer(0, 20),), "ifc", True))),
        s.operand(s.shape(), "ifc", True),
        s.pick("left", "right"),
    )
)


@case(np.isin)
def isin(f, s):
    x, table, invert = s.array(None, "if"), s.maybe_plain(s.values(None, "if")), s.flag()
    if isinstance(x, np.ndarray) and x.dtype.kind in "iu":
        # For long tables NumPy goes through doubles, and then even finds large neighbours in each other.
        x, table = x.astype(object), table.astype(object)
    return f(x, table, invert=invert)


@case(np.unique)
def unique_along_an_axis(f, s):
    x = s.array(s.shape(2), "bif", nan=True)
    x = s.pick(x, x > 1, np.concatenate([x, x[::-1]]))
    return f(x, True, s.flag(), s.flag(), s.axis(x))


@case(np.quantile, np.nanpercentile)
def weighted_quantile(f, s):
    x = sample(s)
    axis = s.pick(None, s.axis(x))
    # Whole numbers, whose sums do not depend on their order.
    is_line = axis is not None and f is np.quantile and s.flag()  # NumPy's nanpercentile mistakes its axis
    least = int(IS_BEFORE_2_4)  # which does not refuse weights that are all zero
    weights = s.maybe_plain(s.indices((x.shape[axis],) if is_line else x.shape, 9) % 9 + least)
    q = np.multiply(s.pick(0.5, [0, 0.25, 1], [[0.125], [0.75]]), 100 if "percentile" in f.__name__ else 1)
    found = f(x, q, axis, method="inverted_cdf", keepdims=s.flag(), weights=weights)
    # NumPy gives a scalar, and so the machine's byte order, only for NaN.
    return found.astype(found.dtype.newbyteorder("=")) if found.ndim else found[()]
