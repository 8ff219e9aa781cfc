"""Signals, which reach each rank at another point of its program, as a question that all ranks ask together."""

import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from mpishard._comm.mesh import DeviceMesh, mesh_or_default


@contextmanager
def catch_signals(*signals: int, mesh: DeviceMesh | None = None) -> Iterator[Callable[[], bool]]:
    """Within a `with` block of the main thread, only note these signals; by default SIGUSR1 and SIGTERM. Collective.

    It yields a function, `caught()`, which tells every rank whether any has received one so far. That call is
    collective, and costs one small reduction: make it where the state is whole, then save a checkpoint and leave.
    The earlier handlers are restored at the end of the block.
    """
    comms = mesh_or_default(mesh)._comms
    received: list[int] = []

    def caught() -> bool:
        return not comms.holds_everywhere(not received)

    with ExitStack() as stack:

        def install() -> None:
            for given in signals or (signal.SIGUSR1, signal.SIGTERM):
                if given not in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
                    raise ValueError(f"{given!r} is no signal that can be caught; pass one such as signal.SIGUSR1")
                earlier = signal.signal(given, lambda number, frame: received.append(number))
                stack.callback(signal.signal, given, signal.SIG_DFL if earlier is None else earlier)

        comms.agreed(install)
        yield caught
