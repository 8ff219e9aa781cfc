"""Where DistArray finds its operations. The floor above fills it in, so nothing here imports upward."""

from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

# Keyed by the NumPy function, ndarray method or operator that the entry stands for.
IMPLEMENTATIONS: dict[Any, Callable[..., Any]] = {}
FALLBACK = "any function without a distributed form"


class NoDistributedForm(Exception):
    """Raised by an implementation, on every rank and before it writes anything, for arguments it does not cover."""


def implements(*functions: Any) -> Callable[[Function], Function]:
    """Register an implementation. A function that this version of NumPy lacks is passed as None."""

    def register(implementation: Function) -> Function:
        IMPLEMENTATIONS.update(dict.fromkeys(filter(None, functions), implementation))
        return implementation

    return register


def dispatch(function: Any, *args: Any, **kwargs: Any) -> Any:
    implementation, reason = IMPLEMENTATIONS.get(function), ""
    if implementation is not None:
        try:
            return implementation(*args, **kwargs)
        except NoDistributedForm as gap:
            reason = str(gap)
    return IMPLEMENTATIONS[FALLBACK](function, args, kwargs, reason)
