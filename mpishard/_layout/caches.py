"""Caches of layouts and plans. On a large mesh one entry takes megabytes, so they also share a budget."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

FEW = 64  # bounds or pieces: the limits on entries are enough for things with no more than this
_BUDGET = 4 << 20  # in bounds, of about 40 bytes each
_caches: list[Any] = []
_spent = 0


def cached(maxsize: int) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        _caches.append(lru_cache(maxsize)(function))
        return cast(Function, _caches[-1])

    return decorate


def charge(bounds: int) -> None:
    """Count something large that the caches are about to keep."""
    global _spent
    _spent += bounds
    if _spent > _BUDGET:
        clear()


def clear() -> None:
    global _spent
    _spent = 0
    for cache in _caches:
        cache.cache_clear()
