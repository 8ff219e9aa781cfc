"""Files and checkpoints. Each rank reads and writes its own share, and a failed save leaves the old data whole."""

from mpishard.io._checkpoints._checkpoint_loading import load_checkpoint
from mpishard.io._checkpoints._checkpoint_saving import save_checkpoint
from mpishard.io._datasets._dataset_loading import load_dataset
from mpishard.io._datasets._dataset_saving import save_dataset
from mpishard.io._loading import load
from mpishard.io._saving import save

__all__ = ["load", "load_checkpoint", "load_dataset", "save", "save_checkpoint", "save_dataset"]
