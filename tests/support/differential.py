"""Runs one piece of code on NumPy arrays and on DistArrays made from the same draws, and compares all that follows."""

import warnings
from functools import partial

import numpy as np
import pytest

import mpishard as ms
from mpishard._fusion.passes import compute_all
from mpishard.testing import assert_allclose, assert_array_equal
from tests.support import awkward
from tests.support.arrays import random_placements

KINDS = ["even", "random", "empty", "reversed", "strided", "owned", "replicated", "twice", "partial"]
DTYPES = {"b": ["?"], "i": ["i8", "i4", "u1", "i2"], "f": ["f8", "f8", "f4"], "c": ["c16", "c8"]}


def laid_out(whole, mesh, kind, rng, writeable=False):
    """`whole` as a DistArray with a layout of this kind."""
    ndim, axes = whole.ndim, len(mesh.shape)
    if kind == "partial" and not writeable:
        return ms.distribute(
            whole, mesh, [ms.Partial(), *[ms.Shard(0) if ndim else ms.Replicate()] * (axes - 1)], root=None
        )
    if not ndim or kind == "replicated":
        return ms.distribute(whole, mesh, [ms.Replicate()] * axes, root=None)
    axis = int(rng.integers(ndim))
    if kind == "even":
        return ms.distribute(whole, mesh, root=None)
    if kind in ("twice", "empty"):
        sizes = np.zeros(mesh.size, int)
        np.add.at(sizes, rng.choice(rng.integers(mesh.size, size=2), whole.shape[axis]), 1)
        return ms.distribute(
            whole, mesh, [ms.Shard(axis)] * axes, root=None, sizes={axis: sizes} if kind == "empty" else None
        )
    if kind == "reversed":
        return np.flip(laid_out(np.flip(whole, axis), mesh, "even", rng), axis)
    if kind == "strided":
        return laid_out(np.repeat(whole.T, 2, axis), mesh, "random", rng)[(*[slice(None)] * axis, slice(1, None, 2))].T
    if kind == "owned":
        return laid_out(np.stack([whole] * 3, dtype=whole.dtype), mesh, "even", rng)[int(rng.integers(3))]
    placements, sizes = random_placements(rng, whole.shape, mesh.shape, partial=False)
    return ms.distribute(whole, mesh, placements, root=None, sizes=sizes)


class Source:
    """Draws a case's inputs: NumPy arrays without a mesh, and with one the same values as DistArrays.

    With a `rule`, values are awkward, and integers are often NumPy's.
    """

    def __init__(self, seed, mesh=None, kind=None, rule=None):
        self._rule, self.rounding = rule, 0
        self.rng, self._layouts = np.random.default_rng(seed), np.random.default_rng([1, *seed])
        self.mesh, self._kind, self.inputs = mesh, kind, []

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def integer(self, low, high):
        """Both ends included."""
        number = int(self.rng.integers(low, max(low, high) + 1))
        return self.pick(int, np.int64, np.int32)(number) if self._rule else number

    def flag(self):
        return self.pick(False, True)

    def shape(self, lowest=1, highest=3, empty=True):
        lengths = [*[1, 2, 3, 4, 5, 7, 9] * 4, *[0] * empty]
        return tuple(self.pick(*lengths) for _ in range(self.integer(lowest, highest)))

    def broadcastable(self, shape):
        return shape if self.flag() else tuple(self.pick(n, n, 1) for n in shape[self.integer(0, len(shape)) :])

    def values(self, shape=None, kinds="bifc", nan=False):
        shape = self.shape() if shape is None else shape
        dtype = np.dtype(self.pick(*(self._rule.dtypes if self._rule else DTYPES)[self.pick(*kinds)]))
        # Halves are exact and often equal, which tests ties and makes sums independent of their order.
        values = self.rng.integers(0 if dtype.kind in "bu" else -6, 2 if dtype.kind == "b" else 7, (2, *shape))
        values = np.array(values[0] + 1j * values[1] if dtype.kind == "c" else values[0]) / (
            2 if dtype.kind in "fc" else 1
        )
        values = np.array(values, dtype)
        if nan and dtype.kind in "fc":
            values[self.rng.random(shape) < self.pick(0, 0.1, 0.6)] = np.nan
        if self._rule:
            chosen = self.rng.random(shape) < self.pick(0.1, 0.5, 1)
            values[chosen] = self.rng.choice(awkward.values(dtype, self._rule), chosen.sum())
            self.rounding = max(self.rounding, awkward.rounding_of(values))
        return values

    def of(self, values, writeable=False):
        values = np.array(values)
        if self.mesh is not None:
            kind = self._layouts.choice(KINDS) if self.inputs and self._layouts.random() < 0.6 else self._kind
            values = laid_out(values, self.mesh, kind, self._layouts, writeable)
        self.inputs.append(values)
        return values

    def array(self, shape=None, kinds="bifc", nan=False, writeable=False):
        return self.of(self.values(shape, kinds, nan), writeable)

    def maybe_plain(self, values):
        return values if self.rng.random() < 0.25 else self.of(values)

    def operand(self, shape, kinds="bifc", nan=False):
        """A DistArray, a plain array or a scalar that broadcasts to `shape`."""
        if self._rule and self.rng.random() < 0.2:
            scalar = self.values((), kinds, nan)[()]
            return self.pick(scalar, scalar.item())
        if self.rng.random() < 0.15:
            return self.pick(*(value for kind, value in zip("bifc", (True, 2, 1.5, 1j), strict=True) if kind in kinds))
        return self.maybe_plain(self.values(self.broadcastable(shape), kinds, nan))

    def axis(self, x):
        return self.integer(-x.ndim, x.ndim - 1)

    def axes(self, x):
        several = tuple(self.rng.permutation(x.ndim)[: self.integer(0, x.ndim)].tolist())
        return self.pick(None, self.axis(x), self.axis(x), several)

    def indices(self, shape, length):
        return self.rng.integers(-length, max(length, 1), shape)

    def key(self, shape, arrays=True):
        """Any kind of index into an array of `shape`."""
        entries, axis, common = [], 0, self.shape(1, 2)
        while axis < len(shape) and self.rng.random() < 0.9:
            length = shape[axis]
            kind = self.pick(*["slice"] * 4, "int", "int", "new", "...", *["array", "array", "mask"] * arrays)
            if kind == "slice":
                ends = [self.pick(None, self.integer(-length - 1, length + 1)) for _ in range(2)]
                entries.append(slice(*ends, self.pick(None, None, 2, -1, -2, 3)))
            elif kind == "int":
                entries.append(self.pick(int, np.int32)(self.integer(-length, length - self.pick(*[1] * 19, 0))))
            elif kind == "array":
                entries.append(self.maybe_plain(self.indices(self.broadcastable(common) or (1,), length)))
            elif kind == "mask":
                covered = shape[axis : axis + self.integer(1, 3)]
                entries.append(self.maybe_plain(self.rng.random(covered) < 0.5))
                axis += len(covered) - 1
            elif kind == "new" or any(entry is ... for entry in entries):
                entries.append(None)
                axis -= 1
            else:
                entries.append(...)
                axis = self.integer(axis, len(shape) - 1) - 1
                return (*entries, *[slice(None, None, -1)] * (len(shape) - axis - 1))
            axis += 1
        return tuple(entries)


def assert_close(ours, theirs, note):
    tolerance = float(np.finfo(theirs.dtype).eps) ** 0.7
    assert_allclose(ours, theirs, 10 * tolerance, 30 * tolerance, err_msg=note, strict=True)


def assert_same(ours, theirs, note, assert_close=assert_close):
    if isinstance(theirs, dict):
        ours, theirs = [ours[name] for name in theirs], list(theirs.values())
    if isinstance(theirs, (tuple, list)):
        assert isinstance(ours, type(theirs)), note
        for mine, other in zip(ours, theirs, strict=True):
            assert_same(mine, other, note, assert_close)
    elif isinstance(theirs, (np.ndarray, np.generic)):
        assert isinstance(ours, np.generic) == isinstance(theirs, np.generic), f"{note}: {type(ours)}, {type(theirs)}"
        assert {int}.issuperset(map(type, ours.shape)), note
        if theirs.dtype.kind in "fc":
            assert_close(ours, theirs, note)
        else:
            assert_array_equal(ours, theirs, note, strict=True)
    elif isinstance(theirs, (float, complex)):
        assert ours == pytest.approx(theirs, rel=1e-10, nan_ok=True) or repr(ours) == repr(theirs), note
    else:
        assert ours == theirs, note


def _outcome(case, source):
    """The result or the error, and the kinds of warning other than those of floating point, which are local."""
    with warnings.catch_warnings(record=True) as caught, ms.options(gather_limit=0):
        warnings.simplefilter("always")
        try:
            outcome = case(source)
            compute_all()  # under fusion, its warnings come here
        except Exception as error:
            outcome = error
    return outcome, {w.category for w in caught if w.category is not RuntimeWarning or "a copy" in str(w.message)}


def _arrays_in(value):
    if isinstance(value, (tuple, list)):
        return [array for item in value for array in _arrays_in(item)]
    return [value]


def assert_c_ordered_as_in_numpy(found, expected, spread, serial, note):
    """Else a later ravel, which in NumPy is a view, would be a copy."""
    pairs = zip(_arrays_in(found), _arrays_in(expected), strict=True)
    is_ordered = all(
        ours.local.flags.c_contiguous
        for ours, theirs in pairs
        if isinstance(ours, ms.DistArray) and theirs.flags.c_contiguous
        if not theirs.flags.f_contiguous and not any(np.may_share_memory(theirs, given) for given in serial.inputs)
    )
    were_ordered = all(x.local.flags.c_contiguous for x in spread.inputs)
    had, have = zip(*spread.mesh.comm.allgather((were_ordered, is_ordered)), strict=True)
    assert all(have) or not all(had), f"not in C order; {note}"


def compare(case, seed, mesh, kind, rule=None):
    """True if NumPy gave an answer, False if both raised."""
    serial, spread = Source(seed, rule=rule), Source(seed, mesh, kind, rule)
    (expected, numpys_warnings), (found, our_warnings) = _outcome(case, serial), _outcome(case, spread)
    note = f"seed {seed}, {kind} layout on mesh {mesh.shape}; {spread.inputs}"
    if isinstance(found, Exception):
        kinds = [kind for kind in (IndexError, ValueError, TypeError, ArithmeticError) if isinstance(expected, kind)]
        if DeprecationWarning in numpys_warnings:
            kinds.append(IndexError)  # older versions let an index out of bounds pass where the result is empty
        if not isinstance(found, tuple(kinds)):
            found.add_note(f"{note}; NumPy gave {expected!r}")
            raise found
        return False
    assert not isinstance(expected, Exception), f"NumPy raised {expected!r}, we gave {found!r}; {note}"
    assert set().union(*mesh.comm.allgather(our_warnings)) <= numpys_warnings, f"{our_warnings}; {note}"
    check = partial(awkward.assert_close, rule, serial.rounding) if rule else assert_close
    assert_same(found, expected, note, check)
    assert_same(spread.inputs, serial.inputs, f"inputs afterwards, {note}", check)
    if not isinstance(expected, dict):
        assert_c_ordered_as_in_numpy(found, expected, spread, serial, note)
    return True
