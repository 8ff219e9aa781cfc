"""Fusion for small arrays too. `python -m tests.support.fusion WAY SCRIPT ...` runs a script with it.

On the host the ways are "strips" and "compiled". On a GPU either gives kernels.
"""

import math
import os
import runpy
import sys

import numpy as np
import pytest

from tests.support.arrays import host

WAYS = ["strips", "compiled"]


def force(monkeypatch, way):
    """Every array is large, and has several strips."""
    values = {
        "_array.operators._FEW_ELEMENTS": 0,
        "_fusion.limits.SMALLEST_COMPILED": 0,
        "_fusion.limits.SMALLEST_IN_STRIPS": 0,
        "_fusion.limits.SMALLEST_ON_GPU": 0,
        "_fusion.limits.SHORTEST_ROLLED_RUN": 0,
        "_fusion.trees.LARGE_LEAF_BYTES": 64,
        "_fusion.schedules.COMPILING_SECONDS": 0 if way == "compiled" else math.inf,
        "_fusion.sweeps.STRIP_BYTES": 400,
        "_fusion.folds.STRIP_SIZE": 128,
    }
    for name, value in values.items():
        monkeypatch.setattr(f"mpishard.{name}", value)


def assert_same_bits(ours, theirs, note=""):
    """But for which NaN it is: when two meet, that depends on the order of an instruction's operands."""
    ours, theirs = (np.array(host(values), order="C", ndmin=1) for values in (ours, theirs))
    np.testing.assert_array_equal(ours, theirs, str(note), strict=True)
    if ours.dtype.kind in "fc":
        ours, theirs = ours.view(ours.real.dtype), theirs.view(ours.real.dtype)
        np.testing.assert_array_equal(np.signbit(ours) | np.isnan(ours), np.signbit(theirs) | np.isnan(ours), str(note))


if __name__ == "__main__":
    os.environ["MPISHARD_FUSE"] = "1"
    force(pytest.MonkeyPatch(), sys.argv[1])
    del sys.argv[:2]
    runpy.run_path(sys.argv[0], run_name="__main__")
