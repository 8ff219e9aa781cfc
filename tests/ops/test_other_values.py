"""Conversions, units and records, where an operation put together from others can part from NumPy."""

import warnings

import numpy as np
import pytest

import mpishard as ms
from tests.support.differential import assert_same

pytestmark = pytest.mark.mpi
RECORDS = np.array([(1, 2.5), (1, 0.5), (3, 2.5), (1, 2.5), (0, 9)], [("a", "i4"), ("b", "f8")])
TRIPLES, OUTER = np.array([(n, n / 2, -n) for n in range(6)], "i4,f8,i2"), ["f0", "f2"]
SECONDS = np.arange(1, 6).astype("m8[s]")


def written(x, write, *arguments, **options):
    write(x, *arguments, **options)
    return x


# D distributes an array, or in NumPy's run copies it.
ON_ANY_DEVICE = {
    "isin of mixed signs": lambda D: np.isin(D(2**60 + np.arange(6, dtype="u8")), D(2**60 + np.arange(0, 6, 2))),
    "isin of a negative": lambda D: np.isin(D(np.array([-1, 5])), D(np.array([2**64 - 1, 5], "u8"))),
    "a wide initial": lambda D: np.minimum.reduce(
        x := D(np.arange(6, dtype="i1")), dtype="i8", where=x > 2, initial=1000
    ),
    "a masked identity": lambda D: np.logaddexp.reduce(x := D(np.arange(6, dtype="i2")), where=x > 2),
    "an initial that overflows": lambda D: D(np.arange(6, dtype="u1")).max(initial=300),
    "no initial and a mask": lambda D: np.sum(x := D(np.arange(6)), initial=None, where=x > 2),
    "a mask as a list": lambda D: np.sum(D(np.arange(4)), where=[1, 0, 1, 1]),
    "an initial for a float out": lambda D: np.max(D(np.ones((4, 2), int)), 0, D(np.zeros(2, "f4")), initial=9.5),
    "a mask and a plain out": lambda D: np.divide(1, x := D(np.arange(4.0)), out=np.zeros(4), where=x > 0),
    "unsigned offsets": lambda D: [f(D(np.eye(6, k=1)), np.uint32(1)) for f in (np.diagonal, np.diag, np.trace)],
    "a narrow offset": lambda D: np.tril(D(np.ones((120, 3))), np.int8(20)),
    "a masked product": lambda D: np.prod(x := D(np.arange(6.0)), dtype="f4", where=x > 2, initial=0.1),
    "select": lambda D: np.select([(x := D(np.arange(6, dtype="f4"))) < 2, x > 3], [x, 1.0], 0.0),
    "select, promoted at once": lambda D: np.select([(x := D(np.arange(6, dtype="u1"))) < 2, x > 3], [2, x], 1),
    "put overflows": lambda D: np.put(D(np.zeros(4, "u1")), [1], 300),
    "putmask overflows": lambda D: np.putmask(x := D(np.zeros(4, "u1")), x == 0, 300),
    "putmask casts safely": lambda D: np.putmask(x := D(np.zeros(4, "u1")), x == 0, D(np.ones(4))),
    "fill_diagonal overflows": lambda D: np.fill_diagonal(D(np.zeros((4, 4), "u1")), 300),
    "put_along_axis overflows": lambda D: np.put_along_axis(D(np.zeros(4, "u1")), np.array([1]), 300, 0),
    "put of large integers": lambda D: written(D(np.zeros(4, "u8")), np.put, [1, 2], [2**64 - 1, 1]),
    "complex weights": lambda D: np.bincount(D(np.array([1])), D(np.array([2j]))),
    "rounded booleans": lambda D: np.round(D(np.array([True])), 1),
    "a large maximum": lambda D: np.maximum(D(np.ones(300_000)), 0),
    "a running maximum": lambda D: np.maximum.accumulate(D(np.array([3, 1, 4, 1, 5, 2]))),
    "a diagonal that repeats": lambda D: written(D(np.zeros((5, 5))), np.fill_diagonal, [1, 2]),
    "a diagonal that wraps": lambda D: written(D(np.zeros((11, 3))), np.fill_diagonal, D(np.arange(1, 5)), wrap=True),
    "a diagonal in 3-D": lambda D: written(D(np.zeros((3, 3, 3))), np.fill_diagonal, np.eye(4)),
    "place": lambda D: written(x := D(np.arange(7)), np.place, x > 2, [8, 9]),
    "putmask that repeats": lambda D: written(x := D(np.arange(7)), np.putmask, x > 2, [8, 9]),
    "a NumPy integer as offset": lambda D: (np.diag(D(np.arange(4.0)), np.int64(1)), D(np.zeros((5, 5)))),
}
ON_THE_HOST = {
    "equal records": lambda D: (D(RECORDS) == D(RECORDS[::-1]), D(RECORDS) != RECORDS[0], D(RECORDS) == RECORDS),
    "array_equal of records": lambda D: np.array_equal(D(RECORDS), RECORDS),
    "unique records": lambda D: np.unique(D(RECORDS), return_counts=True),
    "isin of records": lambda D: np.isin(D(RECORDS), D(RECORDS[:2])),
    "some fields": lambda D: written(D(TRIPLES), lambda x: x.__setitem__(OUTER, D(TRIPLES[::-1])[OUTER])),
    "some fields, shifted": lambda D: written(D(TRIPLES), lambda x: x[OUTER].__setitem__(np.s_[1:], x[OUTER][:-1])),
    "filled records": lambda D: written(D(RECORDS), lambda x: x.fill((1, 2))),
    "records and numbers": lambda D: D(RECORDS) == 1,
    "records sorted by a field": lambda D: written(D(RECORDS), lambda x: x.sort(order="b")),
    "a swapped scan in place": lambda D: np.cumsum(x := D(np.arange(6, dtype=">f8")), out=x),
    "a swapped out": lambda D: D(np.ones((5, 3), "i2")).sum(0, out=D(np.zeros(3, ">i8"))),
    "a scan of durations in place": lambda D: np.cumsum(x := D(SECONDS), out=x),
    "an out of other units": lambda D: D(np.stack([SECONDS] * 3)).sum(0, out=D(np.zeros(5, "m8[ms]"))),
    "masked durations": lambda D: np.sum(x := D(SECONDS), where=x > SECONDS[1], initial=np.timedelta64(1, "m")),
    "the latest date": lambda D: np.max(x := D(SECONDS + np.datetime64("2000")), where=x < x[3], initial=x[0]),
}


def check(mesh, case):
    with warnings.catch_warnings(action="error"):
        try:
            expected = case(np.copy)
        except (OverflowError, TypeError, ValueError) as error:
            with pytest.raises(
                next(kind for kind in (OverflowError, TypeError, ValueError) if isinstance(error, kind))
            ):
                case(lambda whole: ms.distribute(whole, mesh))
        else:
            assert_same(case(lambda whole: ms.distribute(whole, mesh)), expected, "")


@pytest.mark.parametrize("case", ON_ANY_DEVICE.values(), ids=ON_ANY_DEVICE)
def test_as_in_numpy(mesh, case):
    check(mesh, case)


@pytest.mark.parametrize("case", ON_THE_HOST.values(), ids=ON_THE_HOST)
def test_as_in_numpy_on_the_host(mesh, on_host, case):
    check(mesh, case)


def test_a_numpy_integer_does_not_reach_the_header_of_a_later_array(mesh, tmp_path):
    path = mesh.comm.bcast(tmp_path) / "x.npy"
    kept = np.diag(ms.distribute(np.arange(40.0), mesh), np.int64(1))
    np.save(path, ms.distribute(np.zeros(kept.shape), mesh))
    assert np.load(path).shape == (41, 41)


def test_unshard_into_some_fields_leaves_the_others(mesh, on_host):
    out = np.zeros_like(TRIPLES)
    ms.distribute(TRIPLES, mesh)[OUTER].unshard(out=out[OUTER])
    assert out.tolist() == [(n, 0, -n) for n in range(6)]
