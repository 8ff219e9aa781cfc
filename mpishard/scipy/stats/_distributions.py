"""SciPy's distributions of one variable, whose elementwise methods run on each block."""

import copy
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import scipy.stats

from mpishard.scipy._blockwise import on_each_block
from mpishard.scipy._standing_in import stands_for

_ELEMENTWISE = ("pdf", "logpdf", "pmf", "logpmf", "cdf", "logcdf", "sf", "logsf", "ppf", "isf")


def _elementwise(distribution: Any, name: str, /, *args: object, **kwargs: object) -> Any:
    original = getattr(type(distribution), name).__get__(distribution)
    return stands_for(original)(partial(on_each_block, original))(*args, **kwargs)


def _freeze(distribution: Any, /, *args: object, **kwargs: object) -> Any:
    frozen = type(distribution).freeze(distribution, *args, **kwargs)
    _take_distarrays(frozen.dist)  # which is a new instance
    return frozen


def _take_distarrays(distribution: Any) -> Any:
    """By attributes that can be pickled. A subclass would recurse in SciPy's `super(type(self), self)`."""
    for name in _ELEMENTWISE:
        if hasattr(distribution, name):
            setattr(distribution, name, method := partial(_elementwise, distribution, name))
            method.__doc__ = getattr(type(distribution), name).__doc__
    distribution.freeze = partial(_freeze, distribution)
    return distribution


def _with_scipys_instance(original: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that treats some distributions apart, and knows them by identity."""

    @wraps(original)
    def public(dist: Any, *args: object, **kwargs: object) -> Any:
        name = getattr(dist, "name", "")
        return original(getattr(scipy.stats, name) if DISTRIBUTIONS.get(name) is dist else dist, *args, **kwargs)

    public.__module__ = "mpishard.scipy.stats"
    return public


DISTRIBUTIONS = {
    name: _take_distarrays(copy.copy(value))
    for name, value in vars(scipy.stats).items()
    # The parameter of `poisson_binom` is a whole vector.
    if isinstance(value, scipy.stats.rv_continuous | scipy.stats.rv_discrete) and name != "poisson_binom"
}
DISTRIBUTIONS |= {
    name: _with_scipys_instance(getattr(scipy.stats, name))
    for name in ("goodness_of_fit", "make_distribution")
    if hasattr(scipy.stats, name)
}
