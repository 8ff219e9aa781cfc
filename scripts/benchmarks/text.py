"""Time loading and saving a text table, against serial NumPy in the same run.

    mpiexec -n 2 python scripts/benchmarks/text.py [--rows 1000000] [--columns 10] [--fmt %.6f] [--quick]

The contenders take turns, and the best of the repeats counts. Loads read from the page cache. Saves write every tenth
row, and both sides fsync. Memory is the largest growth of any rank's resident set during the first load, in shards of
the result, as Linux counts it. In the row "at best", each rank has NumPy parse as many rows as a shard has, all at
once: that shows how well the machine's cores scale.
"""

import argparse
import os
import statistics
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from timing import on_root, resident, timed

import mpishard as ms
import mpishard.numpy as dnp


def shards_taken(mesh, load):
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = resident("VmRSS")
    x = load()
    return max(mesh.comm.allgather(resident("VmHWM") - before)) / (x.nbytes / mesh.size)


def numpy_savetxt(path, whole, fmt):
    with open(path, "w") as file:
        np.savetxt(file, whole, fmt)
        file.flush()
        os.fsync(file.fileno())


def measure(mesh, folder, args):
    table, ours, theirs = (folder / f"{name}.txt" for name in ("table", "ours", "theirs"))
    x = dnp.random.default_rng(0).standard_normal((args.rows, args.columns), mesh=mesh)
    np.savetxt(table, x, args.fmt)
    shards = shards_taken(mesh, load := partial(dnp.loadtxt, table, ndmin=2, mesh=mesh))
    part = x[::10].copy()
    contenders = {
        "loadtxt": (on_root(partial(np.loadtxt, table)), load),
        "at best": (on_root(partial(np.loadtxt, table)), partial(np.loadtxt, table, max_rows=len(x.local))),
        "savetxt": (
            on_root(partial(numpy_savetxt, theirs, part.gather(), args.fmt)),
            partial(np.savetxt, ours, part, args.fmt),
        ),
    }
    times = {name: [] for name in contenders}
    for _ in range(args.repeats):
        for name, pair in contenders.items():
            times[name].append([timed(work)[0] for work in pair])
    loaded = load()[::10].gather()
    if mesh.rank == 0:
        assert ours.read_bytes() == theirs.read_bytes()
        assert np.array_equal(loaded, np.loadtxt(theirs, ndmin=2))
    return times, shards, table.stat().st_size


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--columns", type=int, default=10)
    parser.add_argument("--fmt", default="%.6f", help="how each number is written")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--folder", type=Path, default=Path(), help="where to write; every rank must see it")
    parser.add_argument("--quick", action="store_true", help="a tiny table, only to see that it runs")
    args = parser.parse_args()
    if args.quick:
        args.rows, args.repeats = 2000, 1
    mesh = ms.DeviceMesh(device="cpu")
    scratch = tempfile.TemporaryDirectory(dir=args.folder.resolve()) if mesh.rank == 0 else None
    times, shards, nbytes = measure(mesh, Path(mesh.comm.bcast(scratch and scratch.name)), args)
    mesh.comm.Barrier()
    if mesh.rank == 0:
        scratch.cleanup()
        print(f"{args.rows} x {args.columns} as {args.fmt}, {nbytes / 2**20:.0f} MiB of text, {mesh.size} ranks")
        print(f"{'':10}{'NumPy s':>10}{'mpishard s':>12}{'ratio of bests':>16}{'median ratio':>14}")
        for name, pairs in times.items():
            serial, split = np.min(pairs, axis=0)
            median = statistics.median(ours / theirs for theirs, ours in pairs)
            print(f"{name:10}{serial:10.3f}{split:12.3f}{split / serial:16.2f}{median:14.2f}")
        print(f"a load takes {shards:.2f} shards of memory")


if __name__ == "__main__":
    main()
