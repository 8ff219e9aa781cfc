"""Time saving and loading one .npy file, against serial NumPy in the same run.

    mpiexec -n 2 python scripts/benchmarks/files.py [--mib 1024] [--columns 8192] [--folder DIR] [--cold]

Both sides write a new file and fsync it. The contenders take turns, and the best of the repeats counts: the first touch
of fresh memory can cost many times the reading, in a virtual machine above all.
"""

import argparse
import os
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import mpishard as ms
from mpishard import io

SPLITS = {"axis 0": 0, "last axis": 1}


def numpy_save(path, whole):
    with open(path, "wb") as file:
        np.save(file, whole)
        file.flush()
        os.fsync(file.fileno())


def evict(path):
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def timed(mesh, work):
    """The seconds until the last rank is done, and this rank's result."""
    mesh.comm.Barrier()
    start = time.perf_counter()
    result = work()
    seconds = time.perf_counter() - start
    # Ranks that spin in MPI would slow the serial side down.
    arrived = mesh.comm.Ibarrier()
    while not arrived.Test():
        time.sleep(0.002)
    return max(mesh.comm.allgather(seconds)), result


def save_and_load(mesh, path, save, load, expected, cold):
    saving, _ = timed(mesh, save)
    if cold:
        evict(path)
    loading, loaded = timed(mesh, load)
    assert np.array_equal(getattr(loaded, "local", loaded), expected)
    if mesh.rank == 0:
        path.unlink()
        os.sync()
    return saving, loading


def measure(mesh, path, args):
    rows = max(1, (args.mib << 20) // (8 * args.columns))
    whole = np.arange(rows * args.columns, dtype=np.float64).reshape(rows, args.columns) if mesh.rank == 0 else None
    serial = (partial(numpy_save, path, whole), partial(np.load, path)) if mesh.rank == 0 else (lambda: None,) * 2
    contenders = {"NumPy": (*serial, whole)}
    for label, axis in SPLITS.items():
        x = ms.distribute(whole, mesh, ms.Shard(axis))
        contenders[label] = partial(io.save, path, x), partial(io.load, path, mesh=mesh, placements=x.layout), x.local
    times = {label: [] for label in contenders}
    for _ in range(args.repeats):
        for label, contender in contenders.items():
            times[label].append(save_and_load(mesh, path, *contender, args.cold))
    return times


def report(times):
    print(f"{'':18}{'best s':>8}{'median s':>10}{'ratio of bests':>16}")
    for column, verb in enumerate(("save", "load")):
        serial = min(pair[column] for pair in times["NumPy"])
        for label, pairs in times.items():
            seconds = [pair[column] for pair in pairs]
            best = min(seconds)
            print(f"{verb}, {label:12}{best:8.3f}{statistics.median(seconds):10.3f}{best / serial:16.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mib", type=int, default=1024, help="the array's size")
    parser.add_argument("--columns", type=int, default=8192, help="the last axis; few make a shard's runs short")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--folder", type=Path, default=Path(), help="where to write; every rank must see it")
    parser.add_argument("--cold", action="store_true", help="drop the file from the page cache before loading it")
    args = parser.parse_args()
    mesh = ms.DeviceMesh(device="cpu")
    scratch = tempfile.TemporaryDirectory(dir=args.folder.resolve()) if mesh.rank == 0 else None
    times = measure(mesh, Path(mesh.comm.bcast(scratch and scratch.name)) / "array.npy", args)
    if mesh.rank == 0:
        scratch.cleanup()
        print(f"{args.mib} MiB, {args.columns} float64 a row, {mesh.size} ranks, {'cold' if args.cold else 'warm'}")
        report(times)


if __name__ == "__main__":
    main()
