"""Elementwise calls that can wait. Their loops are chosen and their scalars converted at once: errors cannot wait."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from mpishard._device.interface import Array, DType

NUMBER_TYPES = (bool, int, float, complex, np.number, np.bool_)
# So quick that computing them again costs less than storing their results.
_CHEAP = {
    *(np.add, np.subtract, np.multiply, np.negative, np.positive, np.square, np.absolute, np.maximum, np.minimum),
    *(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal, np.where, np.sign, np.divide),
    *(np.logical_and, np.logical_or, np.logical_not, np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert),
}


def convert(source: Array, out: Array) -> None:
    """`astype`, or a copy."""
    np.copyto(out, source.real if source.dtype.kind == "c" and out.dtype.kind in "iuf" else source, "unsafe")


class Operation(NamedTuple):
    func: Callable[..., Any]  # a ufunc, np.where, np.clip or `convert`
    loop: tuple[DType, ...]  # to which the operands are converted
    dtype: DType
    warns_of: frozenset[str] = frozenset()  # the kinds of floating-point error, as `np.errstate` had them at the call
    output: int = 0  # which of a ufunc's

    @property
    def is_cheap(self) -> bool:
        return self.func is convert or (self.func in _CHEAP and self.loop[0].char not in "eFDgG")


def is_number(dtype: DType) -> bool:
    return dtype.kind in "biufc" and dtype.isnative


def errors_to_warn_of() -> frozenset[str] | None:
    """None if any is to be raised, or handed to the user's function: then nothing may wait."""
    return _warned(*np.geterr().items())


@lru_cache(maxsize=32)
def _warned(*modes: tuple[str, str]) -> frozenset[str] | None:
    if any(mode not in ("warn", "ignore") for _, mode in modes):
        return None
    return frozenset(kind for kind, mode in modes if mode == "warn")


def conversion(source: DType, target: DType, warns_of: frozenset[str]) -> Operation:
    return Operation(convert, (source,), target, warns_of)


def prepare(
    func: Callable[..., Any], values: Sequence[Any], dtype: Any = None
) -> tuple[tuple[Operation, ...], list[Any]] | None:
    """An operation for each output, and `values` with its numbers as 0-d arrays. Other values need only a dtype.

    None for a call that is wrong, or that only NumPy itself can make: it then gives the answer or the error.
    """
    warns_of = errors_to_warn_of()
    kinds: Any = tuple([type(v) if type(v) in (int, float, complex) else _dtype_of(v) for v in values])
    operations = None if warns_of is None else _resolved(func, kinds, dtype, warns_of)
    if operations is None:
        return None
    try:
        converted = [
            np.asarray(value, needed) if isinstance(value, NUMBER_TYPES) else value
            for value, needed in zip(values, operations[0].loop, strict=True)
        ]
    except (OverflowError, TypeError):
        return None
    return None if _has_awkward_operands(operations[0], converted) else (operations, converted)


def _has_awkward_operands(operation: Operation, operands: Sequence[Any]) -> bool:
    """For a lone exponent or bound NumPy has loops that give other bits, and in a strip an array may look like one."""
    if operation.func is np.clip and operation.dtype.kind == "f":
        return any(bound.shape not in ((), operands[0].shape) for bound in operands[1:])
    if operation.func is not np.power:
        return False
    if operation.dtype.kind == "i":  # a negative exponent is an error, which cannot wait
        return not (type(operands[1]) is np.ndarray and not operands[1].shape and operands[1] >= 0)
    return operation.dtype.kind in "fc" and bool(operands[1].shape)


def _dtype_of(value: Any) -> DType:
    return value.dtype if hasattr(value, "dtype") else np.asarray(value).dtype


@lru_cache(maxsize=1024)
def _resolved(func: Any, kinds: tuple[Any, ...], dtype: Any, warns_of: frozenset[str]) -> tuple[Operation, ...] | None:
    if not all(isinstance(kind, type) or is_number(kind) for kind in kinds):
        return None
    if isinstance(func, np.ufunc) and getattr(np, func.__name__, None) is not func:
        return None  # another library's may raise, by an error state of its own
    try:
        dtypes = _dtypes_of(func, kinds, dtype)
    except (TypeError, ValueError):
        return None
    loop, results = dtypes[: len(kinds)], dtypes[len(kinds) :]
    if not all(map(is_number, dtypes)):
        return None
    return tuple([Operation(func, loop, result, warns_of, output) for output, result in enumerate(results)])


def _dtypes_of(func: Any, kinds: tuple[Any, ...], dtype: Any) -> tuple[DType, ...]:
    """Of the loop's inputs, and then of its outputs."""
    if func is convert:
        return kinds[0], np.dtype(dtype)
    if isinstance(func, np.ufunc):
        wanted = {} if dtype is None else {"signature": (*[None] * func.nin, *[np.dtype(dtype)] * func.nout)}
        return func.resolve_dtypes((*kinds, *[None] * func.nout), **wanted)  # type: ignore[arg-type]
    models = [kind(0) if isinstance(kind, type) else np.empty(0, kind) for kind in kinds]
    common = func(*models).dtype
    return np.dtype(bool) if func is np.where else common, common, common, common
