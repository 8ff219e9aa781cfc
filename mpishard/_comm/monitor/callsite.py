"""Which operation a thread is in, and which line of the user's code called it.

Read from the stack when it is needed, so that calls pay nothing for it.
"""

import os
import sys
from types import FrameType
from typing import NamedTuple

_PACKAGE = __name__.partition(".")[0]
_PASSED_THROUGH = {_PACKAGE, "numpy", "contextlib", "copy"}
# Dispatchers are named after what they dispatch, which is this argument.
_DISPATCHERS = {"__array_function__": "func", "__array_ufunc__": "ufunc", "operator_method": "ufunc", "method": "func"}
_SPELLINGS = {"__getitem__": "indexing", "__setitem__": "assignment", "__iter__": "iteration"}


class CallSite(NamedTuple):
    operation: str
    location: str

    def __str__(self) -> str:
        return f"{self.operation} at {self.location}"


def call_site(frame: FrameType | None = None) -> CallSite:
    """The call into this package that `frame`, by default the caller's, is serving."""
    frame = frame or sys._getframe(1)
    # Whatever we called ourselves, such as mpi4py, lies above our innermost frame.
    while frame.f_back is not None and _package_of(frame) != _PACKAGE:
        frame = frame.f_back
    entry = frame
    while frame.f_back is not None and _package_of(frame) in _PASSED_THROUGH:
        if _package_of(frame) == _PACKAGE:
            entry = frame
        frame = frame.f_back
    return CallSite(_operation_of(entry), f"{_shortened(frame.f_code.co_filename)}:{frame.f_lineno}")


def is_within_package(frame: FrameType | None) -> bool:
    while frame is not None and _package_of(frame) != _PACKAGE:
        frame = frame.f_back
    return frame is not None


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _operation_of(frame: FrameType) -> str:
    name, qualified = frame.f_code.co_name, frame.f_code.co_qualname
    if name in _DISPATCHERS:
        return str(getattr(frame.f_locals.get(_DISPATCHERS[name]), "__name__", name))
    if name == "__init__" or qualified == "DeviceMesh.__getitem__":
        return qualified.partition(".")[0]
    return _SPELLINGS.get(name, name.strip("_"))


def _shortened(path: str) -> str:
    try:
        return path.removeprefix(os.getcwd() + os.sep)
    except OSError:  # the working directory was deleted
        return path


def stack_level_of_user() -> int:
    """The `stacklevel` with which the caller's warning names the user's line."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back and _package_of(frame) in _PASSED_THROUGH:
        level, frame = level + 1, frame.f_back
    return level
