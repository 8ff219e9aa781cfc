"""Run a transformer's MLP layers tensor-parallel, and compare with the serial result.

    mpiexec -n 4 python tensor_parallel.py                           # seeded weights
    mpiexec -n 4 python tensor_parallel.py distilbert/distilgpt2     # or a .safetensors file

Files need `pip install safetensors ml_dtypes`, and model names also `huggingface_hub`.
"""

import argparse
import re
import sys
from pathlib import Path

import numpy as np

import mpishard as ms

# What model families call the two halves of an MLP: GPT-2, DistilBERT, BERT, and BART or Whisper.
HALVES = [("c_fc", "c_proj"), ("lin1", "lin2"), ("intermediate.dense", "output.dense"), ("fc1", "fc2")]
TOLERANCE = 1e-4


def seeded_layers(count=4, width=256, hidden=1024):
    rng = np.random.default_rng(0)
    shapes = [(width, hidden), (hidden,), (hidden, width), (width,)]
    return [[0.05 * rng.standard_normal(shape, np.float32) for shape in shapes] for _ in range(count)]


def stored_layers(source):
    """For each layer: the first matrix (width x hidden) and its bias, then the second and its bias."""
    import ml_dtypes  # noqa: F401 - teaches NumPy bfloat16
    from safetensors import safe_open

    if not Path(source).exists() and not source.lower().endswith(".safetensors"):
        from huggingface_hub import hf_hub_download

        source = hf_hub_download(source, "model.safetensors")
    with safe_open(source, "np") as file:
        names = file.keys()
        for first, second in HALVES:
            prefixes = [name.removesuffix(f"{first}.weight") for name in names if name.endswith(f".{first}.weight")]
            prefixes.sort(key=lambda prefix: re.sub(r"\d+", lambda number: number[0].zfill(6), prefix))
            parts = [f"{half}.{kind}" for half in (first, second) for kind in ("weight", "bias")]
            if layers := [[file.get_tensor(prefix + part) for part in parts] for prefix in prefixes]:
                # GPT-2 stores a matrix as inputs x outputs, the others the other way round.
                return layers if first == "c_fc" else [[array.T for array in layer] for layer in layers]
    raise ValueError(f"it has no MLP weights with any of the names {[first for first, _ in HALVES]}")


def forward(x, up, up_bias, down, down_bias, total):
    """Residual MLP blocks. With a slice of the hidden units, `total` adds up the ranks' contributions."""
    for layer in range(len(up)):
        w1, b1, w2, b2 = (stack[layer].astype(np.float32, copy=False) for stack in (up, up_bias, down, down_bias))
        h = (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True) @ w1 + b1
        h = 0.5 * h * (1 + np.tanh(0.7978846 * (h + 0.044715 * h**3)))
        x = x + total(h @ w2) + b2
    return x


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("weights", nargs="?", help="a .safetensors file or a Hugging Face model name")
    source = parser.parse_args().weights
    mesh = ms.DeviceMesh(names="tp")

    weights, problem = [None] * 4, None
    if mesh.rank == 0:
        try:
            weights = list(zip(*(stored_layers(source) if source else seeded_layers()), strict=True))
        except Exception as error:
            problem = f"cannot read {source}: {error}"
    if mesh.comm.bcast(problem):
        sys.exit(problem or 1)

    # Each rank gets some hidden units: columns of the first matrix, and the matching rows of the second.
    up = ms.shard_and_stack(weights[0], mesh, axis=1, uneven=True)
    up_bias = ms.shard_and_stack(weights[1], mesh, axis=0, uneven=True)
    down = ms.shard_and_stack(weights[2], mesh, axis=0, uneven=True)
    down_bias = ms.distribute(weights[3], mesh, [ms.Replicate()])
    stacks = [up, up_bias, down, down_bias]

    def total(contribution):
        return ms.unshard(ms.from_local(contribution, mesh, [ms.Partial()]))

    tokens = np.random.default_rng(1).standard_normal((16, up.shape[1]), np.float32)
    x = ms.distribute(tokens, mesh, [ms.Replicate()])
    y = ms.from_local(forward(x.local, *(stack.local for stack in stacks), total), mesh, [ms.Replicate()])

    output, *restored = (ms.unshard(array, device="cpu") for array in (y, *stacks))
    held = mesh.comm.gather(sum(stack.local.nbytes for stack in stacks))
    if mesh.rank == 0:
        identical = all(a.tobytes() == np.stack(b).tobytes() for a, b in zip(restored, weights, strict=True))
        serial = forward(tokens, *weights, total=lambda whole: whole)
        error = np.abs(output - serial).max() / np.abs(serial).max()
        print(f"{up.shape[0]} layers from {source or 'seeded weights'} on {mesh}")
        print(f"\nfirst matrices, {ms.draw_layout(up)}\n\nsecond matrices, {ms.draw_layout(down)}\n")
        print(f"MiB of weights: {sum(stack.nbytes for stack in stacks) / 2**20:.1f} in all, per rank", end=" ")
        print(", ".join(f"{nbytes / 2**20:.1f}" for nbytes in held))
        print(f"unsharded weights are bit-identical: {identical}")
        print(f"relative error against the serial result: {error:.1e}")
        sys.exit(0 if identical and error < TOLERANCE else 1)


if __name__ == "__main__":
    main()
