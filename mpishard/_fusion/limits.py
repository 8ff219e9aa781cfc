"""When waiting stops paying: the bounds on a tree's size, on what is computed twice, and on the memory kept alive."""

from collections.abc import Sequence

from mpishard._device.interface import Array, Device
from mpishard._fusion import machine_code
from mpishard._fusion.cuda_kernels import statements_for
from mpishard._fusion.loans import held_only_by
from mpishard._fusion.operations import Operation, conversion
from mpishard._fusion.passes import compute
from mpishard._fusion.pending import WAITING, Pending, waiting
from mpishard._fusion.trees import Node, leaves_of

# In elements of a block. Below these, recording a tree costs more than it saves.
SMALLEST_COMPILED = 1 << 18
SMALLEST_IN_STRIPS = 1 << 20
SMALLEST_ON_GPU = 1 << 14  # where an unfused call costs about as much Python as recording it
# In the units of `Node.work`.
_MOST_WORK = 96
_MOST_REPEATED_WORK = 16
MOST_STENCIL_WORK = 250
_MOST_WAITING = 32  # every write looks through them all


def compiles(device: Device) -> bool:
    return not device.is_addressable or machine_code.why_no_compiler() is None


def is_worth_waiting(elements: int, device: Device) -> bool:
    if not device.is_addressable:
        return elements >= SMALLEST_ON_GPU
    return elements >= (SMALLEST_COMPILED if compiles(device) else SMALLEST_IN_STRIPS)


def can_run(operations: Sequence[Operation], operands: Sequence[Array], device: Device) -> bool:
    """The host can leave anything to NumPy, but a GPU needs code for the operations and their operands' conversions."""
    if device.is_addressable:
        return True
    pairs = zip(operands, operations[0].loop, strict=False)
    casts = [conversion(operand.dtype, dtype, frozenset()) for operand, dtype in pairs]
    return all(statements_for(operation) for operation in (*operations, *casts))


def note_read(block: Pending, place: object) -> None:
    """A block that is read at a second offset is computed for each, or else now. That keeps trees from multiplying."""
    block.places.add(place)
    node = block.node
    if len(block.places) > 1 and not (
        node.is_cheap and len(node.work) <= _MOST_REPEATED_WORK and compiles(block.device)
    ):
        compute([block], "early, as it is read at several offsets")


def why_not_wait(node: Node) -> str | None:
    """For the tree of the newest pending block."""
    if len(WAITING) > _MOST_WAITING:
        compute(waiting()[: _MOST_WAITING // 2], "early, as too many blocks wait")
    if len(node.work) > _MOST_WORK:
        return "early, as its tree is too large"
    if len(node.memories) > 2 and node.has_new_memory:
        dropped = held_only_by(leaves_of(each.node for each in waiting()))
        if len(dropped & node.memories) > 1:
            return "early, as it keeps dropped arrays alive"
    return None
