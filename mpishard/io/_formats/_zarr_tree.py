"""The groups and arrays of a Zarr store, as folders."""

import errno
import json
import os
import re
import shutil
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from mpishard.io._bytes import open_regular
from mpishard.io._node_caches import reopen
from mpishard.io._replace import is_scratch, look_for, names_in, real_path, recover, rewrite
from mpishard.io._stored import name_parts

METADATA_FILES = ("zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata")
_CHUNK_KEY = re.compile(r"(c|[0-9]+)(\.[0-9]+)*")
_STILL_OPEN = re.compile(r"\.nfs[0-9a-f]+")  # what NFS calls a deleted file that some program still reads


class Node(NamedTuple):
    folder: Path
    version: Literal[2, 3]
    is_array: bool
    metadata: dict[str, Any]


def _read_json(path: Path) -> dict[str, Any] | None:
    with suppress(FileNotFoundError, NotADirectoryError), open_regular(path) as file:
        try:
            return dict(json.load(file))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{path.parent.name}/{path.name} is truncated or damaged ({error})") from error
    return None


def node_at(folder: Path) -> Node | None:
    reopen(folder)
    for file_name in METADATA_FILES[:3]:
        if (metadata := _read_json(folder / file_name)) is not None:
            if file_name == "zarr.json":
                return Node(folder, 3, metadata.get("node_type") == "array", metadata)
            return Node(folder, 2, file_name == ".zarray", metadata)
    return None


def attributes_at(node: Node) -> dict[str, Any]:
    if node.version == 3:
        return dict(node.metadata.get("attributes") or {})
    return _read_json(node.folder / ".zattrs") or {}


def first_key(node: Node) -> str:
    """That of the chunk at the origin."""
    metadata, zeros = node.metadata, "0" * len(node.metadata.get("shape") or ())
    if node.version == 2:
        return str(metadata.get("dimension_separator") or ".").join(zeros or "0")
    encoding = metadata.get("chunk_key_encoding")
    encoding = encoding if isinstance(encoding, dict) else {"name": encoding}
    is_older = encoding.get("name") == "v2"
    separator = (encoding.get("configuration") or {}).get("separator", "." if is_older else "/")
    return str(separator).join((zeros or "0") if is_older else f"c{zeros}")


def find_node(member: Path) -> Node | None:
    """Like `node_at`, but it follows links, and finds the old array while a save has set that aside."""
    found = look_for(real_path(member), node_at)
    return None if found is None else found[1]


def root_of(store: Path) -> Node:
    if (root := find_node(store)) is not None:
        return root
    if not store.exists():
        raise OSError(errno.ENOENT, os.strerror(errno.ENOENT))
    if store.is_dir() and (members := _below_bare(store)):  # as some writers leave it
        return Node(store, next(iter(members.values())).version, False, {})
    raise ValueError("it is not a Zarr store, which is a folder with a zarr.json, .zarray or .zgroup file")


def checked_parts(name: str) -> list[str]:
    parts = name_parts(name)
    # Zarr reads a backslash as a slash.
    if "\\" in name or any(part.lower() in METADATA_FILES or is_scratch(Path(part)) for part in parts):
        raise ValueError(f"Zarr gives {name!r} a meaning of its own; avoid backslashes and its metadata files' names")
    return parts


def recover_along(store: Path, parts: list[str]) -> None:
    for depth in range(len(parts) + 1):
        recover(real_path(store.joinpath(*parts[:depth])))


def _members(group: Path, find: Callable[[Path], Node | None]) -> dict[str, Node]:
    """At any depth. Found in the folders, since consolidated metadata may be out of date."""
    members = {}
    for child in sorted(names_in(group)):
        if (node := find(group / child)) is not None:
            members[child] = node
            if not node.is_array:
                members |= {f"{child}/{name}": inner for name, inner in _members(node.folder, find).items()}
    return members


def array_names(group: Path) -> list[str]:
    members = _below_bare(group) if find_node(group) is None else _members(group, find_node)
    return [name for name, node in members.items() if node.is_array]


def _below_bare(folder: Path) -> dict[str, Node]:
    """The members of a folder that has no metadata, and of such folders within it."""
    members = _members(folder, find_node)
    for child in sorted(folder.iterdir()):
        if child.name not in members and child.is_dir() and not child.is_symlink() and not is_scratch(child):
            members |= {f"{child.name}/{name}": node for name, node in _below_bare(child).items()}
    return members


def store_around(path: Path) -> tuple[Path, list[str]]:
    """The store that a path like "run.zarr/u" leads into, if nothing is there yet, and the way from it."""
    if not path.name.lower().endswith(".zarr") and find_node(path) is None:
        for store in path.parents:
            if store.name.lower().endswith(".zarr"):
                return store, list(path.relative_to(store).parts)
    return path, []


def copy_strangers(array: Path, fresh: Path) -> None:
    """Carry over what someone has put in an array's folder that is not part of the array."""
    for entry in array.iterdir():
        if not (entry.name in METADATA_FILES or _CHUNK_KEY.fullmatch(entry.name) or _STILL_OPEN.fullmatch(entry.name)):
            if is_scratch(entry):  # of a killed append
                continue
            if entry.is_dir() and not entry.is_symlink():
                shutil.copytree(entry, fresh / entry.name, symlinks=True)
            else:
                shutil.copy2(entry, fresh / entry.name, follow_symlinks=False)


@contextmanager
def quietly() -> Iterator[None]:
    """Without Zarr's remarks on what its specification lacks so far, which every rank would repeat."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="zarr")
        yield


@contextmanager
def unconsolidated(*members: Path) -> Iterator[None]:
    """While `members` change, do without the copies of their metadata that the groups around them keep.

    A reader would trust a stale copy, and misread the new chunks. With none it looks in the folders.
    """
    dropped = []
    try:
        for group, node in {node.folder: node for member in members for node in _groups_around(member)}.items():
            if node.version == 2 and (group / ".zmetadata").exists():
                (group / ".zmetadata").unlink()
            elif node.version == 3 and node.metadata.pop("consolidated_metadata", None) is not None:
                _rewrite_json(group / "zarr.json", node.metadata)
            else:
                continue
            dropped.append((group, node))
        yield
    finally:
        for group, node in dropped:
            with suppress(OSError, ValueError):  # the store is complete without it
                _consolidate(group, node)


def _groups_around(member: Path) -> Iterator[Node]:
    for group in member.parents:
        if (node := node_at(group)) is None:
            return
        yield node


def _consolidate(group: Path, node: Node) -> None:
    """`zarr.consolidate_metadata` fails on any member whose codec or dtype it lacks, and syncs nothing."""
    # An array that is set aside stays out: other programs would take its chunks for missing, and read fill values.
    members = {name: member for name, member in _members(group, node_at).items() if member.version == node.version}
    if node.version == 2:
        keys = [Path(name, file_name) for name in ["", *members] for file_name in (".zgroup", ".zarray", ".zattrs")]
        copies = {str(key): json.loads((group / key).read_bytes()) for key in keys if (group / key).is_file()}
        _rewrite_json(group / ".zmetadata", {"metadata": copies, "zarr_consolidated_format": 1})
    else:
        copies = {name: member.metadata | ({} if member.is_array else _inline({})) for name, member in members.items()}
        _rewrite_json(group / "zarr.json", node.metadata | _inline(copies))


def _inline(copies: dict[str, Any]) -> dict[str, Any]:
    return {"consolidated_metadata": {"kind": "inline", "must_understand": False, "metadata": copies}}


def _rewrite_json(path: Path, content: dict[str, Any]) -> None:
    rewrite(path, json.dumps(content, indent=2).encode())
