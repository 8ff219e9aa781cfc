"""NumPy's functions on DistArray, one family a folder. Importing a module registers its functions."""

from mpishard._ops import elementwise, fallback, fft, indexing, linalg, ordering, reductions, shape  # noqa: F401
