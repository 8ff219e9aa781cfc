"""How the ranks of a mesh learn that one of them takes no further part.

A leaving rank says how many collective steps it completed. Whoever is in a later step waits in vain. Only the
lowest count matters, so only news of a lower one is passed on, along a tree: a normal exit costs O(P) messages.
The same tree tells all ranks when the last has left, after which no message is in flight.
"""

import enum
from typing import Any, NamedTuple

from mpi4py import MPI

_TAG = 1
_FAN_OUT = 8


class Notice(NamedTuple):
    epoch: int  # a test suite's ranks meet again after each test, which voids older notices
    completed: int
    world_rank: int
    reason: str

    def supersedes(self, other: "Notice | None") -> bool:
        return other is None or (-self.epoch, self.completed) < (-other.epoch, other.completed)


class _Signal(enum.Enum):
    SUBTREE_LEFT = enum.auto()
    ALL_LEFT = enum.auto()
    MAY_I_REPORT = enum.auto()
    YOU_REPORT = enum.auto()
    ANOTHER_REPORTS = enum.auto()


class Departures:
    """This rank's node of the tree. Not thread-safe: the watchdog's lock guards it."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        self._comm = comm
        rank = comm.rank
        self._parents = [(rank - 1) // _FAN_OUT] if rank else []
        self._children = list(range(rank * _FAN_OUT + 1, min((rank + 1) * _FAN_OUT + 1, comm.size)))
        self._awaited = {rank, *self._children}
        self._sending: list[MPI.Request] = []
        self._all_left = False
        self._reporter_chosen = False
        self.notice: Notice | None = None
        self.is_reporter: bool | None = None

    @property
    def is_over(self) -> bool:
        return self._all_left and not self._sending

    def announce(self, notice: Notice, source: int | None = None) -> None:
        if notice.supersedes(self.notice):
            self.notice = notice
            self._send(notice, [peer for peer in self._parents + self._children if peer != source])

    def leave(self, notice: Notice) -> None:
        self.announce(notice)
        self._note_left(self._comm.rank)

    def ask_to_report(self) -> None:
        """Rank 0 lets the first rank that asks report the job's failure, so that it is printed once."""
        self._send(_Signal.MAY_I_REPORT, [0])

    def poll(self) -> None:
        status = MPI.Status()
        # A probe may only drive MPI's progress and find the message at the next try.
        while message := self._comm.improbe(tag=_TAG, status=status) or self._comm.improbe(tag=_TAG, status=status):
            self._handle(message.recv(), status.source)
        self._sending = [request for request in self._sending if not request.Test()]

    def _handle(self, message: Notice | _Signal, source: int) -> None:
        if isinstance(message, Notice):
            self.announce(message, source)
        elif message is _Signal.SUBTREE_LEFT:
            self._note_left(source)
        elif message is _Signal.ALL_LEFT:
            self._finish()
        elif message is _Signal.MAY_I_REPORT:
            self._send(_Signal.ANOTHER_REPORTS if self._reporter_chosen else _Signal.YOU_REPORT, [source])
            self._reporter_chosen = True
        else:
            self.is_reporter = message is _Signal.YOU_REPORT

    def _note_left(self, rank: int) -> None:
        if rank not in self._awaited:
            return
        self._awaited.remove(rank)
        if not self._awaited:
            self._send(_Signal.SUBTREE_LEFT, self._parents)
            if not self._parents:
                self._finish()

    def _finish(self) -> None:
        self._send(_Signal.ALL_LEFT, self._children)
        self._all_left = True

    def _send(self, message: Any, peers: list[int]) -> None:
        self._sending += [self._comm.isend(message, peer, _TAG) for peer in peers]
