"""The real CuPy, with kernels that do nothing: it checks how we call it, not what it computes."""

import json
import operator
import pickle
import warnings
import zlib
from collections import UserList
from functools import partial

import cupy
import cupyx.scipy.special
import numpy as np
import pytest

import mpishard as ms
import mpishard.numpy as dnp
from mpishard import io
from tests.ops.cases import CASES
from tests.support import cupy_api
from tests.support.differential import KINDS, assert_same_kind, compare

pytestmark = pytest.mark.mpi

# What cannot run without kernels. The calls that these make to CuPy are still checked, by replaying them.
NEEDS_VALUES = {
    "the result's size is counted by a kernel": (
        "nonzero flatnonzero argwhere where compress extract delete repeat bincount "
        "unique unique_all unique_counts unique_inverse unique_values"
    ),
    "kernels count how many indices or keys go to each rank": (
        "getitem write at take take_along_axis put put_along_axis fill_diagonal tile reshape ravel flatten "
        "searchsorted isin"
    ),
    "a sort's exchange depends on the keys": (
        "sort argsort partition argpartition median nanmedian quantile nanquantile percentile nanpercentile"
    ),
    "a computed value decides on an error, or on a shape": "weighted nanargmin nanargmax lstsq",
}
SIZED_BY_VALUES = {"nonzero", "flatnonzero", "bincount"}


def test_the_simulated_device_follows_this_version():
    assert json.loads(cupy_api.RECORD.read_text()) == cupy_api.read()


@pytest.mark.parametrize(
    ("function", "case"),
    [pytest.param(f, case, id=f"{f.__name__}-{case.__name__.strip('<>')}") for f in CASES for case in CASES[f]],
)
def test_types_shapes_and_dtypes(mesh, function, case):
    for reason, names in NEEDS_VALUES.items():
        if {function.__name__, case.__name__} & {*names.split()}:
            pytest.skip(reason)
    salt = zlib.crc32(function.__name__.encode())
    answered = []
    for number, kind in enumerate(KINDS * 3):
        with ms.options(cuda_aware=number % 2 == 0):
            answered.append(compare(partial(case, function), [salt, number], mesh, kind, assert_same_kind))
    assert any(answered)


@pytest.mark.parametrize("aware", [False, True])
@pytest.mark.parametrize("dtype", ["?", "i2", "f2", "f8", "c8"])
def test_values_where_only_contiguous_copies_are_involved(mesh, aware, dtype, tmp_path):
    whole = np.arange(84).reshape(2, 7, 6).astype(dtype)
    path = mesh.comm.bcast(tmp_path) / "x.npy"
    with ms.options(cuda_aware=aware):
        x = ms.distribute(cupy.asarray(whole[0]), mesh)
        io.save(path, x)
        for array in (
            x,
            x.redistribute(sizes={0: (7, *[0] * (mesh.size - 1))}),
            x.copy(),
            io.load(path),
            dnp.array(whole[0]),
        ):
            assert np.array_equal(array.local.get(), whole[0][array.local_slices])
            assert np.array_equal(array.unshard().get(), whole[0])
        stack = ms.shard_and_stack(list(whole), mesh, uneven=True)
        assert np.array_equal(stack.to_device("cpu").unshard(), whole)
        assert x[5, 1] == whole[0, 5, 1]


def test_single_bytes_with_negative_strides_reach_mpi(mesh):
    whole = np.arange(mesh.size, dtype=np.uint8)
    with ms.options(cuda_aware=True):
        backwards = ms.distribute(whole, mesh)[::-1]
        assert np.array_equal(backwards.rebalance().unshard().get(), whole[::-1])


def test_what_needs_no_values_of_the_functions_that_may(mesh):
    def case(s):
        x = s.array(s.shape(2, empty=False), "f", writeable=True)
        view = x[s.key(x.shape, arrays=False)]
        x[s.key(x.shape, arrays=False)] = 1
        x[x > 0] = 2
        return view, np.where(x > 0, x, 1), x.repeat(2, 0), x.reshape(1, *x.shape)

    assert sum(compare(case, [number], mesh, kind, assert_same_kind) for number, kind in enumerate(KINDS * 9)) > 50


def test_creation_stencils_and_the_rest(mesh):
    x = dnp.random.default_rng(0).random((9, 6), np.float32)
    halo = ms.Halo(x, 2, "constant", 1)
    halo.exchange()
    results = [
        (x, halo.array, dnp.zeros((9, 6), "f4"), dnp.eye(9, 6, dtype="f4"), dnp.indices((9, 6), "f4")[0]),
        (dnp.arange(54, dtype="f4").reshape(9, 6), dnp.linspace(0, 1, 54, dtype="f4").reshape(9, 6)),
        [ms.stencil(lambda a: a[2:, 2:] - a[:-2, :-2], x, halo=1, mode=mode) for mode in ("wrap", "constant", "edge")],
        (ms.map_shards(cupy.tanh, x), ms.from_local(x.local), ms.from_shards([x.local_shard])),
        (x[1:9:2, None][:, 0].repeat(3, 0)[:9], x.redistribute(ms.Partial()).redistribute(ms.Shard(1))),
    ]
    for result in (result for group in results for result in group):
        assert (type(result.local), result.shape, result.dtype) == (cupy.ndarray, (9, 6), np.float32)


def realised(value):
    if isinstance(value, UserList):
        shape, dtype, is_contiguous = value
        return cupy.ones(shape, dtype) if is_contiguous else cupy.ones((*shape, 2), dtype)[..., 0]
    if isinstance(value, dict):
        return {name: realised(item) for name, item in value.items()}
    return type(value)(map(realised, value)) if isinstance(value, (tuple, list)) else value


def outline(value, with_shapes):
    if isinstance(value, (tuple, list)):
        return [outline(item, with_shapes) for item in value]
    if isinstance(value, cupy.ndarray):
        value = UserList([value.shape, value.dtype])
    return (value[0] if with_shapes else None, value[1]) if isinstance(value, UserList) else type(value)


def test_it_accepts_every_kind_of_call_that_the_simulated_device_did(mesh, request):
    recorded = {}
    for path in sorted(request.config.option.cupy_calls.iterdir()):
        recorded |= pickle.loads(path.read_bytes())
    assert len(recorded) > 1000
    faults = []
    for name, args, kwargs, expected in list(recorded.values())[mesh.rank :: mesh.size]:
        is_masked = name.endswith("item__") and "dtype('bool')" in repr(args[1])
        is_counted = name in SIZED_BY_VALUES or (name == "ndarray.repeat" and isinstance(args[1], UserList))
        module = cupy if hasattr(cupy, name.partition(".")[0]) else cupyx.scipy.special
        try:
            with warnings.catch_warnings(action="ignore"):
                found = operator.attrgetter(name)(module)(*realised(args), **realised(kwargs))
            same = outline(found, not (is_masked or is_counted)) == outline(expected, not (is_masked or is_counted))
            fault = None if same else f"gave {outline(found, True)}, not {expected}"
        except Exception as error:
            fault = repr(error)
        if fault:
            faults.append(f"{name}{args} {kwargs}: {fault}")
    assert not faults, "\n".join(sorted(faults))
