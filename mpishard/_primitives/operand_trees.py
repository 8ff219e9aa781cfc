"""A fused call's operands, as trees over its result's block. The messages are those of the unfused call."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from mpishard._array import detached
from mpishard._array.deferred import is_exposed, pending_of
from mpishard._array.distarray import DistArray
from mpishard._comm.mesh import DeviceMesh
from mpishard._device.arrays import owner_of
from mpishard._device.interface import Array
from mpishard._engine.moves import fetch_rolled, fetch_slivers
from mpishard._fusion import index_maps, limits
from mpishard._fusion.passes import compute, part_of
from mpishard._fusion.pending import Pending, PendingView, view_arrangement
from mpishard._fusion.trees import Arrangement, Node, Tree, arranged
from mpishard._layout.boxes import Shape, Slices
from mpishard._layout.caches import cached
from mpishard._layout.layout import Layout, local_shape
from mpishard._layout.plans import Plan, plan_exchange, plan_roll
from mpishard._primitives.alignment import block_in

_SMALL_SHARE = 8  # an operand that is so much smaller than the result is copied, if the user can reach it


def runs_backwards(value: object) -> bool:
    """For such strides NumPy has other loops, in which a complex product or an `exp` may round differently."""
    block = (pending_of(value) or value._local) if isinstance(value, DistArray) else value
    return any(stride < 0 for stride in getattr(block, "strides", ()))


class Slivers:
    """Stands for a pending block in an exchange. It computes the parts that are sent, and keeps them."""

    def __init__(self, tree: Node, mesh: DeviceMesh) -> None:
        self._tree, self._device, self.dtype = tree, mesh._device, tree.dtype
        self.sent: list[Array] = []

    def __getitem__(self, slices: Slices) -> Array:
        self.sent.append(part_of(self._tree, slices, self._device))
        return self.sent[-1]


class OperandTrees:
    """Takes the operands one by one, and notes what the result needs to know of them."""

    __slots__ = (
        "_keeps_order",
        "_layout",
        "_mesh",
        "_orders",
        "is_exposed",
        "is_reordered",
        "pending",
        "sent",
        "shape",
    )

    def __init__(self, layout: Layout, mesh: DeviceMesh, keeps_order: bool = False) -> None:
        """`keeps_order` says that on the host the unfused result follows its operands' order in memory."""
        self._keeps_order = keeps_order and mesh._device.is_addressable
        self._layout, self._mesh, self.shape = layout, mesh, local_shape(layout, mesh._rank)
        self.pending: list[Pending | PendingView] = []
        self.is_exposed = False  # the user can reach some leaf, so the tree must run now
        self.is_reordered = False
        self.sent: list[Array] = []  # of the last pending operand that was sent
        self._orders: set[tuple[int, ...] | None] = set()

    def aligned(self, x: DistArray, wanted: Layout, slivers: Plan | None) -> Tree:
        """`wanted` and `slivers` are from the operands' `Alignment`."""
        if slivers is not None:
            arrangement, copies = _shifting(x._layout, self._layout, self._mesh._rank)
            return self._pieced(x, arrangement, copies, fetch_slivers, self._layout)
        if x._layout is self._layout:
            return self._own(x, None)
        is_safe = not is_exposed(x)
        return self.moved(x._local, x._layout, wanted, is_safe)

    def rolled(self, x: DistArray, shifts: tuple[int, ...]) -> Tree:
        if (pending := pending_of(x)) is not None:
            pending.base.places.add(None)  # each roll of a roll multiplies the cells
        return self._pieced(x, *_rolling(x._layout, shifts, self._mesh._rank), fetch_rolled, shifts)

    def moved(self, local: Array, layout: Layout, wanted: Layout, is_safe: bool) -> Tree:
        """An operand that is broadcast, or laid out in another way. Unless it `is_safe`, it can change unseen."""
        block = block_in(local, layout, wanted, self._mesh)
        self._note_order(local, layout._shape)
        if not is_safe and owner_of(block) is owner_of(local):
            if block.size * _SMALL_SHARE <= math.prod(self.shape):
                block = self._mesh._device.clone(block)
            else:
                self.is_exposed = True
        if math.prod(layout._shape) == block.size == 1 < math.prod(self._layout._shape):
            return block.reshape(())
        if block.shape == self.shape or not block.ndim:
            return block
        return arranged(view_arrangement(index_maps.of_broadcast(block.shape, self.shape), self.shape), [block])

    def result_order(self) -> tuple[int, ...]:
        """That of the unfused result."""
        c_order = tuple(range(len(self.shape)))
        if self._keeps_order and len(self._orders) == 1 and None not in self._orders:
            return next(iter(self._orders)) or c_order
        self.is_reordered |= bool(self._orders - {()})
        return c_order

    def _own(self, x: DistArray, place: object) -> Tree:
        pending = pending_of(x)
        if pending is not None:
            limits.compute_if_read_elsewhere(pending.base, (pending.views, place))
            if not pending.base.node.is_cheap and runs_backwards(x):
                compute([pending.base], "early, as it is read backwards")
            if pending.base.node.array is None:
                self.pending.append(pending)
                self.is_reordered |= pending.base.is_reordered
                if len(pending.shape) > 1:
                    self._orders.add(() if pending.is_in_c_order() else index_maps.order_of(pending.strides))
                return pending.tree()
        self.is_exposed |= is_exposed(x)
        block = x._local
        self._note_order(block, x._layout._shape)
        return block

    def _pieced(
        self, x: DistArray, arrangement: Arrangement, copies: int, fetch: Callable[..., list[Array]], goal: object
    ) -> Tree:
        own = self._own(x, arrangement)
        source = Slivers(own, self._mesh) if type(own) is Node else own
        arrived = fetch(self._mesh, source, x._layout, goal)
        if source is not own:
            self.sent = source.sent
        inputs = [own] * copies + arrived
        return arranged(arrangement, inputs) if inputs else self._mesh._device.empty(self.shape, own.dtype)

    def _note_order(self, block: Array, shape: Shape) -> None:
        """() stands for C order, and None for another that the result cannot follow."""
        if len(shape) < 2 or len(shape) - shape.count(1) < 2:
            return
        if detached.WATCHED:
            self.is_reordered |= detached.may_be_reordered(block)
        if detached.is_in_c_order(block):
            self._orders.add(())
        else:
            can_follow = shape == self._layout._shape and all(block.strides)
            self._orders.add(index_maps.order_of(block.strides) if can_follow else None)


def _pieces(shape: Shape, plans: Sequence[Plan]) -> tuple[Arrangement, int]:
    """And how many of its parts are of this rank's own block."""
    kept = [plan.kept for plan in plans if plan.kept]
    return Arrangement.of_pieces(shape, kept, [piece.slices for plan in plans for piece in plan.receives]), len(kept)


@cached(maxsize=512)
def _shifting(source: Layout, target: Layout, rank: int) -> tuple[Arrangement, int]:
    return _pieces(local_shape(target, rank), [plan_exchange(source, target, rank)])


@cached(maxsize=256)
def _rolling(layout: Layout, shifts: tuple[int, ...], rank: int) -> tuple[Arrangement, int]:
    return _pieces(local_shape(layout, rank), plan_roll(layout, shifts, rank))


@cached(maxsize=256)
def shifting_back(source: Layout, target: Layout, rank: int) -> tuple[Arrangement, int]:
    """A block of `source`, from what has become of it in `target` and the slivers that were sent."""
    plan = plan_exchange(source, target, rank)
    return _pieces(local_shape(source, rank), [Plan((), plan.sends, plan.kept[::-1] if plan.kept else None)])
