"""Each format through its own library alone, as the oracle."""

import warnings

import numpy as np

from tests.support.arrays import host

EXTENSIONS = [".npy", ".safetensors", ".h5", ".zarr"]
CONTAINERS = EXTENSIONS[1:]


def write(path, **arrays):
    """A new file of these arrays, chunked where the format can be; a .npy takes only the first."""
    if path.suffix == ".npy":
        np.save(path, next(iter(arrays.values())))
    elif path.suffix == ".safetensors":
        from safetensors.numpy import save_file

        save_file(arrays, path, metadata={"note": "kept"})
    elif path.suffix == ".h5":
        import h5py

        with h5py.File(path, "w") as file:
            file.attrs["note"] = "kept"
            for name, array in arrays.items():
                chunks = tuple(min(4, length) for length in array.shape) if array.size and array.ndim else None
                file.create_dataset(name, data=array, chunks=chunks, compression=chunks and "gzip")
    else:
        import zarr

        group = zarr.create_group(path, attributes={"note": "kept"}, overwrite=True)
        for name, array in arrays.items():
            group.create_array(name, shape=array.shape, dtype=array.dtype, chunks=(4,) * array.ndim)[...] = array


def read(path, name):
    if path.suffix == ".npy":
        return np.load(path, max_header_size=1 << 20)
    if path.suffix == ".safetensors":
        from safetensors.numpy import load_file

        return load_file(path)[name]
    if path.suffix == ".h5":
        import h5py

        with h5py.File(path) as file:
            return file[name][...]
    import zarr

    with warnings.catch_warnings(action="ignore"):
        node = zarr.open(path, mode="r")
        return np.asarray((node[name] if name else node)[...])


def dataset_in(path, **options):
    """What xarray makes of the whole store or file."""
    import xarray

    engine = {"engine": "zarr", "consolidated": False} if path.suffix == ".zarr" else {"engine": "h5netcdf"}
    with warnings.catch_warnings(action="ignore"):
        return xarray.load_dataset(path, **engine, **options)


def note_of(path):
    if path.suffix == ".safetensors":
        from safetensors import safe_open

        with safe_open(path, "numpy") as file:
            return file.metadata()["note"]
    if path.suffix == ".h5":
        import h5py

        with h5py.File(path) as file:
            return file.attrs["note"]
    import zarr

    return zarr.open_group(path, mode="r").attrs["note"]


def name_in(path, name="a"):
    return None if path.suffix == ".npy" else name


def contents(folder):
    """Every file's bytes, and every folder, to show that nothing has changed."""
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def assert_same(actual, expected):
    np.testing.assert_array_equal(host(actual), expected, strict=True)


def assert_loaded(x, whole):
    assert x.shape == whole.shape
    assert_same(x.local, whole[(*x.local_slices, ...)])
