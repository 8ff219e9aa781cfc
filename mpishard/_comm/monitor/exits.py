"""Learning that the process is about to end, and with which status."""

import atexit
import functools
import sys
from collections.abc import Callable
from typing import Any, NoReturn

# Handlers run in reverse order. Registering at import puts ours after those that a script adds later,
# one of which may be what the other ranks are waiting for.
last_handlers: list[Callable[[], None]] = []
atexit.register(lambda: [handler() for handler in last_handlers])

_statuses: list[object] = []


class _Exit(SystemExit):
    """Notes its code when the interpreter reads it, which tells a real exit from one that was caught."""

    @property
    def code(self) -> Any:  # type: ignore[override]
        code = SystemExit.code.__get__(self)  # type: ignore[union-attr]
        if sys._getframe().f_back is None:
            _statuses.append(code)
        return code


def watch_exit_status() -> None:
    """atexit handlers are not told the status, so `sys.exit`, and `python -m mpi4py` if it is in use, must tell it."""
    plain_exit = sys.exit

    @functools.wraps(plain_exit)
    def noting_exit(status: Any = None, /) -> NoReturn:
        try:
            plain_exit(status)
        except SystemExit as exiting:
            raise _Exit(*exiting.args) from None

    sys.exit = noting_exit
    runner: Any = sys.modules.get("mpi4py.run")
    if runner is not None:
        set_status = runner.set_abort_status

        def noting_status(status: object) -> None:
            _statuses.append(getattr(status, "code", status))
            set_status(status)

        runner.set_abort_status = noting_status


def failing_status() -> object:
    """The status with which the process is exiting, if that is known and not success; else None."""
    return next((status for status in _statuses if status not in (None, 0)), None)
