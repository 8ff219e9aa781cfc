"""Random arrays that depend on the seed alone: not on the ranks, the layout or the device."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from inspect import Parameter, Signature, signature
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from mpishard._array.distarray import DistArray
from mpishard._array.methods import Operand, Out
from mpishard._array.provenance import public_call
from mpishard._comm.mesh import DeviceMesh
from mpishard._device.arrays import device_of
from mpishard._device.interface import Array
from mpishard._layout.requests import Placements
from mpishard._primitives.arguments import ShapeLike, as_distarray, as_shape, mesh_of, on_host
from mpishard._primitives.results import to_result
from mpishard._primitives.writing import assign
from mpishard._settings import settings
from mpishard.numpy._streams import Streams, drawn

T = TypeVar("T")


def _shape_of(size: ShapeLike | None, *parameters: Operand) -> tuple[int, ...] | None:
    """None asks for a scalar."""
    shapes = [np.shape(parameter) for parameter in parameters]
    if size is None:
        return np.broadcast_shapes(*shapes) or None
    if np.broadcast_shapes(*shapes, as_shape(size)) != as_shape(size):
        raise ValueError(f"shape mismatch: parameters of shapes {shapes} cannot be broadcast to size {size}")
    return as_shape(size)


def _near(mesh: DeviceMesh | None, *arrays: object) -> DeviceMesh | None:
    """`mesh`, or else that of any DistArray among `arrays`."""
    return mesh or next((x.mesh for x in arrays if isinstance(x, DistArray)), None)


def _size_and_mesh(out: Out, size: ShapeLike | None, mesh: DeviceMesh | None) -> tuple[Any, DeviceMesh | None]:
    """Those of a draw that is to fill `out`, if there is one."""
    if out is None:
        return size, mesh
    if size is not None and as_shape(size) != np.shape(out):
        raise ValueError(f"size must match out.shape when used together, but they are {size} and {np.shape(out)}")
    return np.shape(out), _near(mesh, out)


def _filled(result: Any, out: Out) -> Any:
    return result if out is None else to_result(result, out)


class Generator:
    """Like `numpy.random.Generator`, but arrays are DistArrays. Every rank makes the same calls, which are collective.

    `random` and `uniform` give NumPy's own values. The other distributions draw each block of the flat index from a
    stream of its own, so their arrays differ from NumPy's. Methods also take `mesh=` and `placements=`.
    """

    __module__ = "mpishard.numpy.random"

    def __init__(self, bit_generator: np.random.PCG64 | np.random.PCG64DXSM) -> None:
        if not isinstance(bit_generator, (np.random.PCG64, np.random.PCG64DXSM)):
            raise TypeError(f"{type(bit_generator).__name__} cannot skip to a rank's part of its stream; use PCG64")
        self._generator = np.random.Generator(bit_generator)

    @property
    def _serial(self) -> np.random.Generator:
        if settings().blocks_module is not None:
            raise RuntimeError(
                "a shared generator cannot be used within the func of stencil or map_shards, as the ranks would "
                "draw unequally; draw a DistArray beforehand and pass it, or make a generator within func"
            )
        return self._generator

    @property
    def bit_generator(self) -> Any:
        """The state, the same on every rank, to store and restore."""
        return self._serial.bit_generator

    def spawn(self, n_children: int) -> list[Generator]:
        return [Generator(child) for child in self.bit_generator.spawn(n_children)]

    @public_call
    def random(
        self,
        size: ShapeLike | None = None,
        dtype: Any = np.float64,
        out: Out = None,
        *,
        mesh: DeviceMesh | None = None,
        placements: Placements = None,
    ) -> Any:
        size, mesh = _size_and_mesh(out, size, mesh)
        if size is None:
            return self._serial.random(None, dtype)
        dtype, state = self._serial.random(0, dtype).dtype, self.bit_generator.state

        def after(count: int) -> np.random.Generator:
            bits = type(self.bit_generator)(0)
            bits.state = state
            if dtype == np.float64:
                bits.advance(count)
                bits.state = state | {"state": bits.state["state"]}  # advancing drops a waiting half of a draw
            elif count:
                # Each 64-bit draw serves two values, and half of one may be waiting.
                whole, half = divmod(count - state["has_uint32"], 2)
                np.random.Generator(bits.advance(whole)).random(half, dtype)
            return np.random.Generator(bits)

        def draw(values: Array, start: int) -> None:
            device_of(values).fill_uniform(values, after(start).bit_generator)

        result = drawn(size, dtype, draw, mesh, placements)
        self.bit_generator.state = after(result.size).bit_generator.state
        return _filled(result, out)

    @public_call
    def uniform(
        self,
        low: Operand = 0.0,
        high: Operand = 1.0,
        size: ShapeLike | None = None,
        *,
        dtype: DTypeLike | None = np.float64,
        out: Out = None,
        mesh: DeviceMesh | None = None,
        placements: Placements = None,
    ) -> Any:
        size, mesh = _size_and_mesh(out, size, mesh)
        if (shape := _shape_of(size, low, high)) is None:
            return self._serial.uniform(on_host(low), on_host(high))
        if not np.all(np.isfinite(width := np.subtract(high, low, dtype=float))):
            raise OverflowError("high - low range exceeds valid bounds")
        if np.any(width < 0):
            raise ValueError("high - low < 0")
        return _scaled(self.random(shape, dtype, out, mesh=_near(mesh, low, high), placements=placements), width, low)

    @public_call
    def standard_normal(
        self,
        size: ShapeLike | None = None,
        dtype: DTypeLike | None = np.float64,
        out: Out = None,
        *,
        mesh: DeviceMesh | None = None,
        placements: Placements = None,
    ) -> Any:
        size, mesh = _size_and_mesh(out, size, mesh)
        return _filled(self._in_blocks("standard_normal", {}, size, {"dtype": dtype}, mesh, placements), out)

    @public_call
    def normal(
        self,
        loc: Operand = 0.0,
        scale: Operand = 1.0,
        size: ShapeLike | None = None,
        *,
        dtype: DTypeLike | None = np.float64,
        out: Out = None,
        mesh: DeviceMesh | None = None,
        placements: Placements = None,
    ) -> Any:
        size, mesh = _size_and_mesh(out, size, mesh)
        if (shape := _shape_of(size, loc, scale)) is None:
            return self._serial.normal(on_host(loc), on_host(scale))
        if np.any(np.less(scale, 0)):
            raise ValueError("scale < 0")
        values = self.standard_normal(shape, dtype, out, mesh=_near(mesh, loc, scale), placements=placements)
        return _scaled(values, scale, loc)

    @public_call
    def integers(
        self,
        low: Operand,
        high: Operand | None = None,
        size: ShapeLike | None = None,
        dtype: DTypeLike | None = np.int64,
        endpoint: bool = False,
        *,
        mesh: DeviceMesh | None = None,
        placements: Placements = None,
    ) -> Any:
        bounds = {"low": 0, "high": low} if high is None else {"low": low, "high": high}
        return self._in_blocks("integers", bounds, size, {"dtype": dtype, "endpoint": endpoint}, mesh, placements)

    def permutation(self, x: Operand, axis: int = 0) -> Any:
        """NumPy's values; every rank draws the whole order. For an integer, the result is a plain array."""
        if not isinstance(x, DistArray):
            return self._serial.permutation(x, axis)
        return x.take(self._serial.permutation(x.shape[axis]), axis)

    def shuffle(self, x: Any, axis: int = 0) -> None:
        if isinstance(x, DistArray):
            assign(x, self.permutation(x, axis))
        else:
            self._serial.shuffle(x, axis)

    def choice(
        self,
        a: Operand,
        size: ShapeLike | None = None,
        replace: bool = True,
        p: Operand | None = None,
        axis: int = 0,
        shuffle: bool = True,
    ) -> Any:
        """NumPy's values; every rank draws all the indices, and gathers `p`."""
        if not (isinstance(a, DistArray) and a.ndim):
            return self._serial.choice(on_host(a), size, replace, on_host(p), axis, shuffle)
        return a.take(self._serial.choice(a.shape[axis], size, replace, on_host(p), 0, shuffle), axis)

    def _in_blocks(
        self,
        name: str,
        parameters: dict[str, Any],
        size: ShapeLike | None,
        options: dict[str, Any],
        mesh: DeviceMesh | None = None,
        placements: Placements = None,
    ) -> Any:
        if fields := [value for value in parameters.values() if isinstance(value, DistArray) and value.size > 1]:
            whole = _shape_of(size, *parameters.values()) or ()
            return self._streams(name, options).of_fields(parameters, whole, mesh or mesh_of(*fields), placements)
        parameters = {key: on_host(value) for key, value in parameters.items()}
        if (shape := _shape_of(size, *parameters.values())) is None:
            return getattr(self._serial, name)(**parameters, **options)
        # NumPy checks the parameters, on every rank, and gives the dtype.
        dtype = getattr(np.random.default_rng(0), name)(
            **parameters, size=_shape_of(None, *parameters.values()) or 1, **options
        ).dtype
        return self._streams(name, options).of_plain(parameters, shape, dtype, mesh, placements)

    def _streams(self, name: str, options: dict[str, Any]) -> Streams:
        return Streams(name, options, self.bit_generator.random_raw(2).tolist())

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name in _MULTIVARIATE:
            return presented_as(name, lambda *args, **named: self._whole(name, *args, **named))
        if name not in _PARAMETERS:
            raise AttributeError(f"'Generator' object has no attribute {name!r}")
        return public_call(presented_as(name, lambda *args, **named: self._distribution(name, *args, **named)))

    def _whole(self, name: str, /, *args: object, **named: Any) -> Any:
        out = named.pop("out") if isinstance(named.get("out"), DistArray) else None
        drawn = getattr(self._serial, name)(*map(on_host, args), **{key: on_host(v) for key, v in named.items()})
        return drawn if out is None else to_result(as_distarray(drawn, out._mesh), out)

    def _distribution(
        self, name: str, /, *args: Any, mesh: DeviceMesh | None = None, placements: Placements = None, **named: Any
    ) -> Any:
        names = _PARAMETERS[name].split()
        places = [*names, "size", *(["dtype", "method"] if name == "standard_exponential" else ["dtype"]), "out"]
        if len(args) > len(places) or not named.keys().isdisjoint(places[: len(args)]):
            raise TypeError(f"{name} was given too many arguments, or one both by its place and by its name")
        named |= dict(zip(places, args, strict=False))
        parameters, out = {key: named.pop(key) for key in names if key in named}, named.pop("out", None)
        size, mesh = _size_and_mesh(out, named.pop("size", None), mesh)
        return _filled(self._in_blocks(name, parameters, size, named, mesh, placements), out)


def presented_as(name: str, function: Callable[..., T]) -> Callable[..., T]:
    """`function`, which `help` then shows with the name and the parameters of the generator's method `name`."""
    function.__name__ = name
    vars(function)["__signature__"] = _signature_of(name)
    return function


@cache
def _signature_of(name: str) -> Signature | None:
    try:
        _, *parameters = signature(vars(Generator).get(name) or getattr(np.random.Generator, name)).parameters.values()
    except ValueError:  # a NumPy that was compiled without signatures
        return None
    if name in _PARAMETERS:
        parameters += [Parameter(extra, Parameter.KEYWORD_ONLY, default=None) for extra in ("mesh", "placements")]
    return Signature(parameters)


def _scaled(values: DistArray, scale: Operand, shift: Operand) -> DistArray:
    values *= scale
    values += shift
    return values


# Drawn whole, as plain arrays, by every rank.
_MULTIVARIATE = ("bytes", "dirichlet", "multinomial", "multivariate_hypergeometric", "multivariate_normal", "permuted")
_PARAMETERS = {
    **dict.fromkeys(("standard_cauchy", "standard_exponential"), ""),
    **dict.fromkeys(("gumbel", "laplace", "logistic"), "loc scale"),
    **dict.fromkeys(("exponential", "rayleigh"), "scale"),
    **dict.fromkeys(("pareto", "power", "weibull", "zipf"), "a"),
    **dict.fromkeys(("binomial", "negative_binomial"), "n p"),
    **dict.fromkeys(("geometric", "logseries"), "p"),
    **dict.fromkeys(("chisquare", "standard_t"), "df"),
    "beta": "a b",
    "f": "dfnum dfden",
    "gamma": "shape scale",
    "hypergeometric": "ngood nbad nsample",
    "lognormal": "mean sigma",
    "noncentral_chisquare": "df nonc",
    "noncentral_f": "dfnum dfden nonc",
    "poisson": "lam",
    "standard_gamma": "shape",
    "triangular": "left mode right",
    "vonmises": "mu kappa",
    "wald": "mean scale",
}
