"""Which folder of a Zarr store a save replaces, and in which version. Root decides it, before any change."""

from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import zarr
from zarr.storage import MemoryStore

from mpishard._device.interface import DType
from mpishard.io._access import Access
from mpishard.io._formats._zarr_codecs import EVERY_CHUNK
from mpishard.io._formats._zarr_tree import (
    array_names,
    checked_parts,
    node_at,
    quietly,
    recover_along,
    root_of,
    store_around,
)
from mpishard.io._stored import (
    Saved,
    check_apart,
    default_name,
)


def check_nameless(name: str | None) -> None:
    if name not in (None, "/"):
        raise ValueError(f"the store is one nameless array, not a group; leave out name={name!r}, or use another path")


class Plan(NamedTuple):
    """One folder is replaced: the array's, or that of the first group on the way to it that does not exist."""

    replaced: list[str]  # from the store to that folder
    within: list[str]  # from there to the array
    version: Literal[2, 3]

    @property
    def name(self) -> str:
        return "_".join([*self.replaced, *self.within])


def _is_vacant(folder: Path) -> bool:
    return not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))


@lru_cache(maxsize=64)
def can_hold(dtype: DType, version: Literal[2, 3]) -> bool:
    """Found by trying: Zarr accepts some dtypes that it then cannot write, or read back."""
    store = MemoryStore()
    try:
        with quietly(), zarr.config.set(EVERY_CHUNK):
            zarr.create_array(store, shape=(1,), dtype=dtype, zarr_format=version)[...] = np.zeros(1, dtype)
            zarr.open_array(store, zarr_format=version)[...]
    except (TypeError, ValueError):
        return False
    return True


def planned(access: Access, arrays: Sequence[Saved]) -> tuple[Path, list[Plan]]:
    """The store, as this rank's own path spells it, and a plan for each array. Collective."""
    depth, plans = access.from_root(partial(_plans, access.path, arrays))
    return Path(*access.path.parts[: len(access.path.parts) - depth]), plans


def _plans(path: Path, arrays: Sequence[Saved]) -> tuple[int, list[Plan]]:
    """Also gives how deep `path` leads into the store."""
    check_apart(arrays)
    recover_along(path, [])
    store, way = store_around(path)
    recover_along(store, [])
    names = [one.name for one in arrays]
    if way:
        names = ["/".join(way if name in (None, "/") else [*way, *checked_parts(name or "")]) for name in names]
    if not _is_vacant(store):
        return len(way), [_plan(store, name) for name in names]
    # Version 3 has no settled form for strings and records, so other tools would not open them.
    is_older = any(one.array.dtype.kind in "SUV" and can_hold(one.array.dtype, 2) for one in arrays)
    ways = [[] if name is None or name == "/" else checked_parts(name) for name in names]
    return len(way), [Plan([], within, 2 if is_older else 3) for within in ways]


def _plan(store: Path, name: str | None) -> Plan:
    root = root_of(store)
    if root.is_array:
        check_nameless(name)
        return Plan([], [], root.version)
    parts = checked_parts(default_name(array_names(store)) if name is None else name)
    recover_along(store, parts)
    for depth in range(1, len(parts) + 1):
        folder, reached = store.joinpath(*parts[:depth]), "/".join(parts[:depth])
        if _is_vacant(folder):
            break
        node = node_at(folder)
        if depth < len(parts) and (node.is_array if node else not (folder.is_dir() and array_names(folder))):
            raise ValueError(f"{reached!r} is not a group, so it cannot hold {name!r}; choose another name")
        if depth == len(parts) and (node is None or not node.is_array):
            raise ValueError(f"{reached!r} is not an array, and replacing it would delete what it holds; rename one")
    return Plan(parts[:depth], parts[depth:], root.version)
