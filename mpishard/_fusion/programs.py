"""A tree as straight-line code for one element. Extents and scalars are its arguments, so many trees share one."""

from functools import lru_cache
from typing import Any, Literal, NamedTuple

from mpishard._device.interface import DType
from mpishard._fusion.operations import Operation


class Load(NamedTuple):
    dtype: DType
    varies: Literal["never", "by row", "by element"]


class Instruction(NamedTuple):
    operation: Operation
    operands: tuple[int, ...]


class Program:
    """Its values are numbered: first the loads, and then the instructions' results, of which `stores` are kept."""

    def __init__(self, loads: tuple[Load, ...], instructions: tuple[Instruction, ...], stores: tuple[int, ...]) -> None:
        self.loads, self.instructions, self.stores = loads, instructions, stores
        self.dtypes = [load.dtype for load in loads] + [operation.dtype for operation, _ in instructions]
        self.seconds_in_strips = 0.0  # estimated
        self.schedules: dict[bool, Any] = {}  # by whether they are compiled

    def numbered(self) -> list[tuple[int, Instruction]]:
        return list(enumerate(self.instructions, len(self.loads)))


program_of = lru_cache(maxsize=512)(Program)
