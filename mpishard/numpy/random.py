"""`numpy.random`, with distributed arrays that depend on the seed alone.

The module's own functions, such as `rand`, draw from one shared `Generator`, not from NumPy's legacy stream.
"""

from typing import Any

import numpy as _numpy

from mpishard._comm.mesh import mesh_or_default as _mesh_or_default
from mpishard.numpy._generator import Generator

__all__ = ["Generator", "default_rng", "rand", "randint", "randn", "random_sample", "seed"]
_shared: list[Generator] = []


def default_rng(seed: Any = None) -> Generator:
    """As `numpy.random.default_rng`. Local; but collective without a seed, as the default mesh agrees on one."""
    if isinstance(seed, Generator):
        return seed
    if seed is None:
        seed = _mesh_or_default(None)._link.from_root(lambda: _numpy.random.SeedSequence().entropy, 0)
    return Generator(_numpy.random.default_rng(seed).bit_generator)  # type: ignore[arg-type]


def seed(seed: Any = None) -> None:
    """Seed the generator behind this module's functions."""
    _shared[:] = [default_rng(seed)]


def _generator() -> Generator:
    if not _shared:
        seed()
    return _shared[0]


def rand(*shape: int, **where: Any) -> Any:
    """Uniform values in [0, 1). Collective."""
    return _generator().random(shape or None, **where)


def randn(*shape: int, **where: Any) -> Any:
    """Standard normal values. Collective."""
    return _generator().standard_normal(shape or None, **where)


def randint(low: Any, high: Any = None, size: Any = None, dtype: Any = int, **where: Any) -> Any:
    """Integers from `low` up to but not including `high`. Collective."""
    return _generator().integers(low, high, size, dtype, **where)


def random_sample(size: Any = None, **where: Any) -> Any:
    """Uniform values in [0, 1). Collective."""
    return _generator().random(size, **where)


def __getattr__(name: str) -> Any:
    found = getattr(_numpy.random, name)
    if name.startswith("_") or isinstance(found, type) or not callable(found):
        return found
    # NumPy's own function would draw from a stream that differs between ranks.
    getattr(default_rng(0), name)
    return lambda *args, **options: getattr(_generator(), name)(*args, **options)
