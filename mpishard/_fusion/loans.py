"""Memory that the user can reach. It can change unseen, so a tree must not read it late."""

import sys
from collections import Counter
from collections.abc import Iterable

from mpishard._device.arrays import owner_of, owns_memory
from mpishard._device.interface import Array

# The ids of the owners that were handed out. Weak references would stop users from resizing their own arrays. An id
# that outlives its array only makes another suspect, until the references to that one have been counted.
LENT: set[int] = set()


def is_private(block: Array) -> bool:
    owner = owner_of(block)
    return id(owner) not in LENT and owns_memory(owner)


def held_only_by(references: Iterable[Array]) -> set[int]:
    """The ids of the owners to whose memory no reference leads but these. `references` must hold none itself."""
    arrays, counts = _census(references)
    arrays[0] = object()  # what this function's own references come to depends on the version of Python
    own = sys.getrefcount(arrays[0])
    shared = [key for key in counts if sys.getrefcount(arrays[key]) - own != counts[key]]
    return {id(owner_of(arrays[key])) for key in counts} - {id(owner_of(arrays[key])) for key in shared}


def _census(references: Iterable[Array]) -> tuple[dict[int, Array], Counter[int]]:
    """By id, the arrays and their bases, and how many references to each are known."""
    arrays: dict[int, Array] = {}
    counts: Counter[int] = Counter()
    for array in references:
        counts[id(array)] += 1
        while id(array) not in arrays:
            arrays[id(array)] = array
            if isinstance(array.base, type(array)):
                array = array.base
                counts[id(array)] += 1
    return arrays, counts
