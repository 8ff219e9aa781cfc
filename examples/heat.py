"""Heat diffusion on a 2-D mesh, with a picture of the field, and restarts on any number of ranks.

mpiexec -n 4 python heat.py --picture heat.png        # needs matplotlib
mpiexec -n 4 python heat.py --steps 200 --checkpoint state
mpiexec -n 3 python heat.py --steps 400 --checkpoint state
"""

import argparse
import math
from pathlib import Path

import mpishard as ms
import mpishard.numpy as np
from mpishard.io import load_checkpoint, save_checkpoint


def diffuse(u):
    middle = u[1:-1, 1:-1]
    return middle + 0.2 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * middle)


def draw(field, shards, path):
    from matplotlib.figure import Figure
    from matplotlib.patches import Rectangle

    figure = Figure(figsize=(6, 3.4), layout="constrained")
    axes = figure.subplots()
    figure.colorbar(
        axes.imshow(field, cmap="inferno", extent=(0, field.shape[1], field.shape[0], 0)), label="temperature"
    )
    for shard in shards:
        (top, left), (height, width) = shard.shard_offsets, shard.shard_sizes
        axes.add_patch(Rectangle((left, top), width, height, fill=False, color="white"))
        axes.text(left + 3, top + 3, f"rank {shard.rank}", color="white", va="top")
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=400, help="the step to stop at")
    parser.add_argument("--picture", help="where to save a picture of the field")
    parser.add_argument("--checkpoint", type=Path, help="a folder to start from, if it exists, and to save to")
    args = parser.parse_args()

    ranks = ms.DeviceMesh().size
    mesh = ms.DeviceMesh((max(n for n in range(1, math.isqrt(ranks) + 1) if ranks % n == 0), -1))
    if args.checkpoint and mesh.comm.bcast(args.checkpoint.exists()):
        state = load_checkpoint(args.checkpoint, mesh=mesh)
        u, start = state["temperature"], state["step"]
    else:
        y, x = np.indices((120, 200), mesh=mesh)
        u, start = np.where((np.hypot(x - 80, y - 55) < 25) | (abs(x - 150) + abs(y - 70) < 22), 100.0, 0.0), 0

    for _ in range(start, args.steps):
        u = ms.stencil(diffuse, u, halo=1, mode="edge")  # insulated walls

    if args.checkpoint:
        save_checkpoint(args.checkpoint, {"temperature": u, "step": max(start, args.steps)})
    total, hottest = u.sum(), u.max()
    field = u.to_device("cpu").gather() if args.picture else None
    if mesh.rank == 0:
        print(f"steps {start} to {args.steps} on mesh {mesh.shape}: total heat {total:.1f}, hottest {hottest:.6f}")
        if args.picture:
            draw(field, u.metadata, args.picture)


if __name__ == "__main__":
    main()
