"""Any transport, with its calls recorded for `ms.trace()`."""

import time
from collections.abc import Sequence

from mpishard._comm.monitor.tracing import record, timed
from mpishard._comm.transports.protocol import Parcel, Transport, Wait
from mpishard._device.interface import Array
from mpishard._layout.plans import Runs


class TracedTransport:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self.rank, self.size, self.name, self.is_staged = (
            transport.rank,
            transport.size,
            transport.name,
            transport.is_staged,
        )
        self.limit, self.can_sum = transport.limit, transport.can_sum
        self._prefix = "" if self.name == "MPI" else f"{self.name} "

    def post(self, sends: Sequence[Parcel], receives: Sequence[Parcel], tag: int) -> Wait:
        start = time.perf_counter()
        wait = self._transport.post(sends, receives, tag)
        posting, sent = time.perf_counter() - start, sum(array.nbytes for _, array, _ in sends)

        def recorded_wait() -> None:
            start = time.perf_counter()
            wait()
            record(f"{self._prefix}Isend/Irecv", sent, posting + time.perf_counter() - start)

        return recorded_wait

    def broadcast(self, array: Array, root: int) -> None:
        with timed(f"{self._prefix}Bcast", array.nbytes * (self.size - 1) if self.rank == root else 0):
            self._transport.broadcast(array, root)

    def all_gather(self, mine: Array | None, array: Array, runs: Runs) -> None:
        pattern = "Allgather" if runs.is_even else "Allgatherv"
        with timed(self._prefix + pattern, runs.counts[self.rank] * array.itemsize * (self.size - 1)):
            self._transport.all_gather(mine, array, runs)

    def scatter(self, array: Array, runs: Runs, root: int) -> None:
        sent = (sum(runs.counts) - runs.counts[root]) * array.itemsize if self.rank == root else 0
        with timed(f"{self._prefix}Scatterv", sent):
            self._transport.scatter(array, runs, root)

    def all_sum(self, array: Array) -> None:
        with timed(f"{self._prefix}Allreduce", array.nbytes):
            self._transport.all_sum(array)
