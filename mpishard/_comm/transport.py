"""MPI calls on C-contiguous host or device arrays of any dtype.

Arrays travel as bytes, since mpi4py rejects or misreads several dtypes. Callers keep each call within
`Transport.limit`, deciding from what all ranks know: a rank that alone meets MPI's 2**31 limit hangs the rest.
"""

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np
from mpi4py import MPI

from mpishard._comm.monitor import tracing
from mpishard._device.arrays import device_of
from mpishard._device.interface import Array, Device
from mpishard._layout.plans import Runs
from mpishard._settings import settings

if TYPE_CHECKING:
    from mpishard._device.cuda import Cuda

T = TypeVar("T")

MESSAGE_LIMIT = 2**31 - 1
STAGING_LIMIT = 32 << 20
_DATA_TAG = 0
_BYTE = np.dtype(np.uint8)

# Only these sums are left to MPI: Open MPI saturates 8- and 16-bit ones, and MAX and MIN lose NaN.
NATIVE_SUMS = {
    np.dtype(np.float32): MPI.FLOAT,
    np.dtype(np.float64): MPI.DOUBLE,
    np.dtype(np.complex64): MPI.C_FLOAT_COMPLEX,
    np.dtype(np.complex128): MPI.C_DOUBLE_COMPLEX,
    np.dtype(np.int32): MPI.INT32_T,
    np.dtype(np.int64): MPI.INT64_T,
    np.dtype(np.uint32): MPI.UINT32_T,
    np.dtype(np.uint64): MPI.UINT64_T,
}


def _as_bytes(array: Array) -> Array:
    if isinstance(array, np.ndarray):
        return array.ravel().view(_BYTE)
    # CuPy's ravel keeps the stride of a single element, and mpi4py refuses a negative one.
    return type(array)(array.nbytes, _BYTE, array.data)


class _Buffers:
    """Arrays as MPI may see them, for one call: synchronised, and staged if MPI is not CUDA-aware."""

    __slots__ = ("_gpu", "_uploads", "views")

    def __init__(self, aware: bool, arrays: Sequence[Array], read: Sequence[bool], written: Sequence[bool]) -> None:
        self.views = views = list(map(_as_bytes, arrays))
        self._uploads: list[tuple[Array, Array]] = []
        on_gpu = [index for index, view in enumerate(views) if not isinstance(view, np.ndarray)]
        if not on_gpu:
            return
        self._gpu = cast("Cuda", device_of(views[on_gpu[0]]))
        if not aware:
            for index, pinned in zip(on_gpu, self._gpu.pinned([views[index].size for index in on_gpu]), strict=True):
                if read[index] and pinned.size:
                    self._gpu.start_download(pinned, views[index])
                if written[index] and pinned.size:
                    self._uploads.append((views[index], pinned))
                views[index] = pinned
        # For receive buffers too: queued work may still be using memory that CuPy's pool has handed out again.
        self._gpu.synchronize()

    def deliver(self) -> None:
        for target, pinned in self._uploads:
            self._gpu.start_upload(target, pinned)


class Transport:
    """One private communicator. Peers and roots are its own ranks."""

    def __init__(self, comm: MPI.Intracomm, is_cuda_aware: bool) -> None:
        self.comm = comm
        self.rank = comm.rank
        self.size = comm.size
        self.native_sums = NATIVE_SUMS
        self._library_is_aware = is_cuda_aware

    @property
    def is_cuda_aware(self) -> bool:
        asked = settings().cuda_aware
        return self._library_is_aware if asked is None else asked

    def stages(self, device: Device) -> bool:
        return device.kind != "cpu" and not self.is_cuda_aware

    def limit(self, device: Device) -> int:
        """The most bytes that one buffer of one call may have."""
        return min(MESSAGE_LIMIT, STAGING_LIMIT) if self.stages(device) else MESSAGE_LIMIT

    def send_and_receive(
        self,
        sends: Sequence[tuple[int, Array]],
        receives: Sequence[tuple[int, Array]],
        meanwhile: Callable[[], object] | None = None,
    ) -> None:
        """Messages between a pair of ranks match in order. `meanwhile` runs while they travel."""
        start = time.perf_counter()
        incoming = [True] * len(receives) + [False] * len(sends)
        messages = [*receives, *sends]
        buffers = _Buffers(self.is_cuda_aware, [array for _, array in messages], [not i for i in incoming], incoming)
        requests = [
            (self.comm.Irecv if is_incoming else self.comm.Isend)([view, MPI.BYTE], peer, _DATA_TAG)
            for (peer, _), view, is_incoming in zip(messages, buffers.views, incoming, strict=True)
        ]
        if meanwhile is not None:
            meanwhile()
        MPI.Request.Waitall(requests)
        buffers.deliver()
        if tracing.active:
            tracing.record("Isend/Irecv", sum(array.nbytes for _, array in sends), time.perf_counter() - start)

    def swap_on_host(self, sends: Sequence[Sequence[Any]], receives: Sequence[Sequence[Any]]) -> None:
        """The same, the short way, for messages that start with a peer and a small host array, of any strides."""
        comm, start, requests, unpacking = self.comm, time.perf_counter(), [], []
        for message in receives:
            landing = message[1]
            if not landing.flags.c_contiguous:
                landing = np.empty(landing.shape, landing.dtype)
                unpacking.append((message[1], landing))
            requests.append(comm.Irecv((_as_bytes(landing), MPI.BYTE), message[0], _DATA_TAG))
        for message in sends:
            # Ravelling packs a strided array, and the request keeps the copy alive.
            requests.append(comm.Isend((_as_bytes(message[1]), MPI.BYTE), message[0], _DATA_TAG))
        MPI.Request.Waitall(requests)
        for view, landing in unpacking:
            view[...] = landing
        if tracing.active:
            tracing.record("Isend/Irecv", sum(message[1].nbytes for message in sends), time.perf_counter() - start)

    def broadcast(self, array: Array, root: int) -> None:
        is_root = self.rank == root
        buffers = _Buffers(self.is_cuda_aware, [array], [is_root], [not is_root])
        self._call("Bcast", is_root * array.nbytes * (self.size - 1), [buffers.views[0], MPI.BYTE], root)
        buffers.deliver()

    def all_gather(self, mine: Array | None, array: Array, runs: Runs) -> None:
        """Fill `array` with each rank's run. `mine` is None on all ranks or none: then it is in `array` already."""
        sent = runs.counts[self.rank] * array.itemsize * (self.size - 1)
        name = "Allgather" if runs.is_even else "Allgatherv"  # MPICH's Allgatherv takes half as long again
        if type(mine) is type(array) is np.ndarray:
            self._call(name, sent, (_as_bytes(mine), MPI.BYTE), _gathered_in(_as_bytes(array), runs, array.itemsize))
            return
        if mine is None:
            buffers = _Buffers(self.is_cuda_aware, [array], [True], [True])
        else:
            buffers = _Buffers(self.is_cuda_aware, [array, mine], [False, True], [True, False])
        outgoing = MPI.IN_PLACE if mine is None else (buffers.views[1], MPI.BYTE)
        self._call(name, sent, outgoing, _gathered_in(buffers.views[0], runs, array.itemsize))
        buffers.deliver()

    def scatter(self, array: Array, runs: Runs, root: int) -> None:
        """`array` is the whole on root, which keeps its own run to itself, and the piece to fill elsewhere."""
        is_root = self.rank == root
        buffers = _Buffers(self.is_cuda_aware, [array], [is_root], [not is_root])
        if is_root:
            sent = (sum(runs.counts) - runs.counts[root]) * array.itemsize
            self._call("Scatterv", sent, _in_bytes(buffers.views[0], runs, array.itemsize), MPI.IN_PLACE, root)
        else:
            self._call("Scatterv", 0, None, [buffers.views[0], MPI.BYTE], root)
        buffers.deliver()

    def all_sum(self, array: Array) -> None:
        """In place, for the dtypes in `native_sums`."""
        buffers = _Buffers(self.is_cuda_aware, [array], [True], [True])
        self._call("Allreduce", array.nbytes, MPI.IN_PLACE, [buffers.views[0], array.size, NATIVE_SUMS[array.dtype]])
        buffers.deliver()

    def sum_scalar(self, value: Any) -> Any:
        """The same for one NumPy scalar."""
        held = np.array(value)
        self._call("Allreduce", held.nbytes, MPI.IN_PLACE, [held, NATIVE_SUMS[held.dtype]])
        return held[()]

    def swap_counts(self, counts: Sequence[int]) -> list[int]:
        """One number for each rank in, one from each rank out."""
        theirs = np.empty(self.size, np.int64)
        self._call("Alltoall", 0, [np.array(counts, np.int64), MPI.INT64_T], [theirs, MPI.INT64_T])
        return theirs.tolist()

    def broadcast_object(self, value: T, root: int) -> T:
        result: T = self._call("bcast", 0, value, root)
        return result

    def all_gather_objects(self, value: T) -> list[T]:
        result: list[T] = self._call("allgather", 0, value)
        return result

    def lowest(self, number: int) -> int:
        held = np.array([number], np.int64)
        self._call("Allreduce", 0, MPI.IN_PLACE, [held, MPI.INT64_T], MPI.MIN)
        return int(held[0])

    def _call(self, name: str, bytes_sent: int, *arguments: Any) -> Any:
        if not tracing.active or self.size == 1:
            return getattr(self.comm, name)(*arguments)
        start = time.perf_counter()
        result = getattr(self.comm, name)(*arguments)
        tracing.record(name, bytes_sent, time.perf_counter() - start)
        return result


def _in_bytes(view: Array, runs: Runs, itemsize: int) -> list[Any]:
    return [view, [count * itemsize for count in runs.counts], [at * itemsize for at in runs.offsets], MPI.BYTE]


def _gathered_in(view: Array, runs: Runs, itemsize: int) -> list[Any]:
    return [view, MPI.BYTE] if runs.is_even else _in_bytes(view, runs, itemsize)
