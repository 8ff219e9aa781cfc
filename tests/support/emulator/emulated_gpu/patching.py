"""Putting Python functions in the place of CuPy's bindings."""

import ctypes
import importlib
import re
import sys
from functools import partial
from types import ModuleType

from emulated_gpu.hardware import machine

_signature_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_point_at = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(
    ("PyCapsule_SetPointer", ctypes.pythonapi)
)
keep_for_ever = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))
_C_TYPES = {"PyObject *": ctypes.py_object, "int": ctypes.c_int, "unsigned int": ctypes.c_uint}


def replace_function(module, name, function):
    """For Python callers, and for the Cython modules that have yet to import it by its C address.

    Cython passes further arguments of its own, and an exception cannot reach it.
    """
    setattr(module, name, function)
    if capsule := module.__pyx_capi__.get(name):
        declared = [part.strip() for part in re.split("[(,]", _signature_of(capsule).decode()[:-1]) if part != "void"]
        callback = ctypes.CFUNCTYPE(*(_C_TYPES.get(part, ctypes.c_ssize_t) for part in declared))(function)
        keep_for_ever(callback)
        _point_at(capsule, ctypes.cast(callback, ctypes.c_void_p))


def replace_module(path, contents):
    """For the bindings of a library that is not installed."""
    parent, _, name = path.rpartition(".")
    sys.modules[path] = module = ModuleType(path)
    vars(module).update(contents)
    setattr(importlib.import_module(parent), name, module)


def queued(routine):
    """A library call, which like a kernel waits on the current stream."""
    return lambda *arguments: machine.launch(partial(routine, *arguments))
