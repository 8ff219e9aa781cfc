"""The few functions of other libraries that would misread a DistArray, and so are shown another side of it."""

from collections.abc import Callable, Iterator
from sys import _getframe
from types import ModuleType
from typing import Any

import numpy as np

# By the name of the function that iterates, what it gets in place of the rows.
ITERATIONS: dict[str, Callable[[Any], Iterator[Any]]] = {
    # NumPy's own only look for whom to hand a call to. Each number of a vector would be a collective step.
    **{
        f"_{name}_dispatcher": lambda x: iter([x])
        for name in ("choose", "piecewise", "append_fields", "rec_append_fields")
    },
    # Behind matplotlib's hist, boxplot and violinplot. It looks for the samples, which are an array's columns.
    "_reshape_2D": lambda x: iter(np.atleast_2d(np.asarray(x).T)),
}


class HiddenFromIndexing:
    """A method that xarray's indexing does not see.

    Given `__array_namespace__`, it assigns through two lists to their pairs and not to their grid, and says nothing.
    """

    def __init__(self, method: Callable[..., ModuleType]) -> None:
        self._method = method

    def __get__(self, instance: object, owner: type) -> Any:
        if _getframe(1).f_globals.get("__name__") == "xarray.core.indexing":
            raise AttributeError("a DistArray is indexed as NumPy's arrays are")
        return self._method.__get__(instance, owner)
