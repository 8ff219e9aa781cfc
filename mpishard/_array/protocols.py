"""Python's and NumPy's protocols on DistArray."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import import_module
from sys import _getframe
from types import GenericAlias, ModuleType
from typing import Any, NoReturn

import numpy as np

from mpishard._array.known_callers import ITERATIONS, HiddenFromIndexing
from mpishard._array.methods import NumpyMethods
from mpishard._array.operators import call_unary
from mpishard._array.registry import IMPLEMENTATIONS, apply_ufunc, dispatch
from mpishard._device.arrays import array_types

# NumPy hands these over for `like=`. The new array is then made by `mpishard.numpy`, on that one's mesh.
MAKERS = {
    *(np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.arange, np.fromfunction),
    *(np.empty, np.zeros, np.ones, np.full, np.eye, np.identity),
}


class _Absent:
    """An attribute of ndarray that means nothing across ranks."""

    def __init__(self, remedy: str) -> None:
        self._remedy = remedy

    def __get__(self, instance: object, owner: type) -> NoReturn:
        raise AttributeError(f"a DistArray is not one block of memory; {self._remedy}")


def _is_known(kind: type) -> bool:
    return issubclass(kind, (NumpyMethods, *array_types()))


class Protocols(NumpyMethods):
    __slots__ = ()
    __array_priority__ = 200  # above CuPy's, so that `cupy_array + x` comes to us

    base = byteswap = ctypes = data = strides = _Absent("ask x.local, this rank's shard, or unshard(x), all of it")
    dump = dumps = _Absent("write it with mpishard.io.save")
    resize = _Absent("make a new array with np.pad or reshape")
    __class_getitem__: Any = classmethod(GenericAlias)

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
        if special := ITERATIONS.get(_getframe(1).f_code.co_name):
            return special(self)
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
        if len(inputs) == 1 and method == "__call__" and not kwargs:
            return call_unary(ufunc, self)
        for operand in (*inputs, *kwargs.get("out", ())):
            if hasattr(operand, "__array_ufunc__") and not _is_known(type(operand)):
                return NotImplemented
        return apply_ufunc(ufunc, method, *inputs, **kwargs)

    def __array_function__(
        self, func: Any, types: Sequence[type], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        for kind in types:
            if kind is not type(self) and not _is_known(kind):
                return NotImplemented
        if func in MAKERS:
            return getattr(import_module("mpishard.numpy"), func.__name__)(*args, mesh=self._mesh, **kwargs)
        return dispatch(func, *args, **kwargs)

    @HiddenFromIndexing
    def __array_namespace__(self, *, api_version: str | None = None) -> ModuleType:
        """`mpishard.numpy` on this array's mesh, with 0-d DistArrays in place of scalars. Local."""
        np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]
        # By name, as it lies on a higher floor.
        namespace: ModuleType = import_module("mpishard.numpy._array_api").namespace_on(self._mesh)
        return namespace
