"""The classes that `shard_checked` makes. Stored pickles name this module, so it keeps its place."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple, SupportsIndex, TypeVar

import numpy as np

from mpishard._array.distarray import DistArray

Module = TypeVar("Module")
RULE_ATTRIBUTE = "_mpishard_rule"


class ShardRule(NamedTuple):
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


def guarded(module: Module, rule: ShardRule) -> Module:
    # Python looks __call__ up on the class, so the copy becomes an instance of a subclass.
    if not hasattr(type(module), RULE_ATTRIBUTE):
        try:
            object.__setattr__(module, "__class__", _guarded_class(type(module), rule))  # type: ignore[arg-type]
        except TypeError as error:
            raise TypeError(
                f"cannot add a check to a {type(module).__name__} ({error}); wrap it in a class of your own"
            ) from None
    return module


def _rebuilt(build: Callable[..., Module], arguments: tuple[Any, ...], rule: tuple[int, int | None, int]) -> Module:
    """Stored pickles name this function: keep its place and its arguments."""
    return guarded(build(*arguments), ShardRule(*rule))


def _allocated(cls: Any, *arguments: Any) -> Any:
    """Stored pickles name this function too."""
    return cls.__new__(cls, *arguments)


@lru_cache(maxsize=256)
def _guarded_class(base: Any, rule: ShardRule) -> type:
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

    members = {"__slots__": (), "__call__": call, "__reduce_ex__": reduce, RULE_ATTRIBUTE: rule}
    members |= {name: getattr(base, name) for name in ("__module__", "__qualname__", "__doc__")}
    if hasattr(base, "__deepcopy__"):
        members["__deepcopy__"] = lambda self, memo: guarded(base.__deepcopy__(self, memo), rule)
    if hasattr(base, "__copy__"):
        members["__copy__"] = lambda self: guarded(base.__copy__(self), rule)
    return type(base)(base.__name__, (base,), members)  # type: ignore[no-any-return]
