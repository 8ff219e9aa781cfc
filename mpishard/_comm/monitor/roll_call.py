"""Debug mode's limit on how late a rank may come to a collective step."""

from typing import NoReturn

from mpi4py import MPI

from mpishard._comm.errors import CollectiveMismatchError
from mpishard._comm.monitor.steps import Steps
from mpishard._comm.monitor.watchdog import watchdog
from mpishard._comm.tags import ROLL_CALL_TAG
from mpishard._layout.drawing import describe_ranks
from mpishard._settings import settings


def call_the_roll(comm: MPI.Intracomm, steps: Steps) -> None:
    """Rank 0 returns once all have come. Ranks that do not, within the timeout, are named."""
    if comm.rank:
        # A synchronous send ends when rank 0 has arrived. From then on it is rank 0 that keeps the time.
        request = comm.Issend(b"", 0, ROLL_CALL_TAG)
        if not watchdog().wait_until(request.Test, None, settings().timeout):
            _give_up(steps, [0])
        return
    requests = {rank: comm.Irecv(bytearray(), rank, ROLL_CALL_TAG) for rank in range(1, comm.size)}
    if not watchdog().wait_until(lambda: MPI.Request.Testall([*requests.values()]), None, settings().timeout):
        _give_up(steps, [rank for rank, request in requests.items() if not request.Test()])


def _give_up(steps: Steps, absent: list[int]) -> NoReturn:
    named = describe_ranks(sorted(steps.world_ranks[rank] for rank in absent))
    message = (
        f"rank {watchdog().world_rank} waits {steps.place()}, but rank{'s' if len(absent) > 1 else ''} {named} did "
        f"not arrive within {settings().timeout:g} s. If that is only slowness, raise MPISHARD_TIMEOUT"
    )
    if settings().abort:
        watchdog().end_job(f"mpishard: {message}. The job ends.")
    raise CollectiveMismatchError(message)
