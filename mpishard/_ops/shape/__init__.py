"""Functions that move elements, or arrange them in other shapes."""

from mpishard._ops.shape import joining, prototypes, rearranging, repeating, reshaping, shifting, triangles  # noqa: F401
