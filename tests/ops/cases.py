"""For each registered function, code that calls it on drawn inputs. `f` is the function and `s` the source of draws."""

import operator

import numpy as np
import scipy.special

CASES = {}
la = np.linalg


def case(*functions):
    def register(code):
        for function in filter(None, functions):
            CASES.setdefault(function, []).append(code)
        return code

    return register


def method(f, x):
    return getattr(x, f.__name__)


# Elementwise

ALL_UFUNCS = sorted(
    {value for value in vars(np).values() if isinstance(value, np.ufunc) and not value.signature}, key=repr
)
UFUNCS = [u for u in ALL_UFUNCS if u not in (np.isnat, np.power, np.ldexp)]
UFUNCS += [scipy.special.erf, scipy.special.xlogy, scipy.special.jv]
OPERATORS = ["add", "sub", "mul", "truediv", "floordiv", "mod", "and_", "or_", "xor", "lt", "ge", "eq", "ne"]
COMBINING = [np.add, np.multiply, np.maximum, np.fmin, np.logical_and, np.logical_xor, np.bitwise_or]


@case(np.ufunc)
def any_ufunc(f, s):
    ufunc, x = s.pick(*UFUNCS), s.array(s.shape(0), "if")
    return ufunc(*[x, s.operand(x.shape, "if")][:: s.pick(1, -1) if ufunc.nin == 2 else 1][: ufunc.nin])


@case(np.ufunc)
def operators(f, s):
    x = s.array(s.shape(0), "bif")
    result = getattr(operator, s.pick(*OPERATORS))(*[x, s.operand(x.shape, "bif")][:: s.pick(1, -1)])
    return result, abs(x), x**2 if x.dtype != bool else ~x, 2.0**x


@case(np.ufunc)
def in_place(f, s):
    x = s.array(None, "ifc", writeable=True)
    return getattr(operator, s.pick("iadd", "isub", "imul"))(x, s.operand(x.shape, "bif")) is x


@case(np.ufunc)
def out_and_where(f, s):
    shape = s.shape()
    outs = [
        s.array(shape, "f", writeable=True),
        s.pick(lambda: s.array(shape, "f", writeable=True), lambda: np.zeros(shape))(),
    ]
    where = s.operand(shape, "b")
    np.divmod(s.array(shape, "i"), 2, out=tuple(outs), where=where)
    return outs, np.add(s.array(shape, "i"), s.operand(shape, "f"), out=s.pick(*outs), where=where)


@case(np.ufunc)
def ufunc_methods(f, s):
    ufunc, x = s.pick(*COMBINING), s.array(None, "bi")
    return (
        ufunc.reduce(x, s.axes(x), keepdims=s.flag()),
        ufunc.accumulate(x, s.axis(x)),
        ufunc.outer(x, s.operand((3, 2), "i")),
    )


@case(np.ufunc)
def ordered_ufunc_methods(f, s):
    x = s.array((s.integer(2, 6), s.integer(2, 6)), "i")
    return np.subtract.reduce(x, s.axis(x)), np.subtract.accumulate(x, s.axis(x))


@case(np.ufunc)
def at(f, s):
    x = s.array(None, "f", writeable=True)
    key = s.key(x.shape)
    s.pick(np.add, np.maximum, np.subtract).at(x, key, s.operand(x[key].shape, "f"))
    np.negative.at(x, key)


case(np.angle, np.iscomplex, np.isreal, np.real, np.imag, np.copy, np.ndim, np.shape, np.size)(
    lambda f, s: f(s.array(s.shape(0)))
)
case(np.iscomplexobj, np.isrealobj, np.result_type, np.common_type)(lambda f, s: f(s.array(None, "ifc")))
case(np.fix, np.i0, np.sinc, np.isneginf, np.isposinf)(lambda f, s: f(s.array(None, "f", nan=True)))
case(operator.eq, operator.ne)(lambda f, s: f(s.array(), "text"))
case(np.can_cast)(lambda f, s: f(s.array(), np.float32))
case(np.round, np.around)(lambda f, s: f(s.array(None, "ifc"), s.integer(-1, 1)))
case(np.nan_to_num)(lambda f, s: f(s.array(None, "ifc", nan=True, writeable=True), s.flag(), 7.0))
case(np.ndarray.astype)(
    lambda f, s: s.array(None, "bif").astype(s.pick("?", "f4", "i8", "c16"), casting=s.pick("unsafe", "same_kind"))
)
case(np.astype)(lambda f, s: (f(s.array(), s.pick("?", "c8")), f(s.array(None, "bi"), s.pick("u1", "i4", "u8", "f2"))))
case(np.ndarray.copy)(lambda f, s: s.array(s.shape(0)).T.copy())
case(np.ndarray.fill)(lambda f, s: (x := s.array(writeable=True)).fill(s.values((), x.dtype.kind.replace("u", "i"))))
case(np.ndarray.view)(lambda f, s: (x := s.array(None, "f", writeable=True)).view(f"i{x.itemsize}"))
case(np.ndarray.item)(lambda f, s: (x := s.array()).item(*s.pick((), (s.integer(-9, 9),), (0,) * x.ndim)))
case(np.empty_like)(lambda f, s: f(s.array(), s.pick(None, "f4"), shape=s.pick(None, s.shape())).shape)
case(np.zeros_like, np.ones_like)(lambda f, s: f(s.array(), s.pick(None, "f4"), shape=s.pick(None, s.shape())))
case(np.full_like)(lambda f, s: f(x := s.array(), s.operand(x.shape, "b")))
case(np.isclose, np.allclose, np.array_equal)(
    lambda f, s: f(x := s.array(nan=True), s.pick(x + 0, s.operand(x.shape)), equal_nan=s.flag())
)
case(np.array_equiv)(lambda f, s: f(x := s.array(), s.pick(x[None], s.array())))
case(np.clip)(
    lambda f, s: f(x := s.array(None, "if", nan=True), s.pick(None, s.operand(x.shape, "if")), s.operand(x.shape, "if"))
)
case(np.where)(lambda f, s: (f(x := s.array(), s.operand(x.shape), s.operand(x.shape)), f(x)))
case(np.select)(lambda f, s: f([(x := s.array(None, "f")) > 1, x < 0], [x, -x], 5))
case(np.copyto)(
    lambda f, s: f(x := s.array(None, "fc", writeable=True), s.operand(x.shape), where=s.operand(x.shape, "b"))
)
case(np.may_share_memory, np.shares_memory)(lambda f, s: (f(x := s.array(writeable=True), x[::2]), f(x, x.copy())))
case(np.digitize)(
    lambda f, s: f(s.array(None, "if"), s.maybe_plain(np.unique(np.nan_to_num(s.values((4,), "if")))), s.flag())
)
case(np.interp)(lambda f, s: f(s.array(None, "f"), [-1, 0, 2], [3, 5, 4]))

# Indexing

case(operator.getitem)(lambda f, s: (x := s.array())[s.key(x.shape)])


@case(operator.setitem)
def write(f, s):
    x = s.array(None, "fc", writeable=True)
    key = s.key(x.shape)
    x[key] = s.operand(x[key].shape, "bif")


@case(operator.setitem)
def chain_of_views_and_writes(f, s):
    views = [s.array(s.shape(2, empty=False), "f", writeable=True)]
    for _ in range(4):
        x = s.pick(*views)
        view = s.pick(
            lambda x: x.T, np.flip, lambda x: x[s.key(x.shape, arrays=False)], lambda x: x[1:], lambda x: x[::-2]
        )(x)
        if np.ndim(view) and view.size:
            views.append(view)
            action = s.pick("assign", "add", "shift", "mirror")
            if action == "assign":
                view[...] = s.operand(view.shape, "i")
            elif action == "add":
                view += s.operand(view.shape, "i")
            elif action == "shift":
                view[1:] += view[:-1]
            else:
                view[::-1] = view
    return views


@case(np.take)
def take(f, s):
    x, mode = s.array(), s.pick("raise", "wrap", "clip")
    return f(
        x, s.maybe_plain(s.indices(s.shape(0, 2), 2 if mode == "raise" else 12)), s.pick(None, s.axis(x)), mode=mode
    )


@case(np.take_along_axis, np.put_along_axis)
def along_axis(f, s):
    x = s.array(s.shape(empty=False), writeable=True)
    axis = s.axis(x) % x.ndim
    indices = s.maybe_plain(s.indices((*x.shape[:axis], s.integer(0, 5), *x.shape[axis + 1 :]), x.shape[axis]))
    return f(x, indices, *[s.operand(indices.shape, "b")] * (f is np.put_along_axis), axis)


case(np.put)(
    lambda f, s: f(
        x := s.array(None, "f", writeable=True), s.maybe_plain(s.indices(5, x.size)), s.array((s.pick(1, 3, 5),), "i")
    )
)
case(np.putmask)(lambda f, s: f(x := s.array(None, "f", writeable=True), s.array(x.shape, "b"), s.pick(3, x * 2)))
case(np.fill_diagonal)(
    lambda f, s: f(x := s.array(s.shape(2, 2, False), "f", writeable=True), s.pick(3, np.arange(min(x.shape))))
)
case(np.nonzero, np.flatnonzero, np.argwhere)(lambda f, s: f(s.array()))
case(np.compress)(lambda f, s: f(s.array((s.integer(0, 3),), "b"), x := s.array(), s.pick(None, s.axis(x))))
case(np.extract)(lambda f, s: f((x := s.array(None, "f")) > 0, x))
case(np.delete)(lambda f, s: f(x := s.array(), s.pick(0, [0, -1], slice(1, None, 2)), s.pick(None, s.axis(x))))
case(np.unravel_index)(lambda f, s: f(abs(s.array(None, "i")), s.pick((2, 4), (3, 1, 3)), s.pick("C", "F")))

# Reductions and scans


@case(
    np.sum, np.prod, np.min, np.max, np.amin, np.amax, np.any, np.all, np.mean, np.var, np.std, np.ptp, np.count_nonzero
)
@case(np.nansum, np.nanprod, np.nanmin, np.nanmax, np.nanmean, np.nanvar, np.nanstd, np.average)
def reduction(f, s):
    x = s.array(s.shape(highest=2 if "prod" in f.__name__ else 3, empty=f is not np.average), nan=True)
    return f(x, s.axes(x), keepdims=s.flag()), f(x)


@case(np.sum, np.min, np.max, np.any, np.mean, np.var, np.nanstd)
def reduction_with_options(f, s):
    x = s.array(None, "if")
    options = {"where": s.maybe_plain(s.values(s.broadcastable(x.shape), "b"))} if s.flag() else {}
    options |= {"initial": 1} if f in (np.sum, np.min, np.max) else {"ddof": 1} if f in (np.var, np.nanstd) else {}
    options |= {"dtype": np.float64} if f in (np.sum, np.mean, np.var) and s.flag() else {}
    result = f(x, axis := s.axes(x), **options)
    out = s.of(np.zeros(np.shape(result), result.dtype), writeable=True)
    return result, f(x, axis, out=out, **options) is out


@case(np.average)
def weighted(f, s):
    x = s.array(None, "if")
    axis = s.pick(None, s.axis(x))
    return f(x, axis, abs(s.maybe_plain(s.values(x.shape if axis is None else (x.shape[axis],), "if"))) + 1, s.flag())


case(np.argmin, np.argmax, np.nanargmin, np.nanargmax)(
    lambda f, s: f(x := s.array(nan=True), s.pick(None, s.axis(x)), keepdims=s.flag())
)
case(np.cumsum, np.cumprod, np.nancumsum, np.nancumprod)(
    lambda f, s: f(x := s.array(s.shape(0, 2), nan=True), s.pick(None, s.axis(x)))
)
case(np.cumulative_sum, np.cumulative_prod)(lambda f, s: f(x := s.array(), axis=s.axis(x), include_initial=s.flag()))
case(np.bincount)(
    lambda f, s: f(x := abs(s.array(s.shape(1, 1), "i")), s.pick(None, s.array(x.shape, "f")), s.integer(0, 9))
)
case(np.histogram_bin_edges)(lambda f, s: f(s.array(None, "if"), s.integer(1, 5)))
case(np.diff)(lambda f, s: f(x := s.array(), s.integer(0, 2), s.axis(x), **s.pick({}, {"prepend": 1}, {"append": x})))
case(np.trapezoid)(lambda f, s: f(x := s.array(None, "if"), s.pick(None, x * 2), 0.5, s.axis(x)))


@case(np.histogram)
def histogram(f, s):
    x = s.array(None, "if")
    # NumPy spreads a NaN to the later bins, and adds up huge integers as doubles.
    weights = np.nan_to_num(s.values(x.shape, "if"), posinf=1, neginf=1) % 64
    return f(x, s.pick(1, 4, [-2, 0, 0.5, 3]), s.pick(None, (-1, 2)), s.flag(), s.pick(None, s.of(weights)))


@case(np.gradient)
def gradient(f, s):
    x = s.array(tuple(length + 1 for length in s.shape()), "if")
    axis, order = s.axis(x), s.integer(1, 2)
    return f(x, 0.5, edge_order=order), f(
        x, s.maybe_plain(np.arange(x.shape[axis]) ** 1.5), axis=axis, edge_order=order
    )


# Shapes


@case(np.reshape)
def reshape(f, s):
    x = s.array(s.shape(0))
    shape, rest = [], x.size
    for _ in range(s.integer(0, 3)):
        shape.append(s.pick(*(n for n in range(1, max(rest, 1) + 1) if rest % n == 0)))
        rest //= shape[-1]
    shape.insert(s.integer(0, len(shape)), s.pick(rest, -1))
    return f(x, shape, order=s.pick("C", "C", "F")), x.reshape(*shape)


case(np.ravel, np.ndarray.flatten)(lambda f, s: method(f, s.array(s.shape(0)))(s.pick("C", "F")))
case(np.transpose)(lambda f, s: f(x := s.array(), s.pick(None, s.rng.permutation(x.ndim).tolist())))
case(np.swapaxes, np.moveaxis, np.rollaxis)(lambda f, s: f(x := s.array(), s.axis(x), s.axis(x)))
case(np.flipud, np.fliplr, np.matrix_transpose, la.matrix_transpose, np.squeeze, np.unstack)(lambda f, s: f(s.array()))
case(np.atleast_1d, np.atleast_2d, np.atleast_3d)(lambda f, s: f(s.array(s.shape(0))))
case(np.flip, np.fft.fftshift, np.fft.ifftshift)(lambda f, s: f(x := s.array(), s.pick(None, s.axis(x))))
case(np.rot90)(lambda f, s: f(s.array(s.shape(2)), s.integer(-2, 4), s.pick((0, 1), (-1, 0))))
case(np.expand_dims)(lambda f, s: f(s.array(s.shape(0)), s.pick(0, -1, (0, 2))))
case(np.broadcast_to)(lambda f, s: f(s.array(s.broadcastable(shape := s.shape())), shape))
case(np.broadcast_arrays)(lambda f, s: tuple(f(s.array(s.broadcastable(shape := s.shape())), s.array(shape))))
case(np.split, np.array_split)(lambda f, s: f(x := s.array(), s.pick(1, 2, 3, [1, 3], [4, 2]), s.axis(x)))
case(np.hsplit, np.vsplit, np.dsplit)(lambda f, s: f(s.array(s.shape(2)), s.pick(1, [1, 3])))
case(np.diagonal, np.trace)(lambda f, s: f(x := s.array(s.shape(2)), s.integer(-3, 3), s.axis(x), s.axis(x)))
case(la.diagonal, la.trace)(lambda f, s: f(s.array(s.shape(2)), offset=s.integer(-3, 3)))
case(np.tril, np.triu, np.diag, np.diagflat)(lambda f, s: f(s.array(s.shape(1, 2)), s.integer(-3, 3)))
case(np.tile)(lambda f, s: f(s.array(s.shape(0, 2)), s.pick(2, (1, 3), (2, 1, 2), 0)))
case(np.append)(lambda f, s: f(x := s.array(), s.array(x.shape), s.pick(None, 0)))
case(np.stack)(lambda f, s: f([x := s.array(), s.maybe_plain(s.values(x.shape)), x], s.axis(x)))
case(np.hstack, np.vstack, np.dstack, np.column_stack)(
    lambda f, s: f([x := s.array(s.shape(0)), s.maybe_plain(s.values(x.shape))])
)
case(np.roll)(
    lambda f, s: f(x := s.array(), *s.pick((s.integer(-9, 9),), (s.integer(-9, 9), s.axis(x)), ((1, -2), (0, -1))))
)
case(np.meshgrid)(
    lambda f, s: tuple(
        f(*(s.array(s.shape(1, 1)) for _ in range(s.integer(1, 3))), sparse=s.flag(), indexing=s.pick("xy", "ij"))
    )
)


@case(np.concatenate)
def concatenate(f, s):
    x = s.array()
    axis = s.axis(x) % x.ndim
    others = [
        s.maybe_plain(s.values((*x.shape[:axis], s.integer(0, 5), *x.shape[axis + 1 :])))
        for _ in range(s.integer(0, 2))
    ]
    return f([*others, x], s.pick(axis, axis, None))


@case(np.repeat)
def repeat(f, s):
    x = s.array()
    axis = s.pick(None, s.axis(x))
    return f(x, s.pick(2, 0, s.maybe_plain(s.rng.integers(3, size=x.size if axis is None else x.shape[axis]))), axis)


@case(np.pad)
def pad(f, s):
    x, mode = s.array(None, "if"), s.pick("constant", "edge", "wrap", "reflect", "symmetric")
    widths = s.pick(s.integer(0, 12), (1, 2), [(s.integer(0, 9), s.integer(0, 9)) for _ in x.shape])
    options = {"constant_values": [(n, n + 4) for n in range(x.ndim)]} if mode == "constant" else {}
    return f(x, widths, mode, **options), f(
        s.array((4, 5), "f"), (1, 2), s.pick("maximum", "mean", "median", "linear_ramp")
    )


# Linear algebra


@case(np.matmul, la.matmul, np.dot)
def product(f, s):
    inner, batch = s.pick(0, 1, 3, 5, 8), s.shape(0, 1)
    left = s.pick((inner,), (*s.broadcastable(batch), s.integer(1, 7), inner))
    right = s.pick((inner,), (*s.broadcastable(batch), s.pick(*[inner] * 9, 2), s.integer(1, 7)))
    return f(*[s.array(left), s.maybe_plain(s.values(right))]), f(s.values(left), s.array(right))


@case(np.einsum)
def einsum(f, s):
    subscripts = s.pick(
        "ij,jk->ik", "ij,ij->i", "ii", "iij->ji", "ij->", "ijk,kj", "i,j", "...i,...i->...", "ij,jk,kl->li", "ji"
    )
    lengths = {letter: s.integer(1, 6) for letter in "ijkl."}
    words = subscripts.partition("->")[0].replace("...", ".").split(",")
    arrays = [
        s.array(tuple(lengths[letter] if letter != "." or s.flag() else 1 for letter in word), "ifc") for word in words
    ]
    return f(subscripts, *arrays, optimize=s.flag()), f(arrays[0], [..., 0], [...])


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
case(la.matrix_norm)(lambda f, s: f(tall(s), keepdims=s.flag(), ord=s.pick("fro", "nuc", 2, -2, 1, -1, np.inf)))
case(la.qr)(lambda f, s: f(tall(s, s.flag()), s.pick("reduced", "r")))
case(la.svdvals)(lambda f, s: f(tall(s).T))
case(la.lstsq)(lambda f, s: f(x := tall(s, s.flag()), s.array(s.pick((len(x),), (len(x), 2)), "f"))[:2])
case(np.corrcoef)(lambda f, s: f(x := tall(s), s.pick(None, x[:, 0] ** 2), rowvar=False))


def tall(s, square=False):
    width = s.integer(1, 4)
    values = s.rng.standard_normal((2, width if square else width + s.integer(1, 12), width))
    return s.of(s.pick(values[0], values[0] + 1j * values[1]))


@case(la.svd)
def svd(f, s):
    u, values, vh = f(s.pick(lambda x: x, np.transpose)(tall(s)), full_matrices=False)
    return abs(u), values, abs(vh), u * values @ vh


@case(np.cov)
def cov(f, s):
    x = tall(s).T
    weights = {name: s.maybe_plain(s.rng.integers(1, 4, x.shape[1])) for name in ("fweights", "aweights") if s.flag()}
    return f(x, s.pick(None, x[0] * 2), bias=s.flag(), **weights)


# Fourier transforms


def signal(f, s):
    return s.array(
        tuple(s.integer(2, 7) for _ in range(s.integer(2, 3))), "if" if f.__name__.startswith(("r", "ih")) else "ifc"
    )


@case(*(getattr(np.fft, name) for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")))
def fourier(f, s):
    return f(x := signal(f, s), s.pick(None, None, 1, 4, 9), s.axis(x), s.pick(None, "ortho", "forward"))


@case(*(getattr(np.fft, name + ending) for name in ("fft", "ifft", "rfft", "irfft") for ending in "2n"))
def fourier_n(f, s):
    x = signal(f, s)
    axes = s.rng.permutation(x.ndim)[: s.integer(1, x.ndim)].tolist()
    return f(x), f(x, s.pick(None, [s.integer(2, 8) for _ in axes]), axes, s.pick(None, "ortho"))


# Order statistics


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
