"""The one small Allreduce with which every MPI collective starts: it tells all ranks whether their steps match.

Different collectives can match each other's messages, and MPICH aborts on sums of different lengths, so this call is
of one kind and length whatever follows it. Ranks agree on a number if its sum is their own times their count. Behind
two such numbers, a few of the caller's are added up in the same call.
"""

import operator
import struct
import warnings
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from mpishard._comm.errors import CollectiveMismatchError
from mpishard._comm.monitor import tracing
from mpishard._comm.monitor.reports import explain_mismatch, first_difference, story_of
from mpishard._comm.monitor.steps import Steps
from mpishard._comm.monitor.watchdog import watchdog
from mpishard._comm.tags import CHECK_TAG, FIRST_DATA_TAG
from mpishard._user_frames import stack_level_of_user

_WORDS = struct.Struct("6d")  # the stamp, the operands' history, and the caller's numbers
_FEW_RANKS = 4  # among which one message to each is quicker than a check and a second Allreduce
_LONGEST_VECTOR = 254
_OTHER_HISTORIES = (
    "the ranks pass arrays that they made or wrote in different ways. If that is not meant, look for a condition on "
    "the rank, or a loop over a set, whose order differs between ranks"
)


class Agreement:
    """Among the ranks of `comm`, which are some or all of those of `steps`. Use it within a step."""

    def __init__(self, comm: MPI.Intracomm, steps: Steps, is_polled: bool) -> None:
        """`is_polled`, the same on all ranks, says that some have no thread to patrol while they wait."""
        self.comm, self.rank, self.size, self._steps = comm, comm.rank, comm.size, steps
        self.longest_vector = _LONGEST_VECTOR if self.size <= _FEW_RANKS else 4
        self._is_whole = self.size == len(steps.world_ranks)
        self._mask = (1 << 53 - self.size.bit_length()) - 1  # the most bits whose sums are exact in a double
        self._tags = cast(int, MPI.COMM_WORLD.Get_attr(MPI.TAG_UB)) + 1 - FIRST_DATA_TAG
        self._checked: int | None = None  # the stamp of the latest step
        self._mine, self._sums = bytearray(_WORDS.size), bytearray(_WORDS.size)
        self._rows: dict[int, _Rows] = {}  # by length
        self._buffers = (self._mine, MPI.DOUBLE), (self._sums, MPI.DOUBLE)
        self.wait: Callable[[list[MPI.Request]], object] = (
            watchdog().wait_patrolling if is_polled else MPI.Request.Waitall
        )
        self.is_pair = self.size == 2 and not is_polled
        self._add_up = self._add_up_polling if is_polled else self._allreduce
        if self.is_pair and MPI.get_vendor()[0] == "MPICH":  # whose Allreduce of over 8 bytes takes two rounds
            self._add_up = self._add_up_in_pair

    def _allreduce(self) -> Sequence[float]:
        self.comm.Allreduce(*self._buffers)
        return _WORDS.unpack(self._sums)

    def _add_up_polling(self) -> Sequence[float]:
        self.wait([self.comm.Iallreduce(*self._buffers)])
        return _WORDS.unpack(self._sums)

    def _add_up_in_pair(self) -> Sequence[float]:
        self.comm.Sendrecv(self._mine, 1 - self.rank, CHECK_TAG, self._sums, 1 - self.rank, CHECK_TAG)
        return list(map(operator.add, _WORDS.unpack(self._mine), _WORDS.unpack(self._sums)))

    def tag(self) -> int:
        """For the messages of this step, which then match no other step's."""
        return FIRST_DATA_TAG + self._steps.stamp % self._tags

    def check(self) -> None:
        """Raise on all these ranks unless they are in the same step. Once is enough for a step."""
        if self._checked is not self._steps.stamp:  # a step that failed may be made again, with an equal stamp
            self.sum_of(None)

    def sum_of(
        self, nbytes: int | None, a: float = -0.0, b: float = -0.0, c: float = -0.0, d: float = -0.0
    ) -> Sequence[float]:
        """The same, and the sums of these numbers. A trace shows them as `nbytes` of an array, unless that is None."""
        steps, size = self._steps, self.size
        if size == 1:
            return a, b, c, d
        stamp, history = steps.stamp & self._mask, steps.call[3] & self._mask  # type: ignore[index]
        _WORDS.pack_into(self._mine, 0, stamp, history, a, b, c, d)
        if tracing.active and nbytes is not None:
            with tracing.timed("Allreduce", nbytes, steps.call):
                sums = self._add_up()
        else:
            sums = self._add_up()
        if sums[0] != size * stamp or sums[1] != size * history:
            self._look_into_difference(sums[0] == size * stamp)
        self._checked = steps.stamp
        if self._is_whole:
            steps.agreed, steps.recent = steps.count, []
        return sums[2:]

    def sum_in_place(self, values: NDArray[Any]) -> None:
        """The same for up to `longest_vector` real numbers."""
        length, steps = len(values), self._steps
        if length <= 4:
            values[...] = self.sum_of(values.nbytes, *values.tolist())[:length]
            return
        rows = self._rows.get(length) or self._rows.setdefault(length, _Rows(self, length))
        stamp, history = steps.stamp & self._mask, steps.call[3] & self._mask  # type: ignore[index]
        rows.mine[0], rows.mine[1] = stamp, history
        rows.own[...] = values
        if tracing.active:
            with tracing.timed("Allreduce", values.nbytes, steps.call):
                rows.swap(self.tag())
        else:
            rows.swap(self.tag())
        for _, theirs in rows.theirs:
            if theirs[0] != stamp or theirs[1] != history:
                self._look_into_difference(all(other[0] == stamp for _, other in rows.theirs))
                break
        np.add(rows.first, rows.second, values)
        for row in rows.rest:
            values += row
        if self._is_whole:
            steps.agreed, steps.recent = steps.count, []

    def _look_into_difference(self, stamps_agree: bool) -> None:
        """One line may meet arrays with other histories, and one array may be met by other lines, but not both."""
        steps = self._steps
        if stamps_agree:
            place = steps.stack()[1] & self._mask
            _WORDS.pack_into(self._mine, 0, place, 0, 0, 0, 0, 0)
            if self._add_up()[0] == self.size * place:
                if steps.settings.debug:
                    warnings.warn(_OTHER_HISTORIES, RuntimeWarning, stacklevel=stack_level_of_user())
                return
        stories = self.comm.allgather(story_of(steps, watchdog().world_rank))
        mesh_ranks = {world_rank: rank for rank, world_rank in enumerate(steps.world_ranks)}
        count = first_difference(stories, steps.key) or steps.count
        if self._is_whole:
            steps.restart(max(story.counts[steps.key] for story in stories) + 2)
        raise CollectiveMismatchError(
            explain_mismatch({mesh_ranks[story.world_rank]: story for story in stories}, count)
        )


class _Rows:
    """One for each of a few ranks, which all send theirs to all: the stamp, the history, and a vector."""

    def __init__(self, agreement: Agreement, length: int) -> None:
        rows, rank = np.zeros((agreement.size, 2 + length)), agreement.rank
        self._comm, self._wait = agreement.comm, agreement.wait
        self._is_pair = agreement.is_pair
        self.mine, self.own = rows[rank].data, rows[rank, 2:]
        self.theirs = [(peer, row.data) for peer, row in enumerate(rows) if peer != rank]
        self.first, self.second, *self.rest = rows[:, 2:]

    def swap(self, tag: int) -> None:
        if self._is_pair:
            ((peer, theirs),) = self.theirs
            self._comm.Sendrecv(self.mine, peer, tag, theirs, peer, tag)
            return
        requests: list[MPI.Request] = []
        for peer, theirs in self.theirs:
            requests += self._comm.Irecv(theirs, peer, tag), self._comm.Isend(self.mine, peer, tag)
        self._wait(requests)
