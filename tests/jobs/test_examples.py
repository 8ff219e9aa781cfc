import importlib.util
import os
import re
import signal

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.support import jobs
from tests.support.jobs import EMULATOR, ROOT

pytestmark = pytest.mark.example

TENSOR_PARALLEL = ROOT / "examples/tensor_parallel.py"
DEVICES = {
    "cpu": {},
    "aware": {"PYTHONPATH": str(EMULATOR), "MPISHARD_DEVICE": "cuda", "MPISHARD_CUDA_AWARE": "1"},
    "staged": {"PYTHONPATH": str(EMULATOR), "MPISHARD_DEVICE": "cuda"},
}
EMULATED = [pytest.param(name, marks=pytest.mark.emulator) for name in ("aware", "staged")]


@pytest.fixture
def launch(request):
    """With --fuse, the examples run with fusion for their small arrays."""

    def fused(*arguments, env=None, **options):
        path = os.pathsep.join([str(ROOT), *filter(None, [(env or {}).get("PYTHONPATH")])])
        return jobs.launch(
            "-m", "tests.support.fusion", way, *arguments, env={**(env or {}), "PYTHONPATH": path}, **options
        )

    way = request.config.getoption("--fuse")
    return fused if way else jobs.launch


@pytest.mark.parametrize("device", ["cpu", *EMULATED])
def test_tensor_parallel(launch, device):
    result = launch(TENSOR_PARALLEL, env=DEVICES[device])
    assert result.status == 0
    assert "bit-identical: True" in result.output


@pytest.mark.parametrize("device", EMULATED)
def test_tensor_parallel_on_real_weights(launch, device):
    from huggingface_hub import hf_hub_download

    try:
        weights = hf_hub_download("distilbert/distilgpt2", "model.safetensors")
    except OSError as error:
        pytest.skip(f"distilgpt2 cannot be fetched: {error}")
    result = launch(TENSOR_PARALLEL, weights, ranks=2, env=DEVICES[device], seconds=300)
    assert result.status == 0, result.output
    assert "6 layers" in result.output
    assert "device='cuda:0'" in result.output
    assert "bit-identical: True" in result.output


def test_tensor_parallel_reads_a_file(launch, tmp_path, rng):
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


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("taylor_green.py", "kinetic energy 0.124953117517"),
        ("kmeans_pca.py", "clusters are 100.0% pure"),
        ("spiking_layer.py", "refused: LeakyNeurons needs this rank's share, 240 of 720"),
        ("inside_mpi4py.py", "step 120: mass 1.000000, peak at cell 70"),
    ],
)
@pytest.mark.parametrize("device", ["cpu", *EMULATED])
def test_the_others(launch, name, words, device):
    result = launch(ROOT / "examples" / name, "16", env=DEVICES[device])
    assert result.status == 0
    assert words in result.output


@pytest.mark.parametrize("device", ["cpu", *EMULATED])
def test_heat_restarts_on_other_ranks_and_ends_with_the_same_field(launch, tmp_path, device):
    def run(ranks, *options):
        result = launch(ROOT / "examples/heat.py", *options, ranks=ranks, cwd=tmp_path, env=DEVICES[device])
        assert result.status == 0
        return result.output

    run(2, "--steps=30", "--checkpoint=straight", "--picture=heat.png")
    run(4, "--steps=12", "--checkpoint=restarted")
    assert "steps 12 to 30" in run(3, "--steps=30", "--checkpoint=restarted")
    straight, restarted = (np.load(*(tmp_path / name).rglob("*.npy")) for name in ("straight", "restarted"))
    assert np.array_equal(straight, restarted)
    assert 0 < straight[55, 106] < 100
    assert (tmp_path / "heat.png").read_bytes().startswith(b"\x89PNG")


def test_a_run_that_is_warned_saves_and_resumes(launch, tmp_path):
    script = ROOT / "examples/preemptible.py"
    warned = launch(script, "state", ranks=2, cwd=tmp_path, signal_after_first_line=signal.SIGUSR1)
    assert warned.status == 0, warned.output
    step = int(re.search(r"stopped at step (\d+)", warned.output)[1])
    resumed = launch(script, "state", f"--steps={step + 50}", cwd=tmp_path).output
    straight = launch(script, "straight", f"--steps={step + 50}", ranks=0, cwd=tmp_path).output
    assert f"starting at step {step}" in resumed
    assert resumed.splitlines()[-1] == straight.splitlines()[-1]


def test_finite_elements_converge_with_order_two(launch, tmp_path):
    result = launch(ROOT / "examples/poisson_elements.py", 5, 10, "--picture=u.png", ranks=2, cwd=tmp_path)
    assert result.status == 0, result.output
    assert float(re.search(r"451 nodes: .* order (\S+)", result.output)[1]) == pytest.approx(2, abs=0.1)
    assert (tmp_path / "u.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.skipif(not importlib.util.find_spec("petsc4py"), reason="needs petsc4py")
def test_petsc_solves_into_our_vector(launch):
    result = launch(ROOT / "examples/with_petsc.py", 9, ranks=2)
    assert result.status == 0, result.output
    assert float(re.search(r"differ by (\S+)", result.output)[1]) < 1e-7


def test_climate_finds_the_oscillation_that_it_planted(launch, tmp_path):
    import xarray

    result = launch(ROOT / "examples/climate.py", ranks=2, cwd=tmp_path)
    assert result.status == 0, result.output
    sst, found = (xarray.load_dataset(tmp_path / name) for name in ("sst.nc", "anomalies.nc"))
    assert sst.sst.encoding["dtype"] == np.int16
    anomaly = sst.sst.groupby("time.month") - sst.sst.groupby("time.month").mean()
    np.testing.assert_allclose(found.smooth, anomaly.rolling(time=5, center=True).mean(), atol=1e-9)
    assert np.corrcoef(found.pc[:, 0], np.sin(2 * np.pi * np.arange(240) / 48))[0, 1] > 0.99
    assert found.eof[0].sel(lat=1, lon=234) == pytest.approx(2**0.5, abs=0.05)
    assert (tmp_path / "eof.png").read_bytes().startswith(b"\x89PNG")
