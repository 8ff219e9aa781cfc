"""A block in cells, within each of which a tree is one program on views of its leaves."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from mpishard._device.interface import Array, DType
from mpishard._fusion import index_maps
from mpishard._fusion.index_maps import FIXED, IndexMap
from mpishard._fusion.operations import Operation, conversion
from mpishard._fusion.programs import Instruction, Load, Program, program_of
from mpishard._fusion.trees import Arrangement, Description
from mpishard._layout.boxes import Box, Shape, Slices, box_shape, whole_box


class Access(NamedTuple):
    """How a cell reads one leaf: `leaf[key].transpose(axes)`, broadcast to the cell's shape."""

    leaf: int
    key: tuple[Any, ...] | None  # None for a scalar
    axes: tuple[int, ...] | None
    is_stretched: bool


class Cell(NamedTuple):
    box: Box
    slices: Slices
    shape: Shape
    size: int
    program: Program
    accesses: tuple[Access, ...]

    def operands(self, leaves: Sequence[Array], xp: Any) -> list[Array]:
        """Each has the cell's shape, or none."""
        views = []
        for leaf, key, axes, is_stretched in self.accesses:
            view = leaves[leaf] if key is None else leaves[leaf][key]
            if axes is not None:
                view = view.transpose(axes)
            views.append(xp.broadcast_to(view, self.shape) if is_stretched else view)
        return views


@lru_cache(maxsize=256)
def cells_of(description: Description, roots: tuple[int, ...], shape: Shape, order: tuple[int, ...]) -> list[Cell]:
    """The cells of the roots, which have this shape, with their axes put in this order. The largest comes last."""
    cells, boxes = [], [whole_box(tuple([shape[axis] for axis in order]))]
    while boxes:
        box = boxes.pop()
        try:
            cells.append(_Lowering(description, box).cell(roots, index_maps.of_order(order)))
        except _Straddles as seam:
            axis, at = seam.args
            boxes += [(*box[:axis], side, *box[axis + 1 :]) for side in ((box[axis][0], at), (at, box[axis][1]))]
    return sorted(cells, key=lambda cell: cell.size)


class _Straddles(Exception):
    """A box reads from two parts of an arrangement, which meet along this axis at this index."""


class _Lowering:
    def __init__(self, description: Description, box: Box) -> None:
        self._description, self._box = description, box
        leaf_entries = (number for number, entry in enumerate(description) if len(entry) == 3)
        self._leaves = {entry: leaf for leaf, entry in enumerate(leaf_entries)}
        # Until their count is known, loads are numbered down from -1, and instructions up from 0.
        self._loads: list[Load] = []
        self._accesses: list[Access] = []
        self._instructions: dict[Instruction, int] = {}
        self._dtypes: dict[int, DType] = {}
        self._values: dict[tuple[int, IndexMap], int] = {}

    def cell(self, roots: Sequence[int], index_map: IndexMap) -> Cell:
        stores: list[int] = []
        for root in roots:
            value = self._value(root, index_map)
            while value < 0 or value in stores:
                value = self._emit(conversion(self._dtypes[value], self._dtypes[value], frozenset()), (value,))
            stores.append(value)

        def renumbered(values: Sequence[int]) -> tuple[int, ...]:
            return tuple([-1 - value if value < 0 else len(self._loads) + value for value in values])

        instructions = tuple([Instruction(operation, renumbered(values)) for operation, values in self._instructions])
        program, shape = program_of(tuple(self._loads), instructions, renumbered(stores)), box_shape(self._box)
        slices = tuple([slice(*extent) for extent in self._box])
        return Cell(self._box, slices, shape, math.prod(shape), program, tuple(self._accesses))

    def _value(self, entry: int, index_map: IndexMap) -> int:
        if entry in self._leaves and not self._description[entry][1]:
            index_map = ()
        if (entry, index_map) not in self._values:
            lower = self._load if entry in self._leaves else self._compute
            self._values[entry, index_map] = lower(entry, index_map)
        return self._values[entry, index_map]

    def _compute(self, entry: int, index_map: IndexMap) -> int:
        rule, inputs = self._description[entry]
        if isinstance(rule, Arrangement):
            number = self._part_of(rule, index_map)
            return self._value(inputs[number], index_maps.chained(index_map, rule.parts[number][1]))
        operands = []
        for source, needed in zip(inputs, rule.loop, strict=True):
            value = self._value(source, index_map)
            if self._dtypes[value] != needed:
                value = self._emit(conversion(self._dtypes[value], needed, rule.warns_of), (value,))
            operands.append(value)
        return self._emit(rule, tuple(operands))

    def _part_of(self, arrangement: Arrangement, index_map: IndexMap) -> int:
        for number, (region, _) in enumerate(arrangement.parts):
            if (part := index_maps.reading_within(self._box, index_map, region)) is None:
                continue
            for axis, (ours, whole) in enumerate(zip(part, self._box, strict=True)):
                if ours != whole:
                    raise _Straddles(axis, ours[0] if ours[0] != whole[0] else ours[1])
            return number
        raise AssertionError("an arrangement's parts cover it")

    def _emit(self, operation: Operation, operands: tuple[int, ...]) -> int:
        value = self._instructions.setdefault(Instruction(operation, operands), len(self._instructions))
        self._dtypes[value] = operation.dtype
        return value

    def _load(self, entry: int, index_map: IndexMap) -> int:
        dtype, shape, strides = self._description[entry]
        if shape:
            is_stepping = index_maps.strides_through(index_map, strides, len(self._box))[-1]
            self._loads.append(Load(dtype, "by element" if is_stepping else "by row"))
            self._accesses.append(_access(self._leaves[entry], index_map, self._box))
        else:
            self._loads.append(Load(dtype, "never"))
            self._accesses.append(Access(self._leaves[entry], None, None, False))
        self._dtypes[-len(self._loads)] = dtype
        return -len(self._loads)


def _access(leaf: int, index_map: IndexMap, box: Box) -> Access:
    slices = index_maps.as_slices(index_map, box)
    key = [start if axis == FIXED else part for (axis, start, _), part in zip(index_map, slices, strict=True)]
    present = [axis for axis, _, _ in index_map if axis != FIXED]
    missing = [axis for axis in range(len(box)) if axis not in present]
    axes = tuple([[*present, *missing].index(axis) for axis in range(len(box))])
    is_stretched = any(box[axis][1] - box[axis][0] > 1 for axis in missing)
    return Access(leaf, (*key, *[None] * len(missing)), None if list(axes) == sorted(axes) else axes, is_stretched)
