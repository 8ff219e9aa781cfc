"""Checkpoints: a folder of arrays, and a manifest that holds the rest of the state."""
