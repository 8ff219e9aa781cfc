"""How mpishard's time and peak memory grow with ten times the data, once that is out of cache.

mpiexec -n 2 python growth.py
"""

import argparse
import tracemalloc

import numpy as np
from contenders import Mpishard
from timing import clock, comm, show_heading, show_row
from work import Case

from mpishard._device import pool

CASES = {
    "expr": Case("expr", (3000, 4000)),
    "unshard1": Case("unshard", (3000, 4000), 1),
    "reshard": Case("reshard", (3000, 4000)),
    "jacobi": Case("jacobi", (3000, 4000)),
    "stencil": Case("stencil", (3000, 4000)),
    "rfftn": Case("rfftn", (64, 256, 512)),
    "sort": Case("sort", (12_000_000,)),
}


def measure(case: Case, factor: int, rounds: int) -> tuple[float, float]:
    """Seconds, and the peak of what is allocated beyond the input, in shards."""
    whole = np.random.default_rng(0).random((case.shape[0] * factor, *case.shape[1:]))
    run = getattr(Mpishard("cpu"), case.kind)(whole, *[case.axis] * (case.axis is not None))
    shard_bytes = whole.nbytes / comm.size
    del whole
    pool._idle.clear()
    tracemalloc.start()
    run()
    peak = max(comm.allgather(tracemalloc.get_traced_memory()[1]))
    tracemalloc.stop()
    return float(np.median([clock(run) for _ in range(rounds)])), peak / shard_bytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="tiny inputs, only to see that it runs")
    quick = parser.parse_args().quick
    show_heading("case", "input, MiB", "time grows", "peak memory grows", "peak, in shards")
    for name, case in CASES.items():
        case = case.shrunk() if quick else case
        (short, small), (long, large) = (measure(case, factor, 1 if quick else 7) for factor in (1, 10))
        mib = np.prod(case.shape) * 8 / 2**20
        show_row(
            name, f"{mib:.0f} to {10 * mib:.0f}", f"{long / short:.1f}", f"{10 * large / small:.1f}", f"{large:.2f}"
        )


if __name__ == "__main__":
    main()
