"""Shards in GPU memory. Importing this module imports CuPy."""

import itertools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import cupy
import numpy as np

from mpishard._device import pcg
from mpishard._device.arrays import apart_from
from mpishard._device.host import usable_cores
from mpishard._device.interface import Array, Device, DType, Piece
from mpishard._device.pinned import Pinned
from mpishard._layout.boxes import Shape

_UPLOAD_BYTES = 16 << 20
_MOST_THREADS = 8  # ranks that are not bound to cores each see all of the node's


class Cuda(Device):
    kind = "cuda"
    xp = cupy
    packing_bytes = 64 << 20  # each message costs a launch and a synchronisation
    smallest_cut_bytes = 16 << 20
    strip_bytes = 64 << 20
    is_addressable = partitions_in_place = False

    def __init__(self, index: int) -> None:
        self.index = index
        self.name = f"cuda:{index}"
        self._idle_pinned: list[Pinned] = []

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
        pinned = self.lend_pinned([count * longest] * 2)
        buffers = [buffer.view(target.dtype) for buffer in pinned.buffers]
        self.synchronize()
        with ThreadPoolExecutor(min(_MOST_THREADS, len(usable_cores()))) as threads:
            for first, buffer in zip(range(0, len(pieces), count), itertools.cycle(buffers)):
                batch = pieces[first : first + count]
                start, stop = batch[0][0].start, batch[-1][0].stop
                list(threads.map(partial(_make_into, buffer, start), batch))
                self.synchronize()  # frees the other buffer
                pinned.start_upload(target[start:stop], buffer[: stop - start])
        pinned.give_back()

    def fill_uniform(self, target: Array, bits: np.random.BitGenerator) -> None:
        pcg.fill_uniform(target, bits)

    def synchronize(self) -> None:
        """Wait for the work queued on the user's current stream, of which MPI knows nothing."""
        self._check_current()
        cupy.cuda.get_current_stream().synchronize()

    def lend_pinned(self, sizes: Sequence[int]) -> Pinned:
        """Buffers of these sizes. Another thread, or a second exchange in flight, gets others."""
        try:
            pinned = self._idle_pinned.pop()
        except IndexError:
            pinned = Pinned(self._idle_pinned)
        pinned.divide(sizes)
        return pinned

    def current_stream(self) -> int:
        self._check_current()
        return int(cupy.cuda.get_current_stream().ptr)

    def bus_id(self) -> str:
        """Which of the node's GPUs this is, whatever CUDA_VISIBLE_DEVICES calls it."""
        return str(cupy.cuda.runtime.deviceGetPCIBusId(self.index))

    @staticmethod
    def nccl() -> Any:
        """CuPy's bindings, whose `available` says whether the library loaded."""
        from cupy.cuda import nccl

        return nccl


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
