"""Knowing that the right side of `u += expression` has no name, and so need not be stored before `u` changes."""

import dis
from sys import getrefcount
from types import FrameType
from typing import Any

_OPERATOR = dis.opmap["BINARY_OP"]


class _Counter:
    def __iadd__(self, other: object) -> Any:
        return getrefcount(other)


def _count_of_a_temporary() -> int | None:
    """What an in-place operator's method counts. None where a variable has no more, as from Python 3.14."""
    unnamed: Any = _Counter()
    named: Any = _Counter()
    variable = object()
    unnamed += object()
    named += variable
    return unnamed if unnamed < named else None


_TEMPORARY = _count_of_a_temporary()


def is_temporary(references: int, caller: FrameType | None) -> bool:
    """Compiled code may pass its one reference without counting it, so the caller must be at a Python operator."""
    return references == _TEMPORARY and caller is not None and caller.f_code.co_code[caller.f_lasti] == _OPERATOR
