"""NCCL, through CuPy. Calls are queued on the current stream, and the host does not wait for the GPU.

NCCL has no tags and compares nothing, so the hosts first make sure, through MPI, that their steps match.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from mpishard._comm.transports import mpi
from mpishard._comm.transports.protocol import Parcel, Wait
from mpishard._device.interface import Array
from mpishard._layout.plans import Runs

if TYPE_CHECKING:
    from mpishard._comm.agreeing import Agreement
    from mpishard._device.cuda import Cuda

# NCCL has no complex types, and the sum of complex numbers is that of their parts.
_SUMS = {"int32": "INT32", "uint32": "UINT32", "int64": "INT64", "uint64": "UINT64"}
_SUMS |= dict.fromkeys(("float32", "complex64"), "FLOAT32") | dict.fromkeys(("float64", "complex128"), "FLOAT64")
_NOTHING = np.empty(0, np.uint8)


class NcclTransport:
    """Made by all the ranks of a channel, within a step."""

    name = "NCCL"
    is_staged = False

    def __init__(self, agreement: "Agreement", gpu: "Cuda") -> None:
        self._check, self._hosts, self._gpu = agreement.check, mpi.MpiTransport(agreement), gpu
        self._library = gpu.nccl()
        self.rank, self.size = self._hosts.rank, self._hosts.size
        agreement.check()
        name = agreement.comm.bcast(None if self.rank else self._library.get_unique_id())
        self._nccl = self._library.NcclCommunicator(self.size, name, self.rank)

    def close(self) -> None:
        self._gpu.synchronize()
        self._nccl.destroy()

    @property
    def limit(self) -> int:
        return self._hosts.limit

    def can_sum(self, array: Array) -> bool:
        return array.dtype.name in _SUMS

    @contextmanager
    def _grouped(self, arrays: Sequence[Array], read: int, written: int) -> Iterator[tuple[list[int], int, int]]:
        """The arrays' device addresses, the type of a byte, and the stream. Calls within one group run together."""
        views = list(map(mpi.as_bytes, arrays))
        # Only root's input, a host `out` and a file's tiles are on the host.
        on_gpu = [self._gpu.adopt(view) if index < read else self._stand_in(view) for index, view in enumerate(views)]
        self._library.groupStart()
        try:
            yield [view.data.ptr for view in on_gpu], self._library.NCCL_UINT8, self._gpu.current_stream()
        finally:
            self._library.groupEnd()
        for index in range(len(views) - written, len(views)):
            if on_gpu[index] is not views[index] and views[index].size:
                on_gpu[index].get(out=views[index])

    def _stand_in(self, view: Array) -> Array:
        return self._gpu.empty(view.shape, view.dtype) if isinstance(view, np.ndarray) else view

    def post(self, sends: Sequence[Parcel], receives: Sequence[Parcel], tag: int) -> Wait:
        greetings = [(peer, _NOTHING, True) for peer in {peer for peer, _, _ in (*sends, *receives)}]
        self._hosts.post(greetings, greetings, tag)()
        arrays, unpack = mpi.in_c_order(sends, receives)
        with self._grouped(arrays, len(sends), len(receives)) as (addresses, byte, stream):
            for index, ((peer, view, _), address) in enumerate(zip((*sends, *receives), addresses, strict=True)):
                (self._nccl.send if index < len(sends) else self._nccl.recv)(address, view.nbytes, byte, peer, stream)
        return unpack  # which, like all later work on the stream, follows the messages by itself

    def broadcast(self, array: Array, root: int) -> None:
        self._check()
        with self._grouped([array], self.rank == root, self.rank != root) as ((address,), byte, stream):
            self._nccl.broadcast(address, address, array.nbytes, byte, root, stream)

    def all_gather(self, mine: Array | None, array: Array, runs: Runs) -> None:
        self._check()
        size = array.itemsize
        with self._grouped([array] if mine is None else [mine, array], 1, 1) as (addresses, byte, stream):
            places = [addresses[-1] + offset * size for offset in runs.offsets]
            own = places[self.rank] if mine is None else addresses[0]
            if runs.is_even:
                self._nccl.allGather(own, addresses[-1], runs.counts[0] * size, byte, stream)
                return
            for root, (place, count) in enumerate(zip(places, runs.counts, strict=True)):
                if count:
                    self._nccl.broadcast(own if root == self.rank else place, place, count * size, byte, root, stream)

    def scatter(self, array: Array, runs: Runs, root: int) -> None:
        self._check()
        size = array.itemsize
        with self._grouped([array], self.rank == root, self.rank != root) as ((address,), byte, stream):
            for peer, (offset, count) in enumerate(zip(runs.offsets, runs.counts, strict=True)):
                if count and self.rank == root != peer:
                    self._nccl.send(address + offset * size, count * size, byte, peer, stream)
                elif count and self.rank == peer != root:
                    self._nccl.recv(address, count * size, byte, root, stream)

    def all_sum(self, array: Array) -> None:
        self._check()
        kind = getattr(self._library, f"NCCL_{_SUMS[array.dtype.name]}")
        count = array.size * (2 if array.dtype.kind == "c" else 1)
        with self._grouped([array], 1, 1) as ((address,), _, stream):
            self._nccl.allReduce(address, address, count, kind, self._library.NCCL_SUM, stream)
