"""Running trees: in one pass over memory, straight into their destinations. All of it is local."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager

from mpishard._device.arrays import may_overlap, owner_of
from mpishard._device.interface import Array, Device, DType
from mpishard._fusion import events
from mpishard._fusion.cells import Cell, cells_of
from mpishard._fusion.cuda_kernels import run_on_gpu
from mpishard._fusion.flat_ranges import FlatReader
from mpishard._fusion.index_maps import order_of
from mpishard._fusion.late_warnings import LateWarnings
from mpishard._fusion.loans import LENT
from mpishard._fusion.operations import Operation
from mpishard._fusion.pending import WAITING, Pending, PendingView, indexing, readers_of, waiting
from mpishard._fusion.sweeps import run_on_host
from mpishard._fusion.trees import Node, Survey, Tree, arranged
from mpishard._layout.boxes import Shape, Slices

# A write in one thread may have to compute the blocks of another.
LOCK = threading.RLock()
_MOST_RESULTS = 4  # of a pass: with more streams than this, the processor's prefetching falls behind


class _Pass:
    """Trees of one shape. The named blocks in them are stored on the way, or first, unless they are `spared`."""

    def __init__(self, roots: Sequence[Tree], device: Device, spared: Collection[Pending] | None) -> None:
        """`spared=None` spares all."""
        self._device, self._shape, self._spared = device, roots[0].shape, spared
        self._survey = Survey(roots)
        while displaced := self._named(self._survey.displaced):
            compute(displaced, "as a shifted read needs it", spared or ())
            self._survey = Survey(roots)
        self.stored = self._named(self._survey.named)
        self._start = time.perf_counter()

    def _named(self, nodes: Sequence[Node]) -> list[Pending]:
        if self._spared is None or not nodes:
            return []
        return [each for node in nodes if (each := node.name()) is not None and each not in self._spared]

    def run(self, targets: Sequence[Array], why: str, then: Callable[[], None] | None = None) -> None:
        """`targets` are for the roots, and the last may overlap the leaves. `then` is called before any warning."""
        blocks = [_allocate(each.shape, each.strides, each.node.dtype, self._device) for each in self.stored]
        outputs, leaves = [*blocks, *targets], self._survey.leaves
        order, cells, way = order_of(outputs[-1].strides), [], ""
        with LateWarnings() as late:
            if 0 not in self._shape:
                cells = self._cells(order, bool(targets))
                overlapping = _overlapping(leaves, targets[-1]) if targets else set()
                if list(order) != sorted(order):
                    outputs = [output.transpose(order) for output in outputs]
                if self._device.is_addressable:
                    way = "compiled" if run_on_host(cells, leaves, outputs, overlapping, late) else "in strips"
                else:
                    way = "in a kernel"
                    run_on_gpu(cells, leaves, outputs, overlapping, self._device)
            self._finish(blocks, cells, f"{way}, {why}")
            if then is not None:
                then()

    @contextmanager
    def reading(self, late: LateWarnings) -> Iterator[FlatReader]:
        """The caller must read every element."""
        blocks = [_allocate(each.shape, each.strides, each.node.dtype, self._device) for each in self.stored]
        cells = self._cells(tuple(range(len(self._shape))), True)
        reader = FlatReader(cells, self._survey.leaves, blocks, self._shape, late)
        yield reader
        self._finish(blocks, cells, f"{'compiled' if reader.is_compiled else 'in strips'}, into a reduction")

    def _cells(self, order: tuple[int, ...], with_roots: bool) -> list[Cell]:
        survey = self._survey
        results = [survey.number_of(each.node) for each in self.stored]
        return cells_of(tuple(survey.entries), (*results, *(survey.roots if with_roots else ())), self._shape, order)

    def _finish(self, blocks: Sequence[Array], cells: Sequence[Cell], how: str) -> None:
        for pending, block in zip(self.stored, blocks, strict=True):
            pending.become(block)
        for pending in self._spared or ():
            pending.has_run = True
        if cells and events.listeners:
            events.tell(f"ran {{}} {how}", len(cells[-1].program.instructions), self._start)


def _overlapping(leaves: Sequence[Array], target: Array) -> set[int]:
    return {number for number, leaf in enumerate(leaves) if leaf.ndim and may_overlap(leaf, target)}


def _allocate(shape: Shape, strides: Shape, dtype: DType, device: Device) -> Array:
    order = order_of(strides)
    block = device.empty(tuple([shape[axis] for axis in order]), dtype)
    LENT.discard(id(owner_of(block)))
    return block if list(order) == sorted(order) else block.transpose([order.index(axis) for axis in range(len(order))])


def worth_sparing(operands: Sequence[Pending | PendingView]) -> set[Pending]:
    """A call's own operands look named, but are mostly temporaries. A cheap one is stored only when needed again."""
    bases = [each.base for each in operands]
    return {each for each in bases if each.is_temporary or (not each.has_run and _is_cheap_again(each.node))}


def _is_cheap_again(node: Node) -> bool:
    """Once the named blocks in its tree have been stored."""
    seen, ahead = set(), [node]
    while ahead:
        tree = ahead.pop()
        if type(tree) is Node and tree.array is None and not tree.is_cheap and id(tree) not in seen:
            seen.add(id(tree))
            if tree is not node and tree.name is not None and tree.name() is not None:
                continue
            if isinstance(tree.rule, Operation) and not tree.rule.is_cheap:
                return False
            ahead += tree.inputs
    return True


def compute(blocks: Sequence[Pending], why: str, spared: Collection[Pending] = ()) -> None:
    """Give these blocks their memory. Those of one shape share a pass, and so what their trees have in common."""
    with LOCK:
        while blocks := [each for each in blocks if each.node.array is None]:
            last = blocks[-1]  # the latest, whose pass stores the earlier ones that it is made of
            kind = last.shape, last.strides, last.device
            alike = [each for each in blocks if (each.shape, each.strides, each.device) == kind][-_MOST_RESULTS:]
            together = _Pass([each.node for each in alike], last.device, {*spared}.difference(blocks))
            if together.stored:
                together.run((), why)


def array_of(block: Pending | PendingView) -> Array:
    if block.base.node.array is None:
        compute([block.base], "early, as its values are needed")
    return block.cut(block.base.node.array)


def compute_readers(block: Array, why: str = "early, as its input is written") -> None:
    """Call this before `block` changes, if any block is waiting."""
    with LOCK:
        compute(readers_of(block), why)


def lent(block: Array) -> Array:
    """`block`, which the user is about to get, or already has."""
    if WAITING:
        compute_readers(block, "early, as its input is handed out")
    LENT.add(id(block if block.base is None else owner_of(block)))
    return block


def compute_all() -> None:
    """The blocks of this thread."""
    if WAITING:
        compute([each for each in waiting() if each.thread == threading.get_ident()], "at the end of the scope")


def part_of(tree: Node, slices: Slices, device: Device) -> Array:
    """A small part of a tree's values. Nothing else is computed."""
    sliver = arranged(indexing(tree.shape, slices), [tree])
    values = device.empty(sliver.shape, sliver.dtype)
    fill([values], [sliver], device, "on a neighbour's sliver")
    return values


def fill(targets: Sequence[Array], trees: Sequence[Node], device: Device, why: str) -> None:
    """For targets that nothing reads. No block is stored on the way."""
    with LOCK:
        _Pass(trees, device, None).run(targets, why)


def write(
    target: Array, tree: Tree, device: Device, spared: set[Pending], copied: tuple[Pending, Node] | None = None
) -> None:
    """`target[...] = tree`, after whatever else reads `target`.

    `copied` is a block whose values are what is written, with a tree that reads them from there afterwards.
    """
    value, copy = copied or (None, None)

    def afterwards() -> None:
        if value is not None and copy is not None and value.node.array is None:
            value.read_from(copy)
        for each in temporaries:
            each.discard()

    with LOCK:
        # Of the blocks that read `target`, the value and temporaries need no memory. The others get it in this pass
        # if they are a part of it, and else before.
        readers = readers_of(target)
        temporaries = [each for each in readers if each.is_temporary]
        excused = {*temporaries, *filter(None, [value])}
        spared = spared.difference(readers) | excused
        writing = _Pass([tree], device, spared)
        if others := [each for each in readers if each.node.array is None and each not in {*excused, *writing.stored}]:
            compute(others, "early, as its input is written", spared)
            writing = _Pass([tree], device, spared)
        writing.run([target], "into its destination", afterwards)


@contextmanager
def flat_reading(blocks: Sequence[Pending | PendingView], late: LateWarnings) -> Iterator[FlatReader]:
    """For blocks of one shape, on the host, of which the caller reads every element."""
    with (
        LOCK,
        _Pass([each.tree() for each in blocks], blocks[0].base.device, worth_sparing(blocks)).reading(late) as reader,
    ):
        yield reader
