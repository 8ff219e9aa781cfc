"""Keeps the ranks of a pytest run in step: they meet after each phase of each test, and share one outcome."""

import os
import time
from collections import defaultdict
from collections.abc import Generator, Sequence
from typing import Any

import pytest

from mpishard._comm import runtime
from mpishard._comm.settings import settings
from mpishard._layout.drawing import describe_ranks

_PATIENCE_SECONDS = 0.5  # before telling the others that this rank makes no more collective calls in this test
# A rank stuck in one of the user's own MPI calls cannot be told from a slow one, except by waiting.
_WAIT_AFTER_FAILURE_SECONDS = 30.0


def start(session: pytest.Session) -> bool:
    """Join the other ranks, after collection. True if this rank should print nothing."""
    try:
        mpi = runtime.start()
    except (RuntimeError, ValueError) as error:
        raise pytest.UsageError(str(error)) from None
    if mpi.COMM_WORLD.size == 1:
        return False
    lockstep = _Lockstep(mpi.COMM_WORLD.Dup(), session.config)
    lockstep.check_collection(session)
    plugins = session.config.pluginmanager
    plugins.register(lockstep, "mpishard-lockstep")
    if mpi.COMM_WORLD.rank == 0:
        return False
    for plugin in plugins.get_plugins():
        if type(plugin).__name__ == "LogXML":  # rank 0 writes the one JUnit file
            plugins.unregister(plugin)
    return True


def _out_of_step(counts: Sequence[dict[int, list[int]]]) -> str | None:
    witnesses: dict[int, int] = {}
    for rank, by_mesh in enumerate(counts):
        for mesh, steps in by_mesh.items():
            if steps != counts[witness := witnesses.setdefault(mesh, rank)][mesh]:
                return f"ranks {witness} and {rank} made different numbers of collective calls"
    return None


class _Lockstep:
    def __init__(self, comm: Any, config: pytest.Config) -> None:
        from mpishard._comm.watchdog import watchdog

        self._comm = comm
        self._config = config
        self._failures: list[str] = []
        self._watchdog = watchdog()
        self._watchdog.arm()
        # While a test runs, pytest points descriptor 2 at a file that an aborted job never shows.
        self._watchdog.report_descriptor = os.dup(2)
        self._watchdog.epilogue = lambda: "".join(f"\nFailed earlier: {text}\n" for text in self._failures)

    def check_collection(self, session: pytest.Session) -> None:
        reporter = self._config.pluginmanager.get_plugin("terminalreporter")
        errors = [report.longreprtext for report in reporter.stats.get("error", [])] if reporter else []
        mine = ([item.nodeid for item in session.items], errors)
        first_tests, first_errors = self._comm.bcast(mine)
        complaint = None
        if errors and not first_errors:
            complaint = f"collection failed on rank {self._comm.rank} but not on rank 0:\n{errors[0]}"
        elif mine[0] != first_tests and not first_errors:
            complaint = (
                f"ranks 0 and {self._comm.rank} collected different tests, or in another order. Keep the rank, sets "
                "and unseeded random numbers out of parametrize, and give a shuffling plugin one seed"
            )
        complaint = next(filter(None, self._comm.allgather(complaint)), None)
        if complaint is not None or (first_errors and not errors):
            session.items.clear()
            if complaint is not None and self._comm.rank == 0:
                raise pytest.UsageError(complaint)
            session.testsfailed += 1

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        self._meet(report)
        mine = None if report.passed else (report.outcome, report.longreprtext)
        shared, counts = zip(*self._comm.allgather((mine, self._step_counts())), strict=True)
        self._watchdog.epoch += 1
        outcomes = {rank: outcome for rank, outcome in enumerate(shared) if outcome}
        failed = {rank: text for rank, (outcome, text) in outcomes.items() if outcome == "failed"}
        if not item.session.shouldfail and (fault := _out_of_step(counts)):
            # Messages that nobody received would turn up as the data of later tests.
            item.session.shouldfail = f"stopping, as {fault} in {item.nodeid}"
            failed = failed or {0: f"E   {fault}"}
        if failed:
            self._fail(report, failed)
        elif outcomes and report.passed and report.when == "setup":
            # The ranks that skipped will not run the test, so the others must not either.
            report.outcome = "skipped"
            report.longrepr = (str(item.path), item.location[1] or 0, f"skipped on ranks {describe_ranks([*outcomes])}")
        return report

    def _step_counts(self) -> dict[int, list[int]]:
        counts = defaultdict(list)
        for progress in self._watchdog.watched:
            counts[hash(progress.world_ranks)].append(progress.completed)
        return counts

    def _meet(self, report: pytest.TestReport) -> None:
        """Wait for the other ranks. If they wait for this one in a collective, the job ends with its report."""
        arrived = self._comm.Ibarrier().Test
        start = time.monotonic()
        while time.monotonic() - start < _PATIENCE_SECONDS:
            if arrived():
                return
            os.sched_yield()
        story = f"has {'finished' if report.passed else report.outcome} the {report.when} of {report.nodeid}"
        if report.failed:
            story += f":\n\n{report.longreprtext}\n"
        self._watchdog.pause(story)
        if not report.failed or not settings.abort:
            self._watchdog.wait_until(arrived, f"after the {report.when} of {report.nodeid}")
        elif not self._watchdog.wait_until(
            arrived, None, seconds := min(settings.timeout, _WAIT_AFTER_FAILURE_SECONDS)
        ):
            self._watchdog.end_job(
                f"mpishard: rank {self._comm.rank} {story}\nOther ranks were still in the test {seconds:g} s later, "
                "probably waiting for this one. The job ends."
            )

    def _fail(self, report: pytest.TestReport, failed: dict[int, str]) -> None:
        first = min(failed)
        heading = f"failed on rank{'s' * (len(failed) > 1)} {describe_ranks([*failed])} of {self._comm.size}"
        if not report.failed:
            first_error = [line for line in failed[first].splitlines() if line.startswith("E  ")][:1]
            report.outcome = "failed"
            report.longrepr = f"{heading}: {''.join(first_error)[1:].strip()}\n\n{failed[first]}"
            vars(report).pop("wasxfail", None)
        report.sections.append(("mpishard", f"{heading}; the traceback is rank {first}'s"))
        self._failures.append(f"{report.nodeid}, which {heading}:\n{failed[first]}")
