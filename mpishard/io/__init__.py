"""Files and checkpoints. Each rank reads and writes its own share, and a failed save leaves the old data whole."""

from mpishard.io._arrays import load, save
from mpishard.io._checkpoints import load_checkpoint, save_checkpoint

__all__ = ["load", "load_checkpoint", "save", "save_checkpoint"]
