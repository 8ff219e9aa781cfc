"""Files and checkpoints. Each rank reads and writes its own share, and a failed save leaves the old data whole."""

from mpishard.io._array_files import load, save
from mpishard.io._checkpoints._saving_state import load_checkpoint, save_checkpoint

__all__ = ["load", "load_checkpoint", "save", "save_checkpoint"]
