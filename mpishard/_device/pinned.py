"""Page-locked host memory, lent for one transfer at a time. Importing this module imports CuPy."""

from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from mpishard._device.interface import Array

_ALIGNMENT = 64


class Pinned:
    """Synchronise the current stream before the host uses `buffers`."""

    def __init__(self, idle: list["Pinned"]) -> None:
        self._idle = idle
        self._uploading: Any = None  # the stream that may still be reading the memory
        self.memory: NDArray[np.uint8] = np.empty(0, np.uint8)
        self.buffers: list[NDArray[np.uint8]] = []

    def divide(self, sizes: Sequence[int]) -> None:
        starts = np.cumsum([0, *(-(-size // _ALIGNMENT) * _ALIGNMENT for size in sizes)]).tolist()
        grows = starts[-1] > self.memory.size
        if self._uploading is not None and (grows or self._uploading.ptr != cupy.cuda.get_current_stream().ptr):
            self._uploading.synchronize()
        self._uploading = None
        if grows:
            size = 1 << (starts[-1] - 1).bit_length()
            self.memory = np.frombuffer(cupy.cuda.alloc_pinned_memory(size), np.uint8, size)
        self.buffers = [self.memory[start : start + size] for start, size in zip(starts, sizes, strict=False)]

    def start_download(self, buffer: Array, source: Array) -> None:
        source.get(out=buffer, blocking=False)

    def start_upload(self, target: Array, buffer: Array) -> None:
        target.set(buffer)
        self._uploading = cupy.cuda.get_current_stream()

    def give_back(self) -> None:
        self._idle.append(self)
