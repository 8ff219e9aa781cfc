"""Keeps the ranks of a pytest run in step: they meet after each phase of each test, and share one outcome."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pytest

from mpishard._comm import runtime
from mpishard._layout.drawing import describe_ranks
from mpishard._settings import settings

_PATIENCE_SECONDS = 0.5  # before telling the others that this rank makes no more collective calls in this test
# A rank stuck in one of the user's own MPI calls cannot be told from a slow one, except by waiting.
_SHARE_OF_TIMEOUT_AFTER_FAILURE = 0.1


class _Outcome(NamedTuple):
    verdict: str  # passed, failed, skipped, or stopped for the whole session
    text: str
    sections: list[tuple[str, str]]
    steps: dict[int, tuple[int, int]]  # for each mesh, the count and the stamp of its collective steps


def has_world_mesh() -> bool:
    from mpishard._comm.monitor.watchdog import watchdog

    return any(len(steps.world_ranks) == watchdog().world_size for steps in watchdog().watched)


def start(session: pytest.Session, report: pytest.TestReport | None) -> "Lockstep | None":
    """Join the other ranks, if there are any: after collection, or after the test that `report` is of."""
    try:
        world = runtime.start().COMM_WORLD
    except (RuntimeError, ValueError) as error:
        raise pytest.UsageError(str(error)) from None
    if world.size == 1:
        return None
    lockstep = Lockstep(world.rank)
    plugins = session.config.pluginmanager
    plugins.register(lockstep, "mpishard-lockstep")
    for plugin in plugins.get_plugins():
        if world.rank and type(plugin).__name__ == "LogXML":  # rank 0 writes the one JUnit file
            plugins.unregister(plugin)
    # After registering, as joining may raise on one rank, whose closing hooks the others then wait for.
    lockstep.join(world, session, report)
    return lockstep


class Lockstep:
    def __init__(self, rank: int) -> None:
        from mpishard._comm.monitor.watchdog import watchdog

        self.rank = rank
        self._failures: list[str] = []
        self._failed_subtests: list[str] = []
        self._has_stopped = False
        self._watchdog = watchdog()
        self._watchdog.arm()
        self._watchdog.epilogue = lambda: "".join(f"\nFailed earlier: {text}\n" for text in self._failures)

    def join(self, world: Any, session: pytest.Session, report: pytest.TestReport | None) -> None:
        self._comm, request = world.Idup()
        if report is not None:
            self._await(request.Test, report.outcome, f"the {report.when} of {report.nodeid}", report.longreprtext)
            return
        reporter = session.config.pluginmanager.get_plugin("terminalreporter")
        errors = [error.longreprtext for error in reporter.stats.get("error", [])] if reporter else []
        # No notice: the ranks that it would stop are still collecting, with their output captured.
        self._await(request.Test, "failed" if errors else "passed", "collection", "".join(errors[:1]), notify=False)
        self._check_collection(session, errors)

    def _check_collection(self, session: pytest.Session, errors: list[str]) -> None:
        tests = [item.nodeid for item in session.items]
        first_tests, first_errors = self._comm.bcast((tests, errors))
        complaint = None
        if errors and not first_errors:
            complaint = f"collection failed on rank {self.rank} but not on rank 0:\n{errors[0]}"
        elif tests != first_tests and not first_errors:
            complaint = (
                f"ranks 0 and {self.rank} collected different tests, or in another order. Keep the rank, sets "
                "and unseeded random numbers out of parametrize, and give a shuffling plugin one seed"
            )
        complaint = next(filter(None, self._comm.allgather(complaint)), None)
        if complaint is not None or (first_errors and not errors):
            session.items.clear()
            self._has_stopped = complaint is not None
            if complaint is not None and self.rank == 0:
                raise pytest.UsageError(complaint)
            session.testsfailed += 1

    def note_subtest(self, item: pytest.Item, report: pytest.TestReport) -> None:
        if report.failed:
            self._failed_subtests.append(report.longreprtext)

    def share(self, item: pytest.Item, report: pytest.TestReport) -> None:
        """Make `report` the outcome of all the ranks."""
        failed_subtests, self._failed_subtests = self._failed_subtests, []
        verdict = "failed" if failed_subtests else report.outcome
        text = "\n".join([*failed_subtests, report.longreprtext])
        outcomes = self._meet(verdict, f"the {report.when} of {report.nodeid}", text, report.sections)
        by_verdict: dict[str, dict[int, _Outcome]] = defaultdict(dict)
        for rank, outcome in enumerate(outcomes):
            by_verdict[outcome.verdict][rank] = outcome
        if stopped := by_verdict["stopped"]:
            self._has_stopped = True
            pytest.exit(f"rank {min(stopped)} stopped during {item.nodeid}", pytest.ExitCode.INTERRUPTED)
        failed = by_verdict["failed"]
        if not item.session.shouldfail and (fault := _out_of_step(outcomes)):
            # Messages that nobody received would turn up as the data of later tests.
            item.session.shouldfail = f"stopping, as {fault} in {item.nodeid}"
            self._watchdog.compares_last_steps = False
            failed = failed or {0: _Outcome("failed", f"E   {fault}", [], {})}
        if failed:
            self._fail(report, failed)
        elif by_verdict["skipped"] and report.passed and report.when == "setup":
            # The ranks that skipped will not run the test, so the others must not either.
            reason = f"skipped on ranks {describe_ranks([*by_verdict['skipped']])}"
            report.outcome, report.longrepr = "skipped", (str(item.path), item.location[1] or 0, reason)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self._meet("stopped", "its test session", "", [])

    @pytest.hookimpl(trylast=True)
    def pytest_unconfigure(self) -> None:
        # A failing exit would otherwise end the job while rank 0 still writes its reports.
        if not self._watchdog.is_finalized:
            self._watchdog.wait_until(self._comm.Ibarrier().Test, "after its test session")

    def _meet(self, verdict: str, stage: str, text: str, sections: list[tuple[str, str]]) -> list[_Outcome]:
        if self._has_stopped or self._watchdog.is_finalized:
            return []
        self._await(self._comm.Ibarrier().Test, verdict, stage, text)
        steps = {each.key: (each.count, each.stamp) for each in self._watchdog.watched}
        mine = _Outcome(verdict, text, sections, steps) if verdict == "failed" else _Outcome(verdict, "", [], steps)
        outcomes: list[_Outcome] = self._comm.allgather(mine)
        self._watchdog.epoch += 1
        return outcomes

    def _await(self, arrived: Callable[[], bool], verdict: str, stage: str, text: str, notify: bool = True) -> None:
        """Wait for the other ranks. If they wait for this one, the job ends with its report."""
        start = time.monotonic()
        while time.monotonic() - start < _PATIENCE_SECONDS:
            if arrived():
                return
            os.sched_yield()
        story = f"has {'finished' if verdict == 'passed' else verdict} {stage}"
        if verdict == "failed":
            story += f":\n\n{text}\n"
        if notify:
            self._watchdog.pause(story)
        seconds = settings().timeout * _SHARE_OF_TIMEOUT_AFTER_FAILURE
        if verdict not in ("failed", "stopped") or not settings().abort:
            self._watchdog.wait_until(arrived, f"after {stage}")
        elif not self._watchdog.wait_until(arrived, None, seconds):
            self._watchdog.end_job(
                f"mpishard: rank {self.rank} {story}\nOther ranks had not got that far {seconds:g} s later (a tenth "
                "of MPISHARD_TIMEOUT), and probably wait for this one. The job ends."
            )

    def _fail(self, report: pytest.TestReport, failed: dict[int, _Outcome]) -> None:
        first = min(failed)
        text = failed[first].text
        heading = f"failed on rank{'s' * (len(failed) > 1)} {describe_ranks([*failed])} of {self._comm.size}"
        if not report.failed:
            first_error = [line for line in text.splitlines() if line.startswith("E  ")][:1]
            report.outcome = "failed"
            report.longrepr = f"{heading}: {''.join(first_error)[1:].strip()}\n\n{text}"
            report.sections = list(failed[first].sections)
            vars(report).pop("wasxfail", None)
        report.sections.append(("mpishard", f"{heading}; the traceback and output are rank {first}'s"))
        self._failures.append(f"{report.nodeid}, which {heading}:\n{text}")


def _out_of_step(outcomes: Sequence[_Outcome]) -> str | None:
    witnesses: dict[int, int] = {}
    for rank, outcome in enumerate(outcomes):
        for key, (count, stamp) in outcome.steps.items():
            their_count, their_stamp = outcomes[witness := witnesses.setdefault(key, rank)].steps[key]
            if stamp != their_stamp:
                kind = "different" if count == their_count else "different numbers of"
                return f"ranks {witness} and {rank} made {kind} collective calls"
    return None
