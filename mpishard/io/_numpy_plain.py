"""`mpishard.numpy`'s `save`, `savez` and `savetxt`, which may also be given only plain arrays.

A serial script then makes the call on every rank, and others make it on one, so it cannot be collective. Each caller
writes a file of its own and renames it: whoever returns finds a whole one, however far the others have got.
"""

import inspect
import os
import shutil
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from mpishard._array.distarray import DistArray
from mpishard.io._replace import copy_permissions


def _renaming(write: Callable[..., None], ending: str) -> Callable[..., None]:
    """`write` adds `ending` to a name that lacks it."""
    signature = inspect.signature(write)
    keyword = next(iter(signature.parameters))

    def save(*args: Any, **options: Any) -> None:
        if not args and keyword in options:
            args = (options.pop(keyword),)
        is_collective = any(isinstance(value, DistArray) for value in (*args, *options.values()))
        if is_collective or not args or not isinstance(args[0], (str, os.PathLike)):
            return write(*args, **options)
        name = os.fsdecode(args[0])
        name += "" if name.endswith(ending) else ending
        if (scratch := _folder_beside(name)) is None:
            return write(*args, **options)
        with scratch as folder:
            fresh = Path(folder, os.path.basename(name))  # the name chooses the compression of text
            write(fresh, *args[1:], **options)
            copy_permissions(Path(name), fresh)
            shutil.move(fresh, name)  # which copies where the file is a mount point
        return None

    save.__name__ = save.__qualname__ = write.__name__
    save.__module__ = "mpishard.numpy"
    save.__doc__ = f"`numpy.{write.__name__}`. Collective with a DistArray; without, any ranks may call it at once."
    vars(save)["__signature__"] = signature
    return save


def _folder_beside(name: str) -> tempfile.TemporaryDirectory[str] | None:
    """None where NumPy must write in place, or raise its own error: a link, a device, someone else's file."""
    with suppress(OSError):
        with suppress(FileNotFoundError):
            old = os.lstat(name)
            is_own = stat.S_ISREG(old.st_mode) and old.st_nlink <= 1 and old.st_uid == os.geteuid()
            if not (is_own and os.access(name, os.W_OK)):
                return None
        if os.path.basename(name):
            return tempfile.TemporaryDirectory(".tmp", ".mpishard-", os.path.dirname(name) or os.curdir)
    return None


save = _renaming(np.save, ".npy")
savetxt = _renaming(np.savetxt, "")
savez = _renaming(np.savez, ".npz")
savez_compressed = _renaming(np.savez_compressed, ".npz")
