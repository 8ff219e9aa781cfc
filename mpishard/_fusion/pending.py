"""Blocks whose values are yet to be computed, and their views."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from mpishard._device.arrays import may_overlap, owner_of
from mpishard._device.interface import Array, Device
from mpishard._fusion import index_maps
from mpishard._fusion.trees import Arrangement, Node, arranged, leaves_of
from mpishard._layout.boxes import Shape

# Weak references to the pending blocks, oldest first. While it is empty, writes and looks need no care.
WAITING: dict[weakref.ref[Pending], None] = {}
_changes = [object()]  # replaced whenever a waiting tree gets other leaves


class _Strided:
    __slots__ = ("shape", "strides")
    shape: Shape
    strides: Shape  # that it will have, in elements

    def is_in_c_order(self) -> bool:
        return index_maps.is_descending(self.shape, self.strides)


class Pending(_Strided):
    """The memory of an array and of its views, before it has any. It lives as long as one of those does."""

    __slots__ = (
        "__weakref__",
        "device",
        "has_run",
        "has_views",
        "is_reordered",
        "is_temporary",
        "node",
        "places",
        "thread",
    )
    views: tuple[Any, ...] = ()

    def __init__(self, node: Node, strides: Shape, device: Device, is_reordered: bool) -> None:
        self.shape, self.strides, self.device, self.thread = node.shape, strides, device, threading.get_ident()
        self.is_reordered = is_reordered  # NumPy's result would have kept the order of a transposed operand
        self.node = node
        self.has_run = self.has_views = self.is_temporary = False
        self.places: set[object] = set()  # at which other trees read it
        node.name = weakref.ref(self, _forget)
        WAITING[node.name] = None
        _changes[0] = object()

    @property
    def base(self) -> Pending:
        return self

    def tree(self) -> Node:
        return self.node

    def cut(self, array: Array) -> Array:
        return array

    def note_temporary(self) -> None:
        """Its array ends with the call that is starting."""
        self.is_temporary = not self.has_views

    def discard(self) -> None:
        """Its inputs have changed. Were it no temporary after all, its next use would raise, and not mislead."""
        del WAITING[self.node.name], self.node

    def update(self, node: Node) -> None:
        """Take a new value. The trees that read the old one keep it."""
        node.name, self.node.name = self.node.name, None
        self.node, self.has_run, self.places = node, False, set()
        _changes[0] = object()

    def read_from(self, copy: Node) -> None:
        """Its values have been written somewhere, from where `copy` reads them. Other trees then do so too."""
        self.node.define(copy.rule, copy.inputs)
        self.has_run = False
        _changes[0] = object()

    def become(self, array: Array) -> None:
        del WAITING[self.node.name]
        self.node.become(array)
        _changes[0] = object()


class PendingView(_Strided):
    """`make` cuts it from the block of `source`, once that has been computed, as `arrangement` does until then."""

    __slots__ = ("_make", "_source", "base", "views")

    def __init__(self, source: Pending | PendingView, arrangement: Arrangement, make: Callable[[Array], Array]) -> None:
        self._source, self._make, self.shape = source, make, arrangement.shape
        self.base: Pending = source.base
        self.base.has_views = True
        self.views: tuple[Arrangement, ...] = (*source.views, arrangement)
        self.strides = index_maps.strides_through(arrangement.parts[0][1], source.strides, len(self.shape))

    def note_temporary(self) -> None:
        """That says nothing of its base."""

    def tree(self) -> Node:
        return arranged(self.views[-1], [self._source.tree()])

    def cut(self, array: Array) -> Array:
        return self._make(self._source.cut(array))


def _forget(name: weakref.ref[Pending], waiting: dict[Any, None] = WAITING) -> None:
    """The default outlives this module's globals at interpreter exit."""
    waiting.pop(name, None)


def waiting() -> list[Pending]:
    return [pending for name in list(WAITING) if (pending := name()) is not None]


def is_read_late(block: Array) -> bool:
    """Whether a waiting tree may read its memory. Quick while none changes, as in a loop over small arrays."""
    return id(owner_of(block)) in _owners_read(_changes[0])


@lru_cache(maxsize=1)
def _owners_read(changes: object) -> set[int]:
    return {id(owner_of(leaf)) for leaf in leaves_of(each.node for each in waiting())}


def readers_of(block: Array) -> list[Pending]:
    if not is_read_late(block):
        return []
    return [each for each in waiting() if any(may_overlap(leaf, block) for leaf in leaves_of([each.node]) if leaf.ndim)]


def indexing(shape: Shape, key: tuple[Any, ...]) -> Arrangement:
    """For `block[key]`, with a key as `index_maps.of_key` takes it."""
    return view_arrangement(*index_maps.of_key(shape, key))


def transposing(shape: Shape, order: tuple[int, ...]) -> Arrangement:
    return view_arrangement(index_maps.of_order(order), tuple([shape[axis] for axis in order]))


view_arrangement = lru_cache(maxsize=1024)(Arrangement.of_view)
