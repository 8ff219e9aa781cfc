"""Where DistArray finds its operations. The floor above fills it in, so nothing here imports upward."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from mpishard._array import detached
from mpishard._array.provenance import as_call
from mpishard._comm.monitor.signatures import number_of

Function = TypeVar("Function", bound=Callable[..., Any])

# Keyed by the NumPy function, ndarray method or operator that the entry stands for.
IMPLEMENTATIONS: dict[Any, Callable[..., Any]] = {}
PLAIN_REDUCTION = "a sum or an extreme that is given only an axis and keepdims"
PAIR = "an operator on two DistArrays"
FALLBACK = "any function without a distributed form"

# In NumPy their results follow the memory order of the first argument, as those of ufuncs do.
_KEEP_ORDER = {
    *(getattr(np.fft, name + ending) for name in ("fft", "ifft", "rfft", "irfft") for ending in ("", "2", "n")),
    *(np.copy, np.astype, np.ndarray.astype, np.empty_like, np.zeros_like, np.ones_like, np.full_like),
    *(np.concatenate, np.stack, np.hstack, np.vstack, np.dstack, np.append),
    *(np.roll, np.pad, np.delete, np.tril, np.triu, np.sort, np.partition),
    *(np.cumsum, np.cumprod, np.gradient, np.sum, np.prod, np.mean, np.var, np.std, np.min, np.max),
}


# Their second argument says which elements they give, as an index does.
_SELECTING = {np.take, np.roll, np.diagonal, np.delete, np.ndarray.item}
_REWRITING = {np.copyto, np.put, np.putmask, np.fill_diagonal, np.ndarray.fill, np.ndarray.sort, np.ndarray.partition}


class NoDistributedForm(Exception):
    """Raised by an implementation, on every rank and before it writes anything, for arguments it does not cover."""


def implements(*functions: Any) -> Callable[[Function], Function]:
    """Register an implementation. A function that this version of NumPy lacks is passed as None."""

    def register(implementation: Function) -> Function:
        IMPLEMENTATIONS.update(dict.fromkeys(filter(None, functions), implementation))
        return implementation

    return register


def dispatch(function: Any, *args: Any, **kwargs: Any) -> Any:
    """The distributed form of a NumPy function or an ndarray method, or else the fallback."""
    selection = number_of((*args[1:], *kwargs.values(), None)[0]) if function in _SELECTING else None
    return as_call(function.__name__, _run, (function, *args), kwargs, selection, function in _REWRITING)


def apply_ufunc(ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    return as_call(ufunc.__name__, IMPLEMENTATIONS[np.ufunc], (ufunc, method, *inputs), kwargs, None, method == "at")


def _run(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    implementation, reason = IMPLEMENTATIONS.get(function), ""
    if implementation is not None:
        try:
            result = implementation(*args, **kwargs)
        except NoDistributedForm as gap:
            reason = str(gap)
        else:
            if function in _KEEP_ORDER and hasattr(result, "_layout") and not result._is_pending:
                detached.pass_order_on(result._local, args[0] if args and type(args[0]) in (list, tuple) else args[:1])
            return result
    return IMPLEMENTATIONS[FALLBACK](function, args, kwargs, reason)
