"""Polynomials, and the products that sum nothing."""

import numpy as np
from numpy.polynomial import polynomial

from tests.ops import rules
from tests.ops.table import case
from tests.support.versions import skip_before_2_4

rules.judge_by(rules.FINITE, "polyfit polyval polyval2d polygrid2d polymul vander cross")
rules.judge_by(rules.PRODUCTS, "kron polyder polyint")

case(np.kron)(lambda f, s: f(*(s.array(s.shape(0, 2)), s.operand(s.shape(1, 2)))[:: s.pick(1, -1)]))
case(np.vander)(lambda f, s: f(s.array(s.shape(1, 1)), s.pick(None, s.integer(0, 4)), s.flag()))


@case(np.cross, np.linalg.cross)
def cross(f, s):
    shape, axis = s.shape(0, 2), s.pick(0, -1)
    a, b = (
        np.moveaxis(s.values((*each, s.pick(3, 3, 3, 2)), "ifc"), -1, axis) for each in (shape, s.broadcastable(shape))
    )
    options = {"axis": axis} if f is np.linalg.cross or s.flag() else {"axisa": axis, "axisb": axis}
    return f(s.of(a), s.maybe_plain(b), **options)


@case(np.polyfit)
def polyfit(f, s):
    degree = s.integer(0, 3)
    count = degree + s.integer(2, 12)
    x, y = s.rng.permutation(count) / count - 0.5, s.rng.standard_normal((count, *s.shape(0, 1, empty=False)))
    weights = s.pick(None, s.maybe_plain(1 + s.rng.random(count)))
    options = s.pick({}, {"full": True}, {"cov": True}, {"cov": "unscaled"})
    return f(s.maybe_plain(x), s.of(s.pick(y, y + 1j * y[::-1])), degree, w=weights, **options)


@case(np.polyval)
def polyval(f, s):
    x = s.array(s.shape(0, 2), "ifc")
    return f(s.maybe_plain(s.values((s.integer(0, 4), *s.pick((), (), x.shape)), "if")), x)


@case(polynomial.polyval2d, polynomial.polygrid2d)
def polyval2d(f, s):
    skip_before_2_4("does not hand these functions over")
    x = s.array(s.shape(1, 2), "if")
    y = s.maybe_plain(s.values(x.shape, "if")) if f is polynomial.polyval2d else s.operand(s.shape(1, 1), "if")
    return f(x, y, s.maybe_plain(s.values((s.integer(1, 3), s.integer(1, 3), *s.pick((), (), (2,))), "if")))


case(np.polyadd, np.polysub, np.polymul)(
    lambda f, s: f(s.array(s.shape(1, 1), "if"), s.maybe_plain(s.values(s.shape(0, 1), "if")))
)
case(np.polyder)(lambda f, s: f(s.array(s.shape(1, 1), "if"), s.integer(0, 3)))
case(np.polyint)(lambda f, s: f(s.array(s.shape(1, 1), "if"), s.integer(0, 3), s.pick(None, 2, [1, 2, 3])))
