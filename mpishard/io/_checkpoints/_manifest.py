"""A checkpoint's folder: the manifest, and the folders of arrays that it may name. Local; root alone calls."""

import errno
import json
import re
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from mpishard.io._bytes import open_regular
from mpishard.io._checkpoints._state import version_needed
from mpishard.io._node_caches import refresh
from mpishard.io._replace import check_not_overtaken, new_token

MANIFEST = "manifest.json"

_FORMAT = "mpishard-checkpoint"
_VERSIONS = (1, 2, 3)
_ARRAY_FOLDER = re.compile(r"arrays-[0-9a-f]{16}")
_ARRAY_FILE = re.compile(r"[0-9]+\.npy")


def new_folder_name() -> str:
    return f"arrays-{new_token()}"


def manifest_text(folder: str, state: Any) -> bytes:
    content = {"format": _FORMAT, "version": version_needed(state), "folder": folder, "state": state}
    return json.dumps(content | {"crc32": _checksum(content)}, indent=1).encode() + b"\n"


def _checksum(content: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(content, separators=(",", ":")).encode())


def read_manifest(directory: Path) -> tuple[str, Any]:
    """The name of the arrays' folder, and the encoded state."""
    refresh(directory / MANIFEST)
    if directory.is_dir() and not (directory / MANIFEST).exists():
        raise OSError(errno.ENOENT, f"it has no {MANIFEST}, so no save to it has completed")
    with open_regular(directory / MANIFEST) as file:
        try:
            content = json.load(file)
        except ValueError as error:
            raise ValueError(f"its {MANIFEST} is truncated or damaged ({error}); use another checkpoint") from error
    if not isinstance(content, dict) or content.get("format") != _FORMAT:
        raise ValueError(f"its {MANIFEST} is not that of a checkpoint; pass the folder given to save_checkpoint")
    if (version := content.get("version")) not in _VERSIONS:
        raise ValueError(f"it has format version {version!r}, and this mpishard reads versions {_VERSIONS}; upgrade it")
    if content.pop("crc32", None) != _checksum(content):
        raise ValueError(f"its {MANIFEST} does not match its checksum, so it is damaged; use another checkpoint")
    return _checked(content["folder"], _ARRAY_FOLDER), content["state"]


def file_name(entry: dict[str, Any]) -> str:
    return _checked(entry["file"], _ARRAY_FILE)


def _checked(name: str, pattern: re.Pattern[str]) -> str:
    if not pattern.fullmatch(name):
        raise ValueError(f"its {MANIFEST} names {name!r}, which is not a part of a checkpoint")
    return name


def clear_for_save(scratch: Path) -> list[Path]:
    """Remove the arrays of saves that never completed; return the folders that are to go once this one has."""
    directory = scratch.parent
    folders = [entry for entry in directory.iterdir() if _ARRAY_FOLDER.fullmatch(entry.name)]
    # A later save removes this one's scratch manifest before it makes a folder, so none of these is a later save's.
    check_not_overtaken(scratch)
    try:
        current = [directory / read_manifest(directory)[0]]
    except FileNotFoundError:
        current = []
    except ValueError:
        # A damaged checkpoint may be replaced, but keeps its arrays until then.
        if folders:
            return folders
        raise ValueError(f"it has a {MANIFEST} that is not a checkpoint's; move that, or use another folder") from None
    remove_arrays({*folders} - {*current})
    return current


def remove_arrays(folders: Iterable[Path]) -> None:
    """Whatever else has been put in a folder stays; so do the arrays that a symbolic link only borrows."""
    for folder in folders:
        with suppress(OSError):  # the next save tries again
            if not folder.is_symlink():
                for entry in folder.iterdir():
                    if _ARRAY_FILE.fullmatch(entry.name):
                        entry.unlink()
                folder.rmdir()
