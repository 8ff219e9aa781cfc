"""A stencil's function on stand-ins for its windows, which record a tree. What they cannot record runs in strips."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import CodeType
from typing import Any, NoReturn
from weakref import WeakSet

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from mpishard._device.interface import Array, Device
from mpishard._fusion import events, limits
from mpishard._fusion.operations import NUMBER_TYPES, convert, prepare
from mpishard._fusion.pending import indexing
from mpishard._fusion.trees import Node, Tree, arranged
from mpishard._layout.boxes import Shape

_OWN_UFUNCS = {2: np.square, 0.5: np.sqrt, -1: np.reciprocal}  # to which ndarray's `**` hands these exponents
_refused: WeakSet[CodeType] = WeakSet()


class _Window(NDArrayOperatorsMixin):
    def __init__(self, tree: Tree, device: Device, can_change: bool = False) -> None:
        self._tree, self._device, self._can_change = tree, device, can_change
        self.shape, self.ndim, self.dtype = tree.shape, len(tree.shape), tree.dtype

    def __getitem__(self, key: Any) -> _Window:
        entries = [*key] if type(key) is tuple else [key]
        if not all(type(entry) is slice or entry is ... for entry in entries):
            raise TypeError("an index that is no slice")
        if ... in entries:
            place = entries.index(...)
            entries[place : place + 1] = [slice(None)] * (self.ndim - len(entries) + 1)
        self._can_change = False  # the view would have to follow
        if type(self._tree) is not Node:
            return _Window(self._tree[tuple(entries)], self._device)
        return _Window(arranged(indexing(self.shape, tuple(entries)), [self._tree]), self._device)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = (), **options: Any) -> _Window:
        if method != "__call__" or options or ufunc.signature or ufunc.nout > 1:
            raise TypeError(f"{ufunc.__name__}, called in this way")
        result = self._applied(ufunc, inputs)
        return out[0]._become(result) if out else result

    def _become(self, result: _Window) -> _Window:
        if not self._can_change or self.dtype != result.dtype:
            raise TypeError("a write")
        self._tree = result._tree
        return self

    def __array_function__(self, func: Any, types: Any, args: Sequence[Any], options: Mapping[str, Any]) -> _Window:
        if func not in (np.where, np.clip) or len(args) != 3 or options:
            raise TypeError(f"numpy.{func.__name__}")
        return self._applied(func, args)

    def __pow__(self, exponent: Any) -> Any:
        if self.dtype.kind != "f":
            raise TypeError(f"a power of {self.dtype}")
        ufunc = _OWN_UFUNCS.get(exponent) if type(exponent) in (int, float) else None
        return np.power(self, exponent) if ufunc is None else self._applied(ufunc, [self])

    def __ipow__(self, exponent: Any) -> Any:
        return self._become(self**exponent)

    def __len__(self) -> int:
        return int(self.shape[0])

    def astype(self, dtype: Any) -> _Window:
        return self._applied(convert, [self], np.dtype(dtype))

    def __array__(self, *args: object, **options: object) -> NoReturn:
        raise TypeError("a look at the values")

    __bool__ = __array__

    def _applied(self, func: Any, values: Sequence[Any], dtype: Any = None) -> _Window:
        if not all(v.shape == self.shape if type(v) is _Window else isinstance(v, NUMBER_TYPES) for v in values):
            raise TypeError("an operand that is neither a number nor made of the windows")
        prepared = prepare(func, values, dtype)
        if prepared is None or not limits.can_run(prepared[0], prepared[1], self._device):
            raise TypeError(f"{func.__name__} of these operands")
        (operation,), operands = prepared
        inputs = [each._tree if type(each) is _Window else each for each in operands]
        node = Node(operation, inputs, self.shape, operation.dtype)
        if len(node.work) > limits.MOST_STENCIL_WORK:
            raise TypeError("too large a tree")
        return _Window(node, self._device, True)


def recorded(
    func: Callable[..., Any], arguments: Sequence[Any], windows: Mapping[int, Array], shape: Shape, device: Device
) -> Node | tuple[Node, ...] | None:
    """What `func` returns, if that has this shape and can be recorded. `windows` replace some of `arguments`."""
    code = getattr(getattr(func, "func", func), "__code__", None)
    if not isinstance(code, CodeType) or code in _refused:
        return None
    try:
        returned = func(*[_Window(windows[n], device) if n in windows else each for n, each in enumerate(arguments)])
        parts = returned if isinstance(returned, tuple) else (returned,)
        if not all(type(part) is _Window and type(part._tree) is Node and part.shape == shape for part in parts):
            raise TypeError("this result")
    except Exception as obstacle:  # if it is the user's own error, the strips raise it again
        _refused.add(code)
        events.tell(f"left to NumPy, as it cannot record: {str(obstacle).partition(chr(10))[0]}")
        return None
    return tuple([part._tree for part in parts]) if returned is parts else returned._tree
