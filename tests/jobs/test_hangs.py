"""Mismatched calls, exits, threads and signals, without debug mode: each job ends, and says what to change."""

import textwrap

import pytest

from tests.support import mismatches
from tests.support.jobs import SHORT_GRACE, line_of, run_script, slow

PROLOGUE = """\
import os, signal, sys, threading, time
from sys import exit as leave
import numpy as np
import mpishard as ms, mpishard.io, mpishard.numpy
from mpi4py import MPI
mesh = ms.DeviceMesh()
rank = mesh.rank
x = ms.distribute(np.arange(8.0))
"""
NO_THREADS = {"MPI4PY_RC_THREAD_LEVEL": "funneled"}


@pytest.fixture
def job(tmp_path):
    def run(body, ranks=2, **env):
        return run_script(tmp_path, PROLOGUE + textwrap.dedent(body), ranks=ranks, env=env, seconds=40)

    return run


@pytest.mark.parametrize(
    ("first", "second", "env"),
    [
        ("x.max()", "x.sum()", {}),
        slow("(x * x).sum()", "x.sum()", {}),
        ("np.roll(x, 1)", "x.sum()", {}),
        ("np.roll(x, 1)", "np.roll(x, 2)", NO_THREADS),
        ("(x[:, None] * np.ones(50)).sum(0)", "x.sum()", {}),
        slow("(x[:, None] * np.ones(50)).sum(0)", "x.sum()", NO_THREADS),
    ],
    ids=["max", "another array", "messages", "messages without threads", "longer", "longer without threads"],
)
def test_a_call_on_one_rank_gives_no_value_and_both_lines_are_named(job, tmp_path, first, second, env):
    result = job(f"if rank == 0: print('value', {first})  # one\nprint('value', {second})  # all", **env)
    assert result.status != 0
    assert not any(line.startswith("value") for line in result.output.splitlines())
    rows = [line.split()[:3:2] for line in result.output.splitlines()]
    assert ["0", line_of(tmp_path, "# one")] in rows
    assert ["1", line_of(tmp_path, "# all")] in rows
    assert "make the call on every rank" in result.output


def test_a_plot_on_one_rank_is_told_to_gather_first(job, tmp_path):
    result = job("from matplotlib.figure import Figure\nif rank == 0: Figure().subplots().plot(x)  # one")
    assert result.status != 0
    assert line_of(tmp_path, "# one") in result.output
    assert "gather first" in result.output


@pytest.mark.parametrize("value", ["x[4 * rank : 4 * rank + 4].sum()", "x[rank]"])
def test_an_index_that_depends_on_the_rank(job, tmp_path, value):
    result = job(f"print('value', {value})  # here")
    assert result.status != 0
    assert not any(line.startswith("value") for line in result.output.splitlines())
    assert line_of(tmp_path, "# here") in result.output
    assert "use x.local" in result.output


def test_a_sender_that_has_run_far_ahead_still_knows_its_line(job, tmp_path):
    body = """
        y = x.copy()
        if rank == 0: y[-1:] = x[:1]  # one
        for _ in range(1000): y[-2:] = x[:2]  # all
    """
    result = job(body, ranks=3)
    rows = [line.split()[:3:2] for line in result.output.splitlines()]
    assert ["0", line_of(tmp_path, "# one")] in rows
    assert ["1-2", line_of(tmp_path, "# all")] in rows or ["1,2", line_of(tmp_path, "# all")] in rows


@pytest.mark.parametrize(
    "body",
    [
        "y = ms.distribute(np.eye(2), ms.DeviceMesh((1, 2)))\nif rank == 0: y.sum()  # one\nx.sum()  # all",
        "if rank == 0: ms.DeviceMesh((1, 2))  # one\nx.sum()  # all",
        slow("other = ms.DeviceMesh((1, 2))\nif rank == 0: other.close()  # one\nx.sum()  # all"),
    ],
    ids=["two meshes", "a new mesh", "closing"],
)
def test_ranks_that_wait_on_different_meshes(job, tmp_path, body):
    result = job(body)
    assert result.status != 0
    assert line_of(tmp_path, "# one") in result.output
    assert line_of(tmp_path, "# all") in result.output


def test_different_last_calls_that_wait_for_nobody_are_found_at_exit(job, tmp_path):
    result = job("y = x.copy()\nif rank == 0: y[-1:] = x[:1]  # one\nelse: y[:1] = x[-1:]  # other")
    assert result.status != 0
    assert line_of(tmp_path, "# one") in result.output
    assert line_of(tmp_path, "# other") in result.output


@pytest.mark.parametrize("env", [{}, slow(NO_THREADS)], ids=["threads", "no threads"])
def test_slow_ranks_are_never_accused(job, env):
    body = """
        pair = ms.DeviceMesh(ranks=[0, 1])
        if pair.is_member:
            y = ms.distribute(np.arange(4), pair)
            time.sleep(3 * rank)
            assert y.sum() == 6
        shifted = np.roll(x, 1)
        time.sleep(rank == 2)
        assert x.sum() == shifted.sum() == 28
    """
    assert job(body, ranks=3, **env)[:2] == (0, "")


@pytest.mark.parametrize("seed", [0, slow(1), slow(2), slow(3)])
def test_one_odd_call_in_a_random_program(seed, tmp_path):
    assert mismatches.verdict(seed, tmp_path) is None


@pytest.mark.parametrize(
    ("leave", "status", "env"),
    [
        ("exit(3)", "3", {}),
        ("raise SystemExit('bad')", "'bad'", {}),
        ("leave(3)", "3", NO_THREADS),
    ],
)
def test_any_failing_exit_ends_ranks_that_wait_in_their_own_calls(job, leave, status, env):
    result = job(f"{SHORT_GRACE}\nif rank == 1: {leave}\nmesh.comm.Barrier()", **env)
    assert result.status != 0
    assert f"rank 1 has exited with status {status}" in result.output


def test_an_early_exit_is_noticed_without_threads(job, tmp_path):
    result = job("if rank == 1: sys.exit()\nx.sum()  # here", **NO_THREADS)
    assert f"waits in sum at {line_of(tmp_path, '# here')} for rank 1, which has exited" in result.output


def test_a_thread_saves_on_its_own_communicator_while_the_main_one_sums(job):
    body = """
        own = ms.DeviceMesh(comm=MPI.COMM_WORLD.Dup())
        assert own == mesh
        state = {"y": ms.distribute(np.arange(5000.0), own)}
        assert (state["y"][:8] + x).sum() == 56
        saver = threading.Thread(target=lambda: [ms.io.save_checkpoint("state", state) for _ in range(5)])
        saver.start()
        assert [(x + n).sum() for n in range(1000)] == [28 + 8 * n for n in range(1000)]
        saver.join()
        assert ms.io.load_checkpoint("state")["y"].sum() == 4999 * 2500
    """
    assert job(body)[:2] == (0, "")


def test_a_wait_that_another_thread_will_end_is_no_deadlock(job):
    body = """
        parents = [MPI.COMM_WORLD.Dup() for _ in range(2)]
        arrays = [(ms.distribute([1, 2], ms.DeviceMesh(comm=parent)), parent.free())[0] for parent in parents]
        late = threading.Timer(2.5, arrays[1 - rank].sum)
        late.start()
        assert arrays[rank].sum() == 3
        late.join()
    """
    assert job(body)[:2] == (0, "")


def test_two_threads_in_one_mesh_are_told(job):
    body = """
        if rank == 0:
            threading.Thread(target=x.sum, daemon=True).start()
            time.sleep(0.5)
            x.max()
        time.sleep(30)
    """
    result = job(body)
    assert result.status != 0
    assert "two threads are making collective calls on one mesh" in result.output


def test_a_collective_call_in_a_signal_handler(job):
    body = """
        signal.signal(signal.SIGUSR1, lambda *_: ms.io.save_checkpoint("state", {"x": x}))
        for step in range(100):
            if step == 10 + rank:
                os.kill(os.getpid(), signal.SIGUSR1)
            x.sum()
    """
    result = job(body)
    assert result.status != 0
    assert "use ms.catch_signals" in result.output


def test_running_out_of_communicators_names_close(job):
    body = """
        if MPI.get_vendor()[0] != "MPICH":
            sys.exit(print("mesh.close() is not needed"))
        taken = [MPI.COMM_WORLD.Dup() for _ in range(1900)]  # of MPICH's 2048
        for _ in range(200):
            parent = MPI.COMM_WORLD.Dup()
            ms.distribute([1, 2], ms.DeviceMesh(comm=parent))
            parent.free()
        print("a freed parent hands its meshes' communicators on")
        for length in range(2, 3000):
            ms.DeviceMesh((1,) * length + (2,))
    """
    output = job(body).output
    assert "mesh.close()" in output
    assert "not needed" in output or "a freed parent" in output
