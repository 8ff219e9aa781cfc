"""Every ufunc. Their methods other than `outer` belong to other families."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mpishard._array.distarray import DistArray
from mpishard._array.methods import Operand
from mpishard._array.registry import FALLBACK, IMPLEMENTATIONS, PAIR, NoDistributedForm, dispatch, implements
from mpishard._device.ufunc_loops import via_host
from mpishard._primitives.arguments import as_distarrays
from mpishard._primitives.mapping import call_on_pair, call_ufunc, elementwise
from mpishard._primitives.results import to_result

# Whether Python's numbers take the other operand's dtype, as in a plain call.
_OUTER_ADAPTS_NUMBERS = np.lib.NumpyVersion(np.__version__) >= "2.6.0"


@implements(np.ufunc)
def ufunc_method(ufunc: np.ufunc, method: str, *inputs: object, **options: Any) -> Any:
    if method == "__call__" and ufunc.signature is None:
        if ufunc is np.power and isinstance(inputs[1], (int, np.integer)) and inputs[1] < 0:
            # Empty shards and CuPy would not object to a negative power of integers.
            np.power(np.ones(1, getattr(inputs[0], "dtype", float)), inputs[1], dtype=options.get("dtype"))
        return call_ufunc(ufunc, inputs, **options)
    if len(options.get("out", ())) == 1:
        (options["out"],) = options["out"]
    if method == "__call__":
        return dispatch(ufunc, *inputs, **options)
    implementation, reason = IMPLEMENTATIONS.get(getattr(np.ufunc, method)), ""
    if implementation is not None:
        try:
            return implementation(ufunc, *inputs, **options)
        except NoDistributedForm as gap:
            reason = str(gap)
    return IMPLEMENTATIONS[FALLBACK](getattr(ufunc, method), inputs, options, reason)


implements(PAIR)(call_on_pair)


def _compared(test: Callable[[Any, Any], Any], x: DistArray, other: object) -> Any:
    return to_result(elementwise(partial(via_host, test), x, other))


implements(operator.eq)(partial(_compared, operator.eq))
implements(operator.ne)(partial(_compared, operator.ne))


@implements(np.ufunc.outer)
def _outer(ufunc: np.ufunc, first: Operand, second: Operand, **options: Any) -> Any:
    if _OUTER_ADAPTS_NUMBERS and {type(first), type(second)} & {int, float, complex}:
        return ufunc(first, second, **options)
    first, second = as_distarrays(first, second)
    return ufunc(first[(..., *[None] * second.ndim)], second, **options)
