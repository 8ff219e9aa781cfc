"""A stencil's block in parts that stay in cache."""

import itertools
import math
from typing import NamedTuple

from mpishard._layout.boxes import Box, Shape, Slices, box_shape, intersect, slices_within
from mpishard._layout.caches import cached


class Strip(NamedTuple):
    """A part of a rank's result, and the window of the source from which it is computed."""

    place: Slices  # within the local result
    shape: Shape
    window: Box
    inside: Slices | None  # the window within the local source, if it lies there whole


@cached(maxsize=16)
def strips(box: Box, held: Box, reach: tuple[tuple[int, int], ...], most: int) -> tuple[Strip, ...]:
    """`box` in parts of about `most` elements: cut along the first axes, but never much thinner than the halo."""
    lengths = list(box_shape(box))
    if 0 in lengths:
        return ()
    for axis, (low, high) in enumerate(reach):
        others = math.prod(lengths) // lengths[axis]
        lengths[axis] = min(lengths[axis], max(most // others, 2 * (high - low), 1))
        if math.prod(lengths) <= 2 * most:
            break
    cuts = [
        [(at, min(at + n, stop)) for at in range(start, stop, n)] for (start, stop), n in zip(box, lengths, strict=True)
    ]
    found = []
    for part in itertools.product(*cuts):
        window = tuple([(start + low, stop + high) for (start, stop), (low, high) in zip(part, reach, strict=True)])
        inside = slices_within(window, held) if intersect(window, held) == window else None
        found.append(Strip(slices_within(part, box), box_shape(part), window, inside))
    return tuple(found)
