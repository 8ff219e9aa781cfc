"""k-means on the leading principal components of a tall matrix that no rank ever holds whole.

mpiexec -n 4 python kmeans_pca.py
"""

import mpishard as ms
import mpishard.numpy as np

rng = np.random.default_rng(0)
truth = rng.integers(3, size=30_000)
data = 6 * np.eye(3, 20, placements=ms.Replicate())[truth] + rng.standard_normal((30_000, 20))

centred = data - data.mean(axis=0)
_, spread, directions = np.linalg.svd(centred, full_matrices=False)
points = centred @ directions[:2].T

# Each further centre starts at the point farthest from those chosen so far.
centres = points[:1]
while len(centres) < 3:
    nearest = np.linalg.norm(points[:, None] - centres, axis=2).min(axis=1)
    centres = np.vstack([centres, points[np.argmax(nearest)]])
for _ in range(8):
    labels = np.linalg.norm(points[:, None] - centres, axis=2).argmin(axis=1)
    centres = np.stack([points[labels == cluster].mean(axis=0) for cluster in range(3)])

explained = np.sum(spread[:2] ** 2) / np.sum(spread**2)
purity = sum(np.bincount(truth[labels == cluster]).max() for cluster in range(3)) / len(truth)
if ms.DeviceMesh().rank == 0:
    print(f"two components explain {explained:.0%} of the variance; clusters are {purity:.1%} pure")
