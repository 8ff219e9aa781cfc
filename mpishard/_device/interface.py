"""What the floors above may ask of a device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from mpishard._layout.boxes import Shape

Array: TypeAlias = Any  # a NumPy or a CuPy array; CuPy ships no usable types
DType: TypeAlias = np.dtype[Any]
Piece: TypeAlias = tuple[slice, Callable[[], Array]]  # a place in a vector, and what makes its values on the host


class Device(ABC):
    kind: str  # "cpu" or "cuda"
    name: str  # "cpu" or "cuda:N"
    xp: Any  # the array namespace
    packing_bytes: int  # how much of a strided piece to pack into one message
    smallest_cut_bytes: int  # below which another message costs more than the memory that it saves
    strip_bytes: int  # how much of an array to work through at once
    is_addressable: bool  # NumPy can use its arrays as they are
    partitions_in_place: bool  # and so more cheaply than it sorts

    @abstractmethod
    def empty(self, shape: Shape, dtype: DType) -> Array:
        """An uninitialised C-ordered array."""

    @abstractmethod
    def adopt(self, array: Array) -> Array:
        """`array` itself if it lives here, else a copy that does."""

    @abstractmethod
    def copy(self, target: Array, source: Array) -> None:
        """Fill `target`, which lives here, bit for bit from `source`, which may live anywhere and may overlap it."""

    @abstractmethod
    def supports(self, dtype: DType) -> bool:
        """Whether arrays of this fixed-size dtype can live here."""

    @abstractmethod
    def fill_from_host(self, target: Array, pieces: Sequence[Piece]) -> None:
        """Fill a contiguous vector from its small pieces, in order, whose functions may run in any thread."""

    @abstractmethod
    def fill_uniform(self, target: Array, bits: np.random.BitGenerator) -> None:
        """Fill a contiguous vector as `Generator(bits).random` would, from a PCG64 whose state may then be anything."""

    def storable(self, dtype: DType) -> DType:
        """`dtype`, in a byte order that can live here."""
        return dtype if self.supports(dtype) else dtype.newbyteorder("=")

    def clone(self, array: Array) -> Array:
        """A fresh C-ordered copy on this device."""
        fresh = self.empty(array.shape, array.dtype)
        self.copy(fresh, array)
        return fresh

    def check_dtype(self, dtype: DType) -> None:
        if dtype.hasobject:
            raise TypeError(
                f"arrays of dtype {dtype} hold references, which mean nothing on another rank; "
                "convert to a fixed-size dtype with astype"
            )
        if not self.supports(dtype):
            raise TypeError(f"dtype {dtype} cannot live on {self.kind}; convert it, or use a mesh with device='cpu'")
