"""How users ask for a layout: one placement for each mesh axis."""

import operator
from dataclasses import dataclass
from typing import SupportsIndex, TypeAlias, cast


def as_integer(value: object, name: str) -> int:
    """`value` as a plain int, so that cache keys and comparisons never see a float or a bool."""
    if not isinstance(value, bool):
        try:
            return operator.index(cast(SupportsIndex, value))
        except TypeError:
            pass
    raise TypeError(f"{name} must be an integer, not {value!r}")


def as_integers(values: object, name: str) -> tuple[int, ...]:
    """Each item of `values` as a plain int."""
    if not hasattr(values, "__iter__"):
        raise TypeError(f"{name} must be a sequence of integers, not {values!r}")
    return tuple(as_integer(value, f"each item of {name}") for value in values)


@dataclass(frozen=True, slots=True)
class Shard:
    """Split array axis `axis` along this mesh axis."""

    __module__ = "mpishard"

    axis: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "axis", as_integer(self.axis, "Shard's axis"))

    def __repr__(self) -> str:
        return f"Shard({self.axis})"


@dataclass(frozen=True, slots=True)
class Replicate:
    """Every index of this mesh axis holds the same values."""

    __module__ = "mpishard"


@dataclass(frozen=True, slots=True)
class Partial:
    """The array is the sum of what the indices of this mesh axis hold."""

    __module__ = "mpishard"


@dataclass(frozen=True, slots=True)
class Owned:
    """Only index `index` of this mesh axis holds values; the others hold an empty array."""

    __module__ = "mpishard"

    index: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "index", as_integer(self.index, "Owned's index"))

    def __repr__(self) -> str:
        return f"Owned({self.index})"


Placement: TypeAlias = Shard | Replicate | Partial | Owned
