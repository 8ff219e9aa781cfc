"""The rules by which a histogram chooses its number of bins. Each gives a width, from reductions of the values."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from mpishard._array.distarray import DistArray
from mpishard._primitives.arguments import untyped_np
from mpishard._user_frames import stack_level_of_user

_CAPS_AUTO = np.lib.NumpyVersion(np.__version__) >= "2.3.0"
_KEEPS_INTEGERS_TOGETHER = len(np.histogram_bin_edges([0, 0, 1, 1], "sqrt")) == 2


def bin_count(x: DistArray, rule: str, limits: Any) -> int:
    """For the values within `limits`, which are the first and the last edge."""
    low, high = limits
    if x.min() < low or not x.max() <= high:
        # NumPy 2.1 crashes when it compares a strided block with a Python integer that its dtype cannot hold.
        least, most = (np.asarray(end)[()] if x.dtype.kind in "iu" else end for end in limits)
        x = x[(x >= least) & (x <= most)]
    width = _WIDTHS[rule](x, _distance(x.min(), x.max()), limits) if x.size else 0
    if not width:
        return 1
    if x.dtype.kind in "iu" and _KEEPS_INTEGERS_TOGETHER:
        width = max(width, 1)
    return int(np.ceil(_distance(low, high) / width))


def _distance(low: Any, high: Any) -> Any:
    """Which small integers may not hold."""
    return np.float64(int(high) - int(low)) if np.result_type(low, high).kind in "iu" else np.subtract(high, low)


def _freedman_diaconis(x: DistArray, spread: Any, limits: Any) -> Any:
    lower, upper = untyped_np.percentile(x, [25, 75]).unshard(device="cpu")
    return 2.0 * (upper - lower) * x.size ** (-1 / 3)


def _doane(x: DistArray, spread: Any, limits: Any) -> Any:
    """Sturges's bins, and more for the skewness over its standard error."""
    n = x.size
    if n < 3 or not (deviation := x.std()) > 0:
        return 0
    skewness, error = (((x - x.mean()) / deviation) ** 3).mean(), np.sqrt(6 * (n - 2) / ((n + 1) * (n + 3)))
    return spread / (1 + np.log2(n) + np.log2(1 + abs(skewness) / error))


def _stone(x: DistArray, spread: Any, limits: Any) -> Any:
    """The least risk by leave-one-out cross-validation."""
    if not spread:
        return 0
    risks = []
    for count in range(1, max(100, math.isqrt(x.size)) + 1):
        shares = untyped_np.histogram(x, count, limits)[0].unshard(device="cpu") / x.size
        risks.append((2 - (x.size + 1) * (shares @ shares)) / (spread / count))
    best = int(np.argmin(risks)) + 1
    if best == len(risks):
        warnings.warn(
            f"Stone's rule tried at most {best} bins, and more may be better", RuntimeWarning, stack_level_of_user()
        )
    return spread / best


def _automatic(x: DistArray, spread: Any, limits: Any) -> Any:
    robust, sturges, root = (_WIDTHS[rule](x, spread, limits) for rule in ("fd", "sturges", "sqrt"))
    return min(max(robust, root / 2) if _CAPS_AUTO else robust or sturges, sturges)


_WIDTHS: dict[str, Callable[[DistArray, Any, Any], Any]] = {
    "sqrt": lambda x, spread, limits: spread / np.sqrt(x.size),
    "sturges": lambda x, spread, limits: spread / (np.log2(x.size) + 1),
    "rice": lambda x, spread, limits: spread / (2 * x.size ** (1 / 3)),
    "scott": lambda x, spread, limits: (24 * math.sqrt(math.pi) / x.size) ** (1 / 3) * x.std(),
    "fd": _freedman_diaconis,
    "doane": _doane,
    "stone": _stone,
    "auto": _automatic,
}
