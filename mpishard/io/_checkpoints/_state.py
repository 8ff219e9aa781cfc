"""A checkpoint's state as JSON, in which an entry stands for each array. docs/files.md gives the format."""

import json
import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from mpishard._array.distarray import DistArray
from mpishard._comm.mesh import DeviceMesh
from mpishard._device.arrays import is_array
from mpishard._layout.boxes import Shape
from mpishard._layout.layout import Layout, placements_of
from mpishard._layout.placements import Owned, Partial, Placement, Replicate, Shard
from mpishard._layout.requests import Placements, layout_for
from mpishard._sparse.storage import HoldsRows
from mpishard.io._checkpoints._sparse_entries import sparse_entry
from mpishard.io._checkpoints._values import put_together, taken_apart

Key: TypeAlias = tuple[Hashable, ...]  # the way from the state to one of its values
Entry: TypeAlias = dict[str, Any]
NestedPlacements: TypeAlias = Placements | Mapping[Any, "NestedPlacements"]

_DEEPEST = 100


def spelled(key: Key) -> str:
    return "state" + "".join(f"[{part!r}]" for part in key)


def in_order(key: Key) -> list[tuple[bool, str]]:
    """Sorts keys whose parts have different types."""
    return [(isinstance(part, str), part if isinstance(part, str) else f"{part!r:>20}") for part in key]


def meshes_within(value: object, around: tuple[int, ...] = ()) -> Iterator[DeviceMesh]:
    """Never fails, whatever `value` is: until a mesh is known, the ranks cannot agree on an error."""
    if isinstance(value, DistArray):
        yield value._mesh
    elif isinstance(value, HoldsRows):
        yield value._stored.mesh
    elif isinstance(value, (Mapping, list, tuple)) and len(around) < _DEEPEST and id(value) not in around:
        for item in [value[key] for key in sorted(value, key=repr)] if isinstance(value, Mapping) else value:
            yield from meshes_within(item, (*around, id(value)))


def encoded(value: Any, entry_for: Callable[[Key, Any], Entry], key: Key = ()) -> Any:
    """Strict JSON, in which every object has one member, whose name tells what it stands for."""
    if len(key) > _DEEPEST:
        raise ValueError(f"{spelled(key[:3])}... contains itself, or is nested more than {_DEEPEST} deep; flatten it")
    if isinstance(value, (DistArray, np.generic)) or is_array(value):
        return {"array": entry_for(key, value)}
    if isinstance(value, HoldsRows):
        return {"sparse": sparse_entry(value, lambda name, array: entry_for((*key, name), array))}
    if isinstance(value, Mapping):
        names = [_checked_name(name, key) for name in value]
        nodes = {name: encoded(item, entry_for, (*key, name)) for name, item in zip(names, value.values(), strict=True)}
        if all(isinstance(name, str) for name in names):
            return {"dict": nodes}
        return {"keyed": {json.dumps(name): node for name, node in nodes.items()}}
    if isinstance(value, (list, tuple)):
        items = [encoded(item, entry_for, (*key, index)) for index, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(float(value))}
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if (parts := taken_apart(value)) is not None:
        return {parts[0]: encoded(parts[1], entry_for, key)}
    if isinstance(value, np.random.Generator):
        raise TypeError(
            f"{spelled(key)} is NumPy's own Generator, which may differ between ranks; "
            "use mpishard.numpy.random.default_rng, or store its bit_generator.state"
        )
    raise TypeError(
        f"{spelled(key)} is a {type(value).__name__}, and a checkpoint holds no pickles; "
        "turn it into arrays, numbers, strings, lists and dicts"
    )


def _checked_name(name: object, key: Key) -> Hashable:
    if isinstance(name, (str, bool)):
        return name
    if isinstance(name, (int, np.integer)):
        return int(name)
    if isinstance(name, tuple):
        return tuple(_checked_name(part, key) for part in name)
    raise TypeError(f"{spelled(key)} has the key {name!r}, but keys must be strings, integers or tuples of those")


def _as_name(parsed: Any) -> Hashable:
    return tuple(map(_as_name, parsed)) if isinstance(parsed, list) else parsed


def version_needed(node: Any) -> int:
    """The oldest version of the format that has every kind of node in this one."""
    match node:
        case {"dict": dict(items)}:
            return version_needed(list(items.values()))
        case {"tuple": list(items)} | list(items):
            return max(map(version_needed, items), default=1)
        case {"array": _} | {"float": _}:
            return 1
        case {"keyed": dict(items)}:
            return max(2, version_needed(list(items.values())))
        case {"sparse": _}:
            return 3
    return 2 if isinstance(node, dict) else 1


def decoded(node: Any, array_for: Callable[[Key, Entry], Any], key: Key = ()) -> Any:
    match node:
        case {"array": dict(entry)} | {"sparse": dict(entry)}:
            return array_for(key, entry)
        case {"dict": dict(items)}:
            return {name: decoded(item, array_for, (*key, name)) for name, item in items.items()}
        case {"keyed": dict(items)}:
            return decoded({"dict": {_as_name(json.loads(text)): item for text, item in items.items()}}, array_for, key)
        case {"tuple": list(items)}:
            return tuple(decoded(items, array_for, key))
        case {"float": str(text)}:
            return float(text)
        case list():
            return [decoded(item, array_for, (*key, index)) for index, item in enumerate(node)]
        case dict() if len(node) == 1:
            ((kind, data),) = node.items()
            return put_together(kind, decoded(data, array_for, key))
        case dict():
            raise ValueError(f"the manifest's entry for {spelled(key)} is of no known kind")
    return node


def describe_layout(layout: Layout) -> Entry:
    return {
        "mesh": list(layout._mesh_shape),
        "placements": [_describe_placement(placement) for placement in placements_of(layout)],
        "sizes": [list(split.sizes) if split.mesh_axes else None for split in layout._splits],
    }


def _describe_placement(placement: Placement) -> list[str | int]:
    match placement:
        case Shard(axis):
            return ["shard", axis]
        case Owned(index):
            return ["owned", index]
    return ["partial" if isinstance(placement, Partial) else "replicate"]


def saved_layout(entry: Entry, mesh_shape: Shape) -> Layout:
    """As much of the saved layout as fits this mesh."""
    kinds = {"shard": Shard, "owned": Owned, "partial": Partial, "replicate": Replicate}
    shape = tuple(entry["shape"])
    placements = [kinds[kind](*arguments) for kind, *arguments in entry["placements"]]
    if tuple(entry["mesh"]) == mesh_shape:
        sizes = {axis: lengths for axis, lengths in enumerate(entry["sizes"]) if lengths is not None}
        return layout_for(shape, mesh_shape, placements, sizes)
    if set(placements) == {Replicate()}:
        return layout_for(shape, mesh_shape, [Replicate()] * len(mesh_shape))
    fits = len(placements) == len(mesh_shape) and all(
        placement.index < count
        for placement, count in zip(placements, mesh_shape, strict=True)
        if isinstance(placement, Owned)
    )
    return layout_for(shape, mesh_shape, placements if fits else None)


def asked_placements(placements: NestedPlacements, keys: list[Key], key: Key = ()) -> dict[Key, Placements]:
    """What `placements` asks for each of the DistArrays at `keys`, all of which lie under `key`."""
    if not isinstance(placements, Mapping):
        return dict.fromkeys(keys, placements)
    branches: dict[object, list[Key]] = {}
    for whole in keys:
        if len(whole) > len(key):
            branches.setdefault(whole[len(key)], []).append(whole)
    asked: dict[Key, Placements] = {}
    for name, inner in placements.items():
        if name not in branches:
            raise ValueError(
                f"placements names {spelled((*key, name))}, where the checkpoint has no DistArray; "
                f"the keys there that lead to one are {list(branches)}"
            )
        asked |= asked_placements(inner, branches[name], (*key, name))
    return asked
