import json
import math
import os
import zlib
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import mpishard as ms
from mpishard import io
from tests.io.formats import assert_loaded, assert_same, contents
from tests.support.arrays import assert_holds, numbered, on_device, place, random_placements, random_shape

pytestmark = pytest.mark.mpi

WHOLE = numbered((7, 5))
VALUES = {"step": 12, "rate": 0.1, "on": True, "none": None, "seed": 2**100, "text": 'é"\n\ud800', "empty": {}}
VALUES |= {"nested": [1, [2.0, {"array": "x"}], (3, ())], "best": -math.inf, "zero": -0.0}


def manifest_of(folder):
    return json.loads((folder / "manifest.json").read_text())


def only_file(folder):
    (path,) = folder.glob("arrays-*/*.npy")
    return path


@pytest.mark.wide
def test_version_1_still_loads(mesh):
    """Written on 4 ranks. The files are never to be regenerated: users have their like."""
    state = io.load_checkpoint(Path(__file__).parent / "checkpoint-version-1")
    assert_loaded(state["field"], numbered((5, 6)))
    assert state["field"].placements == (ms.Shard(1),)
    assert_loaded(state["model"]["uneven"], np.arange(6, dtype="i4"))
    assert_loaded(state["model"]["../weights"], numbered((4, 3), ml_dtypes.bfloat16))
    assert_holds(state["model"]["pending"], numbered((3,)), [ms.Partial()], {})
    assert_same(state["history"][0], np.array(["2024-02-29", "NaT"], "M8[D]"))
    assert repr(state["history"][1:]) == "[np.float32(0.25), (1, 'é'), None, True, inf, 1e-09]"
    assert state["step"] == 1200
    if mesh.size == 4:
        assert state["model"]["uneven"].local.shape == ((2, 2, 2, 0)[mesh.rank],)


def test_values_come_back_with_their_types_and_order(folder):
    scalars = {"loss": np.float64(0.5), "count": np.int8(3), "when": np.datetime64("2024-02-29"), "nan": math.nan}
    io.save_checkpoint(folder / "made" / "too", VALUES | scalars)
    assert repr(io.load_checkpoint(str(folder / "made" / "too"))) == repr(VALUES | scalars)
    json.loads((folder / "made/too/manifest.json").read_text(), parse_constant=pytest.fail)


def test_plain_arrays_stay_plain_and_on_their_device(mesh, folder):
    arrays = [WHOLE.T, np.array(3), np.ones((0, 2)), WHOLE.astype("U4"), WHOLE.astype("i1,>f4")]
    io.save_checkpoint(folder, {"host": arrays, "device": on_device(mesh, WHOLE)})
    state = io.load_checkpoint(folder)
    for found, array in zip(state["host"], arrays, strict=True):
        assert type(found) is np.ndarray
        assert_same(found, array)
    assert type(state["device"]) is type(on_device(mesh, WHOLE))
    assert_same(state["device"], WHOLE)


def test_every_layout_is_restored_and_the_files_are_plain(folder, meshes, rng, small_tiles):
    for mesh in meshes:
        shapes = [random_shape(rng) for _ in range(5)]
        cases = [(numbered(shape), *random_placements(rng, shape, mesh.shape)) for shape in shapes]
        io.save_checkpoint(folder, {"all": [place(whole, mesh, *layout) for whole, *layout in cases]})
        manifest = manifest_of(folder)
        restored = io.load_checkpoint(folder, mesh=mesh)["all"]
        for x, node, case in zip(restored, manifest["state"]["dict"]["all"], cases, strict=True):
            assert_holds(x, *case)
            path = folder / manifest["folder"] / node["array"]["file"]
            assert_same(np.load(path), case[0])
            assert zlib.crc32(path.read_bytes()) == node["array"]["crc32"]
        assert sorted(os.listdir(folder)) == [manifest["folder"], "manifest.json"]


def test_placements_that_do_not_fit_become_the_default(mesh, grid, folder):
    state = {
        "split": ms.distribute(WHOLE, grid, [ms.Replicate(), ms.Shard(1)]),
        "copied": ms.distribute(WHOLE, grid, [ms.Replicate()] * 2),
        "line": ms.distribute(WHOLE, mesh, ms.Shard(1)),
        "owned": ms.distribute(WHOLE, mesh, ms.Owned(mesh.size - 1)),
    }
    io.save_checkpoint(folder, state)
    fewer = ms.DeviceMesh(ranks=range(max(1, mesh.size - 1)))
    if fewer.is_member:
        restored = io.load_checkpoint(folder, mesh=fewer)
        owned = ms.Shard(0) if mesh.size > 1 else ms.Owned(0)
        for x, placement in zip(restored.values(), [ms.Shard(0), ms.Replicate(), ms.Shard(1), owned], strict=True):
            assert_holds(x, WHOLE, [placement], {})


def test_placements_for_all_or_for_some(folder):
    x = ms.distribute(WHOLE)
    io.save_checkpoint(folder, {"a": x, "inner": {"b": x, "c": [x, x]}, "t": ms.distribute(np.array(1.0)), "step": 1})

    def placed(placements):
        state = io.load_checkpoint(folder, placements=placements)
        arrays = [state["a"], state["inner"]["b"], *state["inner"]["c"]]
        for array in arrays:
            assert_loaded(array, WHOLE)
        return [array.placements[0].axis for array in arrays]

    assert placed([ms.Shard(1)]) == [1, 1, 1, 1]
    assert placed({"inner": ms.Shard(1)}) == [0, 1, 1, 1]
    assert placed({"a": x.redistribute(ms.Shard(1)).layout, "inner": {"c": {1: ms.Shard(1)}}}) == [1, 0, 0, 1]
    with pytest.raises(ValueError, match=r"placements names state\['step'\].*\['a', 'inner', 't'\]"):
        placed({"step": ms.Shard(0)})
    with pytest.raises(ValueError, match=r"placements for state\['a'\]"):
        placed(ms.Shard(2))


def test_either_device(emulated, mesh, folder):
    weights = WHOLE.astype(ml_dtypes.bfloat16)
    io.save_checkpoint(folder, {"w": ms.distribute(weights), "plain": on_device(mesh, WHOLE)})
    state = io.load_checkpoint(folder, mesh=ms.DeviceMesh(device="cpu"))
    assert (state["w"].device, type(state["plain"])) == ("cpu", np.ndarray)
    io.save_checkpoint(folder, state)
    x = io.load_checkpoint(folder)["w"]
    assert x.device == mesh.device
    assert_loaded(x, weights)


def test_keys_are_data(folder):
    keys = ["../x", "a/b", "/abs", "A", "a", "", ".", "manifest.json", "\0", "é", "e\u0301", "k" * 300, "dict"]
    state = {key: np.full(2, index) for index, key in enumerate(keys)} | {"n": {"m": np.ones(1)}, "n/m": np.zeros(1)}
    io.save_checkpoint(folder / "run", state)
    assert repr(io.load_checkpoint(folder / "run")) == repr(state)
    assert os.listdir(folder) == ["run"]
    assert {path.name for path in folder.rglob("*.npy")} == {f"{number}.npy" for number in range(len(keys) + 2)}


def test_the_order_of_keys_may_differ_between_ranks(mesh, grid, folder):
    items = [("a", ms.distribute(WHOLE, grid)), ("b", ms.distribute(-WHOLE))]
    io.save_checkpoint(folder, dict(items[:: -1 if mesh.rank else 1]))
    state = io.load_checkpoint(folder)
    assert_loaded(state["a"], WHOLE)
    assert_loaded(state["b"], -WHOLE)


def test_a_save_deletes_only_the_earlier_checkpoint(folder, on_root):
    io.save_checkpoint(folder, {"x": ms.distribute(WHOLE)})
    old = only_file(folder)
    mine = [folder / "0.npy", folder / "arrays-mine", old.with_name("notes.txt")]
    on_root(lambda: [path.write_text("mine") for path in mine])
    io.save_checkpoint(folder, {"step": 2})
    assert [path.read_text() for path in mine] == ["mine"] * 3
    assert not old.exists()
    assert io.load_checkpoint(folder) == {"step": 2}


def test_a_save_that_is_overtaken_leaves_the_later_one_its_arrays(folder, on_root):
    from mpishard.io._checkpoints._manifest import clear_for_save

    (later := folder / "arrays-0123456789abcdef").mkdir(exist_ok=True)
    with pytest.raises(OSError, match="a later save to the same place has taken over"):
        on_root(clear_for_save, folder / "scratch that the later save has removed")
    assert later.exists()


def test_a_foreign_manifest_is_neither_loaded_nor_replaced(folder, on_root):
    with pytest.raises(FileNotFoundError, match="no save to it has completed"):
        io.load_checkpoint(folder)
    on_root((folder / "manifest.json").write_text, '{"name": "my app"}')
    with pytest.raises(ValueError, match="is not that of a checkpoint"):
        io.load_checkpoint(folder)
    with pytest.raises(ValueError, match="not a checkpoint's"):
        io.save_checkpoint(folder, {})
    assert contents(folder) == {"manifest.json": b'{"name": "my app"}'}


@pytest.mark.parametrize("placement", [ms.Shard(0), ms.Shard(1), ms.Replicate(), ms.Partial()], ids=repr)
def test_damaged_arrays_are_not_loaded(placement, folder, on_root, small_tiles):
    io.save_checkpoint(folder, {"x": ms.distribute(WHOLE)})
    path = only_file(folder)
    good = path.read_bytes()
    flipped = [good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :] for at in (128, len(good) - 1)]
    swapped = good[:128] + good[168:208] + good[128:168] + good[208:]
    for damaged in (*flipped, swapped, good.replace(b"<f8", b"<i8"), good[:-1], good + b"\0"):
        on_root(path.write_bytes, damaged)
        with pytest.raises(ValueError, match=r"cannot load state\['x'\] from .*damaged"):
            io.load_checkpoint(folder, placements=placement)
    on_root(path.unlink)
    # A FileNotFoundError would tell a restarting job that there is no checkpoint yet.
    with pytest.raises(OSError, match=r"state\['x'\].*damaged") as caught:
        io.load_checkpoint(folder)
    assert not isinstance(caught.value, FileNotFoundError)


def test_a_damaged_manifest_is_not_loaded_but_can_be_replaced(folder, on_root):
    io.save_checkpoint(folder, {"step": 1200, "x": WHOLE})
    path = folder / "manifest.json"
    good = path.read_text()
    escaping = {name: value for name, value in json.loads(good).items() if name != "crc32"} | {"folder": ".."}
    escaping["crc32"] = zlib.crc32(json.dumps(escaping, separators=(",", ":")).encode())
    for damaged, match in [
        (good.replace('"step": 1200', '"step": 1300'), "does not match its checksum"),
        (good.replace('"version": 1', '"version": 4'), "format version 4.*upgrade"),
        (json.dumps(escaping), "not a part of a checkpoint"),
        (good[:-9], "truncated or damaged"),
    ]:
        on_root(path.write_text, damaged)
        with pytest.raises(ValueError, match=match):
            io.load_checkpoint(folder)
    io.save_checkpoint(folder, {"step": 1})
    assert (io.load_checkpoint(folder), len(os.listdir(folder))) == ({"step": 1}, 2)


def test_a_state_that_cannot_be_stored_on_one_rank_writes_nothing(mesh, folder):
    cycle = {}
    cycle["self"] = cycle["parent"] = cycle
    for value, kind, match in [
        ({1, 2}, TypeError, r"state\['bad'\] is a set"),
        ({1.5: 2}, TypeError, "has the key 1.5"),
        (np.array([None]), ValueError, "cannot hold"),
        (np.ma.array([1]), TypeError, "lose its mask"),
        (cycle, ValueError, "contains itself"),
        *[(np.ones(2), ValueError, "is not the same array on rank 0")] * (mesh.size > 1),
    ]:
        with pytest.raises(kind, match=match):
            io.save_checkpoint(folder / "run", {"bad": value if mesh.rank == mesh.size - 1 else 0})
    with pytest.raises(TypeError, match="state must be a dict"):
        io.save_checkpoint(folder / "run", [1])
    assert os.listdir(folder) == []


def test_debug_mode_finds_values_that_differ_between_ranks(mesh, folder):
    if mesh.size == 1:
        pytest.skip("needs ranks that can differ")
    for value in (mesh.rank, np.full(3, mesh.rank)):
        with ms.options(debug=True), pytest.raises(ms.CollectiveMismatchError):
            io.save_checkpoint(folder, {"value": value})
