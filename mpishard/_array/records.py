"""Plain descriptions of shards."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from mpishard._device.arrays import device_of, is_array
from mpishard._device.binding import device_kind
from mpishard._device.interface import Array
from mpishard._layout.placements import as_integer, as_integers


@dataclass(frozen=True, slots=True, init=False)
class ShardMetadata:
    """Where one shard lies in the whole array, and who holds it. Immutable; local.

    Attributes:
        shard_offsets: the global index of the shard's first element.
        shard_sizes: the shard's shape.
        rank: the mesh rank that holds it.
        device: "cpu" or "cuda:N".
    """

    __module__ = "mpishard"  # where pickles look for it
    shard_offsets: tuple[int, ...]
    shard_sizes: tuple[int, ...]
    rank: int
    device: str

    def __init__(self, shard_offsets: Sequence[int], shard_sizes: Sequence[int], rank: int, device: str) -> None:
        offsets, sizes = as_integers(shard_offsets, "shard_offsets"), as_integers(shard_sizes, "shard_sizes")
        rank = as_integer(rank, "rank")
        if len(offsets) != len(sizes):
            raise ValueError(f"shard_offsets {offsets} and shard_sizes {sizes} must each have one entry for each axis")
        for name, numbers in (("shard_offsets", offsets), ("shard_sizes", sizes), ("rank", (rank,))):
            if min(numbers, default=0) < 0:
                raise ValueError(f"{name} cannot be negative, but has {min(numbers)}")
        if device_kind(device) == device != "cpu":
            raise ValueError("a shard lives on one GPU; pass device='cuda:N', as mesh.device gives it")
        for name, value in (("shard_offsets", offsets), ("shard_sizes", sizes), ("rank", rank), ("device", device)):
            object.__setattr__(self, name, value)


@dataclass(frozen=True, slots=True, eq=False)
class LocalShard:
    """A NumPy or CuPy array, with the metadata that places it in the whole. Local."""

    __module__ = "mpishard"
    array: Array
    metadata: ShardMetadata

    def __post_init__(self) -> None:
        if not isinstance(self.metadata, ShardMetadata):
            raise TypeError(f"metadata must be a ShardMetadata, not {type(self.metadata).__name__}")
        for what, found, stated in (
            ("device", _device_name(self.array), self.metadata.device),
            ("shape", self.array.shape, self.metadata.shard_sizes),
        ):
            if found != stated:
                raise ValueError(
                    f"the array has {what} {found!r}, but its metadata says {stated!r}; "
                    "LocalShard.from_array_and_offsets derives metadata that fits"
                )

    @classmethod
    def from_array_and_offsets(cls, array: Array, shard_offsets: Sequence[int], rank: int) -> Self:
        """The shard whose sizes and device are `array`'s. Local."""
        device = _device_name(array)
        return cls(array, ShardMetadata(shard_offsets, array.shape, rank, device))


def _device_name(array: object) -> str:
    if not is_array(array):
        raise TypeError(f"a shard is a NumPy or CuPy array, not {type(array).__name__}; convert it with asarray")
    return device_of(array).name
