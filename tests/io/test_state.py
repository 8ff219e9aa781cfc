"""What a checkpoint holds beyond JSON's values and arrays, and in which version of the format."""

import json
import math
import os
from pathlib import Path, PureWindowsPath

import ml_dtypes
import numpy as np
import pytest

import mpishard as ms
from mpishard import io
from mpishard.numpy.random import Generator, default_rng
from tests.io.formats import assert_loaded, assert_same
from tests.support.arrays import host, numbered

pytestmark = pytest.mark.mpi

WHOLE = numbered((5, 6))
RECORD = np.dtype([("id", "u1"), ("at", ">f8", (2,)), ("when", [("day", "M8[D]")])])
ORDINARY = {
    "keys": {1: "int", "1": "str", -(2**70): None, (0, ("a", 2)): "tuple", False: "bool", "[0]": "text"},
    "complex": [1 - 2j, complex(math.inf, -0.0), complex(math.nan, 1)],
    "bytes": [b"", b'\0\xff"\n'],
    "paths": [Path("../data/é 1.h5"), Path("/"), Path(os.fsdecode(b"\xff"))],
    "dtypes": [np.dtype(code) for code in ("f4", ">i2", "U3", "M8[ms]", "?", RECORD, ml_dtypes.bfloat16)],
    "types": [np.float32, np.bool_, np.str_, ml_dtypes.bfloat16],
}


def version_of(folder):
    return json.loads((folder / "manifest.json").read_text(), parse_constant=pytest.fail)["version"]


def draws(generator):
    """From the stream itself, from the streams of blocks, and from children."""
    arrays = [generator.random(5, np.float32), generator.normal(size=4), generator.spawn(2)[1].random(3)]
    return [host(x.unshard()).tolist() for x in arrays]


@pytest.mark.parametrize("kind", ORDINARY)
def test_ordinary_values_come_back_as_version_2(kind, folder):
    io.save_checkpoint(folder, state := {"deep": [({"er": ORDINARY[kind]},)]})
    assert repr(io.load_checkpoint(folder)) == repr(state)
    assert version_of(folder) == 2


def test_what_version_1_can_hold_is_written_as_version_1(folder):
    io.save_checkpoint(folder, {"z": 1j})
    state = {"x": ms.distribute(WHOLE), "complex": np.complex64(1j), "keyed": {"bytes": (math.inf, [None])}}
    io.save_checkpoint(folder, state | {"dtype": np.ones(2, ml_dtypes.bfloat16), "path": np.bytes_(b"a")})
    assert version_of(folder) == 1


def test_arrays_under_integer_keys(mesh, folder):
    layers = [(10, ms.distribute(WHOLE)), ("10", ms.distribute(-WHOLE)), (np.int64(2), WHOLE), ((1, 2), WHOLE.T)]
    with ms.options(debug=True):
        io.save_checkpoint(folder, dict(layers[:: -1 if mesh.rank else 1]))
    state = io.load_checkpoint(folder, placements={10: ms.Shard(1)})
    assert repr(list(state)) == "[10, '10', 2, (1, 2)]"
    assert (state[10].placements, state["10"].placements) == ((ms.Shard(1),), (ms.Shard(0),))
    assert_loaded(state[10], WHOLE)
    assert_loaded(state["10"], -WHOLE)
    assert_same(state[2], WHOLE)
    assert_same(state[1, 2], WHOLE.T)


@pytest.mark.parametrize(
    "make",
    [
        default_rng,
        lambda: default_rng(np.array([1, 2**63], np.uint64)),
        lambda: default_rng([np.int8(1), 2**100]).spawn(3)[2],
        lambda: Generator(np.random.PCG64DXSM(np.random.SeedSequence(5, pool_size=8))),
    ],
    ids=["unseeded", "array seed", "child", "PCG64DXSM"],
)
def test_a_generator_resumes_its_stream(make, folder):
    generator = make()
    draws(generator)  # leaves half of a 64-bit draw waiting
    io.save_checkpoint(folder, {"rng": generator})
    restored = io.load_checkpoint(folder)["rng"]
    assert type(restored) is Generator
    assert draws(restored) == draws(generator)


@pytest.mark.parametrize(
    "value", [np.dtype(object), np.floating, PureWindowsPath("a"), np.random.default_rng(0), {0.5: 1}], ids=range(5)
)
def test_what_would_not_come_back_the_same_is_refused(value, folder):
    with pytest.raises(TypeError, match=r"state\['bad'\] (is|has) "):
        io.save_checkpoint(folder, {"bad": value})
    assert os.listdir(folder) == []


@pytest.mark.wide
def test_version_2_still_loads():
    """Written on 2 ranks. The files are never to be regenerated: users have their like."""
    state = io.load_checkpoint(Path(__file__).parent / "checkpoint-version-2")
    assert_loaded(state["layers"][0], WHOLE)
    assert_same(state["layers"][1, "bias"], np.arange(3))
    expected = [1 - 2j, b"\0\xff", Path("data/é.h5"), np.dtype(">f4"), RECORD, np.dtype(ml_dtypes.bfloat16), np.int8]
    assert repr(state["values"]) == repr(expected)
    same = default_rng(2024)
    same.random(3, np.float32), same.spawn(2)
    assert draws(state["rng"]) == draws(same)
