"""Files as people have them, and containers that hold more than one array."""

import json
import os
import warnings

import h5py
import ml_dtypes
import numpy as np
import pytest
import zarr
from safetensors.numpy import save_file

import mpishard as ms
from mpishard import io
from tests.io import formats
from tests.io.formats import CONTAINERS, assert_loaded, assert_same, name_in
from tests.support.arrays import host, numbered

pytestmark = pytest.mark.mpi

WHOLE = numbered((7, 5))
RECORD = np.dtype([("id", "u1"), ("mass", ">f8")], align=True)
HELD = {
    ".npy": ["?", "c16", "g", ">i2", "M8[ms]", "m8[s]", "U3", "S2", RECORD, [("温度", "f4", (2,))]],
    ".safetensors": ["?", "u2", "i8", "f2", "c8", ml_dtypes.bfloat16],
    ".h5": ["?", "f2", "c16", ">i4", "S3", RECORD],
    ".zarr": ["?", "M8[s]", "U3", [("id", "u1"), ("mass", "f8")], [("at", [("time", "M8[s]")])]],
}


@pytest.mark.parametrize("extension", HELD)
def test_dtypes_both_ways(extension, folder, on_root, on_host):
    for index, dtype in enumerate(HELD[extension]):
        whole, path = numbered((7, 5), np.int64).astype(dtype), folder / f"{index}{extension}"
        io.save(path, ms.distribute(whole, placements=ms.Shard(1)), name_in(path))
        assert_same(on_root(formats.read, path, "a").astype(whole.dtype, casting="equiv"), whole)
        assert_loaded(io.load(path), whole)


@pytest.mark.parametrize("extension", [".safetensors", ".zarr"])
def test_little_endian_formats_convert(extension, folder, on_root, on_host):
    path = folder / f"x{extension}"
    io.save(path, ms.distribute(WHOLE.astype(">f8")), "a")
    assert_same(on_root(formats.read, path, "a"), WHOLE)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("extension", [".npy", ".h5"])
def test_big_endian_is_kept_on_the_host_and_converted_for_a_gpu(extension, axis, mesh, folder, on_root):
    on_root(formats.write, folder / f"x{extension}", a=WHOLE.astype(">f4"))
    x = io.load(folder / f"x{extension}", placements=ms.Shard(axis))
    assert_loaded(x, WHOLE.astype(">f4" if mesh.device == "cpu" else "f4"))


@pytest.mark.parametrize("name", ["x.NPY", "x.SafeTensors", "x.HDF5", "x.H5", "a::b #?%20.ZARR", "x" * 251 + ".npy"])
def test_any_letter_case_and_any_file_name(name, folder):
    io.save(str(folder / name), ms.distribute(WHOLE))
    assert os.listdir(folder) == [name]
    assert_loaded(io.load(folder / name), WHOLE)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_every_npy_version(version, folder, on_root, on_host):
    whole = WHOLE.astype([("a\\é" + "温𝄞" * (version == (3, 0)), "f4"), ("b", "i2")])

    def write():
        with open(folder / "x.npy", "wb") as file:
            np.lib.format.write_array(file, whole, version)

    on_root(write)
    assert_loaded(io.load(folder / "x.npy"), whole)


def test_npy_bytes_are_those_of_numpy(folder, on_root, on_host):
    wide = np.ones(3, [(f"{'field' * 20}{index}", "u1") for index in range(700)])
    for whole in (WHOLE, np.array(2.5), np.ones((0, 2)), wide):
        with warnings.catch_warnings(action="ignore"):
            on_root(np.save, folder / "theirs.npy", whole)
        io.save(folder / "ours.npy", ms.distribute(whole))
        assert (folder / "ours.npy").read_bytes() == (folder / "theirs.npy").read_bytes()
        assert_loaded(io.load(folder / "theirs.npy"), whole)


def test_float8_weights(folder, on_root, on_host):
    kinds = ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu")
    for kind in kinds:
        whole = WHOLE.astype(getattr(ml_dtypes, kind))
        on_root(save_file, {"w": whole}, folder / "theirs.safetensors")
        x = io.load(folder / "theirs.safetensors")
        assert (x.dtype, x.local.tobytes()) == (whole.dtype, whole[x.local_slices].tobytes())
        io.save(folder / "ours.safetensors", x, "w")
        assert (folder / "ours.safetensors").read_bytes() == (folder / "theirs.safetensors").read_bytes()


def test_a_model_in_several_files(folder, on_root):
    weights = {"embed.weight": WHOLE.astype(ml_dtypes.bfloat16), "head.weight": WHOLE.T.astype("f2", order="C")}
    files = {name: f"model-0000{number}-of-00002.safetensors" for number, name in enumerate(weights, 1)}
    index = folder / "model.safetensors.index.json"

    def write():
        for name, file in files.items():
            save_file({name: weights[name]}, folder / file)
        # A download cache links each file to a blob elsewhere.
        (folder / "blobs").mkdir()
        listing = {"metadata": {}, "weight_map": files | {"stray": "../x.safetensors", "lost": "gone.safetensors"}}
        (folder / "blobs/1").write_text(json.dumps(listing))
        index.symlink_to("blobs/1")

    on_root(write)
    for name, whole in weights.items():
        assert_loaded(x := io.load(index, name, placements=ms.Shard(1)), whole)
    with pytest.raises(ValueError, match=r"'embed.weight', 'head.weight'"):
        io.load(index)
    with pytest.raises(ValueError, match="outside its folder"):
        io.load(index, "stray")
    with pytest.raises(FileNotFoundError, match=r"gone\.safetensors"):
        io.load(index, "lost")
    with pytest.raises(ValueError, match="save into one of the model's files"):
        io.save(index, x, "head.weight")


def test_safetensors_stay_aligned_and_names_stay_text(folder, on_root):
    path, odd = folder / "x.safetensors", '"}, \\ \n ../é'
    on_root(formats.write, path, flags=np.ones(3, "u1"), half=np.ones(3, "f2"))
    io.save(path, ms.distribute(WHOLE), odd)
    raw = path.read_bytes()
    length = int.from_bytes(raw[:8], "little")
    header = json.loads(raw[8 : 8 + length])
    assert (8 + length + header[odd]["data_offsets"][0]) % 8 == header["half"]["data_offsets"][0] % 2 == 0
    assert_same(formats.read(path, odd), WHOLE)


def test_hdf5_as_people_have_it(folder, on_root, small_tiles):
    path = folder / "x.h5"

    def write():
        with h5py.File(folder / "other.h5", "w") as file:
            file["far/away"] = WHOLE
        with h5py.File(path, "w", userblock_size=512, libver="latest") as file:
            file.create_dataset("run 1/fields/u", data=WHOLE, chunks=(3, 2), compression="lzf", shuffle=True)
            file.create_dataset("unwritten", (7, 5), "i4", fillvalue=9)
            file.create_dataset("vectors", (7,), np.dtype(("f8", (5,))))[...] = WHOLE
            file["contiguous"] = WHOLE
            file["soft"], file["outside"] = h5py.SoftLink("/contiguous"), h5py.ExternalLink("other.h5", "/far")

    on_root(write)
    io.save(path, x := ms.distribute(-WHOLE), "run 1/new/v")
    for name in ("/run 1/fields/u", "unwritten", "vectors", "contiguous", "soft", "outside/away"):
        assert_loaded(io.load(path, name, placements=ms.Shard(1)), formats.read(path, name))
    assert_same(formats.read(path, "run 1/new/v"), -WHOLE)
    with pytest.raises(ValueError, match=r"links to .*other\.h5"):
        io.save(path, x, "outside/away")


def test_saving_again_does_not_grow_an_hdf5_file(folder):
    x, path = ms.distribute(np.ones((100, 100))), folder / "x.h5"
    for name in "ababab":
        io.save(path, x, name)
    assert path.stat().st_size < 2.2 * x.nbytes


@pytest.mark.parametrize(
    "options",
    [
        {"zarr_format": 2, "chunks": (4, 3), "order": "F", "chunk_key_encoding": {"name": "v2", "separator": "/"}},
        {"zarr_format": 3, "chunks": (2, 3), "shards": (4, 6)},
    ],
    ids=["2", "3 with shards"],
)
def test_a_root_zarr_array_keeps_its_version_and_chunks(options, folder, on_root, small_tiles):
    path, whole = folder / "x.zarr", WHOLE.copy()
    whole[4:] = 9

    def write():
        zarr.create_array(path, shape=(7, 5), dtype="f8", fill_value=9, **options)[:4] = whole[:4]
        (path / "README").write_text("not a chunk")

    on_root(write)
    assert_loaded(x := io.load(path, placements=ms.Shard(1)), whole)
    x[...] = -0.0
    io.save(path, x)
    array = zarr.open_array(path)
    found = (array.metadata.zarr_format, array.chunks, array.shards)
    assert found == (options["zarr_format"], options["chunks"], options.get("shards"))
    assert array[...].tobytes() == np.full((7, 5), -0.0).tobytes()
    assert (path / "README").read_text() == "not a chunk"
    with pytest.raises(ValueError, match="one nameless array"):
        io.save(path, x, "a")


@pytest.mark.parametrize("version", [2, 3])
def test_consolidated_zarr_metadata_follows_a_save(version, folder, on_root):
    path = folder / "x.zarr"
    axes = {"dimension_names": ("y", "x")} if version == 3 else {"attributes": {"_ARRAY_DIMENSIONS": ["y", "x"]}}
    copies, foreign = (path / name for name in ([".zmetadata", "z/.zarray"], ["zarr.json", "z/zarr.json"])[version - 2])

    def write():
        group = zarr.create_group(path, zarr_format=version, attributes={"note": "kept"})
        group.create_array("g/a", shape=WHOLE.shape, dtype="i1", **axes)
        group.create_array("z", shape=(2,), dtype="i1")
        zarr.create_array(folder / "far.zarr", shape=(2,), dtype="i1", zarr_format=version)
        (path / "linked").symlink_to("../far.zarr")
        with warnings.catch_warnings(action="ignore"):
            zarr.consolidate_metadata(path)

    def read():
        group = zarr.open_group(path, mode="r", use_consolidated=True)
        assert group.attrs["note"] == "kept"
        assert axes.items() <= group["g/a"].metadata.to_dict().items()
        return [group[name][...] for name in ("g/a", "g/h/b", "linked")]

    on_root(write)
    for name in ("g/a", "g/h/b", "linked"):
        io.save(path, x := ms.distribute(WHOLE), name)
    for found in on_root(read):
        assert_same(found, WHOLE)
    on_root(lambda: foreign.write_text(foreign.read_text().replace("zstd", "jpeg").replace("blosc", "jpeg")))
    io.save(path, x, "g/a")
    assert "jpeg" in copies.read_text()


@pytest.mark.parametrize("extension", CONTAINERS)
def test_a_save_replaces_one_name_and_keeps_the_rest(extension, folder, on_root):
    path = folder / f"x{extension}"
    on_root(formats.write, path, a=np.ones(3, "i2"), b=numbered((2, 3), "f4"))
    io.save(path, ms.distribute(WHOLE), "a")
    io.save(path, ms.distribute(-WHOLE), "deep/er/é c")
    for name, whole in {"a": WHOLE, "b": numbered((2, 3), "f4"), "deep/er/é c": -WHOLE}.items():
        assert_same(on_root(formats.read, path, name), whole)
    assert on_root(formats.note_of, path) == "kept"
    for call in (lambda: io.load(path), lambda: io.load(path, "c"), lambda: io.save(path, ms.distribute(WHOLE))):
        with pytest.raises(ValueError, match="'a', 'b', 'deep/er/é c'"):
            call()


@pytest.mark.parametrize("extension", CONTAINERS)
def test_a_nameless_save_replaces_the_only_array(extension, folder, on_root):
    path = folder / f"x{extension}"
    on_root(formats.write, path, only=np.ones(3))
    io.save(path, ms.distribute(WHOLE))
    assert_same(on_root(formats.read, path, "only"), WHOLE)
    assert_same(host(io.load(path).unshard()), WHOLE)


@pytest.mark.parametrize("extension", [".npy", ".zarr"])
def test_links_and_permissions_survive_a_save(extension, folder, on_root):
    real, link = folder / f"real{extension}", folder / f"link{extension}"
    io.save(real, ms.distribute(np.ones(3)))
    on_root(lambda: (real.chmod(0o750), link.symlink_to(real.name)))
    io.save(link, ms.distribute(WHOLE))
    assert (link.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o750)
    assert_same(formats.read(real, None), WHOLE)
