"""ndarray's methods on DistArray. Each has NumPy's arguments and global meaning."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from mpishard._array.operators import Operators
from mpishard._array.registry import IMPLEMENTATIONS, PLAIN_REDUCTION, dispatch

if TYPE_CHECKING:
    from mpishard._array.distarray import DistArray

Operand: TypeAlias = "ArrayLike | DistArray"  # a CuPy array has `__array__`, and so counts too
Out: TypeAlias = "DistArray | NDArray[Any] | None"
Axes: TypeAlias = int | Sequence[int] | None
Fields: TypeAlias = str | Sequence[str] | None
NO_VALUE: Any = np._NoValue  # NumPy's own default, which callers pass on


class NumpyMethods(Operators):
    __slots__ = ()

    def all(self, axis: Axes = None, out: Out = None, keepdims: bool = False, *, where: Operand = True) -> Any:
        """As `numpy.ndarray.all`. Collective."""
        return dispatch(np.all, self, axis, out=out, keepdims=keepdims, where=where)

    def any(self, axis: Axes = None, out: Out = None, keepdims: bool = False, *, where: Operand = True) -> Any:
        """As `numpy.ndarray.any`. Collective."""
        return dispatch(np.any, self, axis, out=out, keepdims=keepdims, where=where)

    def sum(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: Out = None,
        keepdims: bool = False,
        initial: Any = NO_VALUE,
        where: Operand = True,
    ) -> Any:
        """As `numpy.ndarray.sum`. Collective."""
        if dtype is out is None and type(keepdims) is bool and initial is NO_VALUE and where is True:
            return IMPLEMENTATIONS[PLAIN_REDUCTION]("sum", np.add, self, axis, keepdims)
        return dispatch(np.sum, self, axis, dtype, out, keepdims, initial, where)

    def prod(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: Out = None,
        keepdims: bool = False,
        initial: Any = NO_VALUE,
        where: Operand = True,
    ) -> Any:
        """As `numpy.ndarray.prod`. Collective."""
        return dispatch(np.prod, self, axis, dtype, out, keepdims, initial, where)

    def min(
        self, axis: Axes = None, out: Out = None, keepdims: bool = False, initial: Any = NO_VALUE, where: Operand = True
    ) -> Any:
        """As `numpy.ndarray.min`. Collective."""
        if out is None and type(keepdims) is bool and initial is NO_VALUE and where is True:
            return IMPLEMENTATIONS[PLAIN_REDUCTION]("min", np.minimum, self, axis, keepdims)
        return dispatch(np.min, self, axis, out, keepdims, initial, where)

    def max(
        self, axis: Axes = None, out: Out = None, keepdims: bool = False, initial: Any = NO_VALUE, where: Operand = True
    ) -> Any:
        """As `numpy.ndarray.max`. Collective."""
        if out is None and type(keepdims) is bool and initial is NO_VALUE and where is True:
            return IMPLEMENTATIONS[PLAIN_REDUCTION]("max", np.maximum, self, axis, keepdims)
        return dispatch(np.max, self, axis, out, keepdims, initial, where)

    def argmin(self, axis: int | None = None, out: Out = None, *, keepdims: bool = False) -> Any:
        """As `numpy.ndarray.argmin`. Collective."""
        return dispatch(np.argmin, self, axis, out=out, keepdims=keepdims)

    def argmax(self, axis: int | None = None, out: Out = None, *, keepdims: bool = False) -> Any:
        """As `numpy.ndarray.argmax`. Collective."""
        return dispatch(np.argmax, self, axis, out=out, keepdims=keepdims)

    def mean(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: Out = None,
        keepdims: bool = False,
        *,
        where: Operand = True,
    ) -> Any:
        """As `numpy.ndarray.mean`. Collective."""
        return dispatch(np.mean, self, axis, dtype, out=out, keepdims=keepdims, where=where)

    def var(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: Out = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        where: Operand = True,
        mean: Operand = NO_VALUE,
        correction: float = NO_VALUE,
    ) -> Any:
        """As `numpy.ndarray.var`. Collective."""
        return dispatch(
            np.var,
            self,
            axis,
            dtype,
            out=out,
            ddof=ddof,
            keepdims=keepdims,
            where=where,
            mean=mean,
            correction=correction,
        )

    def std(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: Out = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        where: Operand = True,
        mean: Operand = NO_VALUE,
        correction: float = NO_VALUE,
    ) -> Any:
        """As `numpy.ndarray.std`. Collective."""
        return dispatch(
            np.std,
            self,
            axis,
            dtype,
            out=out,
            ddof=ddof,
            keepdims=keepdims,
            where=where,
            mean=mean,
            correction=correction,
        )

    def cumsum(self, axis: int | None = None, dtype: DTypeLike | None = None, out: Out = None) -> Any:
        """As `numpy.ndarray.cumsum`. Collective."""
        return dispatch(np.cumsum, self, axis, dtype, out=out)

    def cumprod(self, axis: int | None = None, dtype: DTypeLike | None = None, out: Out = None) -> Any:
        """As `numpy.ndarray.cumprod`. Collective."""
        return dispatch(np.cumprod, self, axis, dtype, out=out)

    def dot(self, b: Operand, out: Out = None) -> Any:
        """As `numpy.ndarray.dot`. Collective."""
        return dispatch(np.dot, self, b, out=out)

    def trace(
        self, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None, out: Out = None
    ) -> Any:
        """As `numpy.ndarray.trace`. Collective."""
        return dispatch(np.trace, self, offset, axis1, axis2, dtype, out=out)

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> DistArray:
        """As `numpy.ndarray.diagonal`. Collective."""
        return cast("DistArray", dispatch(np.diagonal, self, offset, axis1, axis2))

    def take(self, indices: Operand, axis: int | None = None, out: Out = None, mode: str = "raise") -> Any:
        """As `numpy.ndarray.take`. Collective."""
        return dispatch(np.take, self, indices, axis, out=out, mode=mode)

    def put(self, ind: Operand, v: Operand, mode: str = "raise") -> None:
        """As `numpy.ndarray.put`. Collective."""
        dispatch(np.put, self, ind, v, mode)

    def nonzero(self) -> tuple[DistArray, ...]:
        """As `numpy.ndarray.nonzero`. Collective."""
        return cast("tuple[DistArray, ...]", dispatch(np.nonzero, self))

    def repeat(self, repeats: Operand, axis: int | None = None) -> DistArray:
        """As `numpy.ndarray.repeat`. Collective."""
        return cast("DistArray", dispatch(np.repeat, self, repeats, axis))

    def ravel(self, order: str | None = "C") -> DistArray:
        """As `numpy.ndarray.ravel`. Collective."""
        return cast("DistArray", dispatch(np.ravel, self, order))

    def flatten(self, order: str | None = "C") -> DistArray:
        """As `numpy.ndarray.flatten`. Collective."""
        return cast("DistArray", dispatch(np.ndarray.flatten, self, order))

    def argsort(
        self, axis: int | None = -1, kind: str | None = None, order: Fields = None, *, stable: bool | None = None
    ) -> DistArray:
        """As `numpy.ndarray.argsort`. Collective."""
        return cast("DistArray", dispatch(np.argsort, self, axis, kind, order, stable=stable))

    def sort(
        self, axis: int = -1, kind: str | None = None, order: Fields = None, *, stable: bool | None = None
    ) -> None:
        """As `numpy.ndarray.sort`. Collective."""
        dispatch(np.ndarray.sort, self, axis, kind, order, stable=stable)

    def searchsorted(self, v: Operand, side: str = "left", sorter: Operand | None = None) -> Any:
        """As `numpy.ndarray.searchsorted`. Collective."""
        return dispatch(np.searchsorted, self, v, side, sorter)

    def argpartition(
        self, kth: ArrayLike, axis: int | None = -1, kind: str = "introselect", order: Fields = None
    ) -> DistArray:
        """As `numpy.ndarray.argpartition`. Collective."""
        return cast("DistArray", dispatch(np.argpartition, self, kth, axis, kind, order))

    def partition(self, kth: ArrayLike, axis: int = -1, kind: str = "introselect", order: Fields = None) -> None:
        """As `numpy.ndarray.partition`. Collective."""
        dispatch(np.ndarray.partition, self, kth, axis, kind, order)

    def tolist(self) -> Any:
        """As `numpy.ndarray.tolist`. Collective."""
        return dispatch(np.ndarray.tolist, self)

    def tobytes(self, order: str = "C") -> bytes:
        """As `numpy.ndarray.tobytes`. Collective."""
        return cast(bytes, dispatch(np.ndarray.tobytes, self, order))

    def swapaxes(self, axis1: int, axis2: int) -> DistArray:
        """As `numpy.ndarray.swapaxes`. A view; local."""
        return cast("DistArray", dispatch(np.swapaxes, self, axis1, axis2))

    def squeeze(self, axis: Axes = None) -> DistArray:
        """As `numpy.ndarray.squeeze`. A view, and local, unless no axis is left."""
        return cast("DistArray", dispatch(np.squeeze, self, axis))

    def view(self, dtype: DTypeLike | None = None) -> DistArray:
        """As `numpy.ndarray.view`. A view; local."""
        return cast("DistArray", dispatch(np.ndarray.view, self, dtype))

    def astype(
        self, dtype: DTypeLike, order: str = "K", casting: str = "unsafe", subok: bool = True, copy: bool = True
    ) -> DistArray:
        """As `numpy.ndarray.astype`. Local, unless the array is Partial."""
        return cast("DistArray", dispatch(np.ndarray.astype, self, dtype, order, casting, subok, copy))

    def copy(self, order: str = "C", subok: bool = False) -> DistArray:
        """As `numpy.ndarray.copy`. Local, unless the array is Partial."""
        return cast("DistArray", dispatch(np.ndarray.copy, self, order, subok))

    def round(self, decimals: int = 0, out: Out = None) -> Any:
        """As `numpy.ndarray.round`. Local, unless the array is Partial."""
        return dispatch(np.round, self, decimals, out=out)

    def fill(self, value: Operand) -> None:
        """As `numpy.ndarray.fill`. Local."""
        dispatch(np.ndarray.fill, self, value)

    def clip(self, min: Operand | None = None, max: Operand | None = None, out: Out = None, **kwargs: Any) -> Any:
        """As `numpy.ndarray.clip`. Local, unless the array is Partial."""
        return dispatch(np.clip, self, min=min, max=max, out=out, **kwargs)

    def choose(self, *choices: Any, out: Out = None, mode: str = "raise") -> Any:
        """As `numpy.ndarray.choose`. Collective."""
        return dispatch(np.ndarray.choose, self, *choices, out=out, mode=mode)

    def item(self, *index: int | tuple[int, ...]) -> Any:
        """As `numpy.ndarray.item`. Collective."""
        return dispatch(np.ndarray.item, self, *index)

    def conj(self: Any) -> Any:
        """As `numpy.ndarray.conj`. Local, unless the array is Partial."""
        return np.conjugate(self) if self.dtype.kind == "c" else self

    conjugate = conj

    def compress(self, condition: Operand, axis: int | None = None, out: Out = None) -> Any:
        """As `numpy.ndarray.compress`. Collective."""
        return dispatch(np.compress, condition, self, axis, out)

    def reshape(self, *shape: Any, order: str = "C", copy: bool | None = None) -> Any:
        """As `numpy.ndarray.reshape`, but a copy if elements must change ranks. Collective."""
        return dispatch(np.reshape, self, shape[0] if len(shape) == 1 else shape, order=order, copy=copy)

    def transpose(self, *axes: Any) -> Any:
        """As `numpy.ndarray.transpose`. A view; local."""
        return dispatch(np.transpose, self, axes[0] if len(axes) == 1 else axes or None)

    @property
    def T(self) -> Any:
        return dispatch(np.transpose, self)

    @property
    def mT(self) -> Any:
        return dispatch(np.matrix_transpose, self)

    @property
    def real(self) -> Any:
        return dispatch(np.real, self)

    @real.setter
    def real(self, value: Any) -> None:
        self.real[...] = value

    @property
    def imag(self) -> Any:
        return dispatch(np.imag, self)

    @imag.setter
    def imag(self, value: Any) -> None:
        self.imag[...] = value
