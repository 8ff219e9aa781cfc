"""What the engine may ask of a transport.

Arrays have any dtype, lie on the host or the mesh's GPU, and except in `post` are C-contiguous. Callers keep each
call within `limit`, deciding from what all ranks know: a rank that alone meets MPI's 2**31 limit hangs the rest.
"""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

from mpishard._device.interface import Array
from mpishard._layout.plans import Runs

# A peer, a view to send to it or to fill from it, and whether that is one C-order run at both ends.
Parcel: TypeAlias = tuple[int, Array, bool]
Wait: TypeAlias = Callable[[], object]


class Transport(Protocol):
    """Joins the ranks of one channel, and counts peers and roots within it. Nothing arrives from a mismatched step."""

    rank: int
    size: int
    name: str  # for traces
    is_staged: bool  # then `limit` also bounds all that one `post` sends, and all that it receives

    @property
    def limit(self) -> int:
        """The most bytes that one buffer of one call may have."""

    def can_sum(self, array: Array) -> bool:
        """Whether `all_sum` gives NumPy's sum of such arrays, and is the best way to."""

    def post(self, sends: Sequence[Parcel], receives: Sequence[Parcel], tag: int) -> Wait:
        """Start messages, and return what waits for them. Those between a pair of ranks match in order."""

    def broadcast(self, array: Array, root: int) -> None:
        """Fill `array` from root's."""

    def all_gather(self, mine: Array | None, array: Array, runs: Runs) -> None:
        """Fill `array` with each rank's run. `mine` is None on all ranks or none: then it is in `array` already."""

    def scatter(self, array: Array, runs: Runs, root: int) -> None:
        """`array` is the whole on root, which keeps its own run to itself, and the piece to fill elsewhere."""

    def all_sum(self, array: Array) -> None:
        """In place."""
