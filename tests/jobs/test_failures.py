"""Each way for a job to go wrong, and each that only looks like one, on three real ranks."""

import textwrap

import pytest

from tests.support.jobs import SHORT_GRACE, line_of, run_script, slow

PROLOGUE = """\
import os, signal, sys, time
import numpy as np
import mpishard as ms
from mpi4py import MPI
mesh = ms.DeviceMesh()
rank = mesh.rank
x = ms.distribute(np.arange(6.0))
"""


@pytest.fixture
def job(tmp_path):
    def run(body, before="", **env):
        return run_script(tmp_path, textwrap.dedent(before) + PROLOGUE + textwrap.dedent(body), env=env)

    return run


def test_an_exception_on_one_rank_ends_the_job(job):
    result = job("""
        print(f"progress of {rank}")  # in one piece, which other ranks cannot split
        if rank == 1:
            raise KeyError("only here")
        ms.unshard(x)
    """)
    assert result.status != 0
    assert "rank 1 of 3 failed" in result.output
    assert 'raise KeyError("only here")' in result.output
    assert "progress of 1" in result.output


def test_an_error_of_every_rank_is_printed_once_and_earlier_hooks_run(job, tmp_path):
    hook = """\
        import os, sys
        def hook(*failure):
            open(f"hook-{os.getpid()}", "w").close()
            sys.__excepthook__(*failure)
        sys.excepthook = hook
    """
    result = job("ms.shard_and_stack([np.ones(10)])", hook)
    assert result.status != 0
    assert result.output.count("Traceback") == result.output.count("cannot split axis 0 of length 10") == 1
    assert len(list(tmp_path.glob("hook-*"))) == 3


@pytest.mark.parametrize(
    ("body", "operation", "culprit"),
    [
        ("if rank == 0: print(ms.unshard(x))  # here", "unshard", "which has exited"),
        (
            "if rank == 2: sys.exit(0)\nx.redistribute(ms.Replicate())  # here",
            "redistribute",
            "rank 2, which has exited",
        ),
        ("if rank == 1: sys.exit(3)\nms.gather(x)  # here", "gather", "rank 1, which has exited"),
        ("if rank == 0: x.unshard()  # here\nMPI.Finalize()", "unshard", "which has called MPI.Finalize()"),
        ("if rank == 0: x.unshard()  # here\nmesh.close(); x.mesh.close()", "unshard", "which has closed the mesh"),
        slow(
            "time.sleep(rank == 1)\nif rank == 0: ms.DeviceMesh(ranks=[0, 1])  # here",
            "DeviceMesh",
            "rank 1, which has exited",
        ),
        ("if rank: ms.DeviceMesh((1, 3))  # here", "DeviceMesh", "rank 0, which has exited"),
        slow(
            "pair = ms.DeviceMesh(ranks=[2, 1])\nif rank == 1: ms.distribute(None, pair)  # here",
            "distribute",
            "rank 2, which has exited",
        ),
    ],
)
def test_a_departed_rank_is_named_with_the_line_that_waits(job, tmp_path, body, operation, culprit):
    result = job(body)
    assert result.status != 0
    assert result.output.count(f"waits in {operation} at {line_of(tmp_path, '# here')} for") == 1
    assert culprit in result.output


def test_a_killed_rank_ends_the_job(job):
    result = job("""
        import threading
        big = ms.distribute(np.ones(10**6))
        if rank == 1:
            threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGKILL)).start()
        while True:
            ms.unshard(big)
    """)
    assert result.status != 0
    # The launcher reports the death, unless another rank's MPI first finds that its peer is gone.
    assert any(words in result.output for words in ("signal 9", "Killed", "Fatal error in", "MPI.Exception", "errno"))


def test_a_slow_rank_gets_one_warning_and_no_error(job, tmp_path):
    result = job("if rank == 2: time.sleep(3)\nassert ms.unshard(x)[5] == 5  # here", MPISHARD_TIMEOUT="1")
    assert result.status == 0
    for waiting in (0, 1):
        assert result.output.count(f"rank {waiting} has waited 1 s in unshard at {line_of(tmp_path, '# here')}") == 1


@pytest.mark.parametrize(
    "body",
    [
        "pair = ms.DeviceMesh(ranks=[0, 1])\nif rank == 2: sys.exit()\n"
        "time.sleep(2 * rank)\nms.distribute([1, 2], pair).unshard()",
        "if rank == 0: time.sleep(2)\nms.gather(x)",
        "try:\n    1 / rank\nexcept ZeroDivisionError:\n    pass\nms.unshard(x)",
        "try:\n    ms.shard_and_stack([])\nexcept ValueError:\n    time.sleep(1.5 * (rank == 0))\nms.unshard(x)",
        "time.sleep(rank / 2)\nMPI.Finalize()\ntime.sleep(0.5)\nmesh.close()",
        slow("for _ in range(550): grid = ms.DeviceMesh((1, 3)); grid[0].close(); grid.close()"),
        "import atexit\nif rank: mesh.comm.recv()\n"
        "else: atexit.register(lambda: [mesh.comm.send(0, r) for r in (1, 2)])",
        "import atexit, mpishard.io\natexit.register(mpishard.io.save_checkpoint, 'state', {'x': x})\n"
        "for call in (x.sum, x.unshard, x.gather, x.mean): atexit.register(call)",
        f"{SHORT_GRACE}\ntry:\n    sys.exit(rank)\n"
        "except SystemExit as caught:\n    time.sleep(2 * (caught.code == 0))",
    ],
    ids=[
        "finishes early",
        "slow root",
        "caught",
        "caught everywhere",
        "own finalize",
        "many closed meshes",
        "atexit",
        "calls at exit",
        "caught exit",
    ],
)
def test_healthy_jobs_are_left_alone(job, body):
    assert job(body)[:2] == (0, "")


def test_ranks_that_never_use_mpishard(tmp_path):
    source = """
        from mpi4py import MPI
        world = MPI.COMM_WORLD
        part = world.Split(world.rank == 0)
        if world.rank:
            import mpishard as ms
            x = ms.distribute([1, 2], ms.DeviceMesh(comm=part))
            x.unshard()
        world.Barrier()
    """
    assert run_script(tmp_path, source)[:2] == (0, "")
    result = run_script(tmp_path, source + "    if world.rank == 2: x.unshard()\n")
    assert result.status != 0
    assert "rank 2 waits in unshard at script.py:9 for rank 1" in result.output


def test_without_thread_support(job):
    single = "import mpi4py; mpi4py.rc.thread_level = 'single'\n"
    assert job("ms.unshard(x)", single)[:2] == (0, "")
    result = job("1 / (rank - 1)\nms.unshard(x)", single)
    assert result.status != 0
    assert "rank 1 of 3 failed" in result.output


def test_abort_0_leaves_the_process_alone(job):
    body = """
        import threading
        assert sys.excepthook is sys.__excepthook__ and threading.active_count() == 1
        ms.unshard(x)
    """
    assert job(body, MPISHARD_ABORT="0")[:2] == (0, "")


def test_debug_mode_prints_one_table(job, tmp_path):
    result = job("ms.gather(x) if rank == 1 else None  # one\nms.unshard(x)  # others", MPISHARD_DEBUG="1")
    assert result.status != 0
    assert result.output.count("CollectiveMismatchError: ") == 1
    rows = [line.split()[:3] for line in result.output.splitlines()]
    assert ["0,2", "unshard", line_of(tmp_path, "# others")] in rows
    assert ["1", "gather", line_of(tmp_path, "# one")] in rows


@pytest.mark.parametrize("absent", [0, slow(2)])
def test_debug_mode_names_a_rank_that_does_not_arrive(job, tmp_path, absent):
    body = f"with ms.options(timeout=1):\n    time.sleep(600 * (rank == {absent}))\n    ms.unshard(x)  # here"
    result = job(body, MPISHARD_DEBUG="1")
    assert result.status != 0
    assert (
        f"waits in unshard at {line_of(tmp_path, '# here')}, but rank {absent} did not arrive within 1 s"
        in result.output
    )


def test_debug_mode_covers_the_making_of_a_mesh(job):
    result = job("if rank == 0: ms.DeviceMesh((1, 3))\nmesh.comm.Barrier()", MPISHARD_DEBUG="1", MPISHARD_TIMEOUT="2")
    assert result.status != 0
    assert "not all of the mesh's ranks arrived within 2 s" in result.output


def test_a_call_that_only_the_sender_made_is_found_at_exit(job, tmp_path):
    result = job("if rank == 0: x[-1:] = x[:1]  # here")
    assert result.status != 0
    assert line_of(tmp_path, "# here") in result.output
    assert "has exited" in result.output


def test_an_agreed_error_shows_the_line_that_raised_it(job):
    result = job("def kernel(block):\n    return block * {0: 1, 2: 1}[rank]\nms.map_shards(kernel, x)")
    assert result.status != 0
    assert "return block * {0: 1, 2: 1}[rank]" in result.output


def test_settings_that_reach_only_some_ranks(job):
    before = "import os\nfrom mpi4py import MPI\nos.environ['MPISHARD_DEBUG'] = str(int(MPI.COMM_WORLD.rank == 0))\n"
    result = job("", before)
    assert result.status != 0
    assert "MPISHARD_DEBUG) True, but rank 1 has False" in result.output
