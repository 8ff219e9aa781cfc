"""Users' suites under mpiexec."""

import textwrap

import pytest

from tests.support.jobs import launch, slow

PROLOGUE = "import numpy as np, pytest, time\nimport mpishard as ms\n"


@pytest.fixture
def suite(tmp_path):
    def run(source, *options, prologue=PROLOGUE, ranks=3, **env):
        (tmp_path / "test_it.py").write_text(prologue + textwrap.dedent(source))
        others = ["-p", "no:hypothesispytest", "-p", "no:zarr"]  # slow to load, and they import NumPy
        return launch("-m", "pytest", *others, *options, cwd=tmp_path, ranks=ranks, env=env)

    return run


def test_one_summary_and_the_mesh_fixture(suite):
    result = suite("def test_size(mesh):\n    assert mesh.size == 3", "--with-mpi", prologue="")
    assert result.status == 0
    assert result.output.count("test session starts") == result.output.count("1 passed") == 1


def test_a_failure_on_one_rank_is_reported_and_the_suite_goes_on(suite, tmp_path):
    source = """
        def test_lonely(mesh):
            print("output of", mesh.rank)
            assert mesh.rank != 2, "the last rank objects"

        @pytest.fixture
        def only_rank_0(mesh):
            if mesh.rank:
                pytest.skip()

        def test_skipped_by_some(only_rank_0):
            ms.distribute([1]).unshard()

        def test_slow(mesh):
            time.sleep(2 * (mesh.rank == 1))
            ms.distribute([1, 2]).unshard()
    """
    result = suite(source, "--junitxml=report.xml")
    assert result.status == 1
    assert result.output.count("1 failed, 1 passed, 1 skipped") == 1, result.output
    assert "failed on rank 2 of 3" in result.output
    assert "output of 2" in result.output
    assert '>       assert mesh.rank != 2, "the last rank objects"' in result.output
    assert 'failures="1"' in (tmp_path / "report.xml").read_text()


@pytest.mark.parametrize("collective", ["ms.distribute([1]).unshard()", slow("mesh.comm.Barrier()")])
def test_a_failure_just_before_a_collective(suite, collective):
    source = f"""
        def test_earlier():
            raise KeyError("the first failure")

        def test_it(mesh):
            assert mesh.rank != 1, "rank one objects"
            {collective}
    """
    result = suite(source, MPISHARD_TIMEOUT="25")
    assert result.status != 0
    assert "failed the call of test_it.py::test_it" in result.output
    assert "AssertionError: rank one objects" in result.output
    assert "KeyError: 'the first failure'" in result.output


def test_a_collective_that_only_one_rank_makes(suite):
    result = suite("def test_it(mesh):\n    x = ms.distribute([1, 2, 3])\n    if mesh.rank == 0:\n        x.unshard()")
    assert result.status != 0
    assert "rank 0 waits in unshard at test_it.py:6" in result.output


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("@pytest.mark.parametrize('n', [ms.DeviceMesh().rank])\ndef test_it(n): pass", "collected different tests"),
        ("1 / (ms.DeviceMesh().rank - 1)\ndef test_it(): pass", "collection failed on rank 1"),
        slow("1 / (ms.DeviceMesh().rank - 1)\nms.distribute([1]).unshard()", "rank 1 has failed collection"),
        ("def test_it(mesh):\n    if mesh.rank == 1: pytest.exit('bye')", "rank 1 stopped during test_it.py::test_it"),
        ("1 / ms.DeviceMesh().rank\ndef test_it(): pass", "ZeroDivisionError"),
    ],
)
def test_ranks_that_go_different_ways(suite, source, words):
    result = suite(source, MPISHARD_TIMEOUT="25")
    assert result.status != 0
    assert words in result.output


@pytest.mark.parametrize("ranks", [0, 3])
def test_a_project_that_does_not_use_mpishard_sees_no_change(suite, ranks):
    source = """
        import sys, pytest

        @pytest.fixture
        def mesh():
            return "a mesh of triangles"

        def test_it(mesh):
            assert mesh == "a mesh of triangles"
            assert not {"mpishard", "mpi4py", "numpy"} & sys.modules.keys()
    """
    result = suite(source, prologue="", ranks=ranks)
    assert result.status == 0
    assert result.output.count("test session starts") == result.output.count("1 passed") == max(ranks, 1)


@pytest.mark.parametrize("ending", ["assert mesh.rank == 0", "if mesh.rank: return"])
def test_unreceived_messages_do_not_reach_later_tests(suite, ending):
    source = f"""
        def test_only_root_sends(mesh):
            x = ms.distribute([1, 2, 3])
            {ending}
            x[2:] = x[:1]

        def test_later():
            assert ms.distribute([4, 5, 6]).local.item() > 3
    """
    result = suite(source)
    assert result.status == 1
    assert "ranks 0 and 1 made different numbers of collective calls" in result.output
    assert "1 failed in" in result.output


def test_a_test_that_imports_mpishard_itself(suite):
    source = """
        def test_it():
            import mpishard as ms
            assert ms.DeviceMesh().rank != 1, "rank one objects"
            ms.distribute([1]).unshard()
    """
    result = suite(source, prologue="", MPISHARD_TIMEOUT="25")
    assert result.status != 0
    assert "rank one objects" in result.output


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="needs subtests")
def test_uneven_subtests_and_a_fixture_that_finalizes(suite):
    source = """
        @pytest.fixture(scope="session", autouse=True)
        def finalize():
            yield
            from mpi4py import MPI
            MPI.Finalize()

        def test_uneven(subtests):
            for value in ms.distribute(np.arange(4)).local:
                with subtests.test():
                    assert value < 3

        def test_next():
            ms.distribute([1, 2]).unshard()
    """
    result = suite(source)
    assert result.status == 1
    assert "failed on rank 2 of 3" in result.output
    assert "1 failed, 1 passed" in result.output
