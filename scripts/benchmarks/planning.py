"""What one rank spends on planning, on meshes of up to 65,536 ranks. Needs no MPI.

A layout lists every block's bounds, so making one costs O(P), once. A plan is then made once, and found in a cache.
"""

import argparse
import math
import time
import tracemalloc
from collections.abc import Callable
from typing import Any

import mpishard as ms
from mpishard._layout import broadcasting, caches, derived, groups, halo_plans, layout, plans, requests

Steps = tuple[Callable[[], tuple[Any, ...]], Callable[..., object]]  # make the layouts; plan with them


def operations(ranks: int) -> dict[str, Steps]:
    side, rank = math.isqrt(ranks), ranks // 2 + math.isqrt(ranks) // 2
    cube, line, pencils = (8 * side,) * 3, (4 * ranks, 1024), (side, side)

    def rows() -> ms.Layout:
        return requests.layout_for(line, (ranks,), None)

    def pencil(*axes: int) -> ms.Layout:
        return requests.layout_for(cube, pencils, [ms.Shard(axis) for axis in axes])

    def shifted(start: int, stop: int) -> ms.Layout:
        return derived.indexed(rows(), (slice(start, stop).indices(line[0]),), rank)[0]

    border = (halo_plans.Border(1, 1, "wrap"),) * 3
    return {
        "halo exchange": (lambda: (pencil(0, 1),), lambda a: halo_plans.plan_halo(a, a, ((-1, 1),) * 3, border, rank)),
        "shifted slice": (
            lambda: (shifted(2, line[0]), shifted(0, -2)),
            lambda a, b: broadcasting.align((a, b), None, rank),
        ),
        "a reduction's group": (lambda: (shifted(9, line[0]),), lambda a: groups.group_for(a, (0, 1), True)),
        "pencil transpose": (lambda: (pencil(0, 1), pencil(0, 2)), lambda a, b: plans.plan_exchange(a, b, rank)),
        "unshard": (lambda: (rows(), layout.replicated(line, (ranks,))), lambda a, b: plans.plan_gathering(a, b, rank)),
    }


def seconds(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def measure(make: Callable[[], tuple[Any, ...]], plan: Callable[..., object]) -> list[float]:
    rounds = []
    for _ in range(5):
        caches.clear()
        making, layouts = seconds(make)
        rounds.append((making, seconds(plan, *layouts)[0], seconds(plan, *layouts)[0]))
        del layouts
    caches.clear()
    tracemalloc.start()
    plan(*make())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return [*(min(column) * 1e6 for column in zip(*rounds, strict=True)), peak / 1024]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="small meshes, only to see that it runs")
    sizes = (64,) if parser.parse_args().quick else (64, 1024, 65536)
    print("| operation | ranks | layouts, µs | first plan, µs | again, µs | peak KiB |\n| --- |" + " ---: |" * 5)
    for name in operations(4):
        for ranks in sizes:
            figures = "".join(f" {figure:,.0f} |" for figure in measure(*operations(ranks)[name]))
            print(f"| {name} | {ranks:,} |{figures}")


if __name__ == "__main__":
    main()
