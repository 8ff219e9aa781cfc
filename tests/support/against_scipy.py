"""A function of `mpishard.scipy` beside SciPy's own, with nothing gathered."""

import numpy as np
import scipy

import mpishard as ms
from tests.support.arrays import place, random_placements

SCIPY = tuple(map(int, scipy.__version__.split(".")[:2]))


def samples(rng, shape, dtype=float):
    values = 5 * rng.normal(size=shape)
    return (values + 5j * rng.normal(size=shape) if np.dtype(dtype).kind == "c" else values).astype(dtype)


def spreads(whole, mesh, grid, rng):
    """Split along each axis in turn, with an empty shard from three ranks on; and at random over a 2-D mesh."""
    for axis, length in enumerate(whole.shape):
        cuts = np.sort(rng.integers(1, length + 1, mesh.size - 1))
        cuts[1:2] = cuts[:1] if mesh.size == 3 else cuts[1:2]
        yield place(whole, mesh, [ms.Shard(axis)], {axis: tuple(np.diff([0, *cuts, length]))})
    yield place(whole, grid, *random_placements(rng, whole.shape, grid.shape, partial=False))


def whole_of(value):
    return value.unshard(device="cpu") if isinstance(value, ms.DistArray) else np.asarray(value)


def assert_close(found, expected, tolerance=None):
    """Shapes and dtypes are equal, and values are to within a part of the largest."""
    if isinstance(expected, tuple):
        for pair in zip(found, expected, strict=True):
            assert_close(*pair, tolerance)
        return
    expected = np.asarray(expected)
    if tolerance is None:
        tolerance = 2000 * np.finfo(expected.dtype).eps if expected.dtype.kind in "fc" else 0
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(whole_of(found), expected, rtol=0, atol=tolerance * largest, strict=True)


def assert_like_scipy(call, ours, theirs, whole, arrays, tolerance=None):
    """`call` takes a module and an array, which it must leave as it was."""
    expected = call(theirs, whole)
    for x in arrays:
        with ms.options(gather_limit=0):
            found = call(ours, x)
        assert_close(found, expected, tolerance)
        np.testing.assert_array_equal(whole_of(x), whole)
