"""Functions that work element by element."""

from mpishard._ops.elementwise import conversions, functions, ufuncs  # noqa: F401
