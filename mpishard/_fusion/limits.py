"""When waiting stops paying: the bounds on a tree's size, on what is computed twice, and on the memory kept alive."""

from collections.abc import Sequence

from mpishard._device.interface import Array, Device
from mpishard._fusion import machine_code
from mpishard._fusion.cuda_kernels import statements_for
from mpishard._fusion.loans import held_only_by
from mpishard._fusion.operations import Operation, conversion
from mpishard._fusion.passes import compute, worth_sparing
from mpishard._fusion.pending import WAITING, Pending, PendingView, waiting
from mpishard._fusion.trees import leaves_of

# In elements of a block. Below these, recording a tree costs more than it saves.
SMALLEST_COMPILED = 200_000
SMALLEST_IN_STRIPS = 1 << 20
SMALLEST_ON_GPU = 1 << 14  # where an unfused call costs about as much Python as recording it
SHORTEST_ROLLED_RUN = 64  # a roll cuts each run in two, and the other operations' loops with it
# In the units of `Node.work`.
_MOST_WORK = 96
_MOST_REPEATED_WORK = 16
MOST_STENCIL_WORK = 250
_MOST_WAITING = 32  # every write looks through them all


def compiles(device: Device) -> bool:
    return not device.is_addressable or machine_code.why_no_compiler() is None


def is_worth_waiting(elements: int, device: Device, others_compile: bool) -> bool:
    """Ranks must answer alike, as a dot product in strips has other bits."""
    if not device.is_addressable:
        return elements >= SMALLEST_ON_GPU
    return elements >= (SMALLEST_COMPILED if others_compile and compiles(device) else SMALLEST_IN_STRIPS)


def can_run(operations: Sequence[Operation], operands: Sequence[Array], device: Device) -> bool:
    """The host can leave anything to NumPy, but a GPU needs code for the operations and their operands' conversions."""
    if device.is_addressable:
        return True
    pairs = zip(operands, operations[0].loop, strict=False)
    casts = [conversion(operand.dtype, dtype, frozenset()) for operand, dtype in pairs]
    return all(statements_for(operation) for operation in (*operations, *casts))


def compute_if_read_elsewhere(block: Pending, place: object) -> None:
    """A block that is read at a second offset is computed for each, or else now. That keeps trees from multiplying."""
    block.places.add(place)
    is_small = block.node.is_cheap and len(block.node.work) <= _MOST_REPEATED_WORK
    if len(block.places) > 1 and not (is_small and compiles(block.device)):
        compute([block], "early, as it is read at several offsets")


def compute_beyond_bounds(newest: Pending, operands: Sequence[Pending | PendingView]) -> None:
    """Compute whatever waits beyond a bound, now that `newest` does."""
    if len(WAITING) > _MOST_WAITING:
        compute(waiting()[: _MOST_WAITING // 2], "early, as too many blocks wait")
    if len(newest.node.work) > _MOST_WORK:
        compute([newest], "early, as its tree is too large", worth_sparing(operands))
    if newest.node.has_new_memory and (keeping := _keeping_dropped_memory(operands)):
        compute(keeping, "early, as it keeps dropped arrays alive", worth_sparing(operands))


def _keeping_dropped_memory(operands: Sequence[Pending | PendingView]) -> list[Pending]:
    """One dropped array may stay: it stands in for the memory of the result."""
    blocks = waiting()
    if len(memories := set().union(*(each.node.memories for each in blocks))) <= 2:
        return []
    dropped = held_only_by(leaves_of(each.node for each in blocks)) & memories
    temporaries = [each.base for each in operands]
    return (
        [each for each in blocks if each.node.memories & dropped and each not in temporaries]
        if len(dropped) > 1
        else []
    )
