"""The collective steps that this rank has made with a set of ranks."""

from collections import Counter
from collections.abc import Hashable, Sequence
from threading import get_ident
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from mpishard._comm.monitor.calls import Call, Place, current_call, ongoing_call, place_of, stack_of
from mpishard._comm.monitor.signatures import signature
from mpishard._settings import Settings, settings

if TYPE_CHECKING:
    from mpishard._comm.monitor.notices import Noticeboard

# The step's count and stamp, the operation, its place and details, and the origin and history of its operands.
Record: TypeAlias = tuple[int, int, str, Place, tuple[object, ...], int, int]

_MOST_KINDS = 256
IN_A_HANDLER = (
    "A signal handler runs at a different point on each rank, so it must make no collective call: "
    "use ms.catch_signals, and test it in the main loop."
)


class Steps:
    """Within a `with` block, this rank waits for the others. A step that fails is taken back.

    `stamp` is a running hash of the steps' signatures, so two ranks that have one stamp made the same steps.
    """

    __slots__ = (
        "_births",
        "_previous",
        "agreed",
        "board",
        "call",
        "count",
        "details",
        "key",
        "recent",
        "settings",
        "stamp",
        "thread",
        "world_ranks",
    )

    def __init__(self, key: int, world_ranks: Sequence[int], board: "Noticeboard | None" = None) -> None:
        self.key = key  # the same on all these ranks, and for no other steps
        self.world_ranks = world_ranks
        self.board = board
        self.count = self.stamp = self._previous = 0
        self.agreed = 0  # the count up to which all ranks are known to have made the same steps
        self.recent: list[Record] = []  # the finished steps since then
        self._births: tuple[int, Counter[Hashable]] = 0, Counter()  # a step's count, and the arrays made since
        # Of the step in which this rank waits:
        self.call: Call | None = None
        self.details: tuple[object, ...] = ()
        self.thread = 0
        self.settings = settings()

    def begin(self, details: tuple[object, ...], active: Settings, call: Call | None = None) -> Self:
        call, thread = ongoing_call.get() or call or current_call(), get_ident()
        stamp = hash((self.stamp, signature(call[0], details), call[2]))
        if self.thread:
            raise RuntimeError(self._why_busy(thread))
        self.thread, self.call, self.details = thread, call, details
        self.settings, self._previous = active, self.stamp
        # No call lies between these, so no other thread sees the step half begun.
        self.count, self.stamp = self.count + 1, stamp
        return self

    def resume(self) -> Self:
        """Wait for the messages of a step that has begun, and is on record."""
        thread = get_ident()
        if self.thread:
            raise RuntimeError(self._why_busy(thread))
        self.thread = thread
        return self

    __enter__: Any = object.__init__  # does nothing, without the cost of a Python call

    def __exit__(self, failure: object, error: object, trace: object) -> None:
        if failure is not None and self.call is not None:
            # Ranks that still wait in it then find this one's next step in its place.
            self.count, self.stamp, self.agreed = self.count - 1, self._previous, min(self.agreed, self.count - 1)
        # A step on which all have agreed leaves no record, and so costs no look at the stack.
        elif self.count != self.agreed and self.call is not None:
            self.recent.append(self._record(self.call))
        self.call, self.thread = None, 0

    def count_birth(self, kind: Hashable) -> tuple[int, int]:
        """Which new array of its kind this is. Ranks that made unequally many count alike again after the next step."""
        if self._births[0] != self.count or len(self._births[1]) > _MOST_KINDS:
            self._births = self.count, Counter()
        count, births = self._births
        births[kind] += 1
        return count, births[kind]

    def restart(self, count: int) -> None:
        """In a step whose mismatch every rank has seen: count it as one beyond all of theirs."""
        self.recent.clear()
        self.count = self.stamp = self._previous = self.agreed = count

    def _record(self, call: Call) -> Record:
        operation, frame, origin, history = call
        count, stamp, details = self.count, self.stamp, self.details
        return count, stamp, operation, place_of(frame), details, origin, history

    def records(self) -> list[Record]:
        """The recent steps and the present one."""
        call = self.call
        return [*self.recent, *([] if call is None else [self._record(call)])]

    def stack(self) -> Place:
        """All the user's lines that led to the present step; none between steps."""
        call = self.call
        return ((), 0) if call is None else stack_of(call[1])

    def place(self) -> str:
        """Where this rank waits."""
        return next((f"in {record[2]} at {record[3][0][0]}" for record in self.records()[-1:]), "in a collective")

    def _why_busy(self, thread: int) -> str:
        if self.thread == thread:
            return f"a collective call interrupted another, which waits {self.place()}. {IN_A_HANDLER}"
        return (
            f"two threads are making collective calls on one mesh; the other waits {self.place()}. Give each thread "
            "its own mesh, as in DeviceMesh(comm=MPI.COMM_WORLD.Dup()), made before the threads start"
        )
