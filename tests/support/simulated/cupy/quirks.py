"""Where CuPy's kernels give other values than NumPy, the simulated ones do too. Keyed by NumPy's name."""

import numpy as np


def _floor_divide(a, b):
    return np.floor(a / b) if np.result_type(a, b).kind == "f" else np.floor_divide(a, b)


def _remainder(a, b):
    return a - _floor_divide(a, b) * b if np.result_type(a, b).kind == "f" else np.remainder(a, b)


def _any_nan(name):
    def position(a, axis=None, **options):
        # Only the last NaN is left.
        is_nan = a != a
        later = np.flip(np.flip(is_nan, axis).cumsum(axis).reshape(a.shape), axis)
        return getattr(np.where(is_nan & (later > 1), np.zeros((), a.dtype), a), name)(axis, **options)

    return position


def _interp(x, xp, fp, left=None, right=None, period=None):
    if not x.flags.c_contiguous:
        raise NotImplementedError("Non-C-contiguous x is currently not supported")
    return np.interp(x, xp, fp, *(end if end is None else fp.dtype.type(end) for end in (left, right)), period)


def _histogram(x, *args, **options):
    raise AssertionError("CuPy's histogram miscounts NaN, and values near the last edge")


QUIRKS = {
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "divmod": lambda a, b: (_floor_divide(a, b), _remainder(a, b)),
    "argmax": _any_nan("argmax"),
    "argmin": _any_nan("argmin"),
    "sinc": lambda x: np.where(x != x, 1, np.sinc(x)),
    "interp": _interp,
    "histogram": _histogram,
}
