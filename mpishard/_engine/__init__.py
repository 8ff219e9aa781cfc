"""The ways data moves, on a local array, its layout and its mesh."""
