"""Knowing that a side of `u += expression` has no name: the right then need not be stored, nor the left written.

The reference count shows that nothing else holds it. But from Python 3.14 a local variable is passed without being
counted, and compiled code may do that too, so the caller's instructions must also show where the value came from.
"""

import dis
from functools import lru_cache
from sys import getrefcount
from types import CodeType, FrameType
from typing import Any

_MAKING = ("BINARY_OP", "UNARY_NEGATIVE", "CALL", "CALL_KW")


class _Counter:
    """Notes what an in-place operator's method counts for its two sides."""

    def __getitem__(self, key: object) -> Any:
        return _Counter()

    def __setitem__(self, key: object, counts: tuple[int, int]) -> None:
        self.counts = counts

    def __iadd__(self, other: object) -> Any:
        return getrefcount(self), getrefcount(other)


def _counts_of_temporaries() -> tuple[int, int]:
    counter = _Counter()
    counter[0] += object()
    return counter.counts


_LEFT, _RIGHT = _counts_of_temporaries()


def is_temporary(references: int, caller: FrameType | None) -> bool:
    """Whether the right side was made for this operator."""
    return references == _RIGHT and caller is not None and _around(caller.f_code, caller.f_lasti)[0] in _MAKING


def is_subscripted(references: int, caller: FrameType | None) -> bool:
    """Whether the left side was made for this operator, as in `x[key] += value`, and so will be stored back."""
    return references == _LEFT and caller is not None and _around(caller.f_code, caller.f_lasti)[1] == "SWAP"


@lru_cache(maxsize=256)
def _around(code: CodeType, offset: int) -> tuple[str, str]:
    """The instructions that run before and after an operator; "" for what is not known."""
    steps = list(dis.get_instructions(code))
    for before, step, after in zip(steps, steps[1:], steps[2:], strict=False):
        if step.offset == offset and step.opname == "BINARY_OP":
            return "" if step.is_jump_target else before.opname, after.opname
    return "", ""
