"""A Dataset as a Zarr group."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal

from xarray.backends import ZarrStore
from zarr.storage import LocalStore

from mpishard._array.distarray import DistArray
from mpishard.io._access import Access
from mpishard.io._datasets._stores import Frame
from mpishard.io._formats._appended_values import growing_chunks
from mpishard.io._formats._zarr import ChunkWriter, switch_to, sync_files
from mpishard.io._formats._zarr_codecs import check_codecs
from mpishard.io._formats._zarr_tree import (
    METADATA_FILES,
    Node,
    checked_parts,
    find_node,
    quietly,
    recover_along,
    root_of,
)
from mpishard.io._progress import Bar
from mpishard.io._replace import is_scratch, names_in, real_path, replacing_folder
from mpishard.io._transfer import write_array

FORMAT = "zarr"

_CODECS = ("compressors", "filters", "serializer", "shards")  # these encodings hold for one version of Zarr alone


def _members(group: Node) -> dict[str, Node]:
    if group.is_array:
        raise ValueError("it is one array, not a group of variables; use load and save for it")
    return {name: node for name in sorted(names_in(group.folder)) if (node := find_node(group.folder / name))}


def locate(path: Path) -> list[Path]:
    group = root_of(path)
    return [group.folder, *(node.folder for node in _members(group).values())]


def has_content(path: Path) -> bool:
    return find_node(path) is not None or (path.exists() and (not path.is_dir() or any(path.iterdir())))


def _store(folder: Path, mode: Literal["r", "w"], version: int) -> Any:
    # Given a string, xarray would take some paths for URLs.
    store = LocalStore(folder, read_only=mode == "r")
    return ZarrStore.open_group(store, mode, consolidated=False, consolidate_on_close=mode == "w", zarr_format=version)


@contextmanager
def reading(path: Path) -> Iterator[Any]:
    group = root_of(path)
    for name, node in _members(group).items():
        if node.folder != real_path(group.folder / name):
            raise ValueError(f"a save of {name!r} is under way or was interrupted; load that array, and save it again")
        if node.is_array:
            check_codecs(node)
    with quietly(), closing(_store(group.folder, "r", group.version)) as store:
        yield store


def _version_of(variable: Any) -> Literal[2, 3] | None:
    """That of the store which it was loaded from."""
    if "compressors" not in variable.encoding:
        return None
    return 3 if "serializer" in variable.encoding else 2


def _define(path: Path, fresh: Path, frame: Frame) -> Literal[2, 3]:
    version: Literal[2, 3] = 2 if 2 in map(_version_of, frame.variables.values()) else 3
    members: dict[str, Node] = {}
    if has_content(path):
        version, members = root_of(path).version, _members(root_of(path))
        if groups := [name for name, node in members.items() if not node.is_array]:
            raise ValueError(f"replacing it would delete its groups, {groups}; choose another path")
    for name, variable in frame.variables.items():
        checked_parts(name)
        if _version_of(variable) not in (None, version):
            variable.encoding = {key: value for key, value in variable.encoding.items() if key not in _CODECS}
        if variable.ndim and variable.dims[0] in frame.unlimited and "chunks" not in variable.encoding:
            variable.encoding = {"chunks": growing_chunks(variable.shape, variable.dtype.itemsize), **variable.encoding}
    with quietly(), closing(_store(fresh, "w", version)) as store:
        frame.dump(store)
    if path.exists():
        # What is in the store's folder but no part of it stays, such as a README.
        parts = {*members, *METADATA_FILES, *(entry.name for entry in path.iterdir() if is_scratch(entry))}
        shutil.copytree(path, fresh, True, lambda folder, _: parts if Path(folder) == path else (), dirs_exist_ok=True)
    sync_files(fresh)
    return version


def save(access: Access, frame: Frame, arrays: Mapping[str, DistArray], bar: Bar) -> None:
    access.from_root(partial(recover_along, access.path, []))
    target = real_path(access.path)

    with replacing_folder(access, target) as fresh:
        version = access.from_root(partial(_define, access.path, fresh, frame))
        writers = {name: access.reach(fresh / name, partial(ChunkWriter, fresh / name, version)) for name in arrays}
        for name, x in arrays.items():
            write_array(access, x, writers[name], bar)
        access.from_root(partial(switch_to, list(writers.values()), {access.path: (fresh, target)}))
