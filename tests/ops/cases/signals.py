"""Windows, convolutions and differences."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from tests.ops import rules
from tests.ops.table import case

rules.judge_by(rules.PRODUCTS._replace(takes_huge=True), "convolve correlate")
rules.judge_by(rules.FINITE, "unwrap")


@case(sliding_window_view)
def windows(f, s):
    x = s.array(s.pick(s.shape(), (s.integer(1, 30),)))
    if s.flag():
        return f(x, [s.integer(1, length) for length in x.shape])
    axes = [s.axis(x) for _ in range(s.integer(1, 2))]
    return f(x, [s.integer(s.pick(0, 1, 1, 1), x.shape[axis] // len(axes) + 1) for axis in axes], axes)


@case(np.convolve, np.correlate)
def convolve(f, s):
    a, v = s.array((s.integer(0, 25),)), s.maybe_plain(s.values((s.integer(1, 25),)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mpishard._ops.linalg.convolution._SHORTEST_PIECE", s.pick(3, 30))
        patch.setattr("mpishard._ops.linalg.convolution._PIECES_IN_A_BLOCK", 1)
        return f(a, v, s.pick("full", "same", "valid")), f(v, a), f(a, a[s.integer(0, 2) :], "valid")


@case(np.ediff1d)
def ediff1d(f, s):
    return f(s.array(None, "ifc"), s.pick(None, s.operand((2, 2), "i")), s.pick(None, s.operand((3,), "bif")))


@case(np.unwrap)
def unwrap(f, s):
    x = s.array(s.pick(s.shape(), (s.integer(1, 30),)), "if", nan=True)
    # A whole period is refused for unsigned integers, with an error whose type depends on NumPy's version.
    periods = [2.0] if x.dtype.kind == "u" else [4, 3, 2.0]
    return f(x, s.pick(None, None, 2.5), s.axis(x), **s.pick({}, *({"period": period} for period in periods)))
