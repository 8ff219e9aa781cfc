"""Loading one whole version while another job may be saving the next.

A reader takes no lock and writes nothing. Root notes which version it finds before any rank opens it, and looks again
afterwards; if that is no longer the one, the load starts over. An append leaves what was there, so the load goes on.
"""

import errno
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple, TypeAlias, TypeVar

from mpishard.io._access import Access
from mpishard.io._node_caches import refresh

T = TypeVar("T")


class Growing(NamedTuple):
    """A file or folder that an append changes in place."""

    path: Path
    has_only_grown: Callable[[], bool]  # since it was located


# Gives the files or folders that a save would replace. Local; root alone calls.
Locate: TypeAlias = Callable[[], Sequence[Path | Growing]]

ATTEMPTS = 5


class _SupersededError(Exception):
    pass


class Version:
    """What root found when a load began. Its methods are collective."""

    def __init__(self, access: Access, stack: ExitStack, locate: Locate) -> None:
        self._access, self._locate = access, locate
        self._held: dict[Path, tuple[int, tuple[int, int]]] = {}
        self._found: dict[Path, tuple[int, ...] | None] = {}
        self._growing: dict[Path, Callable[[], bool]] = {}

        def note() -> None:
            located = locate()
            self._growing.update(one for one in located if isinstance(one, Growing))
            for path in _paths(located):
                self._found[path] = identity(path)
                if path.is_file() or path.is_dir():
                    # While it is open, no later version can be given its inode number.
                    with suppress(OSError):  # the load itself reports that
                        descriptor = os.open(path, os.O_RDONLY)
                        stack.callback(os.close, descriptor)
                        self._held[path] = descriptor, _last_write(descriptor)

        access.from_root(note)

    def is_current(self) -> bool:
        return self._holds(lambda: {path: identity(path) for path in _paths(self._locate())} == self._found)

    def check_current(self) -> None:
        def look() -> bool:
            return _paths(self._locate()) == list(self._found) and all(
                identity(path) == found or self._has_only_grown(path) for path, found in self._found.items()
            )

        if not self._holds(look):
            raise _SupersededError

    def check_unwritten(self) -> None:
        """For files that every rank holds open: a rename cannot disturb those, but a write in place can."""

        def look() -> bool:
            return all(
                _last_write(descriptor) == found or self._has_only_grown(path)
                for path, (descriptor, found) in self._held.items()
            )

        if not self._holds(look):
            raise _SupersededError

    def _holds(self, look: Callable[[], bool]) -> bool:
        def attempt() -> bool:
            with suppress(OSError, ValueError):
                return look()
            return False

        return self._access.from_root(attempt)

    def _has_only_grown(self, path: Path) -> bool:
        old, new = self._found[path], identity(path)
        return bool(path in self._growing and old and new and old[0] == new[0] and self._growing[path]())


def _paths(located: Sequence[Path | Growing]) -> list[Path]:
    return list(dict.fromkeys(one.path if isinstance(one, Growing) else one for one in located))


def identity(path: Path) -> tuple[int, ...] | None:
    refresh(path)
    with suppress(OSError):
        if path.is_file():
            os.close(os.open(path, os.O_RDONLY))  # only that makes an NFS client ask for the times again
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None


def _last_write(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_size, status.st_mtime_ns


def load_one_version(access: Access, locate: Locate, load: Callable[[Access, Version], T]) -> T:
    """Call `load` until it has had one version to itself. What fails meanwhile is not damage."""
    for _ in range(ATTEMPTS):
        attempt = access.afresh()
        with ExitStack() as stack, suppress(_SupersededError):
            version = Version(attempt, stack, locate)
            try:
                return load(attempt, version)
            except (OSError, ValueError):
                if not attempt.has_failed_everywhere or version.is_current():
                    raise
    raise OSError(
        errno.EBUSY,
        f"cannot {access.verb} {str(access.path)!r}: a save is under way, and changed it during each of {ATTEMPTS} "
        "attempts to read it; load it when the job that saves has paused",
    )
