"""A layer of leaky integrate-and-fire neurons, split over the ranks and guarded by shard_checked.

mpiexec -n 4 python spiking_layer.py
"""

import mpishard as ms
import mpishard.numpy as np


class LeakyNeurons:
    """Knows nothing of ranks: it keeps a potential for each input it is given."""

    def __init__(self, decay=0.9, threshold=1.0):
        self.decay, self.threshold, self.potential = decay, threshold, 0.0

    def __call__(self, x):
        self.potential = self.decay * self.potential + x
        spikes = self.potential > self.threshold
        self.potential = self.potential * ~spikes
        return spikes


mesh = ms.DeviceMesh()
neurons, rng = 240 * mesh.size, np.random.default_rng(0)
weights = rng.normal(0.01, 0.1, (64, neurons), placements=ms.Shard(1))
layer = ms.shard_checked(LeakyNeurons(), axis=-1, global_size=neurons)

counts = np.zeros((8, neurons), int, placements=ms.Shard(1))
for _ in range(50):
    current = (rng.random((8, 64), placements=ms.Replicate()) < 0.2) @ weights
    counts.local += layer(current.local)

try:
    layer(current.local[:, :1])  # would silently broadcast into every neuron's potential
except ValueError as error:
    refusal = error
rate = counts.mean() / 50
if mesh.rank == 0:
    print(f"{neurons} neurons fire at {rate:.2f} spikes a step\nrefused: {refusal}")
