"""Running cells on a GPU: one kernel for them all, or a second for a large one."""

from __future__ import annotations

import itertools
import time
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from mpishard._device.arrays import address_of
from mpishard._device.corrections import KERNELS, PREAMBLE
from mpishard._device.interface import Array, Device, DType
from mpishard._device.ufunc_loops import c_type
from mpishard._fusion import events
from mpishard._fusion.cells import Cell
from mpishard._fusion.operations import Operation, convert
from mpishard._fusion.programs import Program

_MOST_ARGUMENT_BYTES = 3800  # of a kernel's 4 KiB
OWN_KERNEL_SIZE = 1 << 20  # a joint kernel indexes each operand apart, which for a large cell outweighs a launch
_DTYPES = "?bBhHiIlLqQfdFD"

# These intrinsics are never contracted into fused multiply-adds, which would round differently from separate kernels.
_PREAMBLE = f"#include <cupy/math_constants.h>\n{PREAMBLE}" + "".join(
    f"__device__ {kind} exact_{name}({kind} a, {kind} b) {{ return __{kind[0]}{name}_rn(a, b); }}\n"
    for name in ("add", "sub", "mul")
    for kind in ("float", "double")
)
_LIBRARY = "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh floor ceil trunc rint fabs"
_TESTS = {
    np.less: "<",
    np.less_equal: "<=",
    np.greater: ">",
    np.greater_equal: ">=",
    np.equal: "==",
    np.not_equal: "!=",
}


def _extreme(name: str) -> dict[str, str]:
    return {"f": f"isnan(a) | isnan(b) ? W(CUDART_NAN) : {name}(a, b)", "biu": f"{name}(a, b)"}


# What CuPy's own kernel computes from `a`, `b` and `c`, by the kinds of dtype. `W` is the type of `a`.
_EXPRESSIONS: dict[Any, dict[str, str]] = {
    np.add: {"f": "exact_add(a, b)", "iuc": "a + b", "b": "a | b"},
    np.subtract: {"f": "exact_sub(a, b)", "iuc": "a - b"},
    np.multiply: {"f": "exact_mul(a, b)", "iu": "a * b", "b": "a & b"},
    np.square: {"f": "exact_mul(a, a)", "iu": "a * a"},
    np.divide: {"f": "a / b"},
    np.reciprocal: {"f": "1 / a"},
    np.power: {"f": "pow(a, b)"},
    np.negative: {"iufc": "-a"},
    np.positive: {"iufc": "a"},
    np.conjugate: {"iuf": "a", "c": "conj(a)"},
    np.absolute: {"f": "fabs(a)", "i": "a > 0 ? a : -a", "bu": "a"},
    np.sign: {"iu": "(a > 0) - (a < 0)", "f": "a > 0 ? 1 : a < 0 ? -1 : a - a"},
    np.maximum: _extreme("max"),
    np.minimum: _extreme("min"),
    np.clip: {
        "iu": "min(max(a, b), c)",
        "f": "isnan(b) | isnan(c) ? W(CUDART_NAN) : a < b ? min(b, c) : a > c ? c : a",
    },
    np.where: {"b": "a ? b : c"},
    np.bitwise_and: {"biu": "a & b"},
    np.bitwise_or: {"biu": "a | b"},
    np.bitwise_xor: {"biu": "a ^ b"},
    np.invert: {"iu": "~a", "b": "!a"},
    np.logical_and: {"biuf": "a && b"},
    np.logical_or: {"biuf": "a || b"},
    np.logical_xor: {"biuf": "!a != !b"},
    np.logical_not: {"biuf": "!a"},
    np.arctan2: {"f": "atan2(a, b)"},
    **{ufunc: {"f": f"{ufunc.__name__}(a, b)"} for ufunc in (np.hypot, np.copysign)},
    **{ufunc: {"f": f"{ufunc.__name__}(a)"} for ufunc in (np.isnan, np.isinf, np.isfinite, np.signbit)},
    **{getattr(np, name): {"f": f"{name}(a)"} for name in _LIBRARY.split()},
    **{getattr(np, f"arc{name}"): {"f": f"a{name}(a)"} for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{ufunc: {"biuf": f"a {test} b"} for ufunc, test in _TESTS.items()},
}


@cache
def statements_for(operation: Operation) -> str | None:
    """CUDA C++ that sets `out`. None for an operation that cannot wait on a GPU."""
    func, loop, dtype = operation.func, operation.loop, operation.dtype
    if any(each.char not in _DTYPES for each in (*loop, dtype)):
        return None
    if func is convert:
        if loop[0].kind == "c" and dtype.kind != "c":
            return "out = a != W(0)" if dtype.kind == "b" else "out = a.real()"
        return f"out = ({c_type(dtype)})a"
    if len({*loop[func is np.where :]}) > 1 or getattr(func, "nout", 1) > 1:
        return None
    corrections: dict[str, str] = KERNELS.get(func, {})  # type: ignore[call-overload]
    found = [code for letters, code in corrections.items() if loop[0].char in letters]
    found += [f"out = {code}" for kinds, code in _EXPRESSIONS.get(func, {}).items() if loop[0].kind in kinds]
    return found[0] if found else None


def run_on_gpu(
    cells: Sequence[Cell], leaves: Sequence[Array], outputs: Sequence[Array], overlapping: set[int], device: Device
) -> None:
    """`overlapping` has the leaves that the last output may overwrite."""
    target = outputs[-1]
    operands = [cell.operands(leaves, device.xp) for cell in cells]
    is_safe = all(
        _is_same_place(view, target[cell.slices])
        for cell, views in zip(cells, operands, strict=True)
        for view, access in zip(views, cell.accesses, strict=True)
        if access.leaf in overlapping
    )
    outputs = outputs if is_safe else [*outputs[:-1], device.empty(target.shape, target.dtype)]
    thin = [
        (cell, [view[()] if type(view) is np.ndarray else view for view in views], [o[cell.slices] for o in outputs])
        for cell, views in zip(cells, operands, strict=True)
    ]
    if len(cells) == 1 or cells[-1].size >= OWN_KERNEL_SIZE:
        largest, inputs, results = thin.pop()
        _kernel(largest.program, device)(*inputs, *results)
    # An array is passed as an address, a size, and a length and a stride for each axis.
    cell_bytes = max((len(cell.accesses) + len(outputs)) * 16 * (target.ndim + 1) + 8 for cell in cells)
    count = max(1, _MOST_ARGUMENT_BYTES // cell_bytes)
    for group in (thin[first : first + count] for first in range(0, len(thin), count)):
        _run_together(group, device)
    if not is_safe:
        device.xp.copyto(target, outputs[-1])


def _is_same_place(first: Array, second: Array) -> bool:
    return (address_of(first), first.strides, first.dtype) == (address_of(second), second.strides, second.dtype)


def _run_together(group: Sequence[tuple[Cell, list[Any], list[Array]]], device: Device) -> None:
    inputs = [value for _, operands, _ in group for value in operands]
    ends = list(map(np.int64, itertools.accumulate(cell.size for cell, _, _ in group)))
    are_numbers = tuple([isinstance(value, np.generic) for value in inputs])
    kernel = _joint_kernel(tuple([cell.program for cell, _, _ in group]), are_numbers, device)
    kernel(*ends, *inputs, *[output for _, _, outputs in group for output in outputs], size=int(ends[-1]))


@lru_cache(maxsize=512)
def _kernel(program: Program, device: Device) -> Any:
    inputs = {f"in{number}": load.dtype for number, load in enumerate(program.loads)}
    outputs = {f"result{number}": program.dtypes[value] for number, value in enumerate(program.stores)}
    return _built(device, inputs, outputs, (), _body(program, [*inputs], [*outputs]), len(program.instructions))


@lru_cache(maxsize=512)
def _joint_kernel(programs: tuple[Program, ...], are_numbers: tuple[bool, ...], device: Device) -> Any:
    """Each thread finds its cell by the cells' cumulative sizes, and indexes that cell's arrays itself."""
    inputs: dict[str, DType] = {f"end{cell}": np.dtype(np.int64) for cell in range(len(programs))}
    outputs: dict[str, DType] = {}
    is_number, raw, branches = iter(are_numbers), [], []
    for cell, program in enumerate(programs):
        reads = []
        for number, load in enumerate(program.loads):
            inputs[name := f"in{cell}_{number}"] = load.dtype
            if next(is_number):
                reads.append(name)
            else:
                raw.append(name)
                reads.append(f"{name}[{0 if load.varies == 'never' else 'j'}]")
        written = {f"result{cell}_{number}": program.dtypes[value] for number, value in enumerate(program.stores)}
        outputs |= written
        body = _body(program, reads, [f"{name}[j]" for name in written])
        branches.append(f"if (i < end{cell}) {{ const ptrdiff_t j = i - {f'end{cell - 1}' if cell else 0};\n{body} }}")
    return _built(device, inputs, outputs, [*raw, *outputs], " else ".join(branches), len(programs[0].instructions))


def _built(
    device: Device, inputs: dict[str, DType], outputs: dict[str, DType], raw: Sequence[str], body: str, count: int
) -> Any:
    """CuPy compiles it at its first call."""
    events.tell("made a kernel of {}", count, time.perf_counter())
    declared = (
        ", ".join(f"{'raw ' if name in raw else ''}{dtype} {name}" for name, dtype in side.items())
        for side in (inputs, outputs)
    )
    return device.xp.ElementwiseKernel(*declared, body, "mpishard_fused", preamble=_PREAMBLE)


def _body(program: Program, reads: Sequence[str], writes: Sequence[str]) -> str:
    types = list(map(c_type, program.dtypes))
    lines = [f"const {types[value]} v{value} = {read};" for value, read in enumerate(reads)]
    for value, (operation, operands) in program.numbered():
        named = "".join(f"{types[each]} {name} = v{each}; " for name, each in zip("abc", operands, strict=False))
        code = statements_for(operation)
        if operation.func is np.power and operands[1] < len(reads) and program.loads[operands[1]].varies == "never":
            code = "out = b == W(0.5) ? sqrt(a) : pow(a, b)"  # as the unfused call, and NumPy
        lines.append(f"{types[value]} v{value}; {{ {named}typedef decltype(a) W; auto &out = v{value}; {code}; }}")
    return "\n".join(lines + [f"{write} = v{value};" for write, value in zip(writes, program.stores, strict=True)])
