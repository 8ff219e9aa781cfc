"""Ends a job that can no longer finish, and says why.

A sleeping thread patrols the meshes; where MPI allows none, a rank does so while it waits. Process-wide hooks turn
an exception or an exit into the end of the job, or into a notice to the other ranks.
"""

import contextlib
import io
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from functools import cache, partial
from types import TracebackType

from mpi4py import MPI

from mpishard._comm.monitor import exits
from mpishard._comm.monitor.notices import Departure
from mpishard._comm.monitor.patrol import Patrol
from mpishard._comm.monitor.steps import Steps
from mpishard._comm.monitor.watch import Watch, closing_key, flush_output, write_report
from mpishard._settings import settings

_PATROL_SECONDS = 0.2
_AFTER_FAILING_EXIT_SECONDS = 7.0  # for the other ranks to end by themselves


class Watchdog(Watch):
    def __init__(self) -> None:
        super().__init__()
        self.is_finalized = False
        self.compares_last_steps = True
        self.has_thread_support = MPI.Query_thread() == MPI.THREAD_MULTIPLE
        self._patrol = Patrol(self)
        self._next_look = 0.0
        self._is_armed = False
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._keep_looking, name="mpishard-watchdog", daemon=True)
        self._process = os.getpid()

    def arm(self) -> None:
        """Install the hooks, once, unless MPISHARD_ABORT=0."""
        if not settings().abort or self._is_armed:
            return
        self._is_armed = True
        sys.excepthook = partial(self._on_exception, sys.excepthook)
        # mpi4py finalizes MPI only after Python has shut down, so a normal exit needs a hook of its own.
        exits.last_handlers.append(lambda: self._on_exit("has exited"))
        exits.watch_exit_status()
        if self.has_thread_support:
            self._thread.start()

    def joining(self, world_ranks: tuple[int, ...]) -> Steps:
        """A context for the making of a mesh, which is a step with ranks that cannot yet be reached."""
        earlier = self.unreachable.get(world_ranks)
        steps = self.unreachable[world_ranks] = Steps(hash(world_ranks), world_ranks)
        steps.count = earlier.count if earlier else 0
        return steps.begin((), settings())

    def close(self, steps: Steps, place: str) -> None:
        """Leave one mesh, in a wait that the patrol can see."""
        self.unreachable[steps.key] = closing = Steps(closing_key(steps), ())
        try:
            with closing.begin((), settings()):
                self.leave([steps], "has closed the mesh", place)
        finally:
            del self.unreachable[steps.key]

    def wait_patrolling(self, requests: list[MPI.Request]) -> None:
        """`Waitall`, for a rank that has no thread to patrol meanwhile."""
        while not MPI.Request.Testall(requests):
            self._look_without_thread()

    def leave(self, meshes: Sequence[Steps], reason: str, place: str | None = None) -> None:
        """Say that this rank is done with these meshes, and pass on notices until all their ranks are."""
        boards = [(steps, steps.board) for steps in meshes if steps.board]
        with self.lock:
            for steps, board in boards:
                board.leave(Departure(self.epoch, steps.count, self.world_rank, reason), steps.stamp)

        def all_left() -> bool:
            self._look_without_thread()
            return all(board.is_over for _, board in boards)

        if place is None:
            self._await_exits(all_left)
        self.wait_until(all_left, place)
        for steps, board in boards:
            if len(board.last_steps) > 1 and self.compares_last_steps:
                if not self._patrol.inquire(steps, board):
                    self.wait_until(bool, None, _AFTER_FAILING_EXIT_SECONDS)
                self.end_job("mpishard: the ranks of a mesh made different collective calls, so results may be wrong.")
        with self.lock:
            self.watched = [steps for steps in self.watched if steps not in meshes]

    def pause(self, reason: str) -> None:
        """Say that this rank makes no further collective call until the epoch ends."""
        with self.lock:
            for steps in self.watched:
                if steps.board:
                    steps.board.announce(Departure(self.epoch, steps.count, self.world_rank, reason))

    def on_finalize(self) -> None:
        self._on_exit("has called MPI.Finalize()")
        self.is_finalized = True

    def _keep_looking(self) -> None:
        while not self._stop.wait(_PATROL_SECONDS):
            self._patrol.look()

    def _look_without_thread(self) -> None:
        if not self.has_thread_support and time.monotonic() > self._next_look:
            self._patrol.look()
            self._next_look = time.monotonic() + _PATROL_SECONDS

    def _await_exits(self, all_left: Callable[[], bool]) -> None:
        """Other ranks may be at work, or stuck in MPI calls of the user's own, which nobody watches."""
        status, timeout = exits.failing_status(), settings().timeout
        if status is not None and not self.wait_until(all_left, None, _AFTER_FAILING_EXIT_SECONDS):
            self.end_job(f"mpishard: rank {self.world_rank} has exited with status {status!r}, so the job ends.")
        if not self.wait_until(all_left, None, timeout) and self.is_elected("finished"):
            write_report(f"mpishard: rank {self.world_rank} finished {timeout:g} s ago; others still run.")

    def _on_exit(self, reason: str) -> None:
        if os.getpid() != self._process or self.is_finalized:
            return
        flush_output()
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
        self.end_job(f"mpishard: rank {self.world_rank} of {self.world_size} failed, so the job ends.\n{text}")


@cache
def watchdog() -> Watchdog:
    instance = Watchdog()
    # MPI deletes COMM_SELF's attributes first thing in Finalize, while messages still work.
    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=lambda *_: instance.on_finalize()), True)
    return instance
