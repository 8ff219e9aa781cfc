"""Random programs in which one rank makes a different, an extra or a missing call.

`python -m tests.support.mismatches 0 200` runs the jobs with those seeds; the test suite runs a few.
"""

import random
import sys
import tempfile
from pathlib import Path

from tests.support.jobs import run_script

# Each rank runs every statement on DistArrays and on NumPy's arrays, and so knows what its own calls should give.
PROLOGUE = """\
import numpy as np
import mpishard as ms
mesh = ms.DeviceMesh({shape})
rank = mesh.rank
A, B, C = np.random.default_rng(0).random((3, 12, 12))
a, b, c = (ms.distribute(whole, mesh) for whole in (A, B, C))
def show(value, expected):
    value = value.unshard() if isinstance(value, ms.DistArray) else value
    if value is not None:
        print("right" if np.allclose(value, expected) else "WRONG", flush=True)
"""
LOCAL = ["{x} += {n}", "{x} = {y} * {n}", "{x} = {y} + {z}", "{x}[...] = np.sqrt(abs({y}))"]
MOVING = [
    "{x} = np.roll({y}, {n}, 0)",
    "{x}[{n}:] = {y}[:-{n}]",
    "{x}[1:-1] = {y}[2:] - {z}[:-2]",
    "{x} = {y} + {z}.T",
    "{x} = {y}.cumsum(0) / 9",
    "{x} = {y} @ {z} / 9",
]
VALUES = [
    "{x}.sum()",
    "({x} * {y}).sum()",
    "{x}.max()",
    "{x}.std()",
    "{x}.sum(0)",
    "{x}.min(0)",
    "{x}[{n}, 3]",
    "{x}[:, {n}].sum()",
    "{x}[[{n}, 11, 0]]",
    "np.linalg.norm({x})",
    "np.sort({x}, None)[{n}]",
    "({x} > 0.5).any()",
    "{x}",
]


def statement(draw, kinds):
    text = draw.choice(draw.choice(kinds))
    names, number = dict(zip("xyz", draw.choices("abc", k=3), strict=True)), draw.randint(1, 5)
    ours, numpys = (text.format(n=number, **{k: case(v) for k, v in names.items()}) for case in (str.lower, str.upper))
    return f"show({ours}, {numpys})" if text in VALUES else f"{ours}; {numpys}"


def program(seed):
    """The script and its number of ranks."""
    draw = random.Random(seed)
    ranks, shape = draw.choice([(2, "2"), (2, "2"), (3, "3"), (4, "(2, 2)")])
    lines = [statement(draw, [LOCAL, MOVING, VALUES, VALUES]) for _ in range(draw.randint(3, 25))]
    odd, usual, other = draw.randrange(ranks), statement(draw, [MOVING, VALUES]), statement(draw, [VALUES])
    while other == usual:
        other = statement(draw, [VALUES])
    fault = draw.choice(
        [
            f"if rank == {odd}: {other}\nelse: {usual}",
            f"if rank == {odd}: {usual}",
            f"if rank != {odd}: {usual}",
        ]
    )
    lines.insert(draw.randint(0, len(lines)), fault)
    return PROLOGUE.format(shape=shape) + "\n".join(lines) + "\n", ranks


def verdict(seed, folder):
    """What went wrong with this seed's job; None if it ended in time, with no wrong value, and named a line."""
    source, ranks = program(seed)
    job = run_script(folder, source, ranks=ranks, seconds=30)
    if "WRONG" in job.output or job.status == 0 or "script.py:" not in job.output:
        return f"{source}\nended with status {job.status}:\n{job.output}"
    return None


if __name__ == "__main__":
    seeds = range(*map(int, sys.argv[1:]))
    with tempfile.TemporaryDirectory() as scratch:
        faults = {seed: fault for seed in seeds if (fault := verdict(seed, Path(scratch)))}
    print(*(f"seed {seed}:\n{fault}" for seed, fault in faults.items()), sep="\n")
    sys.exit(
        f"{len(faults)} of {len(seeds)} jobs went wrong" if faults else print(f"all {len(seeds)} jobs were caught")
    )
