"""Random programs give the same bits with fusion as without, whatever they alias, keep, look at or raise."""

import contextlib
import operator
import os
import warnings

import numpy as np
import pytest

import mpishard as ms
from tests.support.arrays import host, on_device
from tests.support.differential import KINDS, laid_out
from tests.support.fusion import assert_same_bits

pytestmark = pytest.mark.mpi
ROUNDS = int(os.environ.get("DIFFERENTIAL_ROUNDS", "1"))
PROGRAMS = {"strips": 40, "compiled": 10, "kernel": 2}  # by the cost of building their code
STEPS = 30

BINARY = [operator.add, operator.sub, operator.mul, operator.truediv, np.maximum, np.minimum, np.hypot]
UNARY = [abs, operator.neg, np.sqrt, np.exp, np.floor, np.sign, lambda x: x**2, lambda x: np.clip(x, -1, 2)]
IN_PLACE = [operator.iadd, operator.isub, operator.imul]


class Program:
    """Draws its steps from a seed. `arrays` are its variables, and `handed_out` the plain arrays that it keeps."""

    def __init__(self, seed, mesh):
        self.rng, self.mesh = np.random.default_rng(seed), mesh
        self.side, self.ndim = int(self.rng.choice([4, 9, 14])), int(self.rng.integers(1, 4))
        self.side *= {1: 30, 2: 2, 3: 1}[self.ndim]
        self.kind = self.pick(["even", "even", *KINDS[:-1]])
        self.handed_out, self.totals = [], []
        self.arrays = [self.fresh() for _ in range(3)]

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def fresh(self):
        values = self.rng.normal(size=(self.side,) * self.ndim).astype(self.pick(["f8", "f8", "f4"]))
        return laid_out(values, self.mesh, self.kind if self.rng.random() < 0.9 else "random", self.rng, True)

    def variable(self):
        return self.arrays[-1] if self.rng.random() < 0.4 else self.pick(self.arrays)

    def window(self, x, shape):
        starts = [int(self.rng.integers(have - need + 1)) for have, need in zip(x.shape, shape, strict=True)]
        view = x[tuple(slice(at, at + n) for at, n in zip(starts, shape, strict=True))] if x.shape != shape else x
        return view[::-1] if self.rng.random() < 0.05 else view

    def expression(self, shape, depth):
        choice = self.rng.integers(11) if depth else 10
        if choice < 4:
            return self.pick(BINARY)(self.expression(shape, depth - 1), self.operand(shape, depth - 1))
        if choice == 4:
            return self.pick(UNARY)(self.expression(shape, depth - 1))
        if choice == 5:
            return np.roll(self.expression(shape, depth - 1), self.pick([1, -1, 3]), self.rng.integers(self.ndim))
        if choice == 6:
            x = self.expression(shape, depth - 1)
            return np.where(x > 0.2, x, self.operand(shape, depth - 1))
        if choice == 7:
            return self.expression(shape, depth - 1).astype(self.pick(["f4", "f8"]))
        if choice == 8 and len(set(shape)) == 1:
            return self.expression(shape, depth - 1).transpose(self.rng.permutation(self.ndim).tolist())
        return self.window(self.variable(), shape)

    def operand(self, shape, depth):
        choice = self.rng.integers(8)
        if choice == 0:
            return self.rng.normal()
        if choice == 1:
            plain = self.rng.normal(size=shape[self.rng.integers(self.ndim) :])
            self.handed_out.append(plain)
            return plain
        x = self.expression(shape, depth)
        return x[(*[slice(None)] * self.rng.integers(self.ndim), slice(1))] if choice == 2 else x

    def shape(self):
        shape = np.min([x.shape for x in self.arrays], 0)
        return tuple(np.maximum(2, shape - self.pick([0, 0, 0, 2, self.rng.integers(0, 3, self.ndim)])).tolist())

    def name(self, x):
        self.arrays.append(x)
        if len(self.arrays) > 6:
            del self.arrays[self.rng.integers(6)]

    def step_define(self):
        self.name(self.expression(self.shape(), 3))

    step_define_again = step_define

    def step_assign(self):
        shape = self.shape()
        value = self.expression(shape, 2)
        self.window(self.variable(), shape)[...] = value
        if self.rng.random() < 0.4:
            self.name(value)

    def step_update(self):
        shape = self.shape()
        self.pick(IN_PLACE)(self.window(self.variable(), shape), self.operand(shape, 2))

    def step_out(self):
        shape = self.shape()
        np.add(self.expression(shape, 1), self.operand(shape, 1), out=self.window(self.variable(), shape))

    def step_other_write(self):
        x, choice = self.variable(), self.rng.integers(5)
        if choice == 0:
            x[x > 1] = -1
        elif choice == 1:
            x[[0, 1]] = x[:2] * 3
        elif choice == 2:
            np.add.at(x, [0, 0], 1)
        elif choice == 3:
            x[1] = 0.5
        else:
            ms.map_shards(lambda block: block.__imul__(2), x)

    def step_keep_local(self):
        local = self.variable().local
        self.handed_out.append(local[::2] if self.rng.random() < 0.5 else local)

    def step_adopt(self):
        x = self.variable()
        self.handed_out.append(on_device(self.mesh, host(x.local).copy()))
        self.name(ms.from_local(self.handed_out[-1], self.mesh, x.layout))

    def step_write_unseen(self):
        for plain in self.handed_out:
            plain *= 0.5
        if self.rng.random() < 0.5:
            self.handed_out.clear()

    def step_look_on_one_rank(self):
        x = self.variable()
        if self.rng.integers(self.mesh.size) == self.mesh.rank:
            assert x.local.dtype == x.dtype

    step_look_again = step_look_on_one_rank

    def step_reduce(self):
        x = self.variable() if self.rng.random() < 0.5 else self.expression(self.shape(), 2)
        axis = self.pick([None, None, 0, -1])
        self.totals.append(self.pick([np.sum, np.sum, np.max, np.mean])(x, axis))
        self.totals.append(np.vdot(x, x))

    def step_raise(self):
        x = self.variable()
        self.name(x * 2 + 1)
        with pytest.raises(ValueError, match="broadcast"):
            self.arrays[-1] + np.ones(x.shape[-1] + 1)
        with pytest.raises(TypeError):
            x += 1j * x

    def run(self, is_fused):
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        with np.errstate(all="ignore"), warnings.catch_warnings(action="error"):
            for _ in range(3):
                with contextlib.suppress(KeyError), ms.options(fuse=self.pick([is_fused] * 4 + [False])):
                    for _ in range(STEPS // 3):
                        self.pick(steps)()
                    if self.rng.random() < 0.3:
                        raise KeyError  # the scope ends with its blocks still pending
        return self


def test_the_same_bits(meshes, way):
    for number in range(max(2, PROGRAMS[way] * ROUNDS // max(1, meshes[0].size // 2))):
        mesh = meshes[number % len(meshes)]
        seed = [number, len(way), mesh.size]
        plain, fused = Program(seed, mesh).run(False), Program(seed, mesh).run(True)
        for ours, theirs in zip(fused.arrays, plain.arrays, strict=True):
            assert ours.layout is theirs.layout, seed
            assert_same_bits(ours.local, theirs.local, seed)
        for ours, theirs in zip(fused.totals, plain.totals, strict=True):
            ours, theirs = (host(x.unshard() if isinstance(x, ms.DistArray) else x) for x in (ours, theirs))
            for others in mesh.comm.allgather(ours):
                assert_same_bits(ours, others, seed)
            scale = np.abs(np.where(np.isfinite(theirs), theirs, 0)).max()
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4 * (1 + scale), err_msg=str(seed))
