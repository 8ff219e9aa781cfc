"""A record of this rank's communication and fusion, by line of the user's code."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from mpishard._comm.monitor.calls import Call, current_call, place_of
from mpishard._fusion import events
from mpishard._layout.drawing import format_table

_REPORTED_LINES = 20


@dataclass(frozen=True, slots=True)
class TracedCall:
    """One communication."""

    operation: str  # what the user called
    location: str  # from where, as file:line
    pattern: str  # how MPI carried it; free to change between releases
    bytes_sent: int  # array data that left this rank, counted once for each receiver
    seconds: float  # waiting for other ranks included


@dataclass(slots=True)
class _Tally:
    operations: dict[str, None] = field(default_factory=dict)
    times: int = 0
    seconds: float = 0.0


class Trace:
    """What `ms.trace()` saw on this rank."""

    def __init__(self) -> None:
        self.calls: list[TracedCall] = []
        self._fusion: dict[tuple[str, str], _Tally] = defaultdict(_Tally)  # by line and event

    @property
    def bytes_sent(self) -> int:
        """The array data that this rank sent to others. Local."""
        return sum(call.bytes_sent for call in self.calls)

    def report(self) -> str:
        """A table of the lines that spent the most time communicating, and one of what fusion did. Local."""
        if not self._fusion:
            return self._communication()
        rows = [
            (line, ", ".join(tally.operations), event, str(tally.times), f"{tally.seconds:.6f}")
            for (line, event), tally in self._fusion.items()
        ]
        table = format_table([("line", "operation", "fusion", "times", "seconds"), *rows], first_number=3)
        return f"{self._communication()}\n\n{table}"

    def _note_fusion(self, event: str, seconds: float) -> None:
        operation, frame, _, _ = current_call()
        tally = self._fusion[place_of(frame)[0][0], event]
        tally.operations[operation] = None
        tally.times += 1
        tally.seconds += seconds

    def _communication(self) -> str:
        if not self.calls:
            return "no communication"
        by_line = defaultdict(list)
        for call in self.calls:
            by_line[call.location, call.operation].append(call)
        totals = [
            (sum(call.seconds for call in calls), sum(call.bytes_sent for call in calls), len(calls), line)
            for line, calls in by_line.items()
        ]
        rows = [
            (*line, str(count), f"{sent:,}", f"{seconds:.6f}")
            for seconds, sent, count, line in sorted(totals, reverse=True)[:_REPORTED_LINES]
        ]
        table = format_table([("line", "operation", "calls", "bytes sent", "seconds"), *rows], first_number=2)
        return table if len(rows) == len(totals) else f"{table}\nand {len(totals) - len(rows)} cheaper lines"


active: list[Trace] = []


@contextmanager
def trace() -> Iterator[Trace]:
    """Record this rank's communication, and what fusion does, within a `with` block. Local.

    The object yielded has `.calls`, `.bytes_sent` and `.report()`. Each call has `.operation`,
    `.location`, `.pattern`, `.bytes_sent` and `.seconds`.
    """
    seen = Trace()
    active.append(seen)
    events.listeners.append(seen._note_fusion)
    try:
        yield seen
    finally:
        active.remove(seen)
        events.listeners.remove(seen._note_fusion)


def record(pattern: str, bytes_sent: int, seconds: float, during: Call | None = None) -> None:
    operation, frame, _, _ = during or current_call()
    call = TracedCall(operation, place_of(frame)[0][0], pattern, bytes_sent, seconds)
    for seen in active:
        seen.calls.append(call)


@contextmanager
def timed(pattern: str, bytes_sent: int = 0, during: Call | None = None) -> Iterator[None]:
    start = time.perf_counter()
    yield
    if active:
        record(pattern, bytes_sent, time.perf_counter() - start, during)
