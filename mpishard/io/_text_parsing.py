"""The rows of a text table, parsed by NumPy and left on the ranks that parsed them.

The ranks take a block of lines each, round by round. Where that cannot go on (an error, `max_rows`, a line break within
quotes) or never could (a compressed file, UTF-16, converters, which may remember earlier rows), every rank parses the
rest in order and keeps only its share.
"""

import codecs
import importlib
import itertools
import math
import mmap
import operator
import os
import re
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from io import BufferedReader, BytesIO, FileIO, TextIOWrapper
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from mpishard._comm.mesh import DeviceMesh
from mpishard._device.interface import DType
from mpishard._engine.agreement import agreed, from_each
from mpishard._layout.boxes import Shape
from mpishard.io._bytes import read_at, size_of
from mpishard.io._stored import HostArray

LARGEST_BLOCK_BYTES = 1 << 20  # of text
SMALLEST_BLOCK_BYTES = 256 << 10
BATCH_BYTES = 1 << 20  # of rows, where every rank parses them all

_MOST_ROUNDS_APART = 64
_WINDOW_BYTES = 4096
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".lzma": "lzma"}
# In these a line break's byte is never a part of another character, and decoding can start after any.
_SPLITTABLE = re.compile(r"utf-8(-sig)?|ascii|iso8859-\d+|cp125\d")
_LINE_BREAK = re.compile(rb"[\r\n]")
_ROW_NUMBER = re.compile(r"(.* at row )(\d+)", re.DOTALL)


def compression_of(path: Path) -> ModuleType | None:
    """The module by which NumPy reads and writes a text file of this name."""
    return importlib.import_module(_COMPRESSIONS[path.suffix]) if path.suffix in _COMPRESSIONS else None


@contextmanager
def quiet_about_empty_lines() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Input line .* contained no data|loadtxt: input contained no data")
        yield


@contextmanager
def _as_input(head: bytes, data: bytes, encoding: str) -> Iterator[str | Iterable[str]]:
    """NumPy parses a file that it opens itself 10 to 60 % faster than lines, and Linux can make one in memory."""
    if not hasattr(os, "memfd_create"):  # conda's Python may lack it on Linux too
        yield TextIOWrapper(BytesIO(head + data), encoding)
        return
    with open(os.memfd_create("block"), "wb") as file:
        file.writelines([head, data])
        file.flush()
        yield f"/proc/self/fd/{file.fileno()}"


def _mapped(rows: HostArray) -> HostArray:
    """A copy whose memory goes back to the system when it is dropped. `malloc` would keep it."""
    block = np.ndarray(rows.shape, rows.dtype, mmap.mmap(-1, max(1, rows.nbytes), mmap.MAP_PRIVATE))
    block[...] = rows
    return block


class _Converters:
    """The user's, which may keep state. The first row is parsed many times, and they must see it only once."""

    def __init__(self, given: Any) -> None:
        self._first_values: list[object] = []
        self.is_first_row = True
        self._repeats: list[object] = []
        wrapped = {column: self._wrapped(one) for column, one in given.items()} if hasattr(given, "items") else None
        self._for_numpy = self._wrapped(given) if wrapped is None else wrapped

    def from_first_row(self) -> Any:
        self._repeats = self._first_values[::-1]
        return self._for_numpy

    def _wrapped(self, convert: Any) -> Any:
        return partial(self._converted, convert) if callable(convert) else convert  # NumPy refuses the others

    def _converted(self, convert: Callable[[Any], object], field: str | bytes) -> object:
        if self._repeats:
            return self._repeats.pop()
        value = convert(field)
        if self.is_first_row:
            self._first_values.append(value)
        return value


class Table:
    """`options` are those of `np.loadtxt` that say how to read a row. Making it is collective, and parses the file."""

    dtype: DType
    row_shape: Shape

    def __init__(
        self, mesh: DeviceMesh, file: FileIO, path: Path, skiprows: int, max_rows: int | None, options: dict[str, Any]
    ) -> None:
        self._mesh, self._file, self._options = mesh, file, options
        self._converters = _Converters(options["converters"])
        self._most = sys.maxsize if max_rows is None else operator.index(max_rows)
        self.length = 0
        self.rounds: list[dict[int, tuple[int, int]]] = []  # in each, the rows that each rank holds
        self.blocks: dict[int, HostArray] = {}  # this rank's, by their round
        # The first row's lines go before every block, so that NumPy itself holds the other rows against it.
        self.first_lines: deque[str] = deque(maxlen=None if options["quotechar"] else 1)
        compression, asked = compression_of(path), options["encoding"]
        with agreed(mesh, lambda: self._text(0, None if asked == "bytes" else asked, compression)) as text:
            line_count = agreed(mesh, partial(self._parse_first_row, text, skiprows))
            encoding = codecs.lookup(text.encoding).name
            if self.length in (0, self._most):
                return
            if compression or options["converters"] or not _SPLITTABLE.fullmatch(encoding):
                agreed(mesh, partial(self._parse_in_order, text))
                return
        encoding = encoding.removesuffix("-sig")
        rest = self._parse_apart(agreed(mesh, partial(self._offset_of_line, line_count)), encoding)
        if rest is not None:
            with self._text(rest, encoding) as text:
                agreed(mesh, partial(self._parse_in_order, text))

    def _text(self, offset: int, encoding: str | None, compression: ModuleType | None = None) -> TextIOWrapper:
        self._file.seek(offset)
        stream = BufferedReader(FileIO(self._file.fileno(), closefd=False))
        return TextIOWrapper(compression.open(stream) if compression else stream, encoding)

    def _offset_of_line(self, number: int) -> int:
        with self._text(0, "latin-1") as text:
            text.reconfigure(newline="")
            return sum(map(len, itertools.islice(text, number)))

    def by_numpy(self, lines: str | Iterable[str], **more: Any) -> Any:
        """The `lines` begin with the first row's. Local."""
        return np.loadtxt(lines, **self._options | {"converters": self._converters.from_first_row()}, **more)

    def _parsed(self, lines: str | Iterable[str], most: int | None = None) -> HostArray:
        rows: HostArray = self.by_numpy(lines, max_rows=most, ndmin=2)
        dtype = np.dtype(self._options["dtype"])
        return rows.reshape(-1, *dtype.shape) if dtype.shape or dtype.names is not None else rows

    def _add(self, rank: int, length: int, dtype: DType, rows: HostArray | None) -> None:
        """Note the table's next rows. They are kept if `rank` is this one."""
        if not length:
            return
        if not self.rounds or rank in self.rounds[-1]:
            self.rounds.append({})
        self.rounds[-1][rank] = self.length, self.length + length
        self.length += length
        if dtype != self.dtype:  # the width of text and the unit of dates follow the values
            self.dtype = np.result_type(self.dtype, dtype)
        if rank == self._mesh._rank and rows is not None:
            self.blocks[len(self.rounds) - 1] = rows

    def _parse_first_row(self, text: Iterator[str], skiprows: int) -> int:
        """Gives the number of lines up to its end."""
        line_count = sum(1 for _ in itertools.islice(text, skiprows))

        def noted() -> Iterator[str]:
            nonlocal line_count
            for line in text:
                line_count += 1
                self.first_lines.append(line)
                yield line

        first = self._parsed(noted(), 1) if self._most else self._parsed([])
        self._converters.is_first_row = False
        self.dtype, self.row_shape = first.dtype, first.shape[1:]
        self._add(0, len(first), first.dtype, first)
        return line_count

    def _parse_in_order(self, text: Iterator[str]) -> None:
        """Local: every rank finds the same rows, or the same error."""
        batch = max(1, BATCH_BYTES // max(1, math.prod(self.row_shape) * self.dtype.itemsize))
        for rank in itertools.cycle(range(self._mesh.size)):
            wanted = min(batch, self._most - self.length)
            try:
                rows = self._parsed(itertools.chain(self.first_lines, text), 1 + wanted)[1:]
            except ValueError as error:
                if found := _ROW_NUMBER.match(message := str(error)):
                    error.args = (f"{found[1]}{int(found[2]) + self.length - 1}{message[found.end() :]}",)
                raise
            self._add(rank, len(rows), rows.dtype, _mapped(rows) if rank == self._mesh._rank else None)
            if len(rows) < wanted or self.length == self._most:
                return

    def _parse_apart(self, start: int, encoding: str) -> int | None:
        """Collective. Gives the offset from which the rest must be parsed in order, if any."""
        ranks, nbytes = self._mesh.size, size_of(self._file) - start
        # Several rounds even for a small file, so that a block's text stays well below a shard.
        rounds = max(-(-nbytes // (ranks * LARGEST_BLOCK_BYTES)), min(16, nbytes // (ranks * SMALLEST_BLOCK_BYTES)), 1)
        parsed: dict[int, HostArray] = {}

        def parse(turn: int) -> tuple[int, tuple[int, DType] | None]:
            number = turn * ranks + self._mesh._rank
            first, last = (self._line_from(start + nbytes * at // (rounds * ranks)) for at in (number, number + 1))
            first = first if number else start
            if (rows := self._block(read_at(self._file, first, last - first), encoding)) is None:
                return first, None
            parsed[turn] = _mapped(rows)
            return first, (len(rows), rows.dtype)

        # Each meeting waits for the slowest rank, so they get rarer once an early stop is unlikely.
        done = 0
        while turns := range(done, min(rounds, done + min(1 + 3 * done, _MOST_ROUNDS_APART))):
            reports = from_each(self._mesh, lambda: list(map(parse, turns)))
            for turn, outcomes in zip(turns, zip(*reports, strict=True), strict=True):
                rows = parsed.pop(turn, None)
                for rank, (offset, found) in enumerate(outcomes):
                    if found is None or self.length + found[0] > self._most:
                        return int(offset)
                    self._add(rank, found[0], found[1], rows)
                    if self.length == self._most:
                        return None
            done = turns.stop
        return None

    def _line_from(self, offset: int) -> int:
        """Past the next line break. Parting a CR from its LF only adds an empty line."""
        while window := os.pread(self._file.fileno(), _WINDOW_BYTES, offset):
            if found := _LINE_BREAK.search(window):
                return offset + found.end()
            offset += len(window)
        return offset

    def _block(self, data: bytes, encoding: str) -> HostArray | None:
        """None unless it is whole rows, without fault. Whether a fault counts depends on the rows before it."""
        marks = {name: self._options[name] for name in ("comments", "delimiter", "quotechar")}
        try:
            with _as_input("".join(self.first_lines).encode(encoding), data, encoding) as text:
                rows = self._parsed(text)[1:]
        except Exception:
            return None
        if marks["quotechar"]:
            # One more line is one more row, unless an open quote swallows it.
            extra = next(letter for letter in "ABCD" if letter not in repr([*marks.values()]))
            lines = itertools.chain(TextIOWrapper(BytesIO(data), encoding), [extra])
            if len(np.loadtxt(lines, "U1", usecols=0, ndmin=1, **marks)) != len(rows) + 1:
                return None
        return rows
