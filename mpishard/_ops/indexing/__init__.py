"""Reading and writing selected elements."""

from mpishard._ops.indexing import brackets, taking  # noqa: F401
