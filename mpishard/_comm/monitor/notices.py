"""What the ranks of a mesh tell each other beside its collective steps, while they wait or once they have left.

A leaving rank says how many steps it completed: whoever is in a later one waits in vain. A waiting rank claims the
stamp of its step. Only news is passed on, along a tree, so that a normal exit or a slow step costs O(P) messages.
The same tree tells all ranks when the last has left, after which no message is in flight.
"""

import enum
import time
from collections.abc import Callable
from typing import NamedTuple

from mpi4py import MPI

from mpishard._comm.monitor.reports import Story
from mpishard._comm.tags import NOTICE_TAG

_FAN_OUT = 8


class Departure(NamedTuple):
    epoch: int  # ranks that have met again start a new one, which voids older departures
    completed: int
    world_rank: int
    reason: str

    def supersedes(self, other: "Departure | None") -> bool:
        return other is None or (-self.epoch, self.completed) < (-other.epoch, other.completed)


class Claim(NamedTuple):
    step: int
    stamp: int


class _Question(enum.Enum):
    HAVE_YOU_LEFT = enum.auto()
    WHAT_DID_YOU_CALL = enum.auto()


class _Left(NamedTuple):
    """Sent up the tree for a subtree, and then down for the whole."""

    last_steps: frozenset[Claim]  # two at most, which is enough to tell that they differ


class _Farewell(NamedTuple):
    """The answer to HAVE_YOU_LEFT, if it is yes."""

    departure: Departure


class _Ballot(NamedTuple):
    topic: str
    term: float  # seconds for which the winner is the only one
    is_won: bool | None = None  # None asks


class Noticeboard:
    """This rank's node of the tree. Not thread-safe: the watchdog's lock guards it."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        self._comm = comm
        rank = comm.rank
        self._parents = [(rank - 1) // _FAN_OUT] if rank else []
        self._children = list(range(rank * _FAN_OUT + 1, min((rank + 1) * _FAN_OUT + 1, comm.size)))
        self._awaited = {rank, *self._children}
        self._sending: list[MPI.Request] = []
        self._all_left = False
        self._terms: dict[str, float] = {}  # when each ends, by topic
        self.own_departure: Departure | None = None
        self.departure: Departure | None = None  # the earliest
        self.farewells: dict[int, Departure] = {}  # by world rank
        self.is_elected: dict[str, bool] = {}  # by topic
        self.claims: set[Claim] = set()
        self.last_steps: frozenset[Claim] = frozenset()
        self.stories: dict[int, Story] = {}  # by mesh rank

    @property
    def is_over(self) -> bool:
        return self._all_left and not self._sending

    def announce(self, departure: Departure, source: int | None = None) -> None:
        if departure.supersedes(self.departure):
            self.departure = departure
            self._pass_on(departure, source)

    def claim(self, claim: Claim, source: int | None = None) -> None:
        if claim not in self.claims:
            self.claims.add(claim)
            self._pass_on(claim, source)

    def leave(self, departure: Departure, stamp: int) -> None:
        self.own_departure = departure
        self.announce(departure)
        self._note_left(self._comm.rank, frozenset({Claim(departure.completed, stamp)}))

    def stand_for(self, topic: str, term: float) -> None:
        """Rank 0 elects the first rank that asks, so that a thing is done once."""
        self.is_elected.pop(topic, None)
        self._send(_Ballot(topic, term), [0])

    def ask_whether_left(self, peer: int) -> None:
        self._send(_Question.HAVE_YOU_LEFT, [peer])

    def ask_for_stories(self) -> None:
        self.stories = {}
        self._send(_Question.WHAT_DID_YOU_CALL, list(range(self._comm.size)))

    def poll(self, tell_story: Callable[[], Story]) -> None:
        comm, status = self._comm, MPI.Status()
        # A probe may only drive MPI's progress and find the message at the next try. Some fabrics lack matched ones.
        while comm.Iprobe(tag=NOTICE_TAG, status=status) or comm.Iprobe(tag=NOTICE_TAG, status=status):
            self._handle(comm.recv(source=status.source, tag=NOTICE_TAG), status.source, tell_story)
        self._sending = [request for request in self._sending if not request.Test()]

    def _handle(self, message: object, source: int, tell_story: Callable[[], Story]) -> None:
        match message:
            case Departure():
                self.announce(message, source)
            case Claim():
                self.claim(message, source)
            case _Left(last_steps) if source in self._parents:
                self._finish(last_steps)
            case _Left(last_steps):
                self._note_left(source, last_steps)
            case _Question.HAVE_YOU_LEFT if self.own_departure is not None:
                self._send(_Farewell(self.own_departure), [source])
            case _Farewell(departure):
                self.farewells[departure.world_rank] = departure
            case _Question.WHAT_DID_YOU_CALL:
                self._send(tell_story(), [source])
            case Story():
                self.stories[source] = message
            case _Ballot(topic, term, None):
                if is_won := time.monotonic() >= self._terms.get(topic, 0):
                    self._terms[topic] = time.monotonic() + term
                self._send(_Ballot(topic, term, is_won), [source])
            case _Ballot(topic, _, outcome):
                self.is_elected[topic] = bool(outcome)

    def _note_left(self, rank: int, last_steps: frozenset[Claim]) -> None:
        if rank not in self._awaited:
            return
        self._awaited.remove(rank)
        self.last_steps = frozenset(sorted(self.last_steps | last_steps)[:2])
        if not self._awaited:
            self._send(_Left(self.last_steps), self._parents)
            if not self._parents:
                self._finish(self.last_steps)

    def _finish(self, last_steps: frozenset[Claim]) -> None:
        self._send(_Left(last_steps), self._children)
        self.last_steps, self._all_left = last_steps, True

    def _pass_on(self, message: object, source: int | None) -> None:
        self._send(message, [peer for peer in self._parents + self._children if peer != source])

    def _send(self, message: object, peers: list[int]) -> None:
        self._sending += [self._comm.isend(message, peer, NOTICE_TAG) for peer in peers]
