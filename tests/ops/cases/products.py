"""Products, norms and covariances."""

import numpy as np
import numpy.linalg as la

from tests.ops import rules
from tests.ops.table import case, tall
from tests.support.versions import IS_BEFORE_2_4

rules.judge_by(rules.SUMS, "norm vector_norm")
rules.judge_by(
    rules.PRODUCTS, "matmul dot einsum vdot inner vecdot matvec vecmat tensordot multi_dot outer cov corrcoef"
)


@case(np.matmul, la.matmul, np.dot)
def product(f, s):
    inner, batch = s.pick(0, 1, 3, 5, 8), s.shape(0, 1)
    left = s.pick((inner,), (*s.broadcastable(batch), s.integer(1, 7), inner))
    right = s.pick((inner,), (*s.broadcastable(batch), s.pick(*[inner] * 9, 2), s.integer(1, 7)))
    return f(*[s.array(left), s.maybe_plain(s.values(right))]), f(s.values(left), s.array(right))


@case(np.einsum)
def einsum(f, s):
    subscripts = s.pick(
        *("ij,jk->ik", "ij,ij->i", "ii", "iij->ji", "ij->", "ijk,kj", "i,j", "...i,...i->...", "ij,jk,kl->li", "ji"),
        *("ij,jk,k->i", "i,i,...j,j", "...i,ij,...j,k->k..."),
    )
    lengths = {letter: s.integer(1, 6) for letter in "ijkl."}
    words = subscripts.partition("->")[0].replace("...", ".").split(",")
    arrays = [
        s.array(tuple(lengths[letter] if letter != "." or s.flag() else 1 for letter in word), "ifc") for word in words
    ]
    found = f(subscripts, *arrays, optimize=s.pick(False, True, "optimal"))
    # When optimizing, older versions give some scalars as arrays.
    return found[()] if IS_BEFORE_2_4 else found, f(arrays[0], [..., 0], [...])


case(np.vdot, np.inner, np.vecdot, la.vecdot)(lambda f, s: f(x := s.array(None, "ifc"), s.pick(x, s.array(x.shape))))
case(np.outer, la.outer)(lambda f, s: f(s.array(s.shape(1, 1)), s.maybe_plain(s.values(s.shape(1, 1)))))
case(getattr(np, "matvec", None))(lambda f, s: f(x := s.array(s.shape(2), "fc"), s.array(x.shape[-1:])))
case(getattr(np, "vecmat", None))(lambda f, s: f(x := s.array(None, "fc"), s.array((x.shape[-1], 3))))
case(np.tensordot, la.tensordot)(
    lambda f, s: f(
        x := s.array(s.shape(2)), s.array((*x.shape[-2:], 2)), axes=s.pick(0, 2, ([-1], [1]), ([-1, -2], [1, 0]))
    )
)
case(la.multi_dot)(lambda f, s: f([s.array((3, 7), "f"), s.array((7, 2), "f"), s.array(s.pick((2,), (2, 5)), "f")]))
case(la.norm)(
    lambda f, s: f(
        x := s.array(s.shape(empty=False), "ifc"),
        s.pick(None, 1, np.inf, -np.inf),
        s.pick(None, s.axis(x), (-1, 0)),
        s.flag(),
    )
)
case(la.vector_norm)(
    lambda f, s: f(
        x := s.array(s.shape(empty=False)),
        axis=s.pick(None, s.axis(x), (0,)),
        keepdims=s.flag(),
        ord=s.pick(2, 0, 1, 3, np.inf),
    )
)
case(np.corrcoef)(lambda f, s: f(x := tall(s), s.pick(None, x[:, 0] ** 2), rowvar=False))


@case(np.cov)
def cov(f, s):
    x = tall(s).T
    weights = {name: s.maybe_plain(s.rng.integers(1, 4, x.shape[1])) for name in ("fweights", "aweights") if s.flag()}
    return f(x, s.pick(None, x[0] * 2), bias=s.flag(), **weights)
