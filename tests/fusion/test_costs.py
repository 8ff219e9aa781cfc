"""What fusion saves, counted: passes, memory, messages and launches."""

import gc
import re
import tracemalloc

import numpy as np
import pytest

import mpishard as ms
from mpishard._fusion import limits, machine_code, pending, schedules
from mpishard.testing import assert_array_equal
from tests.support.fusion import assert_same_bits

pytestmark = pytest.mark.mpi
IN = slice(1, -1)


def jacobi(a, b):
    b[IN, IN] = 0.2 * (a[IN, IN] + a[IN, :-2] + a[IN, 2:] + a[2:, IN] + a[:-2, IN])
    return b, a


def heat(u, v):
    u[IN] += 0.1 * (u[2:] - 2 * u[IN] + u[:-2])
    return u, v


def reaction(u, v):
    def laplacian(f):
        return np.roll(f, 1, 0) + np.roll(f, -1, 0) + np.roll(f, 1, 1) + np.roll(f, -1, 1) - 4 * f

    rate = u * v * v
    return u + 0.1 * (laplacian(u) - rate), v + 0.05 * (laplacian(v) + rate)


def fluxes(u, v):
    flux = 0.5 * np.maximum(u[1:], u[:-1]) * (u[1:] - u[:-1])
    u[IN] = u[IN] + 0.1 * (flux[1:] - flux[:-1])
    return u, v


def descent(u, v):
    return u - v * ((u * v).sum() / (np.exp(-v) * u).sum() / 1000), v


STEPS = [jacobi, heat, reaction, fluxes, descent]


def fields(rng, mesh, shape):
    return [ms.distribute(rng.random(shape), mesh, root=None) for _ in range(2)]


def passes(seen):
    """The events that ran trees over whole blocks, each as often as it happened."""
    return [
        event
        for (_, event), tally in seen._fusion.items()
        for _ in range(tally.times)
        if event.startswith("ran") and "sliver" not in event
    ]


@pytest.mark.parametrize("step", STEPS)
def test_steps_keep_their_bits_and_their_traffic(mesh, grid, way, step):
    for each in (mesh, grid):
        states, sent = [], []
        for is_fused in (False, True):
            state = fields(np.random.default_rng(0), each, (41, 30))
            with ms.trace() as seen, ms.options(fuse=is_fused):
                for _ in range(3):
                    state = step(*state)
            states.append(state[0].local)
            sent.append([(call.pattern, call.bytes_sent) for call in seen.calls])
        assert_same_bits(*states)
        assert sent[0] == sent[1]


@pytest.mark.parametrize(("step", "most"), [(jacobi, 1), (reaction, 1), (fluxes, 2), (heat, 1)])
def test_passes_over_memory(mesh, rng, way, step, most):
    state = fields(rng, mesh, (41, 30))
    with ms.trace() as seen:
        ms.fuse(step)(*state)
    assert 1 <= len(passes(seen)) <= most
    assert all({"strips": "in strips", "kernel": "in a kernel"}.get(way, way) in event for event in passes(seen))


def test_a_named_block_is_computed_once(mesh, rng, way, on_host):
    x, y = fields(rng, mesh, (41, 30))
    with ms.trace() as seen, ms.options(fuse=True):
        weights = np.exp(x * y)
        first = (weights * x).sum()
        y[...] = weights / first
        assert weights.max() > 1
    assert [int(event.split()[1]) for event in passes(seen)] == [3, 1]


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8", "i2", "?"])
@pytest.mark.parametrize("shape", [(3001,), (57, 41), (13, 9, 17)])
def test_reductions_keep_their_bits_without_storing_their_operand(mesh, rng, way, on_host, dtype, shape):
    whole = rng.normal(size=shape) * 9 * (1 + 2j if dtype == "c8" else 1)
    x = ms.distribute(whole.astype(dtype), mesh, root=None)
    for reduce in (np.sum, np.max, np.any):
        for axis in (None, *range(len(shape))):
            expected = reduce(x[1:] + x[:-1], axis)
            with ms.options(fuse=True):
                operand = x[1:] + x[:-1]
                found = reduce(operand, axis)
                assert operand._is_pending
            assert_same_bits(*(each.local if np.ndim(each) else each for each in (found, expected)))


def test_a_product_does_not_depend_on_who_has_looked(mesh, rng, way, on_host):
    x, y = fields(rng, mesh, (5001,))
    products = set()
    for looks in ([], [0], range(mesh.size)):
        with ms.options(fuse=True):
            difference = x - y
            if mesh.rank in looks:
                assert difference.local.ndim == 1
            products.add((difference @ y, np.linalg.norm(difference)))
    assert len(products) == 1
    assert products.pop() == pytest.approx(((x - y) @ y, np.linalg.norm(x - y)), rel=1e-13)


@pytest.mark.mpi(min_size=2)
def test_ranks_agree_on_what_waits_where_only_some_can_compile(mesh, on_host, monkeypatch):
    monkeypatch.setattr(limits, "SMALLEST_COMPILED", 0)
    monkeypatch.setattr(limits, "SMALLEST_IN_STRIPS", 100)
    if mesh.rank:
        for module in ("_fusion.machine_code", "_comm.communicators"):
            monkeypatch.setattr(f"mpishard.{module}.why_no_compiler", lambda: "absent")
    own = mesh.comm.Dup()
    mixed = ms.DeviceMesh(comm=own)
    x = ms.distribute(np.ones((mesh.size, 3)), mixed)
    with ms.options(fuse=True):
        assert not (x + 1)._is_pending
        assert np.vdot(x, x) == x.size
    mixed.close()
    own.free()


@pytest.fixture
def peak_shards(mesh, on_host, monkeypatch):
    """Of a function, above its inputs and its new outputs."""
    if mesh.size > 2:
        pytest.skip("the same on any number of ranks")
    monkeypatch.setattr("mpishard._device.pool._MOST_BYTES", 0)

    def measure(func):
        state = fields(np.random.default_rng(0), mesh, (1200 * mesh.size, 1000))
        state = func(*state)
        tracemalloc.start()
        after = func(*state)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak / state[0].local.nbytes - sum(all(new is not old for old in state) for new in after)

    return measure


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("compiles", [True, False])
def test_a_step_takes_at_most_one_more_shard(peak_shards, monkeypatch, step, compiles):
    if not compiles:
        monkeypatch.setattr(machine_code, "why_no_compiler", lambda: "absent")
    assert peak_shards(ms.fuse(step)) < 1.2  # a tenth is scratch


def test_arrays_that_were_dropped_are_not_kept(peak_shards):
    @ms.fuse
    def accumulate(total, term):
        for _ in range(12):
            total = total + term.copy()
        return total, term

    assert peak_shards(accumulate) < 3.1  # without fusion, 2


def test_small_results_do_not_keep_their_inputs(peak_shards):
    @ms.fuse
    def collect(u, v):
        masks = [u.copy() > 0.5 for _ in range(8)]
        assert all(mask.dtype == bool for mask in masks)
        return u, v

    assert peak_shards(collect) < 4.1  # without fusion, 2


def test_a_long_loop_in_one_scope_is_steady(mesh, rng, way, on_host, monkeypatch):
    if mesh.size != 2 or way != "compiled":
        pytest.skip("slow, and the same elsewhere")
    monkeypatch.setattr(schedules, "COMPILING_SECONDS", 0.001)
    monkeypatch.setattr("mpishard._fusion.sweeps.STRIP_BYTES", 1 << 20)
    u, v = fields(rng, mesh, (12,))

    def objects_after(steps):
        nonlocal u, v
        for step in range(steps):
            u, v = 0.5 * u + v / (step + 2), np.roll(v, 1)
            assert len(pending.WAITING) <= 2
        gc.collect()
        return len(gc.get_objects())

    with ms.options(fuse=True):
        assert objects_after(1000) + 1000 > objects_after(9000)


def test_many_blocks_and_deep_trees_are_bounded(mesh, rng, way):
    whole = rng.random(40)
    x = deep = ms.distribute(whole, mesh, root=None)
    with ms.options(fuse=True):
        many = [x * factor for factor in range(80)]
        assert len(pending.WAITING) <= limits._MOST_WAITING
        for _ in range(1500):
            deep = -deep[::-1]
    assert_array_equal(many[3], 3 * whole)
    assert_array_equal(deep, whole)


def test_a_jacobi_step_makes_a_third_of_the_launches(mesh, grid, rng, way, emulated):
    for each in (mesh, grid):
        launches = []
        for step in (jacobi, ms.fuse(jacobi)):
            state = fields(rng, each, (42, 30))
            emulated.counters.clear()
            step(*state)
            launches.append(emulated.counters["launches"])
        assert 0 < 3 * launches[1] <= launches[0]


def test_a_large_cell_has_a_kernel_of_its_own(mesh, rng, way, emulated, monkeypatch):
    monkeypatch.setattr("mpishard._fusion.cuda_kernels.OWN_KERNEL_SIZE", 0)
    plain, fused = (step(*fields(np.random.default_rng(0), mesh, (41, 30))) for step in (reaction, ms.fuse(reaction)))
    assert_same_bits(fused[0].local, plain[0].local)


def test_the_trace_tells_by_line(mesh, rng, way):
    x, y = fields(rng, mesh, (41, 30))
    machine_code.compiled.cache_clear()
    with ms.trace() as seen, ms.options(fuse=True):
        z = x * y + 1
        np.sort(z)
    line = test_the_trace_tells_by_line.__code__.co_firstlineno + 4
    assert re.search(rf"test_costs.py:{line} +multiply, add +waited +2 ", seen.report())
    assert re.search(rf"test_costs.py:{line + 1} +sort +ran 2 operations .*early, as its values", seen.report())
    assert (f":{line + 1}  sort           compiled a loop of 2" in seen.report()) == (way == "compiled")
    assert seen.calls == []


def test_a_stencil_is_compiled_where_it_can_be_recorded(mesh, rng, way):
    def recordable(a, b):
        total = a[2:, IN] + a[:-2, IN]
        total *= b[IN, 2:] ** 2
        return np.where(total > 0.5, total, 0), abs(a - b)[IN, ..., :-2].astype("f4")

    def looking(a, b):
        return (a[2:, IN] + b[IN, 2:].copy(),)

    state = fields(rng, mesh, (70 * mesh.size, 40))
    for func in (recordable, looking):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(type(mesh._device), "strip_bytes", 4000)
            with ms.trace() as seen, ms.options(fuse=True):
                found = ms.stencil(func, *state, halo=1, mode="wrap")
        assert ("as a stencil" in seen.report()) == (func is recordable)
        with ms.options(fuse=False):
            for ours, theirs in zip(found, ms.stencil(func, *state, halo=1, mode="wrap"), strict=True):
                assert_same_bits(ours.local, theirs.local)
