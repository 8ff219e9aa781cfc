"""The ranks of a mesh that differ only along some of its axes, and the ways in which they talk within a step."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar, cast

import numpy as np
from mpi4py import MPI

from mpishard._comm.agreeing import Agreement
from mpishard._comm.monitor import tracing
from mpishard._comm.monitor.steps import Steps
from mpishard._comm.transports.mpi import GpuTransport, MpiTransport
from mpishard._comm.transports.nccl import NcclTransport
from mpishard._comm.transports.protocol import Transport
from mpishard._comm.transports.staged import StagedTransport
from mpishard._comm.transports.traced import TracedTransport
from mpishard._device.host import HOST
from mpishard._device.interface import Device
from mpishard._settings import settings

if TYPE_CHECKING:
    from mpishard._device.cuda import Cuda

T = TypeVar("T")


class Channel(Agreement):
    """Peers and roots are counted within it."""

    def __init__(self, comm: MPI.Intracomm, steps: Steps, library_is_aware: bool, is_polled: bool) -> None:
        super().__init__(comm, steps, is_polled)
        self._library_is_aware = library_is_aware
        self._for_host = MpiTransport(self)
        self._nccl: NcclTransport | None = None

    @property
    def is_cuda_aware(self) -> bool:
        asked = settings().cuda_aware
        return self._library_is_aware if asked is None else asked

    def transport(self, device: Device) -> Transport:
        """Every rank asks, even one with nothing to send."""
        transport = self._for_host if device is HOST else self._for_gpu(cast("Cuda", device))
        return TracedTransport(transport) if tracing.active and self.size > 1 else transport

    def _for_gpu(self, gpu: "Cuda") -> Transport:
        if settings().nccl and self.size > 1:
            self._nccl = self._nccl or NcclTransport(self, gpu)
            return self._nccl
        return (GpuTransport if self.is_cuda_aware else StagedTransport)(self, gpu)

    def largest(self, number: float) -> float:
        """Of one double from each rank, none of them NaN."""
        held = np.array(number, np.float64)
        self._collective("Allreduce", MPI.IN_PLACE, (held, MPI.DOUBLE), MPI.MAX)
        return float(held)

    def swap_counts(self, counts: Sequence[int]) -> list[int]:
        """One number for each rank in, one from each rank out."""
        if self.size == 2:  # all four fit in the check
            row = [0, 0, *counts] if self.rank else counts
            table = self.sum_of(0, *row)
            return [int(table[self.rank]), int(table[2 + self.rank])]
        theirs = np.empty(self.size, np.int64)
        self._collective("Alltoall", (np.array(counts, np.int64), MPI.INT64_T), (theirs, MPI.INT64_T))
        return theirs.tolist()

    def broadcast_object(self, value: T, root: int) -> T:
        return cast(T, self._collective("bcast", value, root))

    def all_gather_objects(self, value: T) -> list[T]:
        return cast(list[T], self._collective("allgather", value))

    def close(self) -> None:
        if self._nccl is not None:
            self._nccl.close()
        self.comm.free()

    def _collective(self, name: str, *arguments: object) -> object:
        if not tracing.active or self.size == 1:
            self.check()
            return getattr(self.comm, name)(*arguments)
        with tracing.timed(name, 0, self._steps.call):
            self.check()
            return getattr(self.comm, name)(*arguments)
