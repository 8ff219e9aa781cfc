"""A token of distilgpt2, tensor-parallel, over serial NumPy and hand-written mpi4py. Run under mpiexec.

One NumPy program decodes with a cache of keys and values. Only the placement of its arrays differs.
"""

import argparse
import itertools
import math

import numpy as np
from mpi4py import MPI
from timing import comm, duration, in_turns, on_root, ratios, show_heading, show_row

import mpishard as ms

LAYERS, HEADS, PROMPT = 6, 12, 32
# Whole heads and hidden units go to each rank, and so does a part of the vocabulary. The rest stays plain.
SPLIT_AXES = {"wte": 0, "q": 1, "k": 1, "v": 1, "attn.c_proj": 0, "mlp.c_fc": 1, "mlp.c_proj": 0}


def stored_weights():
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    path = comm.bcast(hf_hub_download("distilbert/distilgpt2", "model.safetensors") if comm.rank == 0 else None)
    return {name.removeprefix("transformer."): array for name, array in load_file(path).items()}


def seeded_weights(width=2 * HEADS):
    shapes = {"wte.weight": (100, width), "wpe.weight": (1024, width), "ln_f.weight": (width,), "ln_f.bias": (width,)}
    parts = {
        "ln_1": [1],
        "ln_2": [1],
        "attn.c_attn": [1, 3],
        "attn.c_proj": [1, 1],
        "mlp.c_fc": [1, 4],
        "mlp.c_proj": [4, 1],
    }
    for layer, (name, shape) in itertools.product(range(LAYERS), parts.items()):
        shapes[f"h.{layer}.{name}.weight"] = [width * factor for factor in shape]
        shapes[f"h.{layer}.{name}.bias"] = width * shape[-1]
    rng = np.random.default_rng(0)
    return {name: 0.3 * rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}


class Model:
    """`split(array, axis)` places an array, and `total` completes a product over a split axis."""

    def __init__(self, stored, split, total=lambda whole: whole):
        def linear(name, weight, bias):
            axis = SPLIT_AXES.get(name)
            return weight if axis is None else split(weight, axis), split(bias, 0) if axis == 1 else bias

        self.total, self.positions = total, stored["wpe.weight"]
        self.embeddings, self.vocabulary = stored["wte.weight"], split(stored["wte.weight"], SPLIT_AXES["wte"])
        self.last_norm, self.layers = (stored["ln_f.weight"], stored["ln_f.bias"]), []
        self.head_width = self.positions.shape[1] // HEADS
        for layer in range(LAYERS):
            names = ("ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj")
            parts = {name: [stored[f"h.{layer}.{name}.{kind}"] for kind in ("weight", "bias")] for name in names}
            thirds = [np.split(array, 3, -1) for array in parts.pop("attn.c_attn")]
            parts |= dict(zip("qkv", zip(*thirds, strict=True), strict=True))
            cache = [split(np.zeros((HEADS, 2 * PROMPT, self.head_width), np.float32), 0) for _ in "kv"]
            self.layers.append(({name: linear(name, *part) for name, part in parts.items()}, *cache))

    def logits(self, token, position):
        x = self.embeddings[token] + self.positions[position]
        for w, keys, values in self.layers:
            h = normalised(x, *w["ln_1"])
            q, k, v = ((h @ w[name][0] + w[name][1]).reshape(-1, self.head_width) for name in "qkv")
            keys[:, position], values[:, position] = k, v
            scores = (keys[:, : position + 1] @ q[:, :, None])[:, :, 0] / math.sqrt(self.head_width)
            scores = np.exp(scores - scores.max(axis=1, keepdims=True))
            scores /= scores.sum(axis=1, keepdims=True)
            attended = (scores[:, None] @ values[:, : position + 1]).reshape(-1)
            x = x + self.total(attended @ w["attn.c_proj"][0]) + w["attn.c_proj"][1]
            h = normalised(x, *w["ln_2"]) @ w["mlp.c_fc"][0] + w["mlp.c_fc"][1]
            h = 0.5 * h * (1 + np.tanh(0.7978846 * (h + 0.044715 * h * h * h)))
            x = x + self.total(h @ w["mlp.c_proj"][0]) + w["mlp.c_proj"][1]
        return self.vocabulary @ normalised(x, *self.last_norm)


def normalised(x, gain, bias):
    centred = x - x.mean()
    return centred / np.sqrt((centred * centred).mean() + 1e-5) * gain + bias


def summed(part):
    comm.Allreduce(MPI.IN_PLACE, part)
    return part


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tiny seeded model, only to see that it runs")
    args = parser.parse_args()
    if HEADS % comm.size:
        parser.error(f"the number of ranks must divide the {HEADS} heads")
    stored = seeded_weights() if args.quick else stored_weights()
    serial = Model(stored, lambda a, axis: a.copy())
    by_hand = Model(stored, lambda a, axis: np.array_split(a, comm.size, axis)[comm.rank].copy(), summed)
    ours = Model(stored, lambda a, axis: ms.distribute(a, placements=ms.Shard(axis), root=None))

    token = 64
    for position in range(PROMPT):
        expected, part, logits = (model.logits(token, position) for model in (serial, by_hand, ours))
        for found in np.concatenate(comm.allgather(part)), logits.unshard(device="cpu"):
            np.testing.assert_allclose(found, expected, atol=1e-4 * abs(expected).max())
        token = int(expected.argmax())

    def choose_by_hand():
        part = by_hand.logits(token, PROMPT)
        return max(comm.allgather((part.max(), part.argmax())))

    runs = {
        "mpishard": lambda: int(ours.logits(token, PROMPT).argmax()),
        "by hand": choose_by_hand,
        "NumPy": on_root(lambda: int(serial.logits(token, PROMPT).argmax())),
    }
    seconds, *others = in_turns(runs, 1 if args.quick else 25, 4).values()
    show_heading("case", *runs)
    show_row("token", duration(seconds), *ratios(seconds, others))


if __name__ == "__main__":
    main()
