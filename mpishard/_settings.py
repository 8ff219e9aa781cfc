"""The options in force: the environment's, overridden by `ms.options` for one thread or task."""

import math
import numbers
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, fields, replace
from functools import cache
from operator import attrgetter
from typing import Any, TypeVar

T = TypeVar("T")


class _Unset(int):
    """A default, as against the same number from the user."""


@dataclass(slots=True)
class Settings:
    mesh: Any = None
    debug: bool = False
    cuda_aware: bool | None = None  # None asks the MPI library
    nccl: bool = False
    fuse: bool = False
    reproducible: bool = False
    gather_limit: float = _Unset(16 << 20)
    timeout: float = 300.0
    abort: bool = True
    pool_bytes: float = math.inf
    device: str | None = None
    # While a user's function runs on blocks: their array module, and whether ranks call it unequally often.
    blocks_module: Any = None
    in_stencil: bool = False
    needs_care: bool = field(init=False)  # one test, for collective steps, in place of three

    def __post_init__(self) -> None:
        self.needs_care = self.debug or self.nccl or self.in_stencil


_environment = Settings()
_in_force = ContextVar("mpishard settings", default=_environment)
settings = _in_force.get

_SWITCHES = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(("0", "false", "no", "off"), False)


def is_too_much_to_gather(nbytes: int, ranks: int) -> bool:
    """A lone rank already holds it all, so there only a limit that the user set refuses."""
    limit = settings().gather_limit
    return nbytes > limit and (ranks > 1 or not isinstance(limit, _Unset))


def _is_switch(value: object) -> bool:
    return isinstance(value, bool)


def _is_count(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and float(value) >= 0


def _is_duration(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and 0 < float(value) <= math.inf


# For each option: how to read its variable, which values are valid, and those in words.
_RULES: dict[str, tuple[Callable[[str], object], Callable[[object], bool], str]] = {
    **dict.fromkeys(
        ("debug", "cuda_aware", "nccl", "fuse", "reproducible"),
        (_SWITCHES.get, _is_switch, "True or False (1 or 0 in the environment)"),
    ),
    "abort": (_SWITCHES.get, _is_switch, "1 or 0"),
    "gather_limit": (float, _is_count, "a number of bytes"),
    "pool_bytes": (float, _is_count, "a number of bytes"),
    "timeout": (float, _is_duration, "a positive number of seconds"),
    "device": (str, ("cpu", "cuda").__contains__, "cpu or cuda"),
}


@cache
def load_environment() -> None:
    """Read the MPISHARD_ variables, once, at first use, so that a script can still set them after its imports."""
    for name, (parse, is_valid, expected) in _RULES.items():
        variable = f"MPISHARD_{name.upper()}"
        if text := os.environ.get(variable, "").strip():
            try:
                value = parse(text.lower())
            except ValueError:
                value = None
            if not is_valid(value):
                raise ValueError(f"{variable} must be {expected}, not {text!r}")
            setattr(_environment, name, value)
    _environment.__post_init__()


def check_values(values: Mapping[str, object]) -> None:
    for name, value in values.items():
        if name in _RULES and not _RULES[name][1](value):
            raise ValueError(f"{name} must be {_RULES[name][2]}, not {value!r}")


_ARGUMENTS = attrgetter(*(each.name for each in fields(Settings) if each.init))


def call_fused(func: Callable[[], T]) -> T:
    """`overridden` for `fuse` around one call, in a fraction of the time, as a small time step would feel that."""
    load_environment()
    fusing = Settings(*_ARGUMENTS(settings()))
    fusing.fuse = True
    token = _in_force.set(fusing)
    try:
        return func()
    finally:
        _in_force.reset(token)


@contextmanager
def overridden(values: Mapping[str, Any]) -> Iterator[None]:
    load_environment()
    before = {name: getattr(settings(), name) for name in values}
    _in_force.set(replace(settings(), **values))
    try:
        yield
    finally:
        # Not by token: an asynchronous fixture leaves its block in another context than it entered.
        _in_force.set(replace(settings(), **before))
