"""The elementwise functions that are not plain ufuncs. Those that are need nothing: NumPy hands them to us."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.special
from numpy.typing import ArrayLike

from mpishard.scipy._blockwise import broadcasting
from mpishard.scipy._standing_in import stands_for

# Functions written in Python, and how many of their leading arguments broadcast.
_BROADCASTING = {
    **dict.fromkeys(["factorial", "factorial2", "factorialk", "multigammaln", "sinc"], 1),
    **dict.fromkeys(["comb", "diric", "lambertw", "perm", "polygamma", "stirling2", "zeta"], 2),
    **dict.fromkeys(["spherical_in", "spherical_jn", "spherical_kn", "spherical_yn"], 2),
    **dict.fromkeys(["h1vp", "h2vp", "ivp", "jvp", "kvp", "yvp"], 2),
    "sph_harm_y": 4,
}


def _sph_harm_y(n: ArrayLike, m: ArrayLike, theta: ArrayLike, phi: ArrayLike, *, diff_n: int = 0) -> Any:
    """SciPy's does not name its parameters."""
    return scipy.special.sph_harm_y(n, m, theta, phi, diff_n=diff_n)


def _distributed_form(name: str) -> Callable[..., Any] | None:
    public = getattr(scipy.special, name)
    if name in _BROADCASTING:
        function = _sph_harm_y if name == "sph_harm_y" else public
        return stands_for(public)(partial(broadcasting, function, _BROADCASTING[name]))
    # Under SCIPY_ARRAY_API=1 SciPy wraps a ufunc in a function, which takes no NumPy array beside a DistArray.
    inner = inspect.unwrap(public)
    return stands_for(public)(inner) if isinstance(inner, np.ufunc) and inner is not public else None


POINTWISE = {name: form for name in scipy.special.__all__ if (form := _distributed_form(name)) is not None}
