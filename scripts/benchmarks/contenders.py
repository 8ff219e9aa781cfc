"""Libraries with a global view. A case's method prepares its input, and returns the function to time."""

import atexit
import importlib
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from typing import Any
from unittest.mock import MagicMock, patch

import numpy as np
import work
from timing import Run, comm

import mpishard as ms

without_ducc = patch("mpishard._device.line_transforms.ducc", lambda: None)


class Global:
    """The cases that are spelled alike in all. `put` distributes an array, and `whole` gathers it."""

    put: Callable[..., Any]
    whole: Callable[..., Any]

    def add(self, a: Any) -> Run:
        x = self.put(a, 0)
        return lambda: x + x

    def sum(self, a: Any) -> Run:
        x = self.put(a, 0)
        return lambda: float(x.sum())

    def expr(self, a: Any) -> Run:
        x = self.put(a, 0)
        return lambda: 2.0 * x + x * x - 1.0

    def unshard(self, a: Any, axis: int) -> Run:
        x = self.put(a, axis)
        return lambda: self.whole(x)

    def jacobi(self, a: Any) -> Run:
        x, y = self.put(a, 0), self.put(a, 0)
        return lambda: work.jacobi(x, y)

    def matmul(self, a: Any) -> Run:
        x = self.put(a, 0)
        return lambda: x @ x

    def solve(self, a: Any) -> Run:
        diagonal, b = self.put(2.5 + a, 0), self.put(a[::-1].copy(), 0)
        return lambda: work.conjugate_gradient(diagonal, b)

    def slices(self, a: Any) -> Run:
        x, b = self.put(a, 0), self.put(a[0], 0)
        return lambda: work.growing_products(x, b)


class WithTransforms(Global):
    xp: Any = np
    put_like: Callable[..., Any]

    def forward(self, x: Any) -> Any:
        return np.fft.rfftn(x)

    def backward(self, x: Any) -> Any:
        return np.fft.irfftn(x)

    def rfftn(self, a: Any) -> Run:
        x = self.put(a, 0)
        return lambda: self.backward(self.forward(x))

    def complex_vector(self, a: Any) -> Run:
        x = self.put(a + 1j * a[::-1], 0)
        return lambda: self.xp.fft.fft(x)

    def real_vector(self, a: Any) -> Run:
        x = self.put(a, 0)
        return lambda: self.xp.fft.rfft(x)

    def vortex(self, a: Any) -> Run:
        return work.vortex(len(a), lambda u: self.put(u, 0), self.put_like, self.forward, self.backward)

    def sort(self, a: Any) -> Run:
        x = self.put(a, 0)
        return lambda: self.xp.sort(x)


class SmallCalls(WithTransforms):
    """Calls whose cost is all overhead, which each justify a short way."""

    def largest(self, a: Any) -> Run:
        x = self.put(a, 0)
        return lambda: float(x.max())

    def element(self, a: Any) -> Run:
        x = self.put(a, 0)
        return lambda: float(x[5, 3])

    def column_sums(self, a: Any) -> Run:
        x = self.put(a, 0)
        return lambda: x.sum(0)

    def roll(self, a: Any) -> Run:
        x = self.put(a, 0)
        return lambda: np.roll(x, 1, 0)

    def rows(self, a: Any) -> Run:
        x, indices = self.put(a, 0), np.random.default_rng(1).integers(len(a), size=len(a))
        return lambda: x[indices]


class Serial(SmallCalls):
    """One process doing the whole job, and the reference for all results."""

    only_moves_data = ("unshard", "reshard", "stack")

    def put(self, a: Any, axis: Any) -> Any:
        return a.copy()

    put_like = put
    stencil = Global.jacobi
    fused_vortex = fused_vortex_by_numpy = WithTransforms.vortex
    rfftn_by_numpy = WithTransforms.rfftn

    def whole(self, x: Any) -> Any:
        return x

    def reshard(self, a: Any) -> Run:
        return lambda: a

    def stack(self, a: Any, axis: int) -> Run:
        return lambda: np.stack(np.split(a, work.STACKED))


class PlainCupy(Serial):
    """The same code on one GPU, to which NumPy's functions hand CuPy's arrays."""

    def put(self, a: Any, axis: Any) -> Any:
        return importlib.import_module("cupy").asarray(a)

    put_like = put


class Mpishard(SmallCalls):
    def __init__(self, device: str) -> None:
        self.mesh = ms.DeviceMesh(device=device)

    def put(self, a: Any, axis: int) -> Any:
        return ms.distribute(a, self.mesh, ms.Shard(axis), root=None)

    def put_like(self, a: Any, x: Any) -> Any:
        return ms.distribute(a, self.mesh, x.layout, root=None)

    def whole(self, x: Any) -> Any:
        return ms.unshard(x)

    def local(self, x: Any) -> Any:
        return x.local

    def reshard(self, a: Any) -> Run:
        x = self.put(a, 0)
        return lambda: x.redistribute([ms.Shard(1)])

    def stack(self, a: Any, axis: int) -> Run:
        inputs = [part.copy() for part in np.split(a, work.STACKED)] if comm.rank == 0 else None
        return lambda: ms.shard_and_stack(inputs, self.mesh, axis)

    def fused_vortex(self, a: Any) -> Run:
        step = ms.fuse(self.vortex(a))
        for _ in range(12):  # its loops are compiled meanwhile; mpi4py-fft's planning is not timed either
            step()
        return step

    def rfftn_by_numpy(self, a: Any) -> Run:
        return without_ducc(self.rfftn(a))

    def fused_vortex_by_numpy(self, a: Any) -> Run:
        return without_ducc(self.fused_vortex(a))

    def stencil(self, a: Any) -> Run:
        x, y = self.put(a, 0), self.put(a, 0)

        def run() -> Any:
            ms.stencil(work.neighbours_mean, x, halo=1, out=y[work.interior(a)])
            return y

        return run


class Heat(WithTransforms):
    def __init__(self) -> None:
        for name in ("torchvision", "torchvision.transforms"):  # Heat imports them, but its arrays do not use them
            sys.modules.setdefault(name, MagicMock())
        self.xp = importlib.import_module("heat")

    def put(self, a: Any, axis: int) -> Any:
        return self.xp.array(a, split=axis)

    def put_like(self, a: Any, x: Any) -> Any:
        return self.put(a, x.split)

    # Its rfftn halves the split axis in place of the last, and irfftn does not undo that.
    def forward(self, x: Any) -> Any:
        return self.xp.fft.fft(self.xp.fft.rfft2(x), axis=0)

    def backward(self, x: Any) -> Any:
        return self.xp.fft.irfft2(self.xp.fft.ifft(x, axis=0))

    def whole(self, x: Any) -> Any:
        return self.xp.resplit(x, None).larray

    def local(self, x: Any) -> Any:
        return x.larray

    def reshard(self, a: Any) -> Run:
        x = self.put(a, 0)
        return lambda: self.xp.resplit(x, 1)

    def sort(self, a: Any) -> Run:
        x = self.put(a, 0)
        return lambda: self.xp.sort(x)[0]


class DTensor(Global):
    def __init__(self) -> None:
        self.torch = importlib.import_module("torch")
        self.dt = importlib.import_module("torch.distributed.tensor")
        folder = tempfile.mkdtemp()
        atexit.register(shutil.rmtree, folder)
        store = comm.bcast(os.path.join(folder, "store"))
        self.torch.distributed.init_process_group("gloo", f"file://{store}", rank=comm.rank, world_size=comm.size)
        self.mesh = self.dt.init_device_mesh("cpu", (comm.size,))

    def put(self, a: Any, axis: int) -> Any:
        return self.dt.distribute_tensor(self.torch.tensor(a), self.mesh, [self.dt.Shard(axis)])

    def whole(self, x: Any) -> Any:
        return x.full_tensor() if isinstance(x, self.dt.DTensor) else x

    def local(self, x: Any) -> Any:
        return x.to_local()

    def sum(self, a: Any) -> Run:
        x = self.put(a, 0)
        return lambda: float(x.sum().full_tensor())

    def solve(self, a: Any) -> Run:
        diagonal, b = self.put(2.5 + a, 0), self.put(a[::-1].copy(), 0)
        return lambda: work.conjugate_gradient(diagonal, b, dot=lambda u, v: float((u @ v).full_tensor()))

    slices = None  # each slice gathers the whole matrix

    def reshard(self, a: Any) -> Run:
        x = self.put(a, 0)
        return lambda: x.redistribute(placements=[self.dt.Shard(1)])

    def stack(self, a: Any, axis: int) -> Run:
        inputs = [self.torch.tensor(part) for part in np.split(a, work.STACKED)]
        return lambda: self.dt.distribute_tensor(self.torch.stack(inputs), self.mesh, [self.dt.Shard(axis + 1)])


class Mpi4pyFft:
    def __init__(self) -> None:
        self.lib = importlib.import_module("mpi4py_fft")

    def whole(self, x: Any) -> Any:
        pieces = comm.allgather((x.local_slice(), np.asarray(x)))
        whole = np.empty(x.global_shape)
        for where, piece in pieces:
            whole[where] = piece
        return whole

    def local(self, x: Any) -> Any:
        return x

    def _filled(self, x: Any, a: Any) -> Any:
        x[:] = a[x.local_slice()]
        return x

    def reshard(self, a: Any) -> Run:
        x = self._filled(self.lib.DistArray(a.shape, subcomm=(0, *[1] * (a.ndim - 1)), alignment=1), a)
        return lambda: x.redistribute(0)

    def rfftn(self, a: Any) -> Run:
        plan = self.lib.PFFT(comm, a.shape, grid=(-1,), collapse=True)
        x, result = self._filled(self.lib.newDistArray(plan, False), a), self.lib.newDistArray(plan, False)
        return lambda: _Buffer(plan.backward(plan.forward(x)), result)

    def vortex(self, a: Any) -> Run:
        plan = self.lib.PFFT(comm, a.shape, grid=(-1,), collapse=True)
        result = self.lib.newDistArray(plan, False)
        step = work.vortex(
            len(a),
            lambda u: u[plan.local_slice(False)],
            lambda k, _: k[plan.local_slice(True)].copy(),
            lambda u: plan.forward(u).copy(),  # the plan's own buffer is overwritten by the next transform
            lambda u: plan.backward(u).copy(),
        )
        return lambda: _Buffer(step(), result)

    fused_vortex = fused_vortex_by_numpy = vortex
    rfftn_by_numpy = rfftn


class _Buffer:
    """A bare local result, placed like an array of mpi4py-fft."""

    def __init__(self, local: Any, like: Any) -> None:
        self._local, self.local_slice, self.global_shape = local, like.local_slice, like.global_shape

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return self._local


class PylopsMpi:
    def __init__(self) -> None:
        self.array = importlib.import_module("pylops_mpi").DistributedArray

    def whole(self, x: Any) -> Any:
        return x.asarray()

    def local(self, x: Any) -> Any:
        return x.local_array

    def add(self, a: Any) -> Run:
        x = self.array.to_dist(a)
        return lambda: x + x

    def unshard(self, a: Any, axis: int) -> Run:
        return self.array.to_dist(a, axis=axis).asarray

    def reshard(self, a: Any) -> Run:
        x = self.array.to_dist(a)
        return lambda: x.redistribute(1)


PEERS = {"Heat": Heat, "DTensor": DTensor, "mpi4py-fft": Mpi4pyFft, "pylops-mpi": PylopsMpi}
