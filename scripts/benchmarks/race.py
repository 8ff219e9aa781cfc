"""Time mpishard, hand-written mpi4py, serial NumPy, a memory copy and the installed peers on the same work.

    mpiexec -n 2 python race.py [case ...]

Each result is first checked against serial NumPy. Contenders then take turns, so that the machine's drift hits them
alike. A time is the median, over the rounds, of the slowest rank's.
"""

import argparse
import contextlib
import gc
import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from by_hand import ByHand, Copy, Reusing
from contenders import PEERS, Mpishard, PlainCupy, Serial
from mpi4py import MPI
from timing import ROUND_SECONDS, Run, clock, comm, duration, on_root, ratios, show, show_heading, show_row
from work import CASES, ON_ONE_GPU, Case

from mpishard._device import pool

MOST_SECONDS = 5  # for one contender in one case, after which it sits out
ON_GPU = ["add_tiny", "sum_tiny", "expr", "unshard0", "unshard1", "reshard", "jacobi", "matmul", "rfftn"]
PLAIN_CUPY = "plain CuPy (target: 1.05)"
Times = dict[str, float | str]  # seconds, or why there are none


def is_right(contender: Any, case: Case, result: Any, expected: Any) -> bool:
    is_placed = case.kind != "reshard" or len(contender.local(result)) == case.shape[0]
    if case.kind != "unshard" and not isinstance(result, float):
        result = contender.whole(result)
    found = np.asarray(
        result.get() if hasattr(result, "__cuda_array_interface__") or hasattr(result, "set") else result
    )
    same = np.array_equal if case.kind in (*Serial.only_moves_data, "sort") else np.allclose
    agrees = is_placed and found.shape == np.shape(expected) and same(found, expected)
    return comm.allreduce(bool(agrees), MPI.LAND)


def race(contenders: dict[str, Any], case: Case, rounds: int, wait: Callable[[], object]) -> Times:
    arguments = [np.random.default_rng(0).random(case.shape), *[case.axis] * (case.axis is not None)]
    serial = getattr(Serial(), case.kind)(*arguments)
    expected = arguments[0] if case.kind in ("unshard", "reshard") else np.copy(serial())
    if case.kind in Serial.only_moves_data:
        serial = None  # its copy of the input would crowd the largest cases
    is_timed = serial is not None and PLAIN_CUPY not in contenders
    runs: dict[str, Run] = {"NumPy": on_root(serial)} if is_timed else {}
    results: Times = {}
    for name, contender in contenders.items():
        if prepare := getattr(contender, case.kind, None):
            try:
                run = prepare(*arguments)
                if name != "copy" and not is_right(contender, case, run(), expected):
                    raise ArithmeticError(f"{name} gives a wrong result for {case}")
                runs[name] = run
            except Exception as error:
                if name not in PEERS:
                    raise
                results[name] = "wrong" if isinstance(error, ArithmeticError) else "fails"
        pool._idle.clear()  # what the check left there
        gc.collect()
    del expected, serial, arguments
    for run in runs.values():
        run()  # so that no contender's first timed call finds its buffers gone
    calls = {name: math.ceil(ROUND_SECONDS / clock(run, 1, wait)) for name, run in runs.items()}
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            if name not in PEERS or sum(times[name]) < MOST_SECONDS:
                times[name].append(clock(run, calls[name], wait))
    iterations = case.shape[0] - 1 if case.kind == "slices" else 1
    return results | {name: float(np.median(seconds)) / iterations for name, seconds in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", help=f"default: all of {', '.join(CASES)}")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--quick", action="store_true", help="tiny inputs, only to see that it runs")
    parser.add_argument("--chart", help="where to save a chart; needs matplotlib")
    args = parser.parse_args()
    if unknown := [name for name in args.cases if name not in CASES | ON_ONE_GPU]:
        parser.error(f"there is no case {unknown[0]!r}; choose from {', '.join(CASES)}")

    ours = Mpishard(args.device)
    xp = np if args.device == "cpu" else importlib.import_module("cupy")
    wait = int if xp is np else lambda: xp.cuda.get_current_stream().synchronize()
    aware = ours.mesh._comms.whole.is_cuda_aware
    contenders = {"mpishard": ours, "by hand": ByHand(xp, aware), "reusing": Reusing(xp, aware), "copy": Copy(xp)}
    for name, peer in PEERS.items() if xp is np and not args.no_peers else ():
        with contextlib.suppress(ImportError):
            contenders[name] = peer()
    others, default_cases = ["by hand", "NumPy", *list(contenders)[2:]], CASES if xp is np else ON_GPU
    if xp is not np and comm.size == 1:
        contenders, others, default_cases = {"mpishard": ours, PLAIN_CUPY: PlainCupy()}, [PLAIN_CUPY], ON_ONE_GPU
    title = f"{comm.size} ranks, {args.device}, {MPI.get_vendor()[0]} {'.'.join(map(str, MPI.get_vendor()[1]))}"
    show(f"{title}: mpishard's time, and that divided by each other's\n")
    show_heading("case", "mpishard", *others)
    charted = {}
    for name in args.cases or default_cases:
        case = (CASES | ON_ONE_GPU)[name]
        times = race(contenders, case.shrunk() if args.quick else case, 1 if args.quick else args.rounds, wait)
        ours = times["mpishard"]
        show_row(name, duration(ours), *ratios(ours, [times.get(other, "") for other in others]))
        charted[name] = {other: ours / times[other] for other in others if isinstance(times.get(other), float)}
    if args.chart and comm.rank == 0:
        importlib.import_module("chart").draw(charted, title, args.chart)


if __name__ == "__main__":
    main()
