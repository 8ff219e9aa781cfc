"""The communicators of a mesh, and collective steps on them."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, TypeVar, cast

from mpi4py import MPI

from mpishard._comm.channel import Channel
from mpishard._comm.device_choice import check_nccl
from mpishard._comm.errors import Failure
from mpishard._comm.monitor.calls import Call
from mpishard._comm.monitor.notices import Noticeboard
from mpishard._comm.monitor.roll_call import call_the_roll
from mpishard._comm.monitor.steps import Steps
from mpishard._comm.monitor.watchdog import watchdog
from mpishard._comm.runtime import cuda_support
from mpishard._device.interface import Device
from mpishard._fusion.machine_code import why_no_compiler
from mpishard._layout.boxes import Shape
from mpishard._settings import Settings, settings

T = TypeVar("T")

# A rank that only sends could run ahead for ever, and forget the step at which the others wait.
_MOST_UNCHECKED_STEPS = 128
_ALONE = nullcontext()


class Communicators:
    def __init__(self, members: MPI.Intracomm, world_ranks: tuple[int, ...], shape: Shape) -> None:
        self._watchdog = watchdog()
        mine = cuda_support()[0], settings().abort, self._watchdog.has_thread_support, not why_no_compiler()
        aware, aborts, has_threads, compiles, keys = zip(*members.allgather((*mine, secrets.randbits(63))), strict=True)
        self.all_compile = all(compiles)
        self.world_ranks = world_ranks
        self.shape = shape
        self.rank = members.rank
        self.size = members.size
        self.shares = 0
        # Once a mesh has asked: this rank's GPU and the names of all, or why some rank has none.
        self.gpu: Device | str | None = None
        self.gpu_names: list[str] = []
        self._can_use_nccl = False
        self._most_unchecked = _MOST_UNCHECKED_STEPS if self.size > 1 else 0
        self.user_comm = members.Create_cart(shape, periods=[False] * len(shape), reorder=False)
        private = self.user_comm.Dup()
        is_watched = self.size > 1 and all(aborts)
        self.steps = Steps(keys[0], world_ranks, Noticeboard(private) if is_watched else None)
        self._abilities = all(aware), is_watched and not all(has_threads)
        self.whole = Channel(private, self.steps, *self._abilities)
        self._along = {tuple(range(len(shape))): self.whole}
        with self._watchdog.lock:
            self._watchdog.watched.append(self.steps)

    def step(self, *details: object, call: Call | None = None) -> AbstractContextManager[object]:
        """A context for one collective step. Every rank enters it, even one with nothing to send.

        `details` are the global arguments, which must be equal on all ranks. A call that is only this step may
        announce itself here, by `call`.
        """
        active = settings()
        if active.needs_care or len(self.steps.recent) >= self._most_unchecked or self._watchdog.is_finalized:
            return self._careful_step(details, active, call)
        return self.steps.begin(details, active, call)

    def _careful_step(
        self, details: tuple[object, ...], active: Settings, call: Call | None
    ) -> AbstractContextManager[object]:
        if self._watchdog.is_finalized:
            raise RuntimeError("MPI has been finalized; call MPI.Finalize() after the last use of a mesh")
        if active.in_stencil:
            raise RuntimeError(
                "a stencil's func cannot communicate, as ranks call it unequally often; read the elements or "
                "reductions that it needs beforehand, or pass the DistArray as an argument"
            )
        if active.nccl and not self._can_use_nccl:
            check_nccl(self)
            self._can_use_nccl = True
        if self.size == 1:
            return _ALONE
        steps = self.steps.begin((*details, "with NCCL") if active.nccl else details, active, call)
        if active.debug or len(steps.recent) >= _MOST_UNCHECKED_STEPS:
            with ExitStack() as on_failure:
                on_failure.push(steps.__exit__)
                if active.debug:
                    call_the_roll(self.whole.comm, steps)
                self.whole.check()
                on_failure.pop_all()
        return steps

    def resumed_step(self) -> AbstractContextManager[object]:
        """A context in which to wait for the messages of an earlier step."""
        return _ALONE if self.size == 1 else self.steps.resume()

    def along(self, mesh_axes: tuple[int, ...]) -> Channel:
        """The ranks that differ from this one only along these ascending mesh axes. Every rank calls it, in a step."""
        channel = self._along.get(mesh_axes)
        if channel is None:
            self.whole.check()
            with explaining_exhaustion():
                comm = cast(MPI.Cartcomm, self.whole.comm).Sub([n in mesh_axes for n in range(len(self.shape))])
            channel = self._along[mesh_axes] = Channel(comm, self.steps, *self._abilities)
        return channel

    def from_root(self, compute: Callable[[], T], root: int, *details: object) -> T:
        """Run `compute` on root; every rank returns its small result, or raises its error."""
        result: Any = None
        error = None
        if self.rank == root:
            result, error = _attempt(compute)
        with self.step(f"root={root}", *details):
            result, failure = self.whole.broadcast_object((result, _failure(error, root)), root)
        if failure is not None:
            raise error or failure.as_exception()
        return result  # type: ignore[no-any-return]

    def from_each(self, compute: Callable[[], T], *details: object) -> list[T]:
        """Run `compute` everywhere; every rank returns all the small results, or raises the lowest rank's error."""
        result, error = _attempt(compute)
        with self.step(*details):
            outcomes = self.whole.all_gather_objects((result, _failure(error, self.rank)))
        self._raise_first([failure for _, failure in outcomes], error)
        return [result for result, _ in outcomes]

    def agreed(self, compute: Callable[[], T], *details: object) -> T:
        """Run `compute` everywhere and return this rank's result, unless it fails anywhere: then all raise."""
        result, error = _attempt(compute)
        with self.step(*details):
            has_failed = self.whole.sum_of(0, error is not None)[0]
            failures = self.whole.all_gather_objects(_failure(error, self.rank)) if has_failed else []
        self._raise_first(failures, error)
        return result  # type: ignore[no-any-return]

    def holds_everywhere(self, condition: bool, *details: object) -> bool:
        with self.step(*details):
            return not self.whole.sum_of(0, not condition)[0]

    def _raise_first(self, failures: list[Failure | None], own: Exception | None) -> None:
        for rank, failure in enumerate(failures):
            if failure is not None:
                raise own if own and rank == self.rank else failure.as_exception()

    def release(self, place: str) -> None:
        """Give up one share. The last one waits for the other ranks, and frees the communicators."""
        self.shares -= 1
        if self.shares or self._watchdog.is_finalized:
            return
        self._watchdog.close(self.steps, place)
        self.user_comm.free()
        for channel in self._along.values():
            channel.close()


@contextmanager
def explaining_exhaustion() -> Iterator[None]:
    """MPICH's own message, when it has no more communicators, may be no more than "Other MPI error"."""
    try:
        yield
    except MPI.Exception as error:
        raise RuntimeError(
            "MPI could not make a communicator, most likely as it has run out of them: MPICH has about 2,000, and "
            "each different mesh takes two or more. Call mesh.close() on meshes, and free() on communicators of your "
            f"own, that are no longer needed. MPI said: {error}"
        ) from None


def _attempt(compute: Callable[[], T]) -> tuple[Any, Exception | None]:
    try:
        return compute(), None
    except Exception as error:
        return None, error


def _failure(error: Exception | None, rank: int) -> Failure | None:
    return None if error is None else Failure.of(error, rank)
