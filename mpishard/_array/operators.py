"""Python's operators on DistArray, each with a short path for aligned operands."""

import operator
from collections.abc import Callable
from sys import _getframe, getrefcount
from typing import Any

import numpy as np

from mpishard._array import detached
from mpishard._array.detached import WATCHED
from mpishard._array.fusing import is_large
from mpishard._array.provenance import NUMBERS, Tracked, as_call, joint_origin, within_call
from mpishard._array.registry import IMPLEMENTATIONS, PAIR, apply_ufunc, dispatch
from mpishard._array.temporaries import is_temporary
from mpishard._comm.monitor.calls import number_of_operation
from mpishard._device.arrays import is_host_vector
from mpishard._device.pool import SMALLEST_BYTES
from mpishard._device.ufunc_loops import loops_of
from mpishard._fusion.pending import WAITING, is_read_late
from mpishard._settings import settings

ORDINARY: set[type] = set()  # DistArray itself, which is defined later: not its read-only or outdated kinds
ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "and", "or", "xor")
_FEW_ELEMENTS = 1 << 14
_new = object.__new__
_UNARY_SALTS = {
    each: number_of_operation(each.__name__)
    for each in vars(np).values()
    if isinstance(each, np.ufunc) and each.nin == each.nout == 1
}
Method = Callable[[Any, Any], Any]


def _declines(other: object) -> bool:
    return getattr(other, "__array_ufunc__", True) is None


def _is_row_of(vector: Any, x: Any) -> bool:
    """As a bias or a gain is: it broadcasts against every block of `x` just as it does against the whole."""
    layout = x._layout
    if not (layout._is_plain and not layout._owned and x._mesh._is_addressable):
        return False
    return len(vector) == layout._shape[-1] and not layout._splits[-1].mesh_axes and vector.dtype.kind in "biufc"


def call_unary(ufunc: np.ufunc, x: Any) -> Any:
    """`apply_ufunc` on one array; a small one needs no alignment, and takes a short way."""
    kind, layout, mesh = type(x), x._layout, x._mesh
    is_small = layout._plain_size < _FEW_ELEMENTS and mesh._is_addressable
    if not (is_small and kind in ORDINARY and not WATCHED and (salt := _UNARY_SALTS.get(ufunc)) is not None):
        return apply_ufunc(ufunc, "__call__", x)
    result = _new(kind)
    result._local, result._layout, result._mesh = ufunc(x._local), layout, mesh
    result._origin, result._history = x._origin, hash((salt, x._history, 0))
    return result


def _binary(ufunc: np.ufunc, reflected: bool = False) -> Method:
    """Ranks choose a path by the size of their block, so each gives the provenance that `as_call` would."""
    loops, name, salt = loops_of(ufunc), ufunc.__name__, number_of_operation(ufunc.__name__)

    def with_any(self: Any, other: Any) -> Any:
        layout, origin, options = self._layout, self._origin, settings()
        if is_plain := type(other) in NUMBERS and other == other and not options.debug:
            rest = hash(other)
        elif isinstance(other, Tracked) and not reflected:
            origin, rest = joint_origin(origin, other._origin), other._history
            if other._layout is not layout or other._mesh is not self._mesh:
                return within_call(name, origin, self._history, rest, IMPLEMENTATIONS[PAIR], ufunc, self, other)
        elif is_plain := is_host_vector(other) and _is_row_of(other, self) and not options.debug:
            rest = 0
        elif _declines(other):
            return NotImplemented
        else:
            return apply_ufunc(ufunc, "__call__", *((other, self) if reflected else (self, other)))
        # Large results take the general path, which recycles their memory, or lets them wait.
        if (options.fuse and is_large(layout, self._mesh)) or not (
            layout._is_plain and (local := self._local).nbytes < SMALLEST_BYTES and self._is_writeable
        ):
            inputs = (other, self) if reflected else (self, other)
            return within_call(name, origin, self._history, rest, IMPLEMENTATIONS[np.ufunc], ufunc, "__call__", *inputs)
        result, call, operand = _new(type(self)), loops[type(local)], other if is_plain else other._local
        result._local = call(operand, local) if reflected else call(local, operand)
        result._layout, result._mesh = layout, self._mesh
        result._origin, result._history = origin, hash((salt, self._history, rest))
        if WATCHED or call is not ufunc:
            detached.pass_order_on(result._local, (self, other))
        return result

    def with_aligned(self: Any, other: Any) -> Any:
        """The commonest case of the above, for the smallest arrays, where it takes a fifth less."""
        kind, layout, mesh = type(self), self._layout, self._mesh
        if (
            type(other) is kind
            and other._layout is layout
            and other._mesh is mesh
            and layout._plain_size < _FEW_ELEMENTS
            and mesh._is_addressable
            and kind in ORDINARY
            and not WATCHED
        ):
            result = _new(kind)
            result._local = ufunc(self._local, other._local)
            result._layout = layout
            result._mesh = mesh
            origin = self._origin
            result._origin = origin if origin is other._origin else joint_origin(origin, other._origin)
            result._history = hash((salt, self._history, other._history))
            return result
        return with_any(self, other)

    return with_any if reflected else with_aligned


def _equality(ufunc: np.ufunc, test: Method) -> Method:
    compare = _binary(ufunc)

    def operator_method(self: Any, other: Any) -> Any:
        try:
            return compare(self, other)
        except TypeError:
            # The operator does more than its ufunc: it compares records, and finds numbers unequal to text.
            return as_call(ufunc.__name__, IMPLEMENTATIONS[test], (self, other))

    return operator_method


def _in_place(ufunc: np.ufunc) -> Method:
    loops, salt = loops_of(ufunc), number_of_operation(ufunc.__name__)

    def operator_method(self: Any, other: Any) -> Any:
        layout = self._layout
        if WAITING:
            pending = other._pending if getattr(other, "_is_pending", False) else None
            if pending is not None and is_temporary(getrefcount(other), _getframe().f_back):
                pending.note_temporary()
            if pending is not None or self._is_pending or is_read_late(self._local):
                return apply_ufunc(ufunc, "__call__", self, other, out=(self,))
        local = self._local
        if layout._is_plain and self._is_writeable and not (WATCHED and detached.has_relatives(local)):
            if type(other) is type(self) and other._layout is layout and other._mesh is self._mesh:
                loops[type(local)](local, other._local, out=local)
                self._history = hash((salt, self._history, other._history))
                return self
            if type(other) in NUMBERS and other == other and not settings().debug:
                loops[type(local)](local, other, out=local)
                self._history = hash((salt, self._history, hash(other)))
                return self
        if _declines(other):  # as a sparse matrix does; Python then rebinds the name, as for an ndarray
            return NotImplemented
        return apply_ufunc(ufunc, "__call__", self, other, out=(self,))

    return operator_method


def _general(ufunc: np.ufunc, reflected: bool = False) -> Method:
    def operator_method(self: Any, other: Any) -> Any:
        if _declines(other):
            return NotImplemented
        return apply_ufunc(ufunc, "__call__", *((other, self) if reflected else (self, other)))

    return operator_method


def _unary(ufunc: np.ufunc) -> Callable[[Any], Any]:
    def operator_method(self: Any) -> Any:
        return call_unary(ufunc, self)

    return operator_method


def _family(ufunc: np.ufunc) -> tuple[Method, Method, Method]:
    return _binary(ufunc), _binary(ufunc, reflected=True), _in_place(ufunc)


def _general_in_place(ufunc: np.ufunc) -> Method:
    def operator_method(self: Any, other: Any) -> Any:
        return apply_ufunc(ufunc, "__call__", self, other, out=(self,))

    return operator_method


# Powers of integers take the general path, which checks the exponent's sign.
_power, _checked_power = _binary(np.power), _general(np.power)


class Operators(Tracked):
    """All are collective where the operands are laid out differently, and local otherwise."""

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]

    __add__, __radd__, __iadd__ = _family(np.add)
    __sub__, __rsub__, __isub__ = _family(np.subtract)
    __mul__, __rmul__, __imul__ = _family(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _family(np.true_divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _family(np.floor_divide)
    __mod__, __rmod__, __imod__ = _family(np.remainder)
    __lshift__, __rlshift__, __ilshift__ = _family(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _family(np.right_shift)
    __and__, __rand__, __iand__ = _family(np.bitwise_and)
    __or__, __ror__, __ior__ = _family(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _family(np.bitwise_xor)
    __rpow__, __ipow__ = _general(np.power, reflected=True), _general_in_place(np.power)
    __lt__, __le__ = _binary(np.less), _binary(np.less_equal)
    __gt__, __ge__ = _binary(np.greater), _binary(np.greater_equal)
    __eq__: Method = _equality(np.equal, operator.eq)
    __ne__: Method = _equality(np.not_equal, operator.ne)
    __divmod__, __rdivmod__ = _general(np.divmod), _general(np.divmod, reflected=True)
    __rmatmul__, __imatmul__ = _general(np.matmul, reflected=True), _general_in_place(np.matmul)
    __neg__, __pos__ = _unary(np.negative), _unary(np.positive)
    __abs__, __invert__ = _unary(np.absolute), _unary(np.invert)

    def __pow__(self: Any, exponent: Any) -> Any:
        kind = self.dtype.kind
        # As in NumPy, the commonest powers do not go through pow().
        if type(exponent) is int and exponent == 2 and kind in "bfc":
            return np.square(self) if kind == "b" else self * self
        if kind == "c" and type(exponent) is float and exponent == 0.5:
            return np.sqrt(self)
        return (_power if kind in "fc" else _checked_power)(self, exponent)

    def __matmul__(self: Any, other: Any) -> Any:
        if not isinstance(other, Tracked):
            return NotImplemented if _declines(other) else dispatch(np.matmul, self, other)
        return within_call(
            "matmul",
            joint_origin(self._origin, other._origin),
            self._history,
            other._history,
            IMPLEMENTATIONS[np.matmul],
            self,
            other,
        )
