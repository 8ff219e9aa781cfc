"""Floating-point warnings, held back until a tree has run: one that is an error must not leave a write half done."""

import warnings
from types import TracebackType

import numpy as np

from mpishard._fusion.machine_code import FLAGS
from mpishard._user_frames import stack_level_of_user

_WORDS = {"divide": "divide by zero", "over": "overflow", "under": "underflow", "invalid": "invalid value"}


class LateWarnings:
    """Within its block NumPy reports to it. It warns when the block ends."""

    __slots__ = ("_held", "_state", "warns_of")

    def __init__(self) -> None:
        self._held: dict[str, None] = {}
        self.warns_of: frozenset[str] = frozenset()  # for the call that is running

    def __enter__(self) -> "LateWarnings":
        self._state = np.errstate(all="log", call=self)
        self._state.__enter__()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._state.__exit__(None, None, None)
        del self._state  # which refers to this
        for message in self._held if error is None else ():
            warnings.warn(message, RuntimeWarning, stacklevel=stack_level_of_user())

    def write(self, line: str) -> None:
        """NumPy calls this."""
        message = line.removeprefix("Warning: ").strip()
        if any(message.startswith(_WORDS[kind]) for kind in self.warns_of):
            self._held[message] = None

    def note_flags(self, flags: int, warns_of: frozenset[str], functions: str) -> None:
        for kind in sorted(warns_of):
            if flags & FLAGS[kind]:
                self._held[f"{_WORDS[kind]} encountered in {functions}"] = None
