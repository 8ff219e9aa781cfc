"""Which public call a thread is in, and where the user's code made it."""

import itertools
import os
import sys
import traceback
import zlib
from contextvars import ContextVar
from functools import cache
from types import FrameType
from typing import TypeAlias

from mpishard._user_frames import PACKAGE, PASSED_THROUGH, package_of

_MOST_PLACES = 4096

# The user's line and the one that led to it, as file:line, and a 32-bit number for both that is alike in every process.
# A helper's one line may serve a call that one rank makes, and a call that all make.
Place: TypeAlias = tuple[tuple[str, ...], int]
# By both frames' code and instruction; no place if the code is passed through. An entry keeps the code's id in use.
_places: dict[tuple[int, ...], tuple[Place | None, object]] = {}


# The operation, the calling frame or one on the way to it, and the origin and history of the operands.
Call: TypeAlias = tuple[str, FrameType, int, int]
ongoing_call: ContextVar[Call | None] = ContextVar("mpishard call", default=None)


def place_of(frame: FrameType) -> Place:
    """Where the user's code is, at or below a frame that still runs."""
    while True:
        outer = frame.f_back or frame
        key = id(frame.f_code), frame.f_lasti, id(outer.f_code), outer.f_lasti
        if place := (_places.get(key) or _remember(key, frame, outer))[0]:
            return place
        frame = outer


def stack_of(frame: FrameType) -> Place:
    """The same with every line on the way, for the rare step that needs them."""
    users = [each for each, _ in traceback.walk_stack(frame) if package_of(each) not in PASSED_THROUGH]
    places = list(map(place_of, users))
    return tuple(lines[0] for lines, _ in places), hash(tuple(number for _, number in places))


def current_call() -> Call:
    """The ongoing call. One that did not announce itself is named after the outermost function of this package."""
    if (call := ongoing_call.get()) is not None:
        return call
    entry = frame = sys._getframe(1)
    while frame.f_back is not None and package_of(frame) in PASSED_THROUGH:
        if package_of(frame) == PACKAGE:
            entry = frame
        frame = frame.f_back
    owner, _, name = entry.f_code.co_qualname.rpartition(".")
    return owner if name.startswith("__") and owner else name, frame, 0, 0


def current_line() -> str:
    return place_of(current_call()[1])[0][0]


def _remember(key: tuple[int, ...], frame: FrameType, outer: FrameType) -> tuple[Place | None, object]:
    if len(_places) > _MOST_PLACES:
        _places.clear()
    frames = [frame] if outer is frame or package_of(outer) in PASSED_THROUGH else [frame, outer]
    lines = tuple(f"{_shortened(each.f_code.co_filename)}:{each.f_lineno}" for each in frames)
    # Not the instruction's index, which depends on how often this process has run it.
    spans = [next(itertools.islice(each.f_code.co_positions(), each.f_lasti // 2, None), None) for each in frames]
    place = lines, number_of_text(f"{frame.f_code.co_names}{spans}")
    is_passed = package_of(frame) in PASSED_THROUGH and outer is not frame
    found = _places[key] = None if is_passed else place, (frame.f_code, outer.f_code)
    return found


def number_of_text(text: str) -> int:
    """Python's own hash of text differs between processes."""
    return zlib.crc32(text.encode(errors="backslashreplace"))


@cache
def number_of_operation(name: str) -> int:
    return number_of_text(name) >> 2  # one of Python's 30-bit digits, which is quickest to hash


def _shortened(path: str) -> str:
    try:
        return path.removeprefix(os.getcwd() + os.sep)
    except OSError:  # the working directory was deleted
        return path
