"""Time steps with and without fusion, as time over NumPy's on one shard, which sends nothing. Run under mpiexec."""

import argparse
import statistics
import tracemalloc
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
from time_steps import STEPS, jacobi
from timing import clock, comm, duration, show_heading, show_row

import mpishard as ms
from mpishard._fusion import machine_code

CHECKED_STEPS = 20


def without_compiler():
    return patch.object(machine_code, "why_no_compiler", lambda: "switched off")


def own_shard(whole):
    return np.array_split(whole, comm.size)[comm.rank].copy()


class Contender:
    def __init__(self, step, state, setting=nullcontext):
        self.step, self.state, self.setting, self.times = step, state, setting, []

    def advance(self, count):
        """The slowest rank's seconds for a step. A fused step has finished when it returns."""
        with self.setting():
            return clock(self._take_step, count)

    def _take_step(self):
        self.state = self.step(*self.state)

    def seconds_compiling(self):
        with ms.trace() as seen:
            self.advance(1)
        return sum(tally.seconds for (_, event), tally in seen._fusion.items() if event.startswith("compiled"))

    def peak_shards(self):
        """Above the step's inputs and its new outputs, with no memory recycled."""
        before = list(self.state)
        with patch("mpishard._device.pool._MOST_BYTES", 0):
            tracemalloc.start()
            self.advance(1)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        return peak / before[0].local.nbytes - sum(all(new is not old for old in before) for new in self.state)


def race(name, step, count, shape, dtype, rounds):
    wholes = [np.random.default_rng(seed).random(shape, dtype) for seed in range(count)]

    def spread():
        return [ms.distribute(whole, root=None) for whole in wholes]

    numpy, plain = Contender(step, [*map(own_shard, wholes)]), Contender(step, spread())
    strips, fused = Contender(ms.fuse(step), spread(), without_compiler), Contender(ms.fuse(step), spread())
    machine_code.compiled.cache_clear(), machine_code.compiled_sum.cache_clear()
    compiling = max(fused.seconds_compiling() for _ in range(CHECKED_STEPS))
    plain.advance(CHECKED_STEPS), strips.advance(CHECKED_STEPS)
    for expected, *found in zip(plain.state, strips.state, fused.state, strict=True):
        assert all(np.array_equal(each, expected) for each in found), f"{name} has other values with fusion"
    steps = max(4, 10**7 // wholes[0].size) if rounds > 1 else 1
    for _ in range(rounds + 2):
        for each in (numpy, plain, strips, fused):
            each.times.append(each.advance(steps))
    base, *others = (statistics.median(each.times[2:]) for each in (numpy, plain, strips, fused))
    ratios = [f"{seconds / base:.2f}" for seconds in others]
    show_row(name, duration(base), *ratios, f"{compiling:.2f} s", f"{max(0, fused.peak_shards()):.2f}")


def main():
    cases = {step.__name__: (step, *state) for step, state in STEPS.items()}
    cases["jacobi_small"] = jacobi, 2, (256, 256), "f8"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", help=f"any of {', '.join(cases)} (default: all)")
    parser.add_argument("--scale", type=float, default=1, help="multiply the number of elements by this")
    parser.add_argument("--quick", action="store_true", help="small arrays, only to see that it runs")
    args = parser.parse_args()
    show_heading("step", "NumPy", "unfused", "fused, no compiler", "fused", "longest compiling", "peak, in shards")
    for name in args.steps or cases:
        step, count, shape, dtype = cases[name]
        factor = (0.02 if args.quick else args.scale) ** (1 / len(shape))
        race(name, step, count, tuple(round(n * factor) for n in shape), dtype, 1 if args.quick else 7)


if __name__ == "__main__":
    main()
