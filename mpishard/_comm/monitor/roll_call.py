"""Debug mode: before a collective step, the ranks compare what they are about to do."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NoReturn, TypeAlias

from mpi4py import MPI

from mpishard._comm.errors import CollectiveMismatchError
from mpishard._comm.monitor.callsite import CallSite, call_site
from mpishard._comm.monitor.tracing import format_table
from mpishard._comm.monitor.watchdog import watchdog
from mpishard._layout.drawing import describe_ranks
from mpishard._settings import settings

_TAG = 2
_MOST_ROWS = 8
_Call: TypeAlias = tuple[CallSite, str]


def compare_calls(comm: MPI.Intracomm, world_ranks: Sequence[int], details: Sequence[object]) -> None:
    """Raise on every rank unless all are in the same operation with the same details; their lines may differ."""
    mine = (call_site(), ", ".join(map(str, details)))
    table = None
    if comm.rank == 0:
        table = _differences(_collect(comm, world_ranks, mine))
    else:
        # A synchronous send ends when rank 0 has arrived. From then on it is rank 0 that keeps the time.
        request = comm.issend(mine, 0, _TAG)
        if not watchdog().wait_until(request.Test, None, settings().timeout):
            _give_up(mine[0], world_ranks[comm.rank], [world_ranks[0]])
    table = comm.bcast(table)
    if table is not None:
        raise CollectiveMismatchError(
            f"the ranks of a mesh must make the same collective calls with the same arguments, but made these:\n{table}"
        )


def _collect(comm: MPI.Intracomm, world_ranks: Sequence[int], mine: _Call) -> dict[int, _Call]:
    calls, status = {0: mine}, MPI.Status()

    def all_arrived() -> bool:
        while message := comm.improbe(tag=_TAG, status=status):
            calls[status.source] = message.recv()
        return len(calls) == comm.size

    if not watchdog().wait_until(all_arrived, None, settings().timeout):
        _give_up(mine[0], world_ranks[0], [world for rank, world in enumerate(world_ranks) if rank not in calls])
    return calls


def _differences(calls: dict[int, _Call]) -> str | None:
    if len({(site.operation, details) for site, details in calls.values()}) == 1:
        return None
    callers = defaultdict(list)
    for rank in sorted(calls):
        callers[calls[rank]].append(rank)
    rows = [(describe_ranks(ranks), *site, details) for (site, details), ranks in callers.items()]
    table = format_table([("mesh ranks", "called", "from", "with"), *rows[:_MOST_ROWS]])
    return table if len(rows) <= _MOST_ROWS else f"{table}\nand {len(rows) - _MOST_ROWS} other calls"


def _give_up(site: CallSite, waiting: int, absent: list[int]) -> NoReturn:
    message = (
        f"rank {waiting} waits in {site}, but rank{'s' * (len(absent) > 1)} {describe_ranks(sorted(absent))} did not "
        f"arrive within {settings().timeout:g} s. If that is only slowness, raise MPISHARD_TIMEOUT"
    )
    if settings().abort:
        watchdog().end_job(f"mpishard: {message}. The job ends.")
    raise CollectiveMismatchError(message)
