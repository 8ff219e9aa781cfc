"""NumPy's PCG64 streams of uniform numbers, drawn on a GPU. Importing this module imports CuPy.

The state is a 128-bit linear congruence, so n steps are again one multiplication and one addition. Of T threads,
thread t skips to draw t and goes on in steps of T, which keeps neighbouring threads' writes together.
"""

from functools import cache
from typing import Any

import cupy
import numpy as np

from mpishard._device.interface import Array

_MOST_THREADS = 1 << 18
_PREAMBLE = """
typedef unsigned long long Word;
struct Wide { Word high, low; };

__device__ Wide times_plus(Wide x, Wide y, Wide z) {
    Word low = x.low * y.low + z.low;
    return {__umul64hi(x.low, y.low) + x.high * y.low + x.low * y.high + z.high + (low < z.low), low};
}

struct Step {
    Wide factor, addend;
    __device__ Wide of(Wide state) const { return times_plus(factor, state, addend); }
    __device__ Step after(Step first) const { return {times_plus(factor, first.factor, {0, 0}), of(first.addend)}; }
};

__device__ Step repeated(Step step, Word count) {
    Step total = {{0, 1}, {0, 0}};
    for (; count; count >>= 1, step = step.after(step)) {
        if (count & 1) total = step.after(total);
    }
    return total;
}
"""
# For each generator: its multiplier, the steps that it takes before its first draw, and its draw from a state.
_VARIANTS = {
    "PCG64": (
        0x2360ED051FC65DA44385DF649FCCF645,
        1,
        "Word folded = state.high ^ state.low, turn = state.high >> 58, bits = folded >> turn | folded << (-turn & 63)",
    ),
    "PCG64DXSM": (
        0xDA942042E4DD58B5,
        0,
        "Word mixed = (state.high ^ state.high >> 32) * step.factor.low;"
        "Word bits = (mixed ^ mixed >> 48) * (state.low | 1)",
    ),
}
_DOUBLE = "out[draw] = (bits >> 11) / 9007199254740992.0"
_TWO_FLOATS = """
out[2 * draw] = (unsigned(bits) >> 8) / 16777216.0f;
if (2 * draw + 1 < out.size()) out[2 * draw + 1] = (bits >> 40) / 16777216.0f
"""


@cache
def _kernel(variant: str, is_double: bool) -> Any:
    factor, lead, output = _VARIANTS[variant]
    return cupy.ElementwiseKernel(
        "uint64 state_high, uint64 state_low, uint64 addend_high, uint64 addend_low, int64 draws",
        f"raw {'float64' if is_double else 'float32'} out",
        f"""
        Step step = {{{{{factor >> 64}ull, {factor % 2**64}ull}}, {{addend_high, addend_low}}}};
        Step stride = repeated(step, _ind.size());
        Wide state = repeated(step, i + {lead}).of({{state_high, state_low}});
        for (long long draw = i; draw < draws; draw += _ind.size(), state = stride.of(state)) {{
            {output};
            {_DOUBLE if is_double else _TWO_FLOATS};
        }}
        """,
        "mpishard_uniform",
        preamble=_PREAMBLE,
    )


def fill_uniform(target: Array, bits: np.random.BitGenerator) -> None:
    is_double = target.dtype == np.float64
    if not is_double and bits.state["has_uint32"]:  # half of an earlier draw is waiting
        target[:1].fill(np.random.Generator(bits).random(dtype=np.float32))
        target = target[1:]
    state = bits.state
    if draws := -(-target.nbytes // 8):
        words = (np.uint64(word) for name in ("state", "inc") for word in divmod(state["state"][name], 2**64))
        _kernel(state["bit_generator"], is_double)(*words, draws, target, size=min(draws, _MOST_THREADS))
