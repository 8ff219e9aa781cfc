"""Write beside the old data, then switch by renaming.

A save makes its own scratch entry, removes those of earlier saves to the same target, and only then looks at the
old data. So a killed save leaves nothing for good, and of two saves that overlap, the earlier fails rather than
undo the later.
"""

import errno
import hashlib
import os
import re
import secrets
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import TypeVar

from mpishard.io._access import Access
from mpishard.io._bytes import check_regular, open_regular, size_of, write_at
from mpishard.io._node_caches import refresh, reopen, reopen_along

T = TypeVar("T")

_SCRATCH = re.compile(r"\.mpishard-[0-9a-f]{16}-[0-9a-f]{16}\.tmp")


def new_token() -> str:
    return secrets.token_hex(8)


def is_scratch(path: Path) -> bool:
    return _SCRATCH.fullmatch(path.name) is not None


def _prefix(target: Path) -> str:
    # The target's own name may already be as long as a name can be.
    return f".mpishard-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]}-"


def _scratch(target: Path, token: str) -> Path:
    return target.with_name(f"{_prefix(target)}{token}.tmp")


def _scratch_entries(folder: Path, prefix: str = "") -> list[Path]:
    try:
        return [entry for entry in folder.iterdir() if entry.name.startswith(prefix) and is_scratch(entry)]
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []


def real_path(path: Path) -> Path:
    """Saving through a symbolic link replaces what it points to, and keeps the link."""
    reopen_along(path)
    return Path(os.path.realpath(path))


def sync(path: Path) -> None:
    """Wait until a file's contents, or a folder's entries, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some file systems cannot sync a folder
            raise
    finally:
        os.close(descriptor)


@contextmanager
def _claimed(
    access: Access, target: Path, create: Callable[[Path], None], remove: Callable[[Path], None]
) -> Iterator[Path]:
    """A scratch entry beside `target` that every rank sees. It is removed if the block fails."""
    token = access.from_root(new_token)
    scratch = _scratch(target, token)

    def claim() -> None:
        if not target.parent.is_dir():
            raise OSError(errno.ENOENT, "its folder does not exist; make it first", target.parent)
        if target.exists() and not os.access(target, os.W_OK):
            raise OSError(errno.EACCES, "it is write-protected")
        create(scratch)
        for earlier in _scratch_entries(target.parent, _prefix(target)):
            if earlier != scratch:
                remove(earlier)

    with access.undoing(lambda: remove(scratch)):
        access.from_root(claim)
        access.reach(scratch, scratch.stat)
        yield scratch
    refresh(target)  # for whatever the program does with the file next


def _remove_file(path: Path) -> None:
    path.unlink(missing_ok=True)


def _create_like(target: Path, scratch: Path) -> None:
    if target.exists():
        check_regular(target)  # a rename would replace even a device
    scratch.touch(exist_ok=False)
    copy_permissions(target, scratch)


def copy_permissions(target: Path, fresh: Path) -> None:
    # Not every file system has permissions, and a user cannot give a file to every group.
    with suppress(OSError):
        shutil.copystat(target, fresh)  # for the extended attributes, which hold access control lists too
        os.utime(fresh)
    with suppress(OSError):
        old = target.stat()
        fresh.chmod(stat.S_IMODE(old.st_mode) | stat.S_IRUSR | stat.S_IWUSR)
        os.chown(fresh, -1, old.st_gid)


def check_not_overtaken(scratch: Path) -> None:
    reopen(scratch.parent)
    if not scratch.exists():
        raise OSError(errno.EBUSY, "a later save to the same place has taken over; make one save at a time")


def _switch(scratch: Path, target: Path) -> None:
    check_not_overtaken(scratch)
    os.replace(scratch, target)
    _sync_parent(target)


def _sync_parent(target: Path) -> None:
    with suppress(PermissionError):  # a folder can be writable and yet not readable
        sync(target.parent)


@contextmanager
def replacing_file(access: Access, target: Path) -> Iterator[Path]:
    """An empty file that becomes `target` if the block succeeds. Its writers sync it. Collective."""
    with _claimed(access, target, lambda scratch: _create_like(target, scratch), _remove_file) as scratch:
        yield scratch
        access.from_root(lambda: _switch(scratch, target))


def fill(path: Path, content: bytes) -> None:
    """Write and sync an empty file, which must still exist."""
    with FileIO(path, "r+") as file:
        write_at(file, 0, content)
        os.fsync(file.fileno())


def rewrite(target: Path, content: bytes) -> None:
    """Replace a small file, whole or not at all. Local."""
    scratch = _scratch(target, new_token())
    try:
        _create_like(target, scratch)
        fill(scratch, content)
        _switch(scratch, target)
    finally:
        _remove_file(scratch)


@contextmanager
def replacing_folder(access: Access, target: Path) -> Iterator[Path]:
    """An empty folder that the block fills and passes to `swap`. Collective."""

    def create(scratch: Path) -> None:
        (scratch / "new").mkdir(parents=True)
        (scratch / "old").mkdir()
        copy_permissions(target, scratch / "new")

    with _claimed(access, target, create, _remove_folder) as scratch:
        yield scratch / "new"


def swap(fresh: Path, target: Path) -> None:
    """Put the folder that `replacing_folder` gave in the place of `target`. Local.

    That takes two renames. Between them the scratch folder holds both versions, by which readers and `recover` know it.
    """
    scratch = fresh.parent
    check_not_overtaken(scratch / "old")
    for folder, _, _ in os.walk(scratch):
        sync(Path(folder))
    if target.exists():
        os.rename(target, scratch / "old" / target.name)
        sync(scratch / "old")
    os.rename(fresh, target)
    _sync_parent(target)
    shutil.rmtree(scratch, ignore_errors=True)


def look_for(target: Path, probe: Callable[[Path], T | None]) -> tuple[Path, T] | None:
    """Where `probe` finds the folder, and what it found: at `target`, or where a swap has set it aside."""
    places, scratches = [target], None
    while True:
        for place in places:
            if (found := probe(place)) is not None:
                return place, found
        # A scratch folder serves one swap, so with the same ones before and after, none can have slipped past.
        earlier, scratches = scratches, set(_scratch_entries(target.parent, _prefix(target)))
        if scratches == earlier:
            return None
        places = [*(old for scratch in scratches for old in _set_aside(scratch)), target]


def names_in(folder: Path) -> set[str]:
    """Also those that a swap has set aside."""
    names = {entry.name for entry in folder.iterdir()}
    aside = {old.name for name in names if _SCRATCH.fullmatch(name) for old in _set_aside(folder / name)}
    return names | aside | {entry.name for entry in folder.iterdir()}  # a swap may have ended meanwhile


def _set_aside(scratch: Path) -> list[Path]:
    reopen(scratch)
    with suppress(FileNotFoundError, NotADirectoryError):
        if (scratch / "new").is_dir():
            return list((scratch / "old").iterdir())
    return []


def recover(target: Path) -> None:
    """Put `target` back if a swap was interrupted while it was away. Only a save may."""
    if not target.exists():
        for scratch in _scratch_entries(target.parent, _prefix(target)):
            _restore(scratch)


def _restore(scratch: Path) -> None:
    for old in _set_aside(scratch):
        if not (target := scratch.parent / old.name).exists():
            with suppress(FileNotFoundError):  # another job has just recovered it
                os.rename(old, target)
            _sync_parent(target)


def _remove_folder(scratch: Path) -> None:
    if not scratch.exists():
        return
    # Its save may still be running. Taken away in one step, it cannot be swapped in half removed.
    taken = scratch.with_name(f"{scratch.name.rpartition('-')[0]}-{new_token()}.tmp")
    scratch = scratch.rename(taken)
    _restore(scratch)
    # The new version goes first, so that a half-removed old one is never restored.
    shutil.rmtree(scratch / "new", ignore_errors=True)
    shutil.rmtree(scratch, ignore_errors=True)


def staged(target: Path, content: bytes) -> Path:
    """A synced file to rename to `target`, for one who holds a lock. It has one name, so kills cannot pile them up."""
    scratch = _scratch(target, "0" * 16)
    try:
        _remove_file(scratch)
        _create_like(target, scratch)
        fill(scratch, content)
    except OSError:
        _remove_file(scratch)
        raise
    return scratch


def has_content(path: Path) -> bool:
    if not path.exists():
        return False
    with open_regular(path) as file:  # only opening it makes an NFS client ask for its size again
        return size_of(file) > 0
