"""Ends a job that can no longer finish, and says why.

Collective steps only count themselves. A sleeping thread compares those counts with the notices of departed
ranks, and process-wide hooks turn an exception or an exit into such an end or such a notice.
"""

import contextlib
import io
import math
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from types import TracebackType
from typing import Any, NoReturn

from mpi4py import MPI

from mpishard._comm.monitor import exits
from mpishard._comm.monitor.callsite import call_site, is_within_package
from mpishard._comm.monitor.departures import Departures, Notice
from mpishard._settings import settings

_POLL_SECONDS = 0.2
_STUCK_SECONDS = 0.5
# Counts cannot tell whether a departed rank took part in making a mesh; one that did leaves it all but made.
_STUCK_JOINING_SECONDS = 3.0
_AFTER_FAILING_EXIT_SECONDS = 7.0  # for the other ranks to end by themselves
_ELECTION_SECONDS = 2.0
_FAREWELL_SECONDS = 0.3  # for the launcher to forward our output, and for other ranks' hooks to run


class Progress:
    """How far this rank has come with a set of ranks. It waits for them while `entered` exceeds `completed`."""

    __slots__ = ("completed", "departures", "entered", "world_ranks")

    def __init__(self, world_ranks: Sequence[int], departures: Departures | None = None) -> None:
        self.world_ranks = world_ranks
        self.departures = departures
        self.entered = self.completed = 0

    __enter__: Any = object.__init__  # does nothing, without the cost of a Python call

    def __exit__(self, failure: object, error: object, trace: object) -> None:
        if failure is None:
            self.completed = self.entered
        else:
            self.entered = self.completed


class _Watchdog:
    def __init__(self) -> None:
        self.watched: list[Progress] = []
        self.joining: Progress | None = None
        self.epoch = 0
        self.epilogue: Callable[[], str] = str
        self.is_finalized = False
        self.checks_counts = True
        self._lock = threading.RLock()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._patrol, name="mpishard-watchdog", daemon=True)
        self._process = os.getpid()
        self._world_rank = MPI.COMM_WORLD.rank
        self.world_size = MPI.COMM_WORLD.size

    def arm(self) -> None:
        """Install the hooks, once, unless MPISHARD_ABORT=0."""
        if not settings().abort or self._thread.ident is not None:
            return
        previous = sys.excepthook
        sys.excepthook = lambda *failure: self._on_exception(previous, *failure)
        # mpi4py finalizes MPI only after Python has shut down, so a normal exit needs a hook of its own.
        exits.last_handlers.append(lambda: self._on_exit("has exited"))
        exits.watch_exit_status()
        self._thread.start()

    def can_exchange_notices(self) -> bool:
        return settings().abort and MPI.Query_thread() == MPI.THREAD_MULTIPLE

    @contextlib.contextmanager
    def joining_with(self, world_ranks: Sequence[int]) -> Iterator[None]:
        """Watch over the making of a mesh."""
        self.joining = Progress(world_ranks)
        self.joining.entered = 1
        try:
            yield
        finally:
            self.joining = None

    def leave(self, meshes: Sequence[Progress], reason: str, place: str | None = None) -> None:
        """Say that this rank is done with these meshes, and pass on notices until all their ranks are."""
        with self._lock:
            for progress in meshes:
                if progress.departures:
                    progress.departures.leave(Notice(self.epoch, progress.completed, self._world_rank, reason))

        def all_left() -> bool:
            return all(progress.departures is None or progress.departures.is_over for progress in meshes)

        if place is None:
            self._await_exits(all_left)
        self.wait_until(all_left, place)
        for progress in meshes:
            notice = progress.departures and progress.departures.notice
            if notice and notice.completed < progress.completed and self.checks_counts:
                self.end_job(
                    f"mpishard: rank {self._world_rank} made more collective calls than rank {notice.world_rank}, "
                    f"which {notice.reason}, so results may be wrong. Run with MPISHARD_DEBUG=1 to find the call."
                )
        with self._lock:
            self.watched = [progress for progress in self.watched if progress not in meshes]

    def pause(self, reason: str) -> None:
        """Say that this rank makes no further collective call until the epoch ends."""
        with self._lock:
            for progress in self.watched:
                if progress.departures:
                    progress.departures.announce(Notice(self.epoch, progress.completed, self._world_rank, reason))

    def wait_until(self, is_done: Callable[[], object], place: str | None, seconds: float = math.inf) -> bool:
        """Serve other ranks' messages until `is_done()` or for `seconds`; False if the time ran out."""
        start = time.monotonic()
        while not is_done():
            self._poll()
            waited = time.monotonic() - start
            if waited > seconds:
                return False
            if place and waited > settings().timeout:
                self._warn(place)
                place = None
            time.sleep(min(waited / 20, 0.02))
        return True

    def _await_exits(self, all_left: Callable[[], bool]) -> None:
        """Other ranks may be at work, or stuck in MPI calls of the user's own, which nobody watches."""
        status = exits.failing_status()
        if status is not None and not self.wait_until(all_left, None, _AFTER_FAILING_EXIT_SECONDS):
            self.end_job(f"mpishard: rank {self._world_rank} has exited with status {status!r}, so the job ends.")
        if not self.wait_until(all_left, None, settings().timeout) and self._is_elected("finished"):
            self._write(f"mpishard: rank {self._world_rank} finished {settings().timeout:g} s ago; others still run.\n")

    def _is_elected(self, topic: str) -> bool | None:
        """Whether this is the first rank with something to say on `topic`; None if there is no telling."""
        electorates = [(len(p.world_ranks), p.departures) for p in self.watched if p.departures]
        if not electorates:
            return None
        departures = max(electorates, key=lambda pair: pair[0])[1]
        with self._lock:
            departures.ask_to_report(topic)
        self.wait_until(lambda: topic in departures.is_reporter, None, _ELECTION_SECONDS)
        return departures.is_reporter.get(topic)

    def end_job(self, report: str) -> NoReturn:
        """Print `report`, unless another rank is about to print its own, and abort."""
        _flush_output()
        is_reporter = self._is_elected("failure")
        if not is_reporter:
            # Without an answer, lower ranks go first. Their abort normally ends this sleep.
            self.wait_until(bool, None, math.log2(1 + self._world_rank) + (0 if is_reporter is None else 5))
        self._write(f"{report.rstrip()}\n{self.epilogue()}")
        self.wait_until(bool, None, _FAREWELL_SECONDS)
        MPI.COMM_WORLD.Abort(1)

    def on_finalize(self) -> None:
        self._on_exit("has called MPI.Finalize()")
        self.is_finalized = True

    def _on_exit(self, reason: str) -> None:
        if os.getpid() != self._process or self.is_finalized:
            return
        _flush_output()
        self.leave(list(self.watched), reason)
        self._stop.set()
        if self._thread.is_alive():
            self._thread.join()

    def _on_exception(
        self,
        previous: Callable[..., object],
        kind: type[BaseException],
        error: BaseException,
        trace: TracebackType | None,
    ) -> None:
        if os.getpid() != self._process or self.is_finalized or sys.flags.inspect or hasattr(sys, "ps1"):
            previous(kind, error, trace)
            return
        # Every failing rank runs the earlier hook, but only one rank's text is shown.
        with contextlib.redirect_stderr(io.StringIO()) as printed:
            try:
                previous(kind, error, trace)
            except BaseException:
                traceback.print_exc()
        text = printed.getvalue()
        if "Traceback" not in text:
            text += "".join(traceback.format_exception(kind, error, trace))
        self.end_job(f"mpishard: rank {self._world_rank} of {self.world_size} failed, so the job ends.\n{text}")

    def _poll(self) -> None:
        with self._lock:
            for progress in self.watched:
                if progress.departures:
                    progress.departures.poll()

    def _patrol(self) -> None:
        step, since, warned = None, 0.0, False
        while not self._stop.wait(_POLL_SECONDS):
            self._poll()
            waiting = next((p for p in (self.joining, *self.watched) if p and p.entered > p.completed), None)
            if waiting is None or step != (waiting, waiting.entered):
                step, since, warned = waiting and (waiting, waiting.entered), time.monotonic(), False
                continue
            _flush_output()  # another rank may abort the job at any moment
            waited = time.monotonic() - since
            notice = self._hopeless(waiting, waited)
            if notice is not None:
                self.end_job(
                    f"mpishard: rank {self._world_rank} waits {self._place()} for rank {notice.world_rank}, which "
                    f"{notice.reason}.\nEvery rank of a mesh must make the same collective calls: look for one under "
                    "a condition such as `if rank == 0`, here or earlier, or for an early exit. The job ends."
                )
            if waited > settings().timeout and settings().debug and waiting is self.joining:
                self.end_job(
                    f"mpishard: rank {self._world_rank} waits {self._place()}, but not all of the mesh's ranks arrived "
                    f"within {settings().timeout:g} s. If that is only slowness, raise MPISHARD_TIMEOUT. The job ends."
                )
            if waited > settings().timeout and not warned:
                self._warn(self._place())
                warned = True

    def _hopeless(self, waiting: Progress, waited: float) -> Notice | None:
        """The notice of a rank without which the present step cannot end."""
        if waiting is not self.joining:
            notice = waiting.departures.notice if waiting.departures else None
            is_stuck = notice and notice.epoch == self.epoch and notice.completed < waiting.entered
            return notice if is_stuck and waited > _STUCK_SECONDS else None
        if waited < _STUCK_JOINING_SECONDS:
            return None
        # If a member has left, then so has the successor of one that waits.
        members = waiting.world_ranks
        successor = members[(members.index(self._world_rank) + 1) % len(members)]
        for progress in self.watched:
            if progress.departures and successor in progress.world_ranks:
                notice = progress.departures.notice
                if notice and notice.epoch == self.epoch and notice.world_rank in members:
                    return notice
                if notice:
                    with self._lock:
                        progress.departures.ask_whether_left(progress.world_ranks.index(successor))
                return progress.departures.farewells.get(successor)
        return None

    def _place(self) -> str:
        frames = sys._current_frames()
        for thread in threading.enumerate():  # the main thread comes first
            if thread is not self._thread and is_within_package(frame := frames.get(thread.ident or 0)):
                return f"in {call_site(frame)}"
        return "in a collective"

    def _warn(self, place: str) -> None:
        self._write(
            f"mpishard: rank {self._world_rank} has waited {settings().timeout:g} s {place} for other ranks, and goes "
            "on waiting. If none is merely slow, run with MPISHARD_DEBUG=1 to find the calls that differ.\n"
        )

    def _write(self, text: str) -> None:
        # One write, so that the lines of two ranks do not mix.
        with contextlib.suppress(OSError):
            descriptor = getattr(sys.modules.get("_mpishard_pytest"), "real_stderr", 2)
            os.write(descriptor, text.encode(errors="backslashreplace"))


def _flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()


@cache
def watchdog() -> _Watchdog:
    instance = _Watchdog()
    # MPI deletes COMM_SELF's attributes first thing in Finalize, while messages still work.
    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=lambda *_: instance.on_finalize()), True)
    return instance
