"""What every part of the monitor needs: the watched meshes, waiting while serving them, and ending the job."""

import contextlib
import logging
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Hashable
from functools import partial
from typing import NoReturn

from mpi4py import MPI

from mpishard._comm.monitor.notices import Noticeboard
from mpishard._comm.monitor.reports import Story, story_of
from mpishard._comm.monitor.steps import Steps
from mpishard._settings import settings

_ANSWER_SECONDS = 1.0
_FAREWELL_SECONDS = 0.3  # for the launcher to forward our output, and for other ranks' hooks to run


class Watch:
    def __init__(self) -> None:
        self.watched: list[Steps] = []
        self.unreachable: dict[Hashable, Steps] = {}  # the making and closing of meshes, which have no board
        self.epoch = 0
        self.epilogue: Callable[[], str] = str
        self.lock = threading.RLock()
        self.world_rank = MPI.COMM_WORLD.rank
        self.world_size = MPI.COMM_WORLD.size

    def poll(self) -> None:
        with self.lock:
            for steps in self.watched:
                if steps.board:
                    steps.board.poll(partial(self._story, steps, steps.board))

    def _story(self, steps: Steps, board: Noticeboard) -> Story:
        ending = board.own_departure and board.own_departure.reason
        story = story_of(steps, self.world_rank, ending, [*self.watched, *self.unreachable.copy().values()])
        # The others may wait to make a mesh, or to close one, that this rank has not come to.
        for each in self.watched:
            story.counts.setdefault(hash(each.world_ranks), 0)
            story.counts.setdefault(closing_key(each), 0)
        return story

    def wait_until(self, is_done: Callable[[], object], place: str | None = None, seconds: float = math.inf) -> bool:
        """Serve other ranks' messages until `is_done()` or for `seconds`; False if the time ran out."""
        start = time.monotonic()
        while not is_done():
            self.poll()
            waited = time.monotonic() - start
            if waited > seconds:
                return False
            if place and waited > settings().timeout:
                self.warn_of_wait(place, settings().timeout)
                place = None
            time.sleep(min(waited / 20, 0.02))
        return True

    def is_elected(self, topic: str, term: float = math.inf, board: Noticeboard | None = None) -> bool | None:
        """Whether this is the first rank to ask about `topic` for `term` seconds; None if there is no telling."""
        board = board or max(self.watched, key=lambda s: len(s.world_ranks) * bool(s.board), default=_NO_STEPS).board
        if board is None:
            return None
        with self.lock:
            board.stand_for(topic, term)
        self.wait_until(lambda: topic in board.is_elected, None, _ANSWER_SECONDS)
        return board.is_elected.get(topic)

    def stories(self, steps: Steps, board: Noticeboard) -> dict[int, Story]:
        """What the ranks of a mesh that answer in time have done, by mesh rank."""
        with self.lock:
            board.ask_for_stories()
        self.wait_until(lambda: len(board.stories) == len(steps.world_ranks), None, _ANSWER_SECONDS)
        return board.stories.copy()

    def end_job(self, report: str) -> NoReturn:
        """Print `report`, unless another rank is about to print its own, and abort."""
        flush_output()
        is_reporter = self.is_elected("failure")
        if not is_reporter:
            # Without an answer, lower ranks go first. Their abort normally ends this sleep.
            self.wait_until(bool, None, min(math.log2(1 + self.world_rank) / 4, 1) if is_reporter is None else 5)
        write_report(f"{report.rstrip()}\n{self.epilogue()}")
        self.wait_until(bool, None, _FAREWELL_SECONDS)
        MPI.COMM_WORLD.Abort(1)

    def warn_of_wait(self, place: str, seconds: float) -> None:
        write_report(
            f"mpishard: rank {self.world_rank} has waited {seconds:g} s {place} for other ranks, and goes on waiting. "
            "If none is merely slow, one may be stuck in an MPI call of your own."
        )


_NO_STEPS = Steps(0, ())


def closing_key(steps: Steps) -> int:
    return -steps.key


def write_report(text: str) -> None:
    """To standard error, unless a program that has diverted that has given the monitor's logger a handler."""
    handlers = logging.getLogger("mpishard._monitor").handlers
    for handler in handlers:
        handler.handle(logging.makeLogRecord({"msg": text.rstrip()}))
    if not handlers:
        # One write, so that the lines of two ranks do not mix.
        with contextlib.suppress(OSError):
            os.write(2, f"{text.rstrip()}\n".encode(errors="backslashreplace"))


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
