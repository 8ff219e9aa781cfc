"""What the floors above may ask of a device."""

from abc import ABC, abstractmethod
from typing import Any, TypeAlias

import numpy as np

from mpishard._layout.boxes import Shape

Array: TypeAlias = Any  # a NumPy or a CuPy array; CuPy ships no usable types
DType: TypeAlias = np.dtype[Any]


class Device(ABC):
    kind: str  # "cpu" or "cuda"
    name: str  # "cpu" or "cuda:N"
    xp: Any  # the array namespace
    packing_bytes: int  # how much of a strided piece to pack into one message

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
