"""Shards in GPU memory. Importing this module imports CuPy."""

import itertools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from mpishard._device import pcg
from mpishard._device.arrays import apart_from
from mpishard._device.host import usable_cores
from mpishard._device.interface import Array, Device, DType, Piece
from mpishard._layout.boxes import Shape

_ALIGNMENT = 64
_UPLOAD_BYTES = 16 << 20
_MOST_THREADS = 8  # ranks that are not bound to cores each see all of the node's


class Cuda(Device):
    kind = "cuda"
    xp = cupy
    packing_bytes = 64 << 20  # each message costs a launch and a synchronisation
    smallest_cut_bytes = 16 << 20

    def __init__(self, index: int) -> None:
        self.index = index
        self.name = f"cuda:{index}"
        self._pinned: NDArray[np.uint8] = np.empty(0, np.uint8)
        self._uploading: Any = None  # the stream that may still be reading `_pinned`

    def empty(self, shape: Shape, dtype: DType) -> Array:
        self._check_current()
        return cupy.empty(shape, dtype)

    def _check_current(self) -> None:
        # CuPy allocates, launches and synchronises on the current GPU, which each thread has its own of.
        if (current := cupy.cuda.runtime.getDevice()) != self.index:
            raise RuntimeError(
                f"this rank's shards live on {self.name}, but the current GPU is cuda:{current}; "
                f"make the call under `with cupy.cuda.Device({self.index}):`"
            )

    def adopt(self, array: Array) -> Array:
        if isinstance(array, np.ndarray):
            self._check_current()
            # Blocking, as the caller may overwrite a pinned input as soon as we return.
            return cupy.asarray(array, order="C", blocking=True)
        return array if array.device.id == self.index else array.copy()

    def copy(self, target: Array, source: Array) -> None:
        # CuPy copies contiguous arrays with memcpy, for which an overlap is undefined.
        cupy.copyto(target, apart_from(target, self.adopt(source)))

    def supports(self, dtype: DType) -> bool:
        return dtype.isnative and (dtype.char in "?bBhHiIlLqQefdFD" or dtype.name == "bfloat16")

    def fill_from_host(self, target: Array, pieces: Sequence[Piece]) -> None:
        """Threads fill one pinned buffer while the other is uploaded."""
        if len(pieces) <= 1:
            for place, make in pieces:
                self.copy(target[place], make())
            return
        longest = max(place.stop - place.start for place, _ in pieces) * target.itemsize
        count = min(len(pieces), max(1, _UPLOAD_BYTES // longest))
        buffers = [buffer.view(target.dtype) for buffer in self.pinned([count * longest] * 2)]
        self.synchronize()
        with ThreadPoolExecutor(min(_MOST_THREADS, len(usable_cores()))) as threads:
            for first, buffer in zip(range(0, len(pieces), count), itertools.cycle(buffers)):
                batch = pieces[first : first + count]
                start, stop = batch[0][0].start, batch[-1][0].stop
                list(threads.map(partial(_make_into, buffer, start), batch))
                self.synchronize()  # frees the other buffer
                self.start_upload(target[start:stop], buffer[: stop - start])

    def fill_uniform(self, target: Array, bits: np.random.BitGenerator) -> None:
        pcg.fill_uniform(target, bits)

    def synchronize(self) -> None:
        """Wait for the work queued on the user's current stream, of which MPI knows nothing."""
        self._check_current()
        cupy.cuda.get_current_stream().synchronize()

    def pinned(self, sizes: Sequence[int]) -> list[NDArray[np.uint8]]:
        """Page-locked host buffers of these sizes, valid until the next call. Synchronise before the host uses them."""
        starts = np.cumsum([0, *(-(-size // _ALIGNMENT) * _ALIGNMENT for size in sizes)]).tolist()
        grows = starts[-1] > self._pinned.size
        if self._uploading is not None and (grows or self._uploading.ptr != cupy.cuda.get_current_stream().ptr):
            self._uploading.synchronize()
        self._uploading = None
        if grows:
            size = 1 << (starts[-1] - 1).bit_length()
            self._pinned = np.frombuffer(cupy.cuda.alloc_pinned_memory(size), np.uint8, size)
        return [self._pinned[start : start + size] for start, size in zip(starts, sizes, strict=False)]

    def start_download(self, pinned: NDArray[np.uint8], source: Array) -> None:
        source.get(out=pinned, blocking=False)

    def start_upload(self, target: Array, pinned: NDArray[np.uint8]) -> None:
        target.set(pinned)
        self._uploading = cupy.cuda.get_current_stream()


def _make_into(buffer: Array, origin: int, piece: Piece) -> None:
    place, make = piece
    buffer[place.start - origin : place.stop - origin] = make()


@cache
def gpu(index: int) -> Cuda:
    return Cuda(index)


def bind(local_rank: int) -> Cuda:
    """Make this rank's GPU the current one, unless the user has already chosen one other than the first."""
    count = cupy.cuda.runtime.getDeviceCount()
    if not count:
        raise RuntimeError("no GPU is visible")
    index = cupy.cuda.runtime.getDevice() or local_rank % count
    cupy.cuda.Device(index).use()
    return gpu(index)
