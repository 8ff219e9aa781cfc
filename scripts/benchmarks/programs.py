"""Whole scripts with only their imports changed, as time over that of their serial runs. Run under mpiexec."""

import argparse
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

from timing import show_heading, show_row, timed

import mpishard as ms

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from tests.support import whole_programs

mesh = ms.DeviceMesh(device="cpu")
WAYS = ("serial", "plain", "fused")
SIZES = {
    "drum": 300,
    "gaussian_process": 3000,
    "climate": 160,
    "particles": 72,
    "segmentation": 160,
    "seismogram": 6_000_000,
    "reaction": 1200,
    "census": 3_000_000,
}


def run(name, size, folder):
    if folder.name != "serial" or mesh.rank == 0:
        with ms.options(fuse=folder.name == "fused"):
            whole_programs.run(name, size, folder, is_distributed=folder.name != "serial")


def turn(name, size, parent):
    with tempfile.TemporaryDirectory(dir=parent) as own:
        folders = [Path(mesh.comm.bcast(own), way) for way in WAYS]
        for folder in folders:
            folder.mkdir(exist_ok=True)
        times = [timed(partial(run, name, size, folder))[0] for folder in folders]
        for folder in folders[1:]:
            whole_programs.assert_same_results(folder, folders[0])
        mesh.comm.Barrier()
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(SIZES)} (default: all)")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", type=Path, default=Path(), help="where to write; every rank must see it")
    parser.add_argument("--quick", action="store_true", help="one tiny program, only to see that it runs")
    args = parser.parse_args()
    show_heading("program", "size", "serial", "over serial", "fused, over serial")
    for name in ["reaction"] if args.quick else args.cases or SIZES:
        size = 24 if args.quick else SIZES[name]
        turns = [turn(name, size, args.folder.resolve()) for _ in range(1 if args.quick else args.rounds)]
        serial, plain, fused = map(statistics.median, zip(*turns, strict=True))
        show_row(name, f"{size:,}", f"{serial:.2f} s", f"{plain / serial:.2f}", f"{fused / serial:.2f}")


if __name__ == "__main__":
    main()
