"""Matrix and vector products. Each function only labels its axes for the contraction."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from mpishard._array.distarray import DistArray, wrap
from mpishard._array.fusing import is_large
from mpishard._array.methods import Operand, Out
from mpishard._array.registry import NoDistributedForm, implements
from mpishard._device import bridge
from mpishard._device.arrays import packed
from mpishard._device.bridge import vector_product
from mpishard._device.interface import Array
from mpishard._engine.combining import all_reduce, reduce_scalars
from mpishard._engine.moves import dealt_from_owner, fetch_slivers
from mpishard._layout.boxes import Shape
from mpishard._layout.caches import cached
from mpishard._layout.groups import ReductionGroup
from mpishard._layout.layout import Layout, is_held_by_all
from mpishard._layout.plans import plan_exchange
from mpishard._layout.product_plans import Contraction, Labels, plan_contraction
from mpishard._primitives.arguments import as_distarray, as_distarrays, mesh_of, untyped_np
from mpishard._primitives.contraction import contract, unstretched
from mpishard._primitives.flat_order import flattened, reshaped
from mpishard._primitives.grown_results import most_copied
from mpishard._primitives.reducing import product_in_strips
from mpishard._primitives.reproducible_sums import is_rounded, reproducible_dot
from mpishard._primitives.results import to_result
from mpishard._settings import settings


def _as_vectors(product: Callable[[Array, Array], Any], a: Operand, b: Operand) -> Any:
    """The product of two vectors, without the layouts of a contraction; None where that does not apply."""
    if not (isinstance(a, DistArray) and isinstance(b, DistArray) and a._mesh is b._mesh) or settings().reproducible:
        return None
    mesh, first, second = a._mesh, a._layout, b._layout
    if len(first._shape) != 1 or first._shape != second._shape or first._partial or second._partial:
        return None
    if first is second and not first._owned:
        part = product_in_strips(product, a, b) if settings().fuse else None
        part = vector_product(product, a._local, b._local) if part is None else part
        return reduce_scalars(mesh, first._splitting, part, np.add, first)
    # One vector stays, if each element has a single holder, and meets the other's pieces where they arrive.
    second_stays = bool(first._copying) or len(second._splitting) > len(first._splitting)
    staying, moving = (b, a) if second_stays else (a, b)
    if staying._layout._copying:
        return None
    split = staying._layout._splits[0]
    if len(mesh._shape) == 1 and moving._layout._owned and split.mesh_axes and not split.reversed:
        dealt = dealt_from_owner(mesh, moving._local, moving._layout, staying._layout)
        part = vector_product(product, dealt, b._local) if second_stays else vector_product(product, a._local, dealt)
        return reduce_scalars(mesh, (0,), part, np.add, "the products")
    plan, mine = plan_exchange(moving._layout, staying._layout, mesh._rank), staying._local
    pairs = [(moving._local[plan.kept[0]], mine[plan.kept[1]]) if plan.kept else (moving._local[:0], mine[:0])]
    for index, piece in enumerate(fetch_slivers(mesh, moving._local, moving._layout, staying._layout)):
        pairs.append((piece, mine[plan.receives[index].slices]))
    total = None
    for theirs, ours in pairs:
        part = vector_product(product, theirs, ours) if second_stays else vector_product(product, ours, theirs)
        total = part if total is None else total + part
    return reduce_scalars(mesh, tuple(range(len(mesh._shape))), total, np.add, "the products")


def _must_reproduce(a: DistArray, b: DistArray) -> bool:
    return settings().reproducible and is_rounded(np.result_type(a.dtype, b.dtype))


def _check_lengths(a: DistArray, b: DistArray, first: int, second: int) -> None:
    if a.shape[first] != b.shape[second]:
        raise ValueError(
            f"shapes {a.shape} and {b.shape} not aligned: {a.shape[first]} (dim {first % a.ndim}) != "
            f"{b.shape[second]} (dim {second % b.ndim})"
        )


def _batch_labels(shapes: Sequence[tuple[int, ...]]) -> tuple[list[Labels], Labels]:
    """Labels for axes that broadcast. One that is stretched gets a label of its own."""
    whole = np.broadcast_shapes(*shapes)
    labels: list[Labels] = [
        tuple([axis if shape[axis] == whole[axis] else ("stretched", number, axis) for axis in range(-len(shape), 0)])
        for number, shape in enumerate(shapes)
    ]
    return labels, tuple(range(-len(whole), 0))


def _matmul_labels(first: Shape, second: Shape) -> tuple[tuple[Labels, Labels], Labels]:
    rows, columns = ["row"] if len(first) > 1 else [], ["column"] if len(second) > 1 else []
    (left, right), batch = _batch_labels([first[:-2], second[:-2]])
    return ((*left, *rows, "inner"), (*right, "inner", *columns)), (*batch, *rows, *columns)


def _as_blocks(a: Operand, b: Operand) -> DistArray | None:
    """The product of arrays whose blocks already fit, as in a tensor-parallel layer; None for others."""
    if not (isinstance(a, DistArray) and isinstance(b, DistArray) and a._mesh is b._mesh):
        return None
    if len(a._layout._shape) + len(b._layout._shape) < 3:
        return None
    first, second = a._local, b._local
    plan = _plan_for_blocks(a._layout, b._layout, most_copied(max(first.itemsize, second.itemsize)))
    if plan is None:
        return None
    total = bridge.in_numpys_order(bridge.matmul(first, second))
    if plan.summed:
        all_reduce(a._mesh, ReductionGroup(plan.summed), total := packed(total), np.add, plan.operands)
    return wrap(total, plan.result, a._mesh)


@cached(maxsize=256)
def _plan_for_blocks(first: Layout, second: Layout, most: int) -> Contraction | None:
    left, right = first._shape, second._shape
    if not all(layout._is_plain and is_held_by_all(layout) for layout in (first, second)):
        return None
    if left[-1] != right[-min(len(right), 2)] or (left[:-2] != right[:-2] and left[:-2] and right[:-2]):
        return None
    plan = plan_contraction((first, second), *_matmul_labels(left, right), most)
    return plan if (plan.operands, plan.scattered, plan.total) == ((first, second), None, plan.result) else None


@implements(np.matmul, np.linalg.matmul)
def matmul(x1: Operand, x2: Operand, /, out: Out = None, *, dtype: DTypeLike | None = None, **options: Any) -> Any:
    if options:
        raise NoDistributedForm(f"with {', '.join(options)}")
    if out is None and dtype is None:
        if (product := _as_blocks(x1, x2)) is not None:
            return product
        if (scalar := _as_vectors(np.dot, x1, x2)) is not None:
            return scalar
    a, b = (as_distarray(x, mesh_of(x1, x2, out)) for x in (x1, x2))
    if not a.ndim or not b.ndim:
        raise ValueError("matmul: an operand has no axes; use * for scalars")
    if dtype is not None:
        a, b = (x.astype(dtype, casting="same_kind", copy=False) for x in (a, b))
    _check_lengths(a, b, -1, -min(b.ndim, 2))
    if a.ndim == b.ndim == 1 and _must_reproduce(a, b):
        return to_result(reproducible_dot(a, b, (0,), conjugates=False), out, "same_kind")
    labels, result = _matmul_labels(a.shape, b.shape)
    operands = list(map(unstretched, (a, b), labels)) if max(a.ndim, b.ndim) > 2 else [a, b]
    return to_result(contract(bridge.matmul, operands, labels, result), out, "same_kind")


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Operand, b: Operand, axes: int | Sequence[int | Sequence[int]] = 2) -> DistArray:
    a, b = as_distarrays(a, b)
    first, second = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    first, second = normalize_axis_tuple(first, a.ndim), normalize_axis_tuple(second, b.ndim)
    if [a.shape[axis] for axis in first] != [b.shape[axis] for axis in second]:
        raise ValueError("shape-mismatch for sum")
    if a.ndim == b.ndim == len(first) == 1 and _must_reproduce(a, b):
        return reproducible_dot(a, b, (0,), conjugates=False)
    left = tuple(range(a.ndim))
    right = tuple([first[second.index(axis)] if axis in second else a.ndim + axis for axis in range(b.ndim)])
    kept = tuple([label for label in (*left, *right) if label not in first])
    return contract(partial(np.tensordot, axes=(first, second)), [a, b], [left, right], kept)


@implements(np.dot)
def dot(a: Operand, b: Operand, out: Any = None) -> Any:
    if out is None and (scalar := _as_vectors(np.dot, a, b)) is not None:
        return scalar
    a, b = (as_distarray(x, mesh_of(a, b, out)) for x in (a, b))
    if not a.ndim or not b.ndim:
        return np.multiply(a, b, out=out)
    if b.ndim <= 2:
        return matmul(a, b, out)
    _check_lengths(a, b, -1, -2)
    return to_result(tensordot(a, b, (-1, -2)), out)


@implements(np.inner)
def inner(a: Operand, b: Operand, /) -> Any:
    a, b = as_distarrays(a, b)
    if not a.ndim or not b.ndim:
        return a * b
    _check_lengths(a, b, -1, -1)
    return to_result(tensordot(a, b, (-1, -1)))


@implements(np.vdot)
def vdot(a: Operand, b: Operand, /) -> Any:
    if (scalar := _as_vectors(np.vdot, a, b)) is not None:
        return scalar
    a, b = as_distarrays(a, b)
    if a.size != b.size:
        raise ValueError(f"vdot needs arrays of one size, not {a.size} and {b.size}")
    if a.ndim and _must_reproduce(a, b):
        return to_result(reproducible_dot(a, reshaped(b, a.shape), tuple(range(a.ndim)), conjugates=True))
    if settings().fuse and a._layout is b._layout and not a._layout._owned and is_large(a._layout, a._mesh):
        part = product_in_strips(np.vdot, a, b)
        part = vector_product(np.vdot, a._local, b._local) if part is None else part
        return reduce_scalars(a._mesh, a._layout._splitting, part, np.add, a._layout)
    labels = tuple(range(a.ndim))
    return to_result(contract(np.vdot, [a, reshaped(b, a.shape)], [labels, labels], ()))


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(x1: Operand, x2: Operand, /, out: Out = None, *, axis: int = -1, **options: Any) -> Any:
    a, b = (untyped_np.moveaxis(as_distarray(x, mesh_of(x1, x2, out)), axis, -1) for x in (x1, x2))
    if settings().reproducible and options.keys() <= {"dtype"}:
        if options.get("dtype") is not None:
            a, b = (x.astype(options["dtype"], casting="same_kind", copy=False) for x in (a, b))
        if _must_reproduce(a, b):
            _check_lengths(a, b, -1, -1)
            return to_result(reproducible_dot(a, b, (max(a.ndim, b.ndim) - 1,), conjugates=True), out)
    return to_result(matmul(a.conj()[..., None, :], b[..., None], **options)[..., 0, 0], out)


@implements(getattr(np, "matvec", None))
def matvec(x1: Operand, x2: Operand, /, out: Out = None, **options: Any) -> Any:
    return to_result(matmul(x1, as_distarray(x2, mesh_of(x1, x2, out))[..., None], **options)[..., 0], out)


@implements(getattr(np, "vecmat", None))
def vecmat(x1: Operand, x2: Operand, /, out: Out = None, **options: Any) -> Any:
    return to_result(matmul(as_distarray(x1, mesh_of(x1, x2, out)).conj()[..., None, :], x2, **options)[..., 0, :], out)


@implements(np.outer, np.linalg.outer)
def outer(a: Operand, b: Operand, out: Any = None) -> Any:
    first, second = (flattened(x) for x in (as_distarray(x, mesh_of(a, b, out)) for x in (a, b)))
    return np.multiply(first[:, None], second, out=out)


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[Any], *, out: Out = None) -> Any:
    if len(arrays) < 2:
        raise ValueError("Expecting at least two arrays.")
    factors = as_distarrays(*arrays)
    while len(factors) > 2:
        # The pair with the smallest product goes first.
        sizes = [math.prod(a.shape[:-1] + b.shape[1:]) for a, b in itertools.pairwise(factors)]
        place = sizes.index(min(sizes))
        factors[place : place + 2] = [dot(*factors[place : place + 2])]
    return dot(factors[0], factors[1], out)
