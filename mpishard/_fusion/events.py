"""What fusion does, told to whoever is tracing."""

import time
from collections.abc import Callable

# Each takes an event's words and its seconds.
listeners: list[Callable[[str, float], None]] = []


def tell(words: str, operations: int | None = None, start: float | None = None) -> None:
    """`words` may have a place for a number of operations. `start` is the `time.perf_counter()` when it began."""
    for listener in listeners:
        counted = words.replace("{}", f"{operations} operation{'' if operations == 1 else 's'}")
        listener(counted, 0.0 if start is None else time.perf_counter() - start)
