"""MPI calls on the arrays' own memory. They travel as bytes, since mpi4py rejects or misreads several dtypes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from mpi4py import MPI

from mpishard._comm.transports.protocol import Parcel, Wait
from mpishard._device.arrays import copy_into, landing_for, packed
from mpishard._device.interface import Array
from mpishard._layout.plans import Runs

if TYPE_CHECKING:
    from mpishard._comm.agreeing import Agreement
    from mpishard._device.cuda import Cuda

MESSAGE_LIMIT = 2**31 - 1
LARGEST_DEVICE_SUM = 64 << 10  # in bytes: MPI adds device buffers on the CPU, through a fresh copy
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


def as_bytes(array: Array) -> Array:
    if isinstance(array, np.ndarray):
        return array.ravel().view(_BYTE)
    # CuPy's ravel keeps the stride of a single element, and mpi4py refuses a negative one.
    return type(array)(array.nbytes, _BYTE, array.data)


class MpiTransport:
    """For arrays on the host."""

    name = "MPI"
    is_staged = False

    def __init__(self, agreement: "Agreement") -> None:
        self._comm, self._check, self._wait = agreement.comm, agreement.check, agreement.wait
        self.rank, self.size = self._comm.rank, self._comm.size

    @property
    def limit(self) -> int:
        return MESSAGE_LIMIT

    def can_sum(self, array: Array) -> bool:
        return array.dtype in NATIVE_SUMS

    def _expose(
        self, arrays: Sequence[Array], read: int, written: int
    ) -> tuple[list[Array], Callable[[], None] | None]:
        """The arrays as MPI may see them, and anything to do afterwards. It reads the first and writes the last."""
        return list(map(as_bytes, arrays)), None

    def post(self, sends: Sequence[Parcel], receives: Sequence[Parcel], tag: int) -> Wait:
        comm, requests, unpacking = self._comm, [], []
        for peer, view, _ in receives:
            if (landing := landing_for(view)) is not view:
                unpacking.append((view, landing))
            requests.append(comm.Irecv((as_bytes(landing), MPI.BYTE), peer, tag))
        for peer, view, _ in sends:
            # The request keeps a packed copy alive.
            requests.append(comm.Isend((as_bytes(packed(view)), MPI.BYTE), peer, tag))
        return (
            partial(_then_unpack, partial(self._wait, requests), unpacking)
            if unpacking
            else partial(self._wait, requests)
        )

    def _collective(self, call: Callable[..., object], arrays: Sequence[Array], read: int, written: int) -> None:
        self._check()
        views, deliver = self._expose(arrays, read, written)
        call(*views)
        if deliver is not None:
            deliver()

    def broadcast(self, array: Array, root: int) -> None:
        is_root = self.rank == root
        self._collective(lambda view: self._comm.Bcast((view, MPI.BYTE), root), [array], is_root, not is_root)

    def all_gather(self, mine: Array | None, array: Array, runs: Runs) -> None:
        self._check()
        views, deliver = self._expose([array] if mine is None else [mine, array], 1, 1)
        outgoing = MPI.IN_PLACE if mine is None else (views[0], MPI.BYTE)
        if runs.is_even:  # MPICH's Allgatherv takes half as long again
            self._comm.Allgather(outgoing, (views[-1], MPI.BYTE))
        else:
            self._comm.Allgatherv(outgoing, _in_bytes(views[-1], runs, array.itemsize))
        if deliver is not None:
            deliver()

    def scatter(self, array: Array, runs: Runs, root: int) -> None:
        def scatter(view: Array) -> None:
            if self.rank == root:
                self._comm.Scatterv(_in_bytes(view, runs, array.itemsize), MPI.IN_PLACE, root)
            else:
                self._comm.Scatterv(None, (view, MPI.BYTE), root)

        self._collective(scatter, [array], self.rank == root, self.rank != root)

    def all_sum(self, array: Array) -> None:
        self._check()
        self._comm.Allreduce(MPI.IN_PLACE, (array, NATIVE_SUMS[array.dtype]))


class GpuTransport(MpiTransport):
    """For a CUDA-aware MPI, which reads and writes the GPU's memory once the stream has caught up."""

    def __init__(self, agreement: "Agreement", gpu: "Cuda") -> None:
        super().__init__(agreement)
        self._gpu = gpu

    def can_sum(self, array: Array) -> bool:
        return array.dtype in NATIVE_SUMS and array.nbytes <= LARGEST_DEVICE_SUM

    def _expose(
        self, arrays: Sequence[Array], read: int, written: int
    ) -> tuple[list[Array], Callable[[], None] | None]:
        if not all(isinstance(array, np.ndarray) for array in arrays):
            # For receive buffers too: queued work may still be using memory that CuPy's pool has handed out again.
            self._gpu.synchronize()
        return list(map(as_bytes, arrays)), None

    def post(self, sends: Sequence[Parcel], receives: Sequence[Parcel], tag: int) -> Wait:
        arrays, unpack = in_c_order(sends, receives)
        views, deliver = self._expose(arrays, len(sends), len(receives))
        parcels = [(peer, view, True) for (peer, _, _), view in zip((*sends, *receives), views, strict=True)]
        wait = super().post(parcels[: len(sends)], parcels[len(sends) :], tag)

        def wait_and_deliver() -> None:
            wait()
            if deliver is not None:
                deliver()
            unpack()

        return wait_and_deliver

    def all_sum(self, array: Array) -> None:
        kind = NATIVE_SUMS[array.dtype]
        self._collective(lambda view: self._comm.Allreduce(MPI.IN_PLACE, [view, array.size, kind]), [array], 1, 1)


def in_c_order(sends: Sequence[Parcel], receives: Sequence[Parcel]) -> tuple[list[Array], Wait]:
    """A contiguous array for each parcel, and what then fills the receiving views from theirs."""
    landings = [(view, landing_for(view)) for _, view, _ in receives]
    arrays = [packed(view) for _, view, _ in sends] + [landing for _, landing in landings]
    return arrays, partial(_then_unpack, int, [(view, landing) for view, landing in landings if landing is not view])


def _then_unpack(wait: Wait, unpacking: Sequence[tuple[Array, Array]]) -> None:
    wait()
    for view, landing in unpacking:
        copy_into(view, landing)


def _in_bytes(view: Array, runs: Runs, itemsize: int) -> list[Any]:
    return [view, [count * itemsize for count in runs.counts], [at * itemsize for at in runs.offsets], MPI.BYTE]
