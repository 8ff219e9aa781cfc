"""The progress bar. It follows root's own share of the work, so showing it sends nothing."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from mpishard.io._access import Access

T = TypeVar("T")


class Bar:
    def __init__(self, shown: Any = None) -> None:
        self._shown = shown

    def through(self, steps: Iterable[T], count: int, nbytes: int) -> Iterator[T]:
        """Yield the `count` steps, advancing by `nbytes` in all."""
        done = 0
        for number, step in enumerate(steps, 1):
            yield step
            self._advance(nbytes * number // count - done)
            done = nbytes * number // count
        self._advance(nbytes - done)

    def _advance(self, nbytes: int) -> None:
        if self._shown is not None:
            self._shown.update(nbytes)


@contextmanager
def progress_bar(access: Access, wanted: bool, nbytes: int) -> Iterator[Bar]:
    if not (wanted and access.is_root):
        yield Bar()
        return
    from tqdm import tqdm  # type: ignore[import-untyped]

    with tqdm(desc=f"{access.verb} {access.path.name}", total=nbytes, unit="B", unit_scale=True) as shown:
        yield Bar(shown)
