"""The collective steps of one save or load. Whatever fails in one is explained, and raised on every rank."""

import errno
import importlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from mpishard._comm.mesh import DeviceMesh
from mpishard._engine import agreement
from mpishard.io._node_caches import refresh, reopen_along

T = TypeVar("T")
PathLike: TypeAlias = str | os.PathLike[str]

_REMEDIES = {
    errno.ENOSPC: "free some space, or save elsewhere",
    errno.EDQUOT: "free some space, or save elsewhere",
    errno.EFBIG: "raise the limit on file sizes, or save elsewhere",
}


@dataclass(frozen=True)
class Access:
    """`verb` and `path` word the errors: an OSError is the system's, and a ValueError the content's."""

    mesh: DeviceMesh
    verb: str
    path: Path
    _failures: list[type[Exception]] = field(default_factory=list)  # shared with the copies made by `replace`

    @property
    def is_root(self) -> bool:
        return self.mesh._rank == 0

    @property
    def has_failed_everywhere(self) -> bool:
        """Only a failure that all ranks know of lets them take another step together."""
        return bool(self._failures)

    def afresh(self) -> "Access":
        return Access(self.mesh, self.verb, self.path)

    def from_root(self, compute: Callable[[], T]) -> T:
        with self._noting_failure():
            return agreement.from_root(self.mesh, lambda: self._explained(compute), 0)

    def from_each(self, compute: Callable[[], T]) -> list[T]:
        with self._noting_failure():
            return agreement.from_each(self.mesh, lambda: self._explained(compute))

    def agreed(self, compute: Callable[[], T]) -> T:
        with self._noting_failure():
            return agreement.agreed(self.mesh, lambda: self._explained(compute))

    def alike(self, request: Callable[[], T]) -> T:
        """The arguments that `request` checks and gives, which must be equal on all ranks."""
        requests = agreement.from_each(self.mesh, request)
        for rank, asked in enumerate(requests):
            if asked != requests[0]:
                raise ValueError(
                    f"ranks 0 and {rank} {self.verb} different things ({requests[0]} and {asked}); "
                    "pass the same arguments on every rank"
                )
        return requests[0]

    def reach(self, path: Path, find: Callable[[], T]) -> T:
        """Like `agreed`, for finding on every rank what root has just found or made at `path`."""

        def found() -> T:
            reopen_along(path)
            try:
                return find()
            except (FileNotFoundError, NotADirectoryError, ValueError) as error:
                reason = (
                    f"rank {self.mesh._rank} does not see the same files as rank 0; pass one path on every rank, "
                    "in a folder that all of them share and that no other job is saving to"
                )
                # Not a FileNotFoundError, which would tell a restarting job that there is no checkpoint yet.
                raise OSError(errno.ESTALE, reason) from error

        return self.agreed(found)

    @contextmanager
    def undoing(self, undo: Callable[[], None]) -> Iterator[None]:
        """If the block fails, root calls `undo`."""

        def attempt() -> None:
            with suppress(OSError):  # the first error is the one to report
                undo()

        try:
            yield
        except BaseException:
            if self.has_failed_everywhere:
                self.from_root(attempt)
            elif self.is_root:
                attempt()
            raise

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._failures.append(type(error))
            raise

    def _explained(self, compute: Callable[[], T]) -> T:
        try:
            return compute()
        except (ImportError, MemoryError):
            raise
        except Exception as error:
            opening = f"cannot {self.verb} {str(self.path)!r}"
            # The formats' libraries report bad content with many types, among them an OSError without a number.
            if not isinstance(error, OSError) or not error.errno:
                raise ValueError(f"{opening}: {error}") from error
            where = f" ({os.fsdecode(error.filename)!r})" if _is_another(error.filename, self.path) else ""
            remedy = f"; {_REMEDIES[error.errno]}" if error.errno in _REMEDIES else ""
            raise OSError(error.errno, f"{opening}: {error.strerror}{where}{remedy}") from error


def _is_another(filename: object, path: Path) -> bool:
    return isinstance(filename, (str, Path)) and Path(filename) != path


def access_to(mesh: DeviceMesh, verb: str, path: object) -> Access:
    """The first step of every save and load."""
    checked = agreement.agreed(mesh, lambda: _as_path(path))
    refresh(checked)
    return Access(mesh, verb, checked)


def _as_path(path: object) -> Path:
    if not isinstance(path, (str, bytes, os.PathLike)):
        raise TypeError(f"each rank opens the file itself, so pass a str or a Path, not a {type(path).__name__}")
    if not os.fspath(path):
        raise ValueError("the path is empty; pass '.' for the current folder")
    return Path(os.fsdecode(path))


def optional(package: str, extra: str) -> Any:
    """A package that only one of mpishard's extras installs."""
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise ImportError(
            f"this file needs the {package} package ({error}); install it with: pip install 'mpishard[{extra}]'",
            name=package,
        ) from error
