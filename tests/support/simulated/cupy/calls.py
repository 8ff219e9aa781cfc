"""A record of the kinds of call that the simulated device accepted, so that the real CuPy can be asked too."""

import os
import pickle
from collections import UserList

import numpy as np

_seen = None


def start():
    global _seen
    _seen = {}


def note(function, args, kwargs, result):
    if _seen is not None:
        call = (_name_of(function), _outline(args), _outline(kwargs), _outline(result))
        _seen.setdefault(_kind(call[:3]), call)


def save(folder):
    folder.mkdir(exist_ok=True)
    (folder / f"{os.getpid()}.pickle").write_bytes(pickle.dumps(_seen))


def _name_of(function):
    if isinstance(owner := getattr(function, "__self__", None), np.ufunc):
        return f"{owner.__name__}.{function.__name__}"
    if getattr(function, "__objclass__", None) is np.ndarray:
        return f"ndarray.{function.__name__}"
    return f"{getattr(function, '__module__', None) or 'numpy'}.{function.__name__}".removeprefix("numpy.")


def _outline(value):
    """A UserList of shape, dtype and contiguity stands for a device array."""
    if hasattr(value, "_memory"):
        return UserList([value.shape, value.dtype, value.flags.c_contiguous])
    if isinstance(value, dict):
        return {name: _outline(item) for name, item in value.items()}
    return (
        (list if isinstance(value, list) else tuple)(map(_outline, value))
        if isinstance(value, (tuple, list))
        else value
    )


def _kind(value):
    """Calls that differ only in lengths and numbers are of one kind."""
    if isinstance(value, UserList):
        return len(value[0]), 0 in value[0], value[1].str, value[2]
    if isinstance(value, (tuple, list, dict)):
        return tuple(map(_kind, value.items() if isinstance(value, dict) else value))
    return str(value) if isinstance(value, (str, np.dtype, type, bool)) else type(value).__name__
