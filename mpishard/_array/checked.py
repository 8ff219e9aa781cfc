"""A guard on the input of a stateful tensor-parallel layer."""

import copy
import inspect
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple, SupportsIndex, TypeVar

import numpy as np

from mpishard._array.distarray import DistArray
from mpishard._comm import runtime
from mpishard._comm.mesh import DeviceMesh, check_mesh
from mpishard._layout.placements import as_integer
from mpishard._settings import settings

Module = TypeVar("Module")
_RULE = "_mpishard_rule"


class _Rule(NamedTuple):
    axis: int
    global_size: int | None
    ranks: int

    def __str__(self) -> str:
        return f"axis={self.axis}, global_size={self.global_size} on {self.ranks} ranks"

    def check(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not args and "x" not in kwargs:
            raise TypeError(f"a shard-checked {name} takes its input as the first positional argument or as x=")
        given = args[0] if args else kwargs["x"]
        shape = tuple(np.shape(given.local if isinstance(given, DistArray) else given))
        if not -len(shape) <= self.axis < len(shape):
            raise ValueError(f"{name} is sharded on axis {self.axis}, which an input of shape {shape} does not have")
        if self.global_size is not None and shape[self.axis] != self.global_size // self.ranks:
            raise ValueError(
                f"{name} needs this rank's share, {self.global_size // self.ranks} of {self.global_size}, along axis "
                f"{self.axis}, but the input has local shape {shape}; split it on that axis over {self.ranks} ranks"
            )


def shard_checked(
    module: Module, axis: int, global_size: int | None = None, *, mesh: DeviceMesh | None = None
) -> Module:
    """A deep copy of a callable object that checks its input's shape before each call. Local.

    A layer that keeps state, such as a membrane potential, would broadcast a wrongly sized input into it. The input
    is the first positional argument or `x=`, and a DistArray counts by its local shape. Only `layer(...)` is
    checked: calling another method, such as `layer.forward(...)`, bypasses the check. The copy's type is a
    subclass made for the purpose, which `__init_subclass__` hooks see.

    Args:
        module: an instance of a callable class. The copy is an instance of that class too.
        axis: the input's sharded axis. A negative one serves inputs with and without a leading time axis.
        global_size: that axis's whole length, of which the input must have this rank's share.
        mesh: the ranks that share it, such as `mesh["tp"]`.
    """
    if not callable(module) or isinstance(module, type) or inspect.isroutine(module):
        raise TypeError(f"shard_checked takes an instance of a class that defines __call__, not {module!r}")
    size = None if global_size is None else as_integer(global_size, "global_size")
    rule = _Rule(as_integer(axis, "axis"), size, _rank_count(mesh))
    if size is not None and (size < 0 or size % rule.ranks):
        raise ValueError(f"global_size must be a non-negative multiple of the mesh's {rule.ranks} ranks, not {size}")
    present = getattr(type(module), _RULE, None)
    if present is None:
        return _guarded(copy.deepcopy(module), rule)
    if present != rule:
        raise ValueError(f"the module is already checked for {present}, not {rule}; wrap the original module")
    return module


def _rank_count(mesh: DeviceMesh | None) -> int:
    mesh = settings.mesh if mesh is None else mesh
    if mesh is None:
        # Making the default mesh would be collective.
        return int(runtime.start().COMM_WORLD.size)
    check_mesh(mesh)
    return mesh.size


def _guarded(module: Module, rule: _Rule) -> Module:
    # Python looks __call__ up on the class, so the copy becomes an instance of a subclass.
    if not hasattr(type(module), _RULE):
        try:
            object.__setattr__(module, "__class__", _guarded_class(type(module), rule))  # type: ignore[arg-type]
        except TypeError as error:
            raise TypeError(
                f"cannot add a check to a {type(module).__name__} ({error}); wrap it in a class of your own"
            ) from None
    return module


def _rebuilt(build: Callable[..., Module], arguments: tuple[Any, ...], rule: tuple[int, int | None, int]) -> Module:
    """Stored pickles name this function: keep its place and its arguments."""
    return _guarded(build(*arguments), _Rule(*rule))


def _allocated(cls: Any, *arguments: Any) -> Any:
    """Stored pickles name this function too."""
    return cls.__new__(cls, *arguments)


@lru_cache(maxsize=256)
def _guarded_class(base: Any, rule: _Rule) -> type:
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        rule.check(base.__name__, args, kwargs)
        return base.__call__(self, *args, **kwargs)

    def reduce(self: Any, protocol: SupportsIndex) -> tuple[Any, ...]:
        # The subclass cannot be imported by name, so a pickle holds the base class and the rule.
        build, arguments, *rest = base.__reduce_ex__(self, max(int(protocol), 2))
        if getattr(build, "__name__", "") == "__newobj__":
            build = _allocated
        build, *arguments = (base if item is type(self) else item for item in (build, *arguments))
        return (_rebuilt, (build, tuple(arguments), tuple(rule)), *rest)

    members = {"__slots__": (), "__call__": call, "__reduce_ex__": reduce, _RULE: rule}
    members |= {name: getattr(base, name) for name in ("__module__", "__qualname__", "__doc__")}
    if hasattr(base, "__deepcopy__"):
        members["__deepcopy__"] = lambda self, memo: _guarded(base.__deepcopy__(self, memo), rule)
    if hasattr(base, "__copy__"):
        members["__copy__"] = lambda self: _guarded(base.__copy__(self), rule)
    return type(base)(base.__name__, (base,), members)  # type: ignore[no-any-return]
