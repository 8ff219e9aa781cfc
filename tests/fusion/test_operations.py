"""Each operation, fused, gives the unfused call's bits and warnings, on every pair of awkward values."""

import enum
import itertools
import warnings

import numpy as np
import pytest

import mpishard as ms
from mpishard._fusion import cuda_kernels, llvm_text
from tests.support.fusion import assert_same_bits

pytestmark = [pytest.mark.mpi, pytest.mark.usefixtures("way")]
DTYPES = [*map(np.dtype, ["?", "i1", "u1", "i2", "u4", "i8", "u8", "f4", "f8", "c8", "c16"])]
WITH_CODE = {*llvm_text._WRITERS, *cuda_kernels._EXPRESSIONS, np.floor_divide, np.remainder, np.divmod, np.frexp}
UFUNCS = sorted((func for func in WITH_CODE if isinstance(func, np.ufunc)), key=lambda ufunc: ufunc.__name__)


@pytest.fixture(autouse=True)
def on_two_ranks(mesh):
    if mesh.size != 2:
        pytest.skip("the same on any number of ranks")


class Side(enum.IntEnum):
    WALL = 3


def edges(dtype):
    if dtype.kind == "b":
        return np.array([False, True, True] * 25)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.array([0, 1, 2, 7, 63, 64, 100, limits.max, limits.max - 1, limits.min, limits.min + 3], dtype)
    limits = np.finfo(dtype)
    reals = np.array([0, -0.0, 1, -2.5, 0.1, 3.5, np.inf, -np.inf, np.nan, limits.max, -limits.tiny], limits.dtype)
    return np.stack([reals, np.roll(reals, 3)], 1).view(dtype)[:, 0] if dtype.kind == "c" else reals


def outcome(func, operands, fuse):
    with warnings.catch_warnings(record=True, action="always") as caught, ms.options(fuse=fuse):
        try:
            results = func(*operands)
        except (TypeError, ValueError, OverflowError) as error:
            return type(error), set()
        results = [x.local for x in (results if isinstance(results, tuple) else [results])]
    return results, {str(warning.message).partition(" encountered")[0] for warning in caught}


def check(func, operands):
    (expected, warned), (found, warns) = outcome(func, operands, False), outcome(func, operands, True)
    note = f"{func} of {[getattr(x, 'dtype', x) for x in operands]}"
    assert warns == warned, note
    if isinstance(expected, type):
        assert found is expected, note
        return
    for ours, theirs in zip(found, expected, strict=True):
        assert_same_bits(ours, theirs, note)


def dtypes_for(mesh):
    """On the emulated GPU, each kernel takes a tenth of a second to build."""
    return DTYPES if mesh.device == "cpu" else [np.dtype("i1"), np.dtype("f4")]


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_ufuncs(mesh, ufunc):
    for dtype in dtypes_for(mesh):
        grids = np.meshgrid(*[edges(dtype)] * 2)[: ufunc.nin]
        check(ufunc, [ms.distribute(grid.ravel(), mesh, root=None) for grid in grids])


def test_conversions(mesh):
    for source, target in itertools.product(dtypes_for(mesh), DTYPES):
        values = edges(source)
        if source.kind in "fc" and target.kind in "iu":  # the processor decides what the others become
            values = values[(values.real >= 0) & (values.real < 9)]
        check(lambda x, target=target: x.astype(target), [ms.distribute(np.resize(values, 150), mesh, root=None)])


@pytest.mark.parametrize("dtype", ["u1", "f4", "c16"])
def test_scalars_promote_and_fail_as_without_fusion(mesh, dtype):
    x = ms.distribute(np.resize(edges(np.dtype(dtype)), 150), mesh, root=None)
    mask = ms.distribute(np.arange(150) % 3 == 0, mesh, root=None)
    numbers = [
        True,
        2,
        -1,
        300,
        2**70,
        0.5,
        0.0,
        1e300,
        np.nan,
        1j,
        np.float64(0.1),
        np.int8(-3),
        np.array(0.5),
        Side.WALL,
    ]
    for number in numbers if mesh.device == "cpu" else [2, 300, 0.5]:
        for ufunc in (np.add, np.less, np.maximum, np.power):
            check(ufunc, [x, number])
        check(np.subtract, [number, x])
        check(np.where, [mask, x, number])
        for bounds in ((number, 7), (0, number), (None, number), (number, None)):
            check(np.clip, [x, *bounds])


@pytest.mark.parametrize(
    ("func", "dtype"), [(np.power, "f8"), (np.multiply, "c16"), (np.multiply, "c8"), (np.arctan2, "f4")]
)
def test_numpys_own_loops_give_the_same_bits_whatever_the_strides(mesh, rng, on_host, func, dtype):
    whole = rng.random((40, 140)) + (1j * rng.random((40, 140)) if dtype[0] == "c" else 0)
    x = ms.distribute(whole.astype(dtype), mesh, root=None)
    column = ms.distribute(np.resize([2, 0.5, -1], (40, 1)).astype(dtype), mesh, root=None)
    for second in (lambda: column, lambda: x[:, ::-1], lambda: (x + 1)[:, ::-1], lambda: np.roll(x, 1, 1), lambda: 0.5):
        check(lambda x, second=second: func(x + 0, second()), [x])

    def written_backwards(x):
        target = np.empty_like(x)
        target[:, ::-1] = func(x, x + 1)
        return target, func(x, x + 1)[:, ::-1] + 0

    check(written_backwards, [x])


def test_another_librarys_ufunc_does_not_wait(mesh, on_host):
    special = pytest.importorskip("scipy.special")
    x = ms.distribute(np.zeros(9), mesh)
    with ms.options(fuse=True), special.errstate(all="raise"), pytest.raises(special.SpecialFunctionError):
        special.gamma(x - 1)
