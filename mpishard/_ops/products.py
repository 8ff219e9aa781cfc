"""Sums of products. Each function only labels its axes; one driver lays them out, multiplies and reduces."""

import itertools
import math
import string
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from mpishard._array.distarray import DistArray, wrap
from mpishard._array.registry import NoDistributedForm, implements
from mpishard._device.host import HOST
from mpishard._device.interface import Array
from mpishard._engine.messages import packed
from mpishard._engine.reduce import all_reduce, sum_of_scalars
from mpishard._layout.contraction import Contraction, Labels, plan_contraction
from mpishard._layout.layout import largest_block, local_shape, splitting_axes
from mpishard._layout.teams import Team
from mpishard._layout.views import with_axis
from mpishard._ops.operands import aligned, finished, lift, lift_all, mesh_of
from mpishard._ops.reshaping import reshaped
from mpishard._ops.scans import along

PANEL_BYTES = 1 << 20  # an operand that needs less than this is fetched in one piece


def contract(
    product: Callable[..., Array], operands: Sequence[DistArray], labels: Sequence[Labels], result: Labels
) -> DistArray:
    """`product` of aligned blocks, which sums over the labels that `result` lacks."""
    mesh = operands[0]._mesh
    plan = plan_contraction(tuple([x._layout for x in operands]), tuple(labels), result)
    total = None
    for panel in _panels(operands, labels, result, plan):
        blocks = [x._local for x in panel]
        if all(block.size for block in blocks):
            part = product(*blocks)
        else:
            dtype = product(*(mesh._device.xp.ones((1,) * block.ndim, block.dtype) for block in blocks)).dtype
            part = mesh._device.xp.zeros(local_shape(plan.result, mesh._rank), dtype)
        if total is None:
            total = np.asarray(part) if isinstance(part, np.generic) else part
        else:
            total += part
    if plan.summed:
        total = packed(total)
        all_reduce(mesh, Team(plan.summed), total, np.add, *plan.operands)
    return wrap(total, plan.result, mesh)


def _panels(
    operands: Sequence[DistArray], labels: Sequence[Labels], result: Labels, plan: Contraction
) -> Iterator[list[DistArray]]:
    """The aligned operands: whole, or, where one would be gathered along a summed axis, a few blocks at a time."""
    label, cuts = _panel_cuts(operands, labels, result, plan)
    if len(cuts) <= 2:
        yield [aligned(x, layout) for x, layout in zip(operands, plan.operands, strict=True)]
        return
    unchanging = [
        None if label in names else aligned(x, to) for x, names, to in zip(operands, labels, plan.operands, strict=True)
    ]
    for start, stop in itertools.pairwise(cuts):
        panel = []
        for x, names, layout, whole in zip(operands, labels, plan.operands, unchanging, strict=True):
            if whole is None:
                axis = names.index(label)
                narrow = with_axis(layout, axis, layout._splits[axis].whole(stop - start))
                whole = aligned(x[along(axis, slice(start, stop))], narrow)
            panel.append(whole)
        yield panel


def _panel_cuts(
    operands: Sequence[DistArray], labels: Sequence[Labels], result: Labels, plan: Contraction
) -> tuple[Hashable, list[int]]:
    for x, names, layout in zip(operands, labels, plan.operands, strict=True):
        if x._layout is not layout:
            for name, old, new in zip(names, x._layout._splits, layout._splits, strict=True):
                if old.mesh_axes and not new.mesh_axes and name not in result:
                    count = max(1, largest_block(layout) * x.itemsize // PANEL_BYTES)
                    return name, sorted({*old.bounds[:: max(1, (len(old.bounds) - 1) // count)], old.length})
    return None, []


def _as_vectors(product: Callable[[Array, Array], Any], a: Any, b: Any) -> Any:
    """The product of two vectors that are laid out alike, the short way; else None."""
    if type(a) is type(b) is DistArray and a._layout is b._layout and a._mesh is b._mesh and a._mesh._device is HOST:
        layout = a._layout
        if len(layout._shape) == 1 and layout._is_plain and not layout._owned:
            return sum_of_scalars(a._mesh, splitting_axes(layout), product(a._local, b._local), layout)
    return None


def _check_lengths(a: DistArray, b: DistArray, first: int, second: int) -> None:
    if a.shape[first] != b.shape[second]:
        raise ValueError(
            f"shapes {a.shape} and {b.shape} not aligned: {a.shape[first]} (dim {first % a.ndim}) != "
            f"{b.shape[second]} (dim {second % b.ndim})"
        )


def _batch_labels(shapes: Sequence[tuple[int, ...]]) -> tuple[list[Labels], Labels]:
    """Labels for axes that broadcast. One that is stretched gets a label of its own."""
    whole = np.broadcast_shapes(*shapes)
    labels = [
        tuple([axis if shape[axis] == whole[axis] else ("stretched", number, axis) for axis in range(-len(shape), 0)])
        for number, shape in enumerate(shapes)
    ]
    return labels, tuple(range(-len(whole), 0))


def _unstretched(x: DistArray, labels: Labels) -> DistArray:
    """`x` with a copy, on every rank, of its axes of length 1 that broadcasting stretches."""
    layout = x._layout
    for axis, label in enumerate(labels):
        if isinstance(label, tuple):
            layout = with_axis(layout, axis, layout._splits[axis].whole(1))
    return aligned(x, layout)


@implements(np.matmul, np.linalg.matmul)
def matmul(x1: Any, x2: Any, /, out: Any = None, *, dtype: Any = None, **options: Any) -> Any:
    if options:
        raise NoDistributedForm(f"with {', '.join(options)}")
    if out is None and dtype is None and (scalar := _as_vectors(np.dot, x1, x2)) is not None:
        return scalar
    a, b = (lift(x, mesh_of(x1, x2, out)) for x in (x1, x2))
    if not a.ndim or not b.ndim:
        raise ValueError("matmul: an operand has no axes; use * for scalars")
    if dtype is not None:
        a, b = (x.astype(dtype, casting="same_kind", copy=False) for x in (a, b))
    _check_lengths(a, b, -1, -min(b.ndim, 2))
    rows, columns = ("row",) * (a.ndim > 1), ("column",) * (b.ndim > 1)
    labels, batch = ([(), ()], ()) if max(a.ndim, b.ndim) <= 2 else _batch_labels([a.shape[:-2], b.shape[:-2]])
    labels = [(*labels[0], *rows, "inner"), (*labels[1], "inner", *columns)]
    operands = list(map(_unstretched, (a, b), labels)) if batch else [a, b]
    return finished(contract(np.matmul, operands, labels, (*batch, *rows, *columns)), out, "same_kind")


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> DistArray:
    a, b = lift_all(a, b)
    first, second = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    first, second = normalize_axis_tuple(first, a.ndim), normalize_axis_tuple(second, b.ndim)
    if [a.shape[axis] for axis in first] != [b.shape[axis] for axis in second]:
        raise ValueError("shape-mismatch for sum")
    left = tuple(range(a.ndim))
    right = tuple([first[second.index(axis)] if axis in second else a.ndim + axis for axis in range(b.ndim)])
    kept = tuple([label for label in (*left, *right) if label not in first])
    return contract(partial(np.tensordot, axes=(first, second)), [a, b], [left, right], kept)


@implements(np.dot)
def dot(a: Any, b: Any, out: Any = None) -> Any:
    if out is None and (scalar := _as_vectors(np.dot, a, b)) is not None:
        return scalar
    a, b = (lift(x, mesh_of(a, b, out)) for x in (a, b))
    if not a.ndim or not b.ndim:
        return np.multiply(a, b, out=out)
    if b.ndim <= 2:
        return matmul(a, b, out)
    _check_lengths(a, b, -1, -2)
    return finished(tensordot(a, b, (-1, -2)), out)


@implements(np.inner)
def inner(a: Any, b: Any, /) -> Any:
    a, b = lift_all(a, b)
    if not a.ndim or not b.ndim:
        return a * b
    _check_lengths(a, b, -1, -1)
    return finished(tensordot(a, b, (-1, -1)))


@implements(np.vdot)
def vdot(a: Any, b: Any, /) -> Any:
    if (scalar := _as_vectors(np.vdot, a, b)) is not None:
        return scalar
    a, b = lift_all(a, b)
    if a.size != b.size:
        raise ValueError(f"vdot needs arrays of one size, not {a.size} and {b.size}")
    labels = tuple(range(a.ndim))
    return finished(contract(np.vdot, [a, reshaped(b, a.shape)], [labels, labels], ()))


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, /, out: Any = None, *, axis: int = -1, **options: Any) -> Any:
    a, b = (np.moveaxis(lift(x, mesh_of(x1, x2, out)), axis, -1) for x in (x1, x2))
    return finished(matmul(a.conj()[..., None, :], b[..., None], **options)[..., 0, 0], out)


@implements(getattr(np, "matvec", None))
def matvec(x1: Any, x2: Any, /, out: Any = None, **options: Any) -> Any:
    return finished(matmul(x1, lift(x2, mesh_of(x1, x2, out))[..., None], **options)[..., 0], out)


@implements(getattr(np, "vecmat", None))
def vecmat(x1: Any, x2: Any, /, out: Any = None, **options: Any) -> Any:
    return finished(matmul(lift(x1, mesh_of(x1, x2, out)).conj()[..., None, :], x2, **options)[..., 0, :], out)


@implements(np.outer, np.linalg.outer)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    first, second = (reshaped(x, (x.size,)) for x in (lift(x, mesh_of(a, b, out)) for x in (a, b)))
    return np.multiply(first[:, None], second, out=out)


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[Any], *, out: Any = None) -> Any:
    if len(arrays) < 2:
        raise ValueError("Expecting at least two arrays.")
    factors = lift_all(*arrays)
    while len(factors) > 2:
        # The pair with the smallest product goes first.
        sizes = [math.prod(a.shape[:-1] + b.shape[1:]) for a, b in itertools.pairwise(factors)]
        place = sizes.index(min(sizes))
        factors[place : place + 2] = [dot(*factors[place : place + 2])]
    return dot(*factors, out)


@implements(np.einsum)
def einsum(*arguments: Any, out: Any = None, optimize: Any = False, **options: Any) -> Any:
    if isinstance(arguments[0], str):
        subscripts, values = arguments[0], arguments[1:]
    else:
        letters = string.ascii_uppercase + string.ascii_lowercase
        lists = [*arguments[1::2], *arguments[-1:][: len(arguments) % 2]]
        words = ["".join("..." if item is ... else letters[item] for item in items) for items in lists]
        values = arguments[: len(arguments) // 2 * 2 : 2]
        subscripts = "->".join([",".join(words[: len(values)]), *words[len(values) :]])
    operands = [lift(value, mesh_of(*values, out)) for value in values]
    # For NumPy's own checks, on arrays of one element.
    np.einsum(subscripts, *(np.ones((1,) * x.ndim, x.dtype) for x in operands), **options)
    words, result = _spelled_out(subscripts.replace(" ", ""), [x.ndim for x in operands])
    for number, word in enumerate(words):
        operands[number], words[number] = _diagonals(operands[number], word)
    lengths: dict[str, int] = {}
    for x, word in zip(operands, words, strict=True):
        for letter, length in zip(word, x.shape, strict=True):
            (lengths[letter],) = np.broadcast_shapes(lengths.get(letter, 1), length)
    if len(operands) == 1 and len(result) == len(words[0]) and out is None and not options:
        return operands[0].transpose([words[0].index(letter) for letter in result])[()]
    labels = [
        tuple(
            [
                letter if n == lengths[letter] else ("stretched", number, letter)
                for letter, n in zip(word, x.shape, strict=True)
            ]
        )
        for number, (x, word) in enumerate(zip(operands, words, strict=True))
    ]
    dtype = {"dtype": options["dtype"]} if options.get("dtype") is not None else {}
    product = partial(np.einsum, f"{','.join(words)}->{result}", optimize=optimize, **dtype)
    return finished(contract(product, list(map(_unstretched, operands, labels)), labels, tuple(result)), out)


def _spelled_out(subscripts: str, ndims: Sequence[int]) -> tuple[list[str], str]:
    """Subscripts with a letter for every axis, and an explicit result."""
    inputs, arrow, result = subscripts.partition("->")
    words = inputs.split(",")
    counts = [ndim - len(word.replace("...", "")) for word, ndim in zip(words, ndims, strict=True)]
    spare = "".join(letter for letter in string.ascii_letters if letter not in subscripts)[: max(counts)]
    if not arrow:
        result = "..." + "".join(
            sorted(letter for letter in set(inputs) if letter.isalpha() and inputs.count(letter) == 1)
        )
    words = [word.replace("...", spare[len(spare) - count :]) for word, count in zip(words, counts, strict=True)]
    return words, result.replace("...", spare)


def _diagonals(x: DistArray, word: str) -> tuple[DistArray, str]:
    """A letter that an operand repeats stands for a diagonal."""
    while letter := next((letter for letter in word if word.count(letter) > 1), None):
        first, second = word.index(letter), word.rindex(letter)
        if x.shape[first] != x.shape[second]:
            raise ValueError(f"dimensions in an operand for collapsing index '{letter}' don't match")
        x, word = x.diagonal(0, first, second), word[:first] + word[first + 1 : second] + word[second + 1 :] + letter
    return x, word


@implements(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    mesh = mesh_of(m, y, fweights, aweights)
    parts = [lift(part, mesh) for part in (m, y) if part is not None]
    if any(part.ndim > 2 for part in parts):
        raise ValueError("m and y may have at most 2 dimensions")
    dtype = dtype or np.result_type(*parts, np.float64)
    rows = [part.T if part.ndim == 2 and not rowvar else np.atleast_2d(part) for part in parts]
    data = (np.concatenate(rows) if len(rows) > 1 else rows[0]).astype(dtype, copy=False)
    given = [lift(weights, mesh).astype(float) for weights in (fweights, aweights) if weights is not None]
    if any(weights.shape != data.shape[1:] for weights in given):
        raise RuntimeError("incompatible numbers of samples and weights")
    if any(np.any(weights < 0) for weights in given):
        raise ValueError("weights cannot be negative")
    weights = reduce(np.multiply, given) if given else None
    ddof = int(not bias) if ddof is None else ddof
    centred = data - np.average(data, 1, weights, keepdims=True)
    total = data.shape[1] if weights is None else weights.sum()
    freedom = total - ddof * (1 if aweights is None else (weights * given[-1]).sum() / total)
    result = centred @ (centred if weights is None else centred * weights).T.conj()
    result *= np.true_divide(1, max(freedom, 0))
    return result.squeeze()


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    result = cov(x, y, rowvar, dtype=dtype)
    if not result.ndim:
        return result / result
    spread = np.sqrt(result.diagonal().real)
    result = result / spread[:, None] / spread
    for part in (result.real, result.imag)[: 1 + (result.dtype.kind == "c")]:
        np.clip(part, -1, 1, out=part)
    return result
