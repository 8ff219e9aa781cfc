"""What `mpishard.numpy.load` gives for a .npz file."""

import errno
import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from numpy.lib.npyio import NpzFile

from mpishard._array.distarray import DistArray
from mpishard._comm.mesh import DeviceMesh
from mpishard._layout.requests import Placements
from mpishard.io._access import access_to
from mpishard.io._bytes import open_regular
from mpishard.io._formats import _zip
from mpishard.io._formats._npy import header_of
from mpishard.io._loading import load


class Archive(NpzFile):
    """A .npz file whose arrays are DistArrays, so that taking one is collective. 0-d and pickled ones stay plain."""

    def __init__(self, path: Path, mesh: DeviceMesh, placements: Placements, **options: Any) -> None:
        self._access, self._path = access_to(mesh, "load", path), path.absolute()
        self._load: Callable[[str], DistArray] = partial(
            load, self._path, mesh=mesh, placements=placements, format="npz"
        )

        def open_() -> os.stat_result:
            with ExitStack() as stack:
                file = stack.enter_context(open_regular(path))
                _zip.members_of(file)  # for its account of any damage
                NpzFile.__init__(self, file, own_fid=True, **options)
                stack.pop_all()
            return os.fstat(file.fileno())

        self._opened = self._access.agreed(open_)

    def __getitem__(self, key: str) -> Any:
        if not self._access.agreed(partial(self._is_distributed, key)):
            return super().__getitem__(key)
        x = self._load(key)
        self._access.agreed(self._check_not_replaced)
        return x

    def _check_not_replaced(self) -> None:
        """DistArrays are read by the path, and the other members from the file that was opened."""
        if not os.path.samestat(self._opened, self._path.stat()):
            raise OSError(errno.ESTALE, "a save has replaced it since it was opened; open it again")

    def _is_distributed(self, key: str) -> bool:
        filename = f"{key}.npy" if key in self.files else key
        if self.zip is None or not filename.endswith(".npy") or filename not in self.zip.namelist():
            return False
        with self.zip.open(filename) as stream:

            def read(offset: int, length: int) -> bytes:
                stream.seek(offset)
                return stream.read(length)

            header = header_of(read)
        return bool(header.shape) and not header.dtype.hasobject
