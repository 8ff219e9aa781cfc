"""What a careful user writes with mpi4py and NumPy or CuPy. As in the libraries, each call allocates its result."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import work
from mpi4py import MPI
from timing import Run, comm

rank, size = comm.rank, comm.size
above, below = rank - 1 if rank else MPI.PROC_NULL, rank + 1 if rank < size - 1 else MPI.PROC_NULL


class Piece(NamedTuple):
    local: Any
    axis: int


def shares(length: int) -> list[int]:
    return [len(part) for part in np.array_split(range(length), size)]


def along(axis: int, lengths: list[int]) -> list[tuple[slice, ...]]:
    cuts = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return [(*[slice(None)] * axis, slice(start, stop)) for start, stop in cuts]


class ByHand:
    def __init__(self, xp: Any, is_cuda_aware: bool) -> None:
        self.xp, self.is_cuda_aware = xp, is_cuda_aware

    def mine(self, a: Any, axis: int = 0) -> Any:
        return self.xp.asarray(np.array_split(a, size, axis)[rank].copy())

    def empty(self, purpose: str, shape: Any, dtype: Any = float) -> Any:
        return self.xp.empty(shape, dtype)

    def local(self, piece: Piece) -> Any:
        return piece.local

    def whole(self, piece: Any) -> Any:
        local, axis = piece if isinstance(piece, Piece) else (piece, 0)
        return np.concatenate(comm.allgather(local if self.xp is np else local.get()), axis)

    def mpi(self, call: Callable[[Any, Any], object], send: Any, receive: Any) -> Any:
        if self.xp is np:
            call(send, receive)
        elif self.is_cuda_aware:
            self.xp.cuda.get_current_stream().synchronize()
            call(send, receive)
        else:
            staged = np.empty(receive.shape, receive.dtype)
            call(send.get(), staged)
            receive.set(staged)
        return receive

    def add(self, a: Any) -> Run:
        x = self.mine(a)
        return lambda: x + x

    def sum(self, a: Any) -> Run:
        x, total = self.mine(a), np.empty(())

        def run() -> float:
            comm.Allreduce(np.asarray(x.sum()) if self.xp is np else x.sum().get(), total)
            return float(total)

        return run

    def expr(self, a: Any) -> Run:
        x = self.mine(a)
        return lambda: 2.0 * x + x * x - 1.0

    def unshard(self, a: Any, axis: int) -> Run:
        x, xp = self.mine(a, axis), self.xp
        shapes = [part.shape for part in np.array_split(a, size, axis)]
        counts = [math.prod(shape) for shape in shapes]
        runs = list(zip(along(0, counts), shapes, strict=True))

        def gather(send: Any, receive: Any) -> None:
            if len(set(counts)) == 1:
                comm.Allgather(send, receive)
            else:
                comm.Allgatherv(send, (receive, counts))

        def by_columns() -> Any:
            flat = self.mpi(gather, x, self.empty("flat", a.size))
            return xp.concatenate([flat[run].reshape(shape) for run, shape in runs], axis, self.empty("whole", a.shape))

        return by_columns if axis else lambda: self.mpi(gather, x, self.empty("whole", a.shape))

    def transposer(self, shape: tuple[int, ...]) -> tuple[Callable[[Any], Any], Callable[[Any], Any]]:
        """From split rows to split columns, and back."""
        rows, columns, rest = shares(shape[0]), shares(shape[1]), shape[2:]
        leaving = [rows[rank] * length * math.prod(rest) for length in columns]
        arriving = [length * columns[rank] * math.prod(rest) for length in rows]
        blocks = list(zip(along(0, leaving), along(1, columns), [(rows[rank], n, *rest) for n in columns], strict=True))

        def there(x: Any) -> Any:
            flat = self.empty("flat", x.size, x.dtype)
            for run, block, block_shape in blocks:
                flat[run].reshape(block_shape)[...] = x[block]
            result = self.empty("columns", (shape[0], columns[rank], *rest), x.dtype)
            return self.mpi(lambda send, receive: comm.Alltoallv((send, leaving), (receive, arriving)), flat, result)

        def back(x: Any) -> Any:
            flat = self.xp.empty(sum(leaving), x.dtype)
            x = self.xp.ascontiguousarray(x)
            self.mpi(lambda send, receive: comm.Alltoallv((send, arriving), (receive, leaving)), x, flat)
            return self.xp.concatenate([flat[run].reshape(block_shape) for run, _, block_shape in blocks], 1)

        return there, back

    def reshard(self, a: Any) -> Run:
        x, (there, _) = self.mine(a), self.transposer(a.shape)
        return lambda: Piece(there(x), 1)

    def stack(self, a: Any, axis: int) -> Run:
        inputs = [part.copy() for part in np.split(a, work.STACKED)]
        shape = np.split(inputs[0], size, axis)[0].shape

        def run() -> Piece:
            out = np.empty((work.STACKED, *shape))
            for part, place in zip(inputs, out, strict=True):
                packed = np.stack(np.split(part, size, axis)) if rank == 0 and axis else part
                comm.Scatter(packed if rank == 0 else None, place)
            return Piece(self.xp.asarray(out), axis + 1)

        return run

    def jacobi(self, a: Any) -> Run:
        ghosts = (int(rank > 0), int(rank < size - 1))
        x = self.xp.asarray(np.pad(np.array_split(a, size)[rank], [ghosts, *[(0, 0)] * (a.ndim - 1)]))
        y = x.copy()
        own = y[ghosts[0] : len(y) - ghosts[1]]

        def run() -> Any:
            # Staging fills the row whether or not a message came.
            top, bottom = (x[end] if ghosts[end] else self.xp.empty(0) for end in (0, -1))
            self.mpi(lambda send, receive: comm.Sendrecv(send, above, recvbuf=receive, source=below), x[1], bottom)
            self.mpi(lambda send, receive: comm.Sendrecv(send, below, recvbuf=receive, source=above), x[-2], top)
            work.jacobi(x, y)
            return own

        return run

    stencil = jacobi

    def matmul(self, a: Any) -> Run:
        x, gather = self.mine(a), self.unshard(a, 0)
        return lambda: x @ gather()

    def transforms(self, shape: tuple[int, ...]) -> tuple[Callable[[Any], Any], Callable[[Any], Any]]:
        fft, (there, back) = self.xp.fft, self.transposer((*shape[:2], shape[2] // 2 + 1))
        return lambda x: fft.fft(there(fft.rfft2(x)), axis=0), lambda x: fft.irfft2(back(fft.ifft(x, axis=0)))

    def rfftn(self, a: Any) -> Run:
        x, (forward, backward) = self.mine(a), self.transforms(a.shape)
        return lambda: backward(forward(x))

    def vortex(self, a: Any) -> Run:
        return work.vortex(len(a), self.mine, lambda k, _: self.mine(k, 1), *self.transforms(a.shape))

    fused_vortex = fused_vortex_by_numpy = vortex
    rfftn_by_numpy = rfftn

    def solve(self, a: Any) -> Run:
        diagonal, b = self.mine(2.5 + a), self.mine(a[::-1])

        def apply(diagonal: Any, v: Any) -> Any:
            out = work.tridiagonal(diagonal, v)
            out[-1] -= comm.sendrecv(float(v[0]), above, source=below) or 0.0
            out[0] -= comm.sendrecv(float(v[-1]), below, source=above) or 0.0
            return out

        return lambda: work.conjugate_gradient(diagonal, b, apply, lambda u, v: comm.allreduce(float(u @ v)))

    def slices(self, a: Any) -> Run:
        x, b = self.mine(a), self.mine(a[0])
        bounds = list(itertools.accumulate(shares(len(a)), initial=0))
        holders, total = np.repeat(range(size), shares(len(a))).tolist(), np.empty(1)

        def product(i: int) -> float:
            holder, mine = holders[i], b[: max(0, i - bounds[rank])]
            if rank == holder:
                row = x[i - bounds[rank], :i]
                for peer in range(rank):
                    comm.Send(row[bounds[peer] : bounds[peer + 1]], peer)
                row = row[bounds[rank] :]
            else:
                row = np.empty(len(mine))
                if rank < holder:
                    comm.Recv(row, holder)
            total[0] = row @ mine
            comm.Allreduce(MPI.IN_PLACE, total)
            return total[0]

        return lambda: sum(map(product, range(1, len(a))))


class Reusing:
    """The hand-written moves of data, with buffers that are allocated once: each call overwrites the last result."""

    def __init__(self, xp: Any, is_cuda_aware: bool) -> None:
        self._arguments = xp, is_cuda_aware
        self.whole, self.local = self._fresh().whole, self._fresh().local

    def _fresh(self) -> ByHand:
        hand = ByHand(*self._arguments)
        xp = hand.xp
        hand.empty = functools.cache(lambda purpose, shape, dtype=float: xp.empty(shape, dtype))
        return hand

    def unshard(self, a: Any, axis: int) -> Run:
        return self._fresh().unshard(a, axis)

    def reshard(self, a: Any) -> Run:
        return self._fresh().reshard(a)


class Copy:
    """One plain copy of a shard into memory that is already mapped: the limit for anything that moves it."""

    def __init__(self, xp: Any) -> None:
        self.xp = xp

    def reshard(self, a: Any, axis: int = 0) -> Run:
        x = self.xp.asarray(np.array_split(a, size)[rank].copy())
        y = x.copy()
        return lambda: self.xp.copyto(y, x)

    unshard = stack = reshard
