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
    HAVE_YOU_LEFT = enum.auto()


class _Farewell(NamedTuple):
    """The answer to HAVE_YOU_LEFT, if it is yes."""

    notice: Notice


class _Ballot(NamedTuple):
    topic: str
    is_won: bool | None = None  # None asks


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
        self._decided: set[str] = set()
        self._own_notice: Notice | None = None
        self.notice: Notice | None = None
        self.farewells: dict[int, Notice] = {}  # by world rank
        self.is_reporter: dict[str, bool] = {}  # by topic

    @property
    def is_over(self) -> bool:
        return self._all_left and not self._sending

    def announce(self, notice: Notice, source: int | None = None) -> None:
        if notice.supersedes(self.notice):
            self.notice = notice
            self._send(notice, [peer for peer in self._parents + self._children if peer != source])

    def leave(self, notice: Notice) -> None:
        self._own_notice = notice
        self.announce(notice)
        self._note_left(self._comm.rank)

    def ask_to_report(self, topic: str) -> None:
        """Rank 0 lets the first rank that asks report on `topic`, so that it is printed once."""
        self._send(_Ballot(topic), [0])

    def ask_whether_left(self, peer: int) -> None:
        self._send(_Signal.HAVE_YOU_LEFT, [peer])

    def poll(self) -> None:
        status = MPI.Status()
        # A probe may only drive MPI's progress and find the message at the next try.
        while message := self._comm.improbe(tag=_TAG, status=status) or self._comm.improbe(tag=_TAG, status=status):
            self._handle(message.recv(), status.source)
        self._sending = [request for request in self._sending if not request.Test()]

    def _handle(self, message: object, source: int) -> None:
        if isinstance(message, Notice):
            self.announce(message, source)
        elif message is _Signal.SUBTREE_LEFT:
            self._note_left(source)
        elif message is _Signal.ALL_LEFT:
            self._finish()
        elif message is _Signal.HAVE_YOU_LEFT and self._own_notice is not None:
            self._send(_Farewell(self._own_notice), [source])
        elif isinstance(message, _Farewell):
            self.farewells[message.notice.world_rank] = message.notice
        elif isinstance(message, _Ballot) and message.is_won is None:
            self._send(_Ballot(message.topic, message.topic not in self._decided), [source])
            self._decided.add(message.topic)
        elif isinstance(message, _Ballot):
            self.is_reporter[message.topic] = bool(message.is_won)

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
