"""Learning that the process is about to end, and with which status."""

import atexit
import ctypes
import functools
import gc
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn

# Handlers run in reverse order. Registering at import puts ours after those that a script adds later,
# one of which may be what the other ranks are waiting for.
last_handlers: list[Callable[[], None]] = []
atexit.register(lambda: [handler() for handler in last_handlers])

_statuses: list[object] = []


def watch_exit_status() -> None:
    """atexit handlers are not told the status, so it is noted on its way to the interpreter."""
    _watch_code_of_system_exit()
    if sys.version_info < (3, 12):
        _make_exit_raise_an_instance()
    runner: Any = sys.modules.get("mpi4py.run")
    if runner is not None:
        set_status = runner.set_abort_status

        def noting_status(status: object) -> None:
            _statuses.append(getattr(status, "code", status))
            set_status(status)

        runner.set_abort_status = noting_status


def _watch_code_of_system_exit() -> None:
    """No hook sees an uncaught SystemExit, but the interpreter then reads its `code` with no Python frame left."""
    (members,) = gc.get_referents(vars(SystemExit))  # the type's own dict, which Python shows read-only
    plain = members["code"]

    def read(
        exiting: SystemExit, frame: Callable[[], FrameType] = sys._getframe, seen: list[object] = _statuses
    ) -> Any:
        code = plain.__get__(exiting)
        if frame().f_back is None:
            seen.append(code)
        return code

    members["code"] = property(read, plain.__set__, plain.__delete__, plain.__doc__)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(SystemExit))


def _make_exit_raise_an_instance() -> None:
    """Python 3.11's `sys.exit` raises the bare status, which has no `code` to read."""
    plain_exit = sys.exit

    @functools.wraps(plain_exit)
    def exit_with_instance(status: Any = None, /) -> NoReturn:
        try:
            plain_exit(status)
        except SystemExit:
            raise  # catching it has made the instance

    for module in (sys, sys.modules["__main__"]):  # the script may have said `from sys import exit`
        vars(module).update({name: exit_with_instance for name, value in vars(module).items() if value is plain_exit})


def failing_status() -> object:
    """The status with which the process is exiting, if that is known and not success; else None."""
    return next((status for status in _statuses if status not in (None, 0)), None)
