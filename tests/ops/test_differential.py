"""Every registered function against NumPy, on every kind of layout, with nothing gathered."""

import os
import zlib
from functools import partial

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import mpishard as ms
from mpishard._array.registry import FALLBACK, IMPLEMENTATIONS, PAIR, PLAIN_REDUCTION
from tests.ops.cases import CASES
from tests.ops.rules import rule_for
from tests.support.differential import KINDS, compare

ROUNDS = int(os.environ.get("DIFFERENTIAL_ROUNDS", "1"))  # raise it for a longer search
BROAD = {"ufunc": 6, "getitem": 15, "setitem": 8, "reshape": 6, "matmul": 3, "einsum": 3, "pad": 3}
# These families only put other functions together, so odd numbers of ranks take awkward values, and even ones plain.
COMPOSED = {"assembling", "choices", "polynomials", "sets", "text_and_records"}


def name_of(function):
    return f"{getattr(function, '__module__', None) or 'ndarray'}.{function.__name__}"


@pytest.fixture(scope="module")
def draws():
    """Seeds and meshes from hypothesis, the same on every rank."""
    found = []

    @settings(
        max_examples=len(KINDS) * ROUNDS * max(BROAD.values()),
        derandomize=True,
        database=None,
        suppress_health_check=list(HealthCheck),
        deadline=None,
    )
    @given(st.integers(0, 2**32), st.integers(0, 3))
    def collect(seed, mesh_number):
        found.append((seed, mesh_number))

    collect()
    return ms.DeviceMesh().comm.bcast(found)


def test_every_registered_function_has_a_case():
    tested_elsewhere = {FALLBACK, PAIR, PLAIN_REDUCTION, np.save, np.ndarray.tofile, np.ufunc.at, np.ufunc.outer}
    tested_elsewhere |= {np.savez, np.savez_compressed, np.savetxt}
    tested_elsewhere |= {np.ufunc.reduce, np.ufunc.accumulate, np.ufunc.reduceat}  # among the cases of np.ufunc
    assert [name_of(function) for function in IMPLEMENTATIONS.keys() - CASES.keys() - tested_elsewhere] == []


@pytest.mark.mpi
@pytest.mark.table
@pytest.mark.parametrize(
    ("function", "case"),
    [
        pytest.param(f, case, id=f"{name_of(f)}-{case.__name__.strip('<>')}")
        for f, cases in CASES.items()
        for case in cases
    ],
)
@pytest.mark.parametrize("values", ["plain", pytest.param("awkward", marks=pytest.mark.awkward)])
def test_against_numpy(request, meshes, draws, function, case, values):
    if case.__module__.rpartition(".")[2] in COMPOSED and (values == "awkward") != meshes[0].size % 2:
        pytest.skip("left to other numbers of ranks")
    count, salt = len(KINDS) * ROUNDS * BROAD.get(function.__name__, 1), zlib.crc32(function.__name__.encode())
    rule = rule_for(function, case) if values == "awkward" else None
    # The numbers of ranks share out the variations, which keeps each run short.
    if rule and meshes[0].device == "cpu" and meshes[0].size % 2:
        rule = rule._replace(is_swapped=True)
    if bool(rule) == (meshes[0].size in (2, 3)):
        request.getfixturevalue("low_thresholds")
    answered = [
        compare(
            partial(case, function),
            [seed, salt, number, meshes[0].size],
            meshes[mesh_number],
            KINDS[number % len(KINDS)],
            rule,
        )
        for number, (seed, mesh_number) in enumerate(draws[:count])
    ]
    assert any(answered), "NumPy refused every draw, so nothing was compared"
