"""Random chains of operations, with writes through every result: each array stays NumPy's, or a warning is given."""

import os
import warnings

import numpy as np
import pytest

import mpishard as ms
import mpishard.numpy as dnp
from tests.support.arrays import host, numbered, random_placements

pytestmark = pytest.mark.mpi
CHAINS = 60 * int(os.environ.get("DIFFERENTIAL_ROUNDS", "1"))


def some_shape(rng, size):
    shape = []
    for _ in range(rng.integers(3)):
        shape.append(int(rng.choice([n for n in range(1, size + 1) if size % n == 0])))
        size //= shape[-1]
    return (*shape, size)


def some_slices(rng, x):
    return tuple(slice(rng.choice([None, None, 1]), None, rng.choice([None, None, 2, -1])) for _ in x.shape)


def axis_of(rng, x):
    return int(rng.integers(x.ndim))


# Each is called with the same draws for NumPy and for us. These give views in NumPy, or may.
VIEWS = {
    "slice": lambda xp, rng, x: x[some_slices(rng, x)],
    "row": lambda xp, rng, x: x[rng.integers(len(x)), ...],
    "transpose": lambda xp, rng, x: x.transpose(rng.permutation(x.ndim).tolist()),
    "T": lambda xp, rng, x: x.T,
    "reshape": lambda xp, rng, x: x.reshape(some_shape(rng, x.size)),
    "reshape as Fortran": lambda xp, rng, x: x.reshape(some_shape(rng, x.size), order="F"),
    "ravel": lambda xp, rng, x: x.ravel(),
    "new axis": lambda xp, rng, x: xp.expand_dims(x, axis_of(rng, x)),
    "squeeze": lambda xp, rng, x: x.squeeze(),
    "diagonal": lambda xp, rng, x: xp.atleast_2d(x).diagonal(),
    "broadcast": lambda xp, rng, x: xp.broadcast_to(x, [n if n > 1 else 2 for n in x.shape]),
    "real": lambda xp, rng, x: x.real,
    "contiguous": lambda xp, rng, x: xp.ascontiguousarray(x),
}
# These give new arrays, in C order or in that of their input.
NEW = {
    "sum": lambda xp, rng, x: x + x[::-1],
    "scaled": lambda xp, rng, x: x * 2,
    "maximum": lambda xp, rng, x: xp.maximum(x, 3),
    "copy": lambda xp, rng, x: x.copy(rng.choice(["C", "F", "K"]).item()),
    "astype": lambda xp, rng, x: x.astype(float),
    "like": lambda xp, rng, x: xp.ones_like(x),
    "Fortran": lambda xp, rng, x: xp.ones(x.shape, order="F"),
    "take": lambda xp, rng, x: xp.take(x, [0, -1], axis_of(rng, x)),
    "index array": lambda xp, rng, x: x[(*[slice(None)] * axis_of(rng, x), [0, -1])],
    "repeat": lambda xp, rng, x: x.repeat(2, axis_of(rng, x)),
    "roll": lambda xp, rng, x: xp.roll(x, 1, axis_of(rng, x)),
    "concatenate": lambda xp, rng, x: xp.concatenate([x, x], axis_of(rng, x)),
    "scan": lambda xp, rng, x: x.cumsum(axis_of(rng, x)),
    "sort": lambda xp, rng, x: xp.sort(x, axis_of(rng, x)),
    "where": lambda xp, rng, x: xp.where(x > 5, x, 0),
    "reduce": lambda xp, rng, x: x.sum(axis_of(rng, x), keepdims=True),
}
WRITES = {
    "fill": lambda xp, rng, x: x.fill(rng.integers(99)),
    "assign": lambda xp, rng, x: x.__setitem__(some_slices(rng, x), rng.integers(99)),
    "add": lambda xp, rng, x: x.__iadd__(1),
    "out": lambda xp, rng, x: xp.minimum(x, -rng.integers(99), out=x),
    "mask": lambda xp, rng, x: x.__setitem__(x > 3, -1),
    "indices": lambda xp, rng, x: x.__setitem__([0, -1], 77),
    "mirror": lambda xp, rng, x: xp.copyto(x, x[::-1]),
}
STEPS = VIEWS | NEW | WRITES


def depends_on_a_lost_order(history):
    """NumPy copies an array that it keeps in a transposed order, where we, keeping C order, may give a view."""
    turned = next((at for at, name in enumerate(history) if name in ("T", "transpose", "reshape as Fortran")), None)
    return {"Fortran", "copy", "index array"} & {*history} or (turned is not None and NEW.keys() & {*history[turned:]})


def run_chain(seed, mesh):
    """True if the chain got to its end without a warning."""
    rng = np.random.default_rng(seed)
    whole = numbered(tuple(rng.choice([2, 3, 4, 6, 9], rng.integers(1, 4)).tolist()))
    placements, sizes = random_placements(rng, whole.shape, mesh.shape, partial=False)
    pairs, history = [(whole, ms.distribute(whole, mesh, placements, sizes=sizes))], []
    for step in range(9):
        theirs, ours = pairs[-1] if rng.random() < 0.6 else pairs[rng.integers(len(pairs))]
        name = rng.choice([*[VIEWS, VIEWS, NEW, WRITES][rng.integers(4)]]).item()
        if not theirs.ndim or not 0 < theirs.size < 999 or (name in WRITES and not theirs.flags.writeable):
            continue
        if name in WRITES and not theirs.flags.owndata and not ours._is_writeable:
            continue  # refused, as the manual says
        history.append(name)
        expected = STEPS[name](np, np.random.default_rng([*seed, step]), theirs)
        with warnings.catch_warnings(record=True) as caught, ms.options(mesh=mesh, gather_limit=0):
            warnings.simplefilter("always")
            found = STEPS[name](dnp, np.random.default_rng([*seed, step]), ours)
            if name not in WRITES:
                pairs.append((expected, found))
            values = [host(ours.unshard()) for _, ours in pairs]
        assert all("a copy" in str(warning.message) for warning in caught), (seed, history)
        assert len(set(mesh.comm.allgather(bool(caught)))) == 1, f"only some ranks warned: {seed}, {history}"
        if caught:
            return False
        if name not in WRITES and depends_on_a_lost_order(history):
            is_leaking = np.shares_memory(found, ours) and not np.shares_memory(expected, theirs)
            if is_leaking:
                return False
        for (theirs, ours), value in zip(pairs, values, strict=True):
            assert np.array_equal(value, theirs), f"{seed}, {history}, {ours.layout}"
    return True


@pytest.mark.parametrize("thresholds", ["usual", "low"])
def test_no_write_vanishes(request, meshes, thresholds):
    if thresholds == "low":
        request.getfixturevalue("low_thresholds")
    salt = [len(thresholds), meshes[0].size]
    silent = [run_chain([number, *salt], meshes[number % len(meshes)]) for number in range(CHAINS)]
    assert np.mean(silent) > 0.6, "warnings must be the exception"
