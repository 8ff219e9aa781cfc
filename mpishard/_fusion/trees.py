"""What a pending block is to be computed from. A tree's leaves are plain arrays, and its scalars are 0-d ones."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from mpishard._device.arrays import owner_of
from mpishard._device.interface import Array, DType
from mpishard._fusion.index_maps import IndexMap, shifted_by
from mpishard._fusion.operations import Operation, conversion
from mpishard._layout.boxes import Box, Shape, Slices, whole_box

Tree: TypeAlias = Any  # a Node, or an array
Description: TypeAlias = tuple[tuple[Any, ...], ...]
LARGE_LEAF_BYTES = 1 << 20


class Arrangement:
    """Each box of a result is read from one input by an index map. Make it once, as it is compared by identity."""

    __slots__ = ("parts", "shape")

    def __init__(self, shape: Shape, parts: Iterable[tuple[Box, IndexMap]]) -> None:
        self.shape, self.parts = shape, tuple(parts)

    @staticmethod
    def of_view(index_map: IndexMap, shape: Shape) -> Arrangement:
        return Arrangement(shape, [(whole_box(shape), index_map)])

    @staticmethod
    def of_pieces(shape: Shape, kept: Iterable[tuple[Slices, Slices]], arrived: Iterable[Slices]) -> Arrangement:
        """From the (source, target) slices of parts of one array, and then the places of whole arrays."""
        starts = [([part.start for part in source], target) for source, target in kept]
        starts += [([0] * len(shape), target) for target in arrived]
        parts = []
        for first, target in starts:
            distances = [at - part.start for at, part in zip(first, target, strict=True)]
            parts.append((tuple([(part.start, part.stop) for part in target]), shifted_by(distances)))
        return Arrangement(shape, parts)


class Node:
    """An operation on its inputs, or an arrangement of them; or, once it has been computed, an array."""

    __slots__ = ("array", "dtype", "has_new_memory", "inputs", "is_cheap", "memories", "name", "rule", "shape", "work")

    def __init__(self, rule: Operation | Arrangement, inputs: Sequence[Tree], shape: Shape, dtype: DType) -> None:
        self.shape, self.dtype = shape, dtype
        self.array: Array | None = None
        self.name: Any = None  # a weak reference to the pending block that it is the value of
        self.define(rule, inputs)

    def define(self, rule: Operation | Arrangement, inputs: Sequence[Tree]) -> None:
        self.rule, self.inputs = rule, inputs
        self.is_cheap: bool = isinstance(rule, Arrangement) or rule.is_cheap
        # What one element takes: a number for each node and each read, at each offset where it is needed.
        work: set[int] = set()
        self.memories: set[int] = set()  # the ids of the owners of its large leaves
        most = 0
        # An arrangement's other inputs are slivers, or the first again.
        for tree in inputs[:1] if type(rule) is Arrangement else inputs:
            if type(tree) is Node and tree.array is None:
                work |= tree.work
                self.is_cheap &= tree.is_cheap
                self.memories |= tree.memories
                most = max(most, len(tree.memories))
            elif tree.shape:
                work.add(id(tree))
                leaf: Array = tree.array if type(tree) is Node else tree
                if leaf.nbytes >= LARGE_LEAF_BYTES:
                    self.memories.add(id(owner_of(leaf)))
        self.work: set[int] = {hash((number, id(rule))) for number in work} if type(rule) is Arrangement else work
        self.work.add(id(self))
        self.has_new_memory = len(self.memories) > most

    def become(self, array: Array) -> None:
        self.array, self.inputs, self.name = array, (), None


def arranged(arrangement: Arrangement, inputs: Sequence[Tree]) -> Node:
    return Node(arrangement, inputs, arrangement.shape, inputs[0].dtype)


def converted_to(tree: Tree, dtype: DType, warns_of: frozenset[str]) -> Tree:
    return tree if tree.dtype == dtype else Node(conversion(tree.dtype, dtype, warns_of), [tree], tree.shape, dtype)


def leaves_of(trees: Iterable[Tree]) -> Iterator[Array]:
    """Once for each reference that the trees hold."""
    seen, ahead = set(), list(trees)
    while ahead:
        tree = ahead.pop()
        if type(tree) is not Node:
            yield tree
        elif id(tree) not in seen:
            seen.add(id(tree))
            ahead += tree.inputs if tree.array is None else [tree.array]


class Survey:
    """Trees of one shape, taken apart into their leaves and a description that holds no data.

    An entry of the description is a leaf's (dtype, shape, strides), or a node's (rule, its inputs' entries).
    """

    __slots__ = ("_numbers", "displaced", "entries", "leaves", "named", "roots")

    def __init__(self, roots: Sequence[Tree]) -> None:
        self.entries: list[tuple[Any, ...]] = []
        self.leaves: list[Array] = []
        # The nodes that may still have a name: those that are needed in their own places, and the others.
        self.named: list[Node] = []
        self.displaced: list[Node] = []
        self._numbers: dict[int, int] = {}
        self.roots = tuple([self._visit(root, self.named) for root in roots])

    def number_of(self, node: Node) -> int:
        return self._numbers[id(node)]

    def _visit(self, tree: Tree, found: list[Node]) -> int:
        if type(tree) is Node and tree.array is not None:
            tree = tree.array
        number = self._numbers.get(id(tree))
        if number is not None:
            return number
        if type(tree) is Node:
            below = self.displaced if type(tree.rule) is Arrangement else found
            entry: tuple[Any, ...] = tree.rule, tuple([self._visit(part, below) for part in tree.inputs])
            if tree.name is not None:
                found.append(tree)
        else:
            entry = tree.dtype, tree.shape, tree.strides
            self.leaves.append(tree)
        number = self._numbers[id(tree)] = len(self.entries)
        self.entries.append(entry)
        return number
