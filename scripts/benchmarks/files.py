"""Time saving and loading one .npy file, against serial NumPy in the same run.

    mpiexec -n 2 python scripts/benchmarks/files.py [--mib 1024] [--columns 8192] [--folder DIR] [--cold] [--formats]
    mpiexec -n 2 python scripts/benchmarks/files.py --append [--mib 1]

Both sides write a new file and fsync it. The contenders take turns, and the best of the repeats counts: the first touch
of fresh memory can cost many times the reading, in a virtual machine above all.

--formats times saves in every format instead. To compare with another version, set PYTHONPATH to its checkout.

--append times 200 appends of one step of that size. Each repeat begins a new file, and the median repeat counts.
"""

import argparse
import itertools
import os
import shutil
import statistics
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from timing import on_root, timed

import mpishard as ms
from mpishard import io

SPLITS = {"axis 0": 0, "last axis": 1}
ENDINGS = ("npy", "safetensors", "h5", "zarr", "checkpoint")
GROWING = ("npy", "h5", "zarr", "nc")
APPENDS = 200


def numpy_save(path, whole):
    with open(path, "wb") as file:
        np.save(file, whole)
        file.flush()
        os.fsync(file.fileno())


def evict(path):
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def save_and_load(mesh, path, save, load, expected, cold):
    saving, _ = timed(save)
    if cold:
        evict(path)
    loading, loaded = timed(load)
    assert np.array_equal(getattr(loaded, "local", loaded), expected)
    if mesh.rank == 0:
        path.unlink()
        os.sync()
    return saving, loading


def sample(mesh, args):
    rows = max(1, int(args.mib * 2**20) // (8 * args.columns))
    return np.arange(rows * args.columns, dtype=np.float64).reshape(rows, args.columns) if mesh.rank == 0 else None


def measure_formats(mesh, folder, args):
    """The seconds of each save, to a new path and over the old."""
    whole, times = sample(mesh, args), {}
    arrays = {label: ms.distribute(whole, mesh, ms.Shard(axis)) for label, axis in SPLITS.items()}
    for _ in range(args.repeats):
        for ending, label in itertools.product(ENDINGS, arrays):
            path, x = folder / f"array.{ending}", arrays[label]
            save = partial(io.save_checkpoint, path, {"x": x}) if ending == "checkpoint" else partial(io.save, path, x)
            times.setdefault(f"{ending}, {label}", []).append([timed(save)[0] for _ in ("new", "again")])
            if mesh.rank == 0:
                remove(path)
    return times


def remove(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    os.sync()


def measure_appends(mesh, folder, args):
    """The seconds of each append in each repeat."""
    step, times = ms.distribute(sample(mesh, args), mesh)[None], {}
    for _, ending in itertools.product(range(args.repeats), GROWING):
        append = partial(io.save, path := folder / f"steps.{ending}", step, append=True)
        times.setdefault(ending, []).append([timed(append)[0] for _ in range(APPENDS)])
        if mesh.rank == 0:
            remove(path)
    return times


def report_appends(times):
    print(f"{'':8}{'2nd ms':>10}{f'{APPENDS}th ms':>10}{'ratio':>8}{'of the last 20 to the first 20':>34}")
    for ending, repeats in times.items():
        each = 1000 * np.median(repeats, axis=0)
        steady = np.median(each[-20:]) / np.median(each[1:21])
        print(f"{ending:8}{each[1]:10.2f}{each[-1]:10.2f}{each[-1] / each[1]:8.2f}{steady:34.2f}")


def report_formats(times):
    print(f"{'':24}{'new: best ms':>14}{'median':>10}{'again: best ms':>16}{'median':>10}")
    for label, pairs in times.items():
        best, median = 1000 * np.min(pairs, axis=0), 1000 * np.median(pairs, axis=0)
        print(f"{label:24}{best[0]:14.2f}{median[0]:10.2f}{best[1]:16.2f}{median[1]:10.2f}")


def measure(mesh, path, args):
    whole = sample(mesh, args)
    serial = on_root(partial(numpy_save, path, whole)), on_root(partial(np.load, path))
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
    parser.add_argument("--mib", type=float, help="the array's size (default: 1024, or 1 with --append)")
    parser.add_argument("--columns", type=int, default=8192, help="the last axis; few make a shard's runs short")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--folder", type=Path, default=Path(), help="where to write; every rank must see it")
    parser.add_argument("--cold", action="store_true", help="drop the file from the page cache before loading it")
    parser.add_argument("--formats", action="store_true", help="time saves in every format, without NumPy")
    parser.add_argument("--append", action="store_true", help="time appends in each format that can grow")
    args = parser.parse_args()
    args.mib = args.mib or (1 if args.append else 1024)
    mesh = ms.DeviceMesh(device="cpu")
    scratch = tempfile.TemporaryDirectory(dir=args.folder.resolve()) if mesh.rank == 0 else None
    folder = Path(mesh.comm.bcast(scratch and scratch.name))
    if args.append:
        times, show = measure_appends(mesh, folder, args), report_appends
    elif args.formats:
        times, show = measure_formats(mesh, folder, args), report_formats
    else:
        times, show = measure(mesh, folder / "array.npy", args), report
    if mesh.rank == 0:
        scratch.cleanup()
        print(f"{args.mib:g} MiB, {args.columns} float64 a row, {mesh.size} ranks, {'cold' if args.cold else 'warm'}")
        show(times)


if __name__ == "__main__":
    main()
