"""Thrust's sorts, which are stable."""

import cupy
import numpy as np

from emulated_gpu.hardware import array_at
from emulated_gpu.patching import queued


def _sort(dtype, data, keys, shape):
    array_at(data, dtype, *shape).sort(kind="stable")


def _argsort(dtype, order, data, keys, shape):
    array_at(order, np.intp, *shape)[...] = array_at(data, dtype, *shape).argsort(kind="stable")


def _lexsort(dtype, order, keys, count, length):
    array_at(order, np.intp, length)[...] = np.lexsort(array_at(keys, dtype, count, length))


def install():
    cupy.cuda.thrust.sort, cupy.cuda.thrust.argsort, cupy.cuda.thrust.lexsort = map(queued, (_sort, _argsort, _lexsort))
