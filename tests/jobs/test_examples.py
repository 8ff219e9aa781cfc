import ml_dtypes
import pytest
from safetensors.numpy import save_file

from tests.support.jobs import ROOT, SIMULATED, launch

TENSOR_PARALLEL = ROOT / "examples/tensor_parallel.py"
DEVICES = {
    "cpu": {},
    "aware": {"PYTHONPATH": str(SIMULATED), "MPISHARD_DEVICE": "cuda", "MPISHARD_CUDA_AWARE": "1"},
    "staged": {"PYTHONPATH": str(SIMULATED), "MPISHARD_DEVICE": "cuda"},
}


@pytest.mark.parametrize("device", DEVICES)
def test_tensor_parallel(device):
    result = launch(TENSOR_PARALLEL, env=DEVICES[device])
    assert result.status == 0
    assert "bit-identical: True" in result.output


def test_tensor_parallel_reads_a_file(tmp_path, rng):
    shapes = {"fc1.weight": (10, 4), "fc1.bias": (10,), "fc2.weight": (4, 10), "fc2.bias": (4,)}
    tensors = {
        f"layers.{layer}.{name}": rng.standard_normal(shape).astype(ml_dtypes.bfloat16)
        for layer in range(11)
        for name, shape in shapes.items()
    }
    save_file(tensors, tmp_path / "my model.safetensors")
    result = launch(TENSOR_PARALLEL, tmp_path / "my model.safetensors")
    assert result.status == 0
    assert "shape (11, 4, 10)" in result.output
    missing = launch(TENSOR_PARALLEL, tmp_path / "absent.safetensors")
    assert missing.status != 0
    assert missing.output.count("cannot read") == 1
