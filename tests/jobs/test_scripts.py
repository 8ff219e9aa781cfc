"""The commands that no other test reaches."""

import pytest

from tests.support.jobs import ROOT, SIMULATED, launch


def test_gpu_check_says_so_without_a_gpu(tmp_path):
    result = launch(ROOT / "scripts/gpu-check", f"--log={tmp_path}/log", ranks=0, env={"CUDA_VISIBLE_DEVICES": ""})
    assert result.status == 1
    assert "No GPU can be used" in result.output


@pytest.mark.slow
def test_gpu_check_prints_one_table(tmp_path):
    options = ["--quick", f"--log={tmp_path}/log", "tests/device/test_neighbours.py"]
    simulated = {"PYTHONPATH": str(SIMULATED), "MPISHARD_CUDA_AWARE": "1"}
    result = launch(ROOT / "scripts/gpu-check", *options, ranks=0, env=simulated, seconds=300)
    assert result.status == 0, (tmp_path / "log").read_text()
    assert result.output.count("ok: 1 passed") == 4
    assert result.output.count("of hand-written") == 18
