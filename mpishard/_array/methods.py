"""ndarray's methods and protocols on DistArray. Each has NumPy's arguments and global meaning."""

import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import import_module
from types import GenericAlias, ModuleType
from typing import Any, NoReturn

import numpy as np

from mpishard._array.operators import Operators
from mpishard._array.registry import IMPLEMENTATIONS, dispatch


def _forwarded(func: Any, doc: str = "Collective.") -> Callable[..., Any]:
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return dispatch(func, self, *args, **kwargs)

    method.__name__ = func.__name__
    method.__doc__ = f"As `numpy.ndarray.{func.__name__}`. {doc}"
    return method


class _Absent:
    """An attribute of ndarray that means nothing across ranks."""

    def __init__(self, remedy: str) -> None:
        self._remedy = remedy

    def __get__(self, instance: object, owner: type) -> NoReturn:
        raise AttributeError(f"a DistArray is not one block of memory; {self._remedy}")


_VIEW = "A view; local."
_LOCAL = "Local, unless the array is Partial."


def _is_known(kind: type) -> bool:
    cupy_array = getattr(sys.modules.get("cupy"), "ndarray", np.ndarray)
    return issubclass(kind, (NumpyMethods, np.ndarray, cupy_array))


class NumpyMethods(Operators):
    __slots__ = ()
    __array_priority__ = 200  # above CuPy's, so that `cupy_array + x` comes to us

    all, any = _forwarded(np.all), _forwarded(np.any)
    sum, prod = _forwarded(np.sum), _forwarded(np.prod)
    min, max = _forwarded(np.min), _forwarded(np.max)
    argmin, argmax = _forwarded(np.argmin), _forwarded(np.argmax)
    mean, var, std = _forwarded(np.mean), _forwarded(np.var), _forwarded(np.std)
    cumsum, cumprod = _forwarded(np.cumsum), _forwarded(np.cumprod)
    dot, trace, diagonal = _forwarded(np.dot), _forwarded(np.trace), _forwarded(np.diagonal)
    take, put, choose = _forwarded(np.take), _forwarded(np.put), _forwarded(np.ndarray.choose)
    nonzero, repeat, ravel = _forwarded(np.nonzero), _forwarded(np.repeat), _forwarded(np.ravel)
    argsort, searchsorted = _forwarded(np.argsort), _forwarded(np.searchsorted)
    argpartition, partition = _forwarded(np.argpartition), _forwarded(np.ndarray.partition)
    sort, flatten = _forwarded(np.ndarray.sort), _forwarded(np.ndarray.flatten)
    item, tolist, tobytes = _forwarded(np.ndarray.item), _forwarded(np.ndarray.tolist), _forwarded(np.ndarray.tobytes)
    swapaxes, squeeze = _forwarded(np.swapaxes, _VIEW), _forwarded(np.squeeze, _VIEW)
    view = _forwarded(np.ndarray.view, _VIEW)
    astype, copy = _forwarded(np.ndarray.astype, _LOCAL), _forwarded(np.ndarray.copy, _LOCAL)
    clip, round = _forwarded(np.clip, _LOCAL), _forwarded(np.round, _LOCAL)
    fill = _forwarded(np.ndarray.fill, "Local.")

    base = byteswap = ctypes = data = flags = setflags = strides = _Absent("ask x.local, this rank's shard")
    flat = _Absent("in place of flat, use ravel, take, put or np.fill_diagonal")
    dump = dumps = tofile = _Absent("write it with mpishard.io.save")
    resize = _Absent("make a new array with np.pad or reshape")
    __class_getitem__: Any = classmethod(GenericAlias)

    def conj(self: Any) -> Any:
        """As `numpy.ndarray.conj`. Local, unless the array is Partial."""
        return np.conjugate(self) if self.dtype.kind == "c" else self

    conjugate = conj

    def compress(self, condition: Any, axis: int | None = None, out: Any = None) -> Any:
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

    def __getitem__(self, key: Any) -> Any:
        return IMPLEMENTATIONS[operator.getitem](self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        IMPLEMENTATIONS[operator.setitem](self, key, value)

    def __len__(self: Any) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return int(self.shape[0])

    def __iter__(self: Any) -> Iterator[Any]:
        if not self.shape:
            raise TypeError("iteration over a 0-d array")
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def _as_number(self: Any, convert: Callable[[Any], Any]) -> Any:
        # A stand-in of the same shape draws NumPy's own error, without any communication.
        return convert(
            self.unshard(device="cpu") if self.size == 1 else np.broadcast_to(np.zeros((), self.dtype), self.shape)
        )

    def __bool__(self) -> bool:
        return bool(self._as_number(bool))

    def __int__(self) -> int:
        return int(self._as_number(int))

    def __float__(self) -> float:
        return float(self._as_number(float))

    def __complex__(self) -> complex:
        return complex(self._as_number(complex))

    def __index__(self: Any) -> int:
        if self.shape:
            raise TypeError("only integer scalar arrays can be converted to a scalar index")
        return int(self._as_number(operator.index))

    def __format__(self: Any, spec: str) -> str:
        return format(self[()], spec) if spec and not self.shape else object.__format__(self, spec)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        for operand in (*inputs, *kwargs.get("out", ())):
            if hasattr(operand, "__array_ufunc__") and not _is_known(type(operand)):
                return NotImplemented
        return IMPLEMENTATIONS[np.ufunc](ufunc, method, *inputs, **kwargs)

    def __array_function__(
        self, func: Any, types: Sequence[type], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        for kind in types:
            if not _is_known(kind):
                return NotImplemented
        return dispatch(func, *args, **kwargs)

    def __array_namespace__(self, *, api_version: str | None = None) -> ModuleType:
        """`mpishard.numpy`, which follows the version of the array API standard that NumPy does. Local."""
        np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]
        # By name, as it lies on a higher floor.
        return import_module("mpishard.numpy")
