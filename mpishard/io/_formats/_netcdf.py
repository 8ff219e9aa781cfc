"""NetCDF 3 and 4, through the serial library: every rank reads its own part, and root alone writes."""

import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from mpishard._array.distarray import DistArray
from mpishard._layout.boxes import Box, box_shape
from mpishard._user_frames import stack_level_of_user
from mpishard.io._access import Access
from mpishard.io._bytes import fingerprint, open_regular
from mpishard.io._formats._appended_values import joining
from mpishard.io._formats._netcdf_files import (
    chunks_of,
    decoding_attributes,
    dtype_of,
    main_names,
    opened,
    opened_or_blank,
    slices_of,
    variables_in,
)
from mpishard.io._formats._netcdf_plans import Plan, Target, plan_for, target_of
from mpishard.io._formats._netcdf_writing import await_turn, check_not_being_written, prepare, write_values
from mpishard.io._formats._trials import packed_if_exact
from mpishard.io._node_caches import refresh
from mpishard.io._progress import Bar
from mpishard.io._replace import real_path, replacing_file
from mpishard.io._stored import HostArray, Saved, Source, check_fixed_size, name_to_load
from mpishard.io._tiles import Tiling
from mpishard.io._transfer import part_in

# The library returns a new array. One of this size is still in the processor's cache when it is copied.
_PIECE_BYTES = 2 << 20


def _pieces(box: Box, nbytes: int) -> list[Box]:
    if nbytes <= _PIECE_BYTES:
        return [box]
    shape = list(box_shape(box))
    axis = next((axis for axis, length in enumerate(shape) if length > 1), 0)
    shape[axis] = max(1, shape[axis] * _PIECE_BYTES // nbytes)
    pieces = Tiling(box, tuple(shape))
    return list(map(pieces.tile, range(pieces.total)))


class _Variable(Source):
    decodes_by_default = True

    def __init__(self, container: Any, variable: Any, name: str) -> None:
        self._container, self._variable, self.name = container, variable, name
        self.shape, self.dtype, self.chunks = variable.shape, dtype_of(variable), chunks_of(variable)
        check_fixed_size(self.dtype)
        self.attributes = decoding_attributes(variable)
        if self.chunks:
            variable.set_var_chunk_cache(size=0)  # tiles are whole chunks, so none is read twice

    def read(self, box: Box, out: HostArray) -> None:
        try:
            for piece in [box] if self.chunks else _pieces(box, out.nbytes):
                part_in(out, box, piece)[...] = self._variable[slices_of(piece)]
        except RuntimeError as error:
            raise ValueError(f"{self.name!r} is damaged, or needs a filter that netCDF4 lacks ({error})") from error

    def close(self) -> None:
        self._container.close()


def locate(path: Path, name: str | None) -> list[Path]:
    return [path]


def open_array(path: Path, name: str | None) -> Source:
    with open_regular(path) as file, ExitStack() as stack:
        container = stack.enter_context(opened(path))
        variables = variables_in(container)
        name = name_to_load(None, main_names(variables)) if name is None else name.removeprefix("/")
        source = _Variable(container, variables[name_to_load(name, variables)], name)
        source.fingerprint = fingerprint(file)
        stack.pop_all()
    return source


def save(access: Access, arrays: Sequence[Saved], bar: Bar) -> None:
    with replacing_file(access, real_path(access.path)) as scratch, ExitStack() as stack:
        old, stored, plan = _planned(access, stack, arrays, appending=False)
        access.from_root(partial(prepare, old, access.path, scratch, plan))
        write_values(access, scratch, stored, plan, bar)


def append(access: Access, arrays: Sequence[Saved], bar: Bar) -> None:
    with ExitStack() as stack:
        old, stored, plan = _planned(access, stack, arrays, appending=True)
        if plan.dimensions or plan.variables:
            # A new definition may move what the file holds, so that is done in a copy.
            with replacing_file(access, real_path(access.path)) as scratch:
                access.from_root(partial(prepare, old, access.path, scratch, plan))
                write_values(access, scratch, stored, plan, bar)
            return
    access.from_root(partial(await_turn, access.path, sum(x.nbytes for x in stored.values())))
    write_values(access, access.path, stored, plan, bar)
    refresh(access.path)


def _planned(
    access: Access, stack: ExitStack, arrays: Sequence[Saved], appending: bool
) -> tuple[Any, dict[str, DistArray], Plan]:
    """The old file, which root holds open until `stack` closes; the numbers to store; and how."""
    access.agreed(partial(check_not_being_written, access.path))
    old = None

    def look() -> list[Target]:
        nonlocal old
        old = stack.enter_context(opened_or_blank(access.path))
        return [target_of(old, one) for one in arrays]

    targets = zip(arrays, access.from_root(look), strict=True)
    stored = [_as_stored(access, one._replace(name=target.name), target, appending) for one, target in targets]
    plan = access.from_root(lambda: plan_for(old, stored, appending))
    return old, {str(one.name): one.array for one in stored}, plan


def _as_stored(access: Access, one: Saved, target: Target, appending: bool) -> Saved:
    if appending and target.stored is not None:
        return joining(access, one, target.stored)
    if target.is_ambiguous:
        warnings.warn(
            f"{one.name!r} in {str(access.path)!r} is packed as {one.array.dtype}; these are saved as its values, "
            "without the packing. If they are stored numbers, pass its scale_factor and add_offset as attrs",
            stacklevel=stack_level_of_user(),
        )
    return one._replace(array=packed_if_exact(access, one.array, target.packing))
