"""Shards in host memory."""

import numpy as np

from mpishard._device import pool
from mpishard._device.interface import Array, Device, DType
from mpishard._layout.boxes import Shape


class Host(Device):
    kind = name = "cpu"
    xp = np
    packing_bytes = 1 << 20  # stays in cache between packing and sending

    def empty(self, shape: Shape, dtype: DType) -> Array:
        return pool.empty(shape, dtype)

    def adopt(self, array: Array) -> Array:
        return array if isinstance(array, np.ndarray) else array.get()

    def copy(self, target: Array, source: Array) -> None:
        source = self.adopt(source)
        if target.dtype.names is not None:
            # NumPy copies records field by field, which drops their padding.
            opaque = np.dtype((np.void, target.itemsize))
            target, source = target.view(opaque), source.view(opaque)
        target[...] = source

    def supports(self, dtype: DType) -> bool:
        return True


HOST = Host()
