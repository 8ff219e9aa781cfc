"""The clocks of all the benchmarks, and their tables."""

import re
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from mpi4py import MPI

comm = MPI.COMM_WORLD
Run = Callable[[], Any]
ROUND_SECONDS = 0.02  # short calls are repeated for this long


def clock(run: Run, calls: int = 1, wait: Run = int) -> float:
    """The slowest rank's seconds for a call. `wait` lets a GPU catch up."""
    wait()
    comm.Barrier()
    start = time.perf_counter()
    for _ in range(calls):
        run()
    wait()
    return comm.allreduce(time.perf_counter() - start, MPI.MAX) / calls


def timed(run: Run) -> tuple[float, Any]:
    """The same, and this rank's result. Ranks that are done sleep: spinning in MPI would slow a serial contender."""
    comm.Barrier()
    start = time.perf_counter()
    result = run()
    seconds, arrived = time.perf_counter() - start, comm.Ibarrier()
    while not arrived.Test():
        time.sleep(0.002)
    return comm.allreduce(seconds, MPI.MAX), result


def on_root(run: Run) -> Run:
    return run if comm.rank == 0 else lambda: None


def in_turns(runs: Mapping[str, Run], rounds: int, calls: int = 1) -> dict[str, float]:
    """Each one's median seconds. Taking turns lets the machine's drift hit them alike."""
    turns = [{name: clock(run, calls) for name, run in runs.items()} for _ in range(rounds)]
    return {name: statistics.median(turn[name] for turn in turns) for name in runs}


def resident(field: str) -> int:
    """This process's memory in bytes, as Linux counts it."""
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def show(line: str) -> None:
    if comm.rank == 0:
        print(line, flush=True)


def show_row(*cells: object) -> None:
    show(f"| {' | '.join(map(str, cells))} |")


def show_heading(*titles: str) -> None:
    show_row(*titles)
    show_row("---", *["---:"] * (len(titles) - 1))


def duration(seconds: float) -> str:
    if seconds < 0.9995e-3:
        return f"{seconds * 1e6:.3g} µs"
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.2f} s"


def ratios(ours: float, theirs: Iterable[float | str]) -> list[str]:
    """Text stands for a contender that has no time."""
    return [each if isinstance(each, str) else f"{ours / each:.{2 if ours / each > 0.095 else 3}f}" for each in theirs]
