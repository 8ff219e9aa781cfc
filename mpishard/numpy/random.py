"""`numpy.random`, with distributed arrays that depend on the seed alone.

The module's own functions, such as `rand`, draw from one shared `Generator`, not from NumPy's legacy stream.
"""

from typing import Any as _Any

import numpy as _numpy
from numpy.typing import DTypeLike as _DTypeLike

from mpishard._array.distarray import DistArray as _DistArray
from mpishard._array.methods import Operand as _Operand
from mpishard._comm.mesh import DeviceMesh as _DeviceMesh
from mpishard._comm.mesh import mesh_or_default as _mesh_or_default
from mpishard._engine.agreement import from_root as _from_root
from mpishard._layout.requests import Placements as _Placements
from mpishard._primitives.arguments import ShapeLike as _ShapeLike
from mpishard._primitives.arguments import on_host as _on_host
from mpishard._settings import settings as _settings
from mpishard.numpy._generator import Generator
from mpishard.numpy._generator import presented_as as _presented_as

__all__ = ["Generator", "default_rng", "rand", "randint", "randn", "random_sample", "seed"]
_shared: list[Generator] = []


def default_rng(seed: _Any = None) -> Generator:
    """As `numpy.random.default_rng`. Local; but collective without a seed, as the default mesh agrees on one."""
    if isinstance(seed, Generator):
        return seed
    if _settings().blocks_module is not None:
        return _numpy.random.default_rng(seed)  # type: ignore[return-value]
    if seed is None:
        seed = _from_root(_mesh_or_default(None), lambda: _numpy.random.SeedSequence().entropy)
    return Generator(_numpy.random.default_rng(_on_host(seed)).bit_generator)  # type: ignore[arg-type]


def seed(seed: _Any = None) -> None:
    """Seed the generator behind this module's functions."""
    if _settings().blocks_module is not None:
        raise RuntimeError(
            "the shared generator cannot be used within the func of stencil or map_shards; use default_rng"
        )
    _shared[:] = [default_rng(seed)]


def _generator() -> Generator:
    if not _shared:
        seed()
    return _shared[0]


def rand(
    *shape: int,
    dtype: _DTypeLike | None = _numpy.float64,
    out: _DistArray | None = None,
    mesh: _DeviceMesh | None = None,
    placements: _Placements = None,
) -> _Any:
    """Uniform values in [0, 1). Collective."""
    return _generator().random(shape or None, dtype, out, mesh=mesh, placements=placements)


def randn(
    *shape: int,
    dtype: _DTypeLike | None = _numpy.float64,
    out: _DistArray | None = None,
    mesh: _DeviceMesh | None = None,
    placements: _Placements = None,
) -> _Any:
    """Standard normal values. Collective."""
    return _generator().standard_normal(shape or None, dtype, out, mesh=mesh, placements=placements)


def randint(
    low: _Operand,
    high: "_Operand | None" = None,
    size: _ShapeLike | None = None,
    dtype: _DTypeLike = int,
    *,
    endpoint: bool = False,
    mesh: _DeviceMesh | None = None,
    placements: _Placements = None,
) -> _Any:
    """Integers from `low` up to but not including `high`. Collective."""
    return _generator().integers(low, high, size, dtype, endpoint=endpoint, mesh=mesh, placements=placements)


def random_sample(
    size: _ShapeLike | None = None,
    *,
    dtype: _DTypeLike | None = _numpy.float64,
    out: _DistArray | None = None,
    mesh: _DeviceMesh | None = None,
    placements: _Placements = None,
) -> _Any:
    """Uniform values in [0, 1). Collective."""
    return _generator().random(size, dtype, out, mesh=mesh, placements=placements)


def __getattr__(name: str) -> _Any:
    found = getattr(_numpy.random, name)
    if name.startswith("_") or isinstance(found, type) or not callable(found):
        return found
    # NumPy's own function would draw from a stream that differs between ranks.
    if name in ("ranf", "sample"):
        return random_sample
    if not hasattr(_numpy.random.Generator, name):
        raise AttributeError(
            f"mpishard.numpy.random has no {name}, which belongs to NumPy's legacy stream; use default_rng, whose "
            "bit_generator.state can be stored and restored"
        )
    return _presented_as(name, lambda *args, **options: getattr(_generator(), name)(*args, **options))
