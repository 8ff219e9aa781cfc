"""The two formats that hold a Dataset, as xarray's stores. Only root opens one."""

import importlib
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol, cast

from mpishard._array.distarray import DistArray
from mpishard._comm.mesh import DeviceMesh
from mpishard._engine.agreement import agreed
from mpishard.io._access import Access, PathLike, optional
from mpishard.io._format_table import FormatModule, begin
from mpishard.io._progress import Bar

NUMERIC_KINDS = "biufc"
_FORMATS = ("netcdf", "zarr")


class Frame(Protocol):
    """A Dataset without the values of its DistArrays."""

    variables: Mapping[str, Any]
    unlimited: Collection[str]

    def dump(self, store: Any, unlimited: Collection[str] | None = None) -> None: ...


class StoreModule(Protocol):
    FORMAT: str

    def locate(self, path: Path) -> list[Path]:
        """The files or folders that a save would replace. Local."""

    def reading(self, path: Path) -> AbstractContextManager[Any]:
        """Local."""

    def has_content(self, path: Path) -> bool:
        """Local."""

    def save(self, access: Access, frame: Frame, arrays: Mapping[str, DistArray], bar: Bar) -> None:
        """Replace all that is there; `arrays` hold stored numbers. Collective."""


def begin_dataset(
    mesh: DeviceMesh, verb: str, path: PathLike, **options: object
) -> tuple[Access, FormatModule, StoreModule]:
    # Models name their output freely, as in wrfout_d01_2000-01-01_00:00:00.
    access, found = begin(mesh, verb, path, None, None, "netcdf", **options)
    if found.name not in _FORMATS:
        raise ValueError(f"cannot {verb} {str(access.path)!r} as a dataset; end its name with .nc or .zarr")
    agreed(mesh, lambda: optional("xarray", "xarray"))
    stores = importlib.import_module(f"mpishard.io._datasets._{found.name}_store")
    return access, found.module(), cast(StoreModule, stores)
