"""Time loading and saving one NetCDF variable, against serial netCDF4 in the same run, and appending to one.

    mpiexec -n 2 python scripts/benchmarks/netcdf.py [--mib 1024] [--folder DIR] [--only KIND] [--quick]

Both sides decode, and read from the page cache. They take turns, and the best of the repeats counts. Memory is the
growth of a rank's peak resident size during a load (Linux only), in shards. Saves are of a new file, with fsync.
"""

import argparse
import os
import statistics
import tempfile
from functools import partial
from pathlib import Path

import netCDF4
import numpy as np
from timing import on_root, resident, show, timed

import mpishard as ms
from mpishard import io

STEP = (256, 1024)  # 1 MiB of float32
# The data model, whether time is unlimited, and the variable's dtype and settings.
KINDS = {
    "contiguous": ("NETCDF4", False, "f4", {}),
    "records": ("NETCDF4", True, "f4", {}),
    "netcdf3": ("NETCDF3_64BIT_OFFSET", True, "f4", {}),
    "packed_zlib": ("NETCDF4", True, "i2", {"compression": "zlib", "complevel": 1, "fill_value": -32768}),
}
DIMS = ("time", "y", "x")


def serial_save(path, whole, kind):
    model, is_unlimited, dtype, settings = KINDS[kind]
    with netCDF4.Dataset(path, "w", format=model) as file:
        file.set_fill_off()
        for name, length in zip(DIMS, (None if is_unlimited else len(whole), *STEP), strict=True):
            file.createDimension(name, length)
        variable = file.createVariable("t", dtype, DIMS, **settings)
        if dtype == "i2":
            variable.scale_factor = np.float32(0.25)
        variable[:] = whole
    with open(path) as file:
        os.fsync(file.fileno())


def serial_load(path):
    with netCDF4.Dataset(path) as file:
        return file["t"][:]


def seconds_on_root(work):
    return timed(on_root(work))[0]


def race_loads(mesh, path, step, repeats):
    contenders = {"load": lambda: io.load(path, "t").local, "load_dataset": lambda: io.load_dataset(path).t.data.local}
    serial, seconds, shards = [], {label: [] for label in contenders}, dict.fromkeys(contenders, 0)
    for repeat in range(repeats + 1):  # the first imports the libraries
        serial.append(seconds_on_root(partial(serial_load, path)))
        for label, load in contenders.items():
            Path("/proc/self/clear_refs").write_text("5")  # resets this process's peak
            before = resident("VmRSS")
            took, local = timed(load)
            growth = max(mesh.comm.allgather(resident("VmHWM") - before)) / max(mesh.comm.allgather(local.nbytes))
            assert (local[-1:] == step).all()
            del local
            seconds[label].append(took)
            shards[label] = max(shards[label], growth if repeat else 0)
    return [(label, min(seconds[label]), min(serial), f"{shards[label]:.2f}") for label in contenders]


def race_saves(mesh, path, whole, repeats):
    x, ours, serial = ms.distribute(np.ascontiguousarray(whole) if mesh.rank == 0 else None, mesh), [], []
    whole = ms.gather(x)
    for _ in range(repeats):
        serial.append(seconds_on_root(partial(serial_save, path, whole, "contiguous")))
        seconds_on_root(path.unlink)
        ours.append(timed(partial(io.save, path, x, "t", dims=DIMS))[0])
        seconds_on_root(path.unlink)
    return "save", min(ours), min(serial), ""


def time_appends(mesh, path, step, count):
    x = ms.distribute(step, mesh)
    seconds = [timed(partial(io.save, path, x, "t", dims=DIMS, append=True))[0] for _ in range(count)]
    early, late = (1000 * statistics.median(part) for part in (seconds[1:11], seconds[-10:]))
    return f"appending 1 MiB: {early:.1f} ms for steps 2 to 11, {late:.1f} ms for the last ten of {count} (medians)"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mib", type=int, default=1024, help="the size of the variable's values")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folder", type=Path, default=Path(), help="where to write; every rank must see it")
    parser.add_argument("--only", choices=[*KINDS, "writing"], help="run one part")
    parser.add_argument("--quick", action="store_true", help="tiny inputs, only to see that it runs")
    args = parser.parse_args()
    mib, repeats, appends = (4, 1, 12) if args.quick else (args.mib, args.repeats, 200)
    mesh = ms.DeviceMesh(device="cpu")
    scratch = tempfile.TemporaryDirectory(dir=args.folder.resolve()) if mesh.rank == 0 else None
    path = Path(mesh.comm.bcast(scratch and scratch.name)) / "field.nc"
    step = np.random.default_rng(0).integers(1000, 1200, STEP).astype("f4") / 4
    whole = np.broadcast_to(step, (mib, *STEP))

    def report(kind, label, ours, serial, shards):
        show(f"{kind:13}{label:14}{ours:8.3f}{serial:11.3f}{ours / serial:8.2f}{shards:>8}")

    show(f"{mib} MiB of float32, {mesh.size} ranks\n{'':27}{'best s':>8}{'netCDF4 s':>11}{'ratio':>8}{'shards':>8}")
    for kind in (kind for kind in KINDS if args.only in (None, kind)):
        seconds_on_root(partial(serial_save, path, whole, kind))
        for row in race_loads(mesh, path, step, repeats):
            report(kind, *row)
        seconds_on_root(path.unlink)
    if args.only in (None, "writing"):
        report("contiguous", *race_saves(mesh, path, whole, repeats))
        show(time_appends(mesh, path, step, appends))
    if mesh.rank == 0:
        scratch.cleanup()


if __name__ == "__main__":
    main()
