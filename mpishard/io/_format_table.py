"""The formats, and which of them a call means."""

import importlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, cast

from mpishard._comm.mesh import DeviceMesh
from mpishard.io._access import Access, PathLike, access_to, optional
from mpishard.io._progress import Bar
from mpishard.io._stored import Saved, Source
from mpishard.io._versions import Growing


class FormatModule(Protocol):
    def locate(self, path: Path, name: str | None) -> Sequence[Path | Growing]:
        """The files or folders that a save of this array would replace. Local."""

    def open_array(self, path: Path, name: str | None) -> Source:
        """Local."""

    def save(self, access: Access, arrays: Sequence[Saved], bar: Bar) -> None:
        """Collective."""

    def append(self, access: Access, arrays: Sequence[Saved], bar: Bar) -> None:
        """Join each array to the stored one along axis 0, or create that. Collective."""


class Format(NamedTuple):
    name: str  # also that of its module, and of its extra
    endings: tuple[str, ...]
    packages: tuple[str, ...]

    def module(self) -> FormatModule:
        for package in self.packages:
            optional(package, self.name)
        return cast(FormatModule, importlib.import_module(f"mpishard.io._formats._{self.name}"))


_FORMATS = (
    Format("npy", (".npy",), ()),
    Format("safetensors", (".safetensors", ".safetensors.index.json"), ("safetensors", "ml_dtypes")),
    Format("hdf5", (".h5", ".hdf5"), ("h5py",)),
    Format("zarr", (".zarr",), ("zarr",)),
    Format("netcdf", (".nc", ".nc4", ".netcdf", ".cdf"), ("netCDF4",)),
    Format("npz", (".npz",), ()),
)


# What scientists will try, and we do not read.
_OTHER_WAYS = {
    (".mat",): "for a MATLAB file of version 7.3 pass format='hdf5'; for an older one, distribute an array of "
    "scipy.io.loadmat",
    (".grib", ".grib2", ".grb", ".grb2"): "convert a GRIB file first, as with ecCodes' grib_to_netcdf",
}


def begin(
    mesh: DeviceMesh,
    verb: str,
    path: PathLike,
    name: str | None,
    format: str | None,
    default: str | None = None,
    **options: object,
) -> tuple[Access, Format]:
    """Check the arguments together: a library may be missing on some nodes, and each format has its own steps.

    `default` is the format of a path whose ending tells nothing. The `options` are plain values that must be equal
    on all ranks.
    """
    access = access_to(mesh, verb, path)

    def request() -> dict[str, Any]:
        if not isinstance(name, (str, type(None))):
            raise TypeError(f"name must be a str or None, not {name!r}")
        found = _format_of(access.path, format, default)
        found.module()
        return {"format": found.name, "name": name, **options}

    return access, _format_of(access.path, access.alike(request)["format"])


def _format_of(path: Path, wanted: str | None, default: str | None = None) -> Format:
    names, lowered = [known.name for known in _FORMATS], path.name.lower()
    if wanted is not None:
        if str(wanted).lower() not in names:
            raise ValueError(f"format must be None or one of {names}, not {wanted!r}")
        return _FORMATS[names.index(wanted.lower())]
    for known in _FORMATS:
        if lowered.endswith(known.endings):
            return known
    is_in_store = any(part.lower().endswith(".zarr") for part in path.parts)
    if is_in_store or any(os.path.exists(path / marker) for marker in ("zarr.json", ".zgroup", ".zarray")):
        return _format_of(path, "zarr")
    endings = ", ".join(ending for known in _FORMATS for ending in known.endings)
    ways = [way for others, way in _OTHER_WAYS.items() if lowered.endswith(others)]
    if default and not ways:
        return _format_of(path, default)
    remedy = ways[0] if ways else f"end its name with one of {endings}, or pass format="
    raise ValueError(f"cannot tell the format of {str(path)!r}; {remedy}")
