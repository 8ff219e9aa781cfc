"""`ndimage` on a volume, as time over that of serial SciPy on the whole of it. Run under mpiexec."""

import argparse
import statistics
from functools import partial

import numpy as np
import scipy.ndimage
from timing import on_root, show_heading, show_row, timed

import mpishard as ms
from mpishard.scipy import ndimage

# Each takes the module, and smooth noise, its upper third, that one's labels, their numbers, and displaced points.
CASES = {
    "gaussian_filter": lambda nd, v: nd.gaussian_filter(v.noise, 2),
    "median_filter": lambda nd, v: nd.median_filter(v.noise, 3),
    "uniform_filter": lambda nd, v: nd.uniform_filter(v.noise, 5),
    "sobel": lambda nd, v: nd.sobel(v.noise),
    "binary_opening": lambda nd, v: nd.binary_opening(v.mask, iterations=2),
    "binary_fill_holes": lambda nd, v: nd.binary_fill_holes(v.mask),
    "label": lambda nd, v: nd.label(v.mask)[0],
    "mean": lambda nd, v: nd.mean(v.noise, v.labels, v.index),
    "zoom": lambda nd, v: nd.zoom(v.noise, 0.75, order=1),
    "map_coordinates": lambda nd, v: nd.map_coordinates(v.noise, v.points, order=1),
}


def volumes(side, axis):
    """The arguments, whole and distributed."""
    noise = scipy.ndimage.uniform_filter(np.random.default_rng(0).random((side,) * 3), 3)
    mask = noise > 0.525
    labels, count = scipy.ndimage.label(mask)
    whole = {"noise": noise, "mask": mask, "labels": labels, "points": np.indices(noise.shape)[:, ::2, ::2] + 1.3}
    split = {
        name: ms.distribute(array, placements=[ms.Shard(axis + array.ndim - 3)], root=None)
        for name, array in whole.items()
    }
    return [argparse.Namespace(**arrays, index=np.arange(1, count + 1)) for arrays in (whole, split)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)} (default: all)")
    parser.add_argument("--axis", type=int, default=0, help="which axis is split (default: 0)")
    parser.add_argument("--rounds", type=int, default=5, help="of which the median counts (default: 5)")
    parser.add_argument("--quick", action="store_true", help="a small volume, only to see that it runs")
    args = parser.parse_args()
    whole, split = volumes(16 if args.quick else 192, args.axis)
    show_heading("function", "SciPy, ms", "mpishard, ms", "ratio")
    for name in args.cases or CASES:
        call = CASES[name]
        assert np.allclose(call(ndimage, split).unshard(device="cpu"), call(scipy.ndimage, whole), 1e-12, 0), name
        runs = on_root(partial(call, scipy.ndimage, whole)), partial(call, ndimage, split)
        times = [[timed(run)[0] for run in runs] for _ in range(1 if args.quick else args.rounds)]
        theirs, ours = map(statistics.median, zip(*times, strict=True))
        show_row(f"`{name}`", f"{theirs * 1e3:.0f}", f"{ours * 1e3:.0f}", f"{ours / theirs:.2f}")


if __name__ == "__main__":
    main()
