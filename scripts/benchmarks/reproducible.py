"""Sums and dot products with `reproducible=True`, as time over that of the same call without. Run under mpiexec."""

import argparse
import math
import statistics

import numpy as np
from timing import ROUND_SECONDS, clock, show_heading, show_row

import mpishard as ms

SIZES = [10**2, 10**4, 10**5, 10**6, 10**7]


def square(values):
    side = math.isqrt(len(values))
    return values[: side * side].reshape(side, side)


# What is made of normally distributed values, and the call.
CASES = {
    "sum": (np.copy, lambda x: x.sum()),
    "float32": (np.float32, lambda x: x.sum()),
    "complex": (lambda values: values.view(complex), lambda x: x.sum()),
    "columns": (square, lambda x: x.sum(0)),
    "rows": (square, lambda x: x.sum(1)),
    "short_rows": (lambda values: values.reshape(-1, 4), lambda x: x.sum(1)),
    "short_columns": (lambda values: values.reshape(4, -1), lambda x: x.sum(0)),
    "cancelling": (lambda values: values - values.mean(), lambda x: x.sum()),
    "std": (np.copy, np.std),
    "dot": (np.copy, lambda x: x @ x),
}


def seconds(call, x, count, reproducible):
    with ms.options(reproducible=reproducible):
        return clock(lambda: call(x), count)


def race(make, call, size, rounds):
    whole = make(np.random.default_rng(0).normal(size=size))
    x, copies = (ms.distribute(whole, placements=[each], root=None) for each in (ms.Shard(0), ms.Replicate()))
    with ms.options(reproducible=True):
        assert np.array_equal(call(x), call(copies)), "the layout changes the bits"
    assert np.allclose(call(x), call(whole), 1e-3, 1e-6)
    counts = [math.ceil(ROUND_SECONDS / seconds(call, x, 1, way)) if rounds > 1 else 1 for way in (False, True)]
    times = [[seconds(call, x, counts[way], way) for way in (False, True)] for _ in range(rounds)]
    plain, reproducible = map(statistics.median, zip(*times, strict=True))
    return f"{reproducible / plain:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)} (default: all)")
    parser.add_argument("--quick", action="store_true", help="small arrays, only to see that it runs")
    args = parser.parse_args()
    sizes = SIZES[:1] if args.quick else SIZES
    show_heading("elements", *(f"{size:,}" for size in sizes))
    for name in args.cases or CASES:
        show_row(name, *(race(*CASES[name], size, 1 if args.quick else 7) for size in sizes))


if __name__ == "__main__":
    main()
