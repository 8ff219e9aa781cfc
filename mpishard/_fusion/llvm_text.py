"""The operations whose results IEEE 754 or two's complement fix, in LLVM's assembly language.

Arithmetic on floats uses the constrained intrinsics, which LLVM neither contracts, reorders nor speculates. So the bits
are NumPy's, and so are the floating-point flags.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from mpishard._device.interface import DType
from mpishard._fusion.operations import Operation, convert

_ROUNDING, _STRICT = 'metadata !"round.tonearest"', 'metadata !"fpexcept.strict"'
_COMPILED_DTYPES = "?bBhHiIlLqQfdFD"
_BOOL = np.dtype(bool)


class Text:
    """The lines of one function."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.declarations: set[str] = set()

    def let(self, expression: str) -> str:
        self.lines.append(f"%v{len(self.lines)} = {expression}")
        return f"%v{len(self.lines) - 1}"

    def call(self, result: str, name: str, *arguments: str) -> str:
        """Each argument is a type and a value."""
        types = ", ".join(argument.rpartition(" ")[0] for argument in arguments)
        self.declarations.add(f"declare {result} @{name}({types})")
        return self.let(f"call {result} @{name}({', '.join(arguments)}) strictfp")


class Lanes:
    """Writes operations on vectors of `count` elements of one dtype. A complex element takes two lanes."""

    def __init__(self, text: Text, dtype: DType, count: int) -> None:
        self.text, self.dtype, self.count = text, dtype, count
        self.parts = 2 if dtype.kind == "c" else 1
        self.width, self.bits = count * self.parts, 1 if dtype.kind == "b" else 8 * dtype.itemsize // self.parts
        self.is_float = dtype.kind in "fc"
        self.element = {32: "float", 64: "double"}[self.bits] if self.is_float else f"i{self.bits}"
        self.type, self.integers = f"<{self.width} x {self.element}>", f"<{self.width} x i{self.bits}>"
        self.suffix = f"v{self.width}{'f' if self.is_float else 'i'}{self.bits}"

    def of(self, dtype: DType) -> Lanes:
        return Lanes(self.text, dtype, self.count)

    def number(self, value: float) -> str:
        return self.text.let(f"freeze {self.type} splat ({self.element} {float(value) if self.is_float else value})")

    def plain(self, name: str, a: str, b: str) -> str:
        return self.text.let(f"{name} {self.type} {a}, {b}")

    def strict(self, name: str, *values: str, rounds: bool = True) -> str:
        arguments = [f"{self.type} {value}" for value in values] + [_ROUNDING] * rounds + [_STRICT]
        return self.text.call(self.type, f"llvm.experimental.constrained.{name}.{self.suffix}", *arguments)

    def arithmetic(self, name: str, a: str, b: str) -> str:
        return self.strict(f"f{name}", a, b) if self.is_float else self.plain(name, a, b)

    def compare(self, test: str, a: str, b: str) -> str:
        """Floats are compared quietly: NumPy does not warn of a NaN here."""
        if not self.is_float:
            return self.plain(
                f"icmp {'' if test in ('eq', 'ne') else 's' if self.dtype.kind == 'i' else 'u'}{test}", a, b
            )
        test = {"ne": "une", "uno": "uno"}.get(test, f"o{test}")
        arguments = f"{self.type} {a}", f"{self.type} {b}", f'metadata !"{test}"', _STRICT
        return self.text.call(f"<{self.width} x i1>", f"llvm.experimental.constrained.fcmp.{self.suffix}", *arguments)

    def shuffle(self, kind: str, a: str, b: str, lanes: list[int]) -> str:
        places = ", ".join(f"i32 {lane}" for lane in lanes)
        return self.text.let(f"shufflevector {kind} {a}, {kind} {b}, <{len(lanes)} x i32> <{places}>")

    def select(self, test: str, a: str, b: str) -> str:
        if self.parts == 2:
            test = self.shuffle(f"<{self.count} x i1>", test, "poison", [lane // 2 for lane in range(self.width)])
        return self.text.let(f"select <{self.width} x i1> {test}, {self.type} {a}, {self.type} {b}")

    def with_sign_bits(self, name: str, a: str, lanes: range | None = None) -> str:
        """LLVM does not know the mask, as it would turn x + -y into x - y, which changes the sign of a NaN."""
        pair = f"<2 x i{self.bits}>"
        chosen = [int(lanes is not None and lane not in lanes) for lane in range(self.width)]
        mask = self.shuffle(pair, f"%sign{self.bits}", "poison", chosen)
        bits = self.text.let(f"bitcast {self.type} {a} to {self.integers}")
        changed = self.text.let(f"{name} {self.integers} {bits}, {mask}")
        return self.text.let(f"bitcast {self.integers} {changed} to {self.type}")

    def negative(self, a: str) -> str:
        return self.with_sign_bits("xor", a) if self.is_float else self.plain("sub", "zeroinitializer", a)

    def absolute(self, a: str) -> str:
        if self.is_float:
            return self.text.call(self.type, f"llvm.fabs.{self.suffix}", f"{self.type} {a}")
        return self.select(self.compare("lt", a, "zeroinitializer"), self.negative(a), a)

    def extreme(self, test: str, a: str, b: str) -> str:
        """A NaN wins, and of two equal values the second."""
        is_first = self.compare(test, a, b)
        if self.is_float:
            is_first = self.of(_BOOL).plain("or", is_first, self.compare("uno", a, a))
        return self.select(is_first, a, b)

    def sign(self, a: str) -> str:
        zero = "zeroinitializer"
        rest = self.select(
            self.compare("lt", a, zero), self.number(-1), self.select(self.compare("eq", a, zero), zero, a)
        )
        return self.select(self.compare("gt", a, zero), self.number(1), rest)

    def shift(self, name: str, a: str, b: str) -> str:
        """By the width or more, NumPy shifts all bits out."""
        beyond = self.plain(name, a, self.number(self.bits - 1)) if name == "ashr" else "zeroinitializer"
        return self.select(self.plain("icmp ult", b, self.number(self.bits)), self.plain(name, a, b), beyond)

    def against_infinity(self, test: str, a: str) -> str:
        # LLVM spells the constants of both widths as doubles.
        infinity = self.text.let(f"freeze {self.type} splat ({self.element} 0x7FF0000000000000)")
        return self.compare(test, self.absolute(a), infinity)

    def converted(self, a: str, dtype: DType) -> str:
        if dtype.kind == "b":
            return self.compare("ne", a, "zeroinitializer")
        if dtype.kind == "c" and self.parts == 1:
            real = self.of(np.empty(0, dtype).real.dtype)
            interleaved = [self.count if lane % 2 else lane // 2 for lane in range(2 * self.count)]
            return self.shuffle(real.type, self.converted(a, real.dtype), "zeroinitializer", interleaved)
        target = self.of(dtype)
        if target.type == self.type:
            return a
        if not target.is_float:
            name = "trunc" if target.bits < self.bits else "sext" if self.dtype.kind == "i" else "zext"
            return self.text.let(f"{name} {self.type} {a} to {target.type}")
        if self.dtype.kind == "b":
            return target.select(a, target.number(1), "zeroinitializer")
        name = {"i": "sitofp", "u": "uitofp"}.get(self.dtype.kind, "fpext" if target.bits > self.bits else "fptrunc")
        arguments = [f"{self.type} {a}", *[_ROUNDING] * (name != "fpext"), _STRICT]
        return self.text.call(
            target.type, f"llvm.experimental.constrained.{name}.{target.suffix}.{self.suffix}", *arguments
        )


_Writer: TypeAlias = Callable[..., str]  # of the Lanes of the loop's last input, and the operands


def _plain(name: str) -> _Writer:
    return lambda lanes, a, b: lanes.plain(name, a, b)


def _method(method: _Writer, name: str, **options: Any) -> _Writer:
    return lambda lanes, *values: method(lanes, name, *values, **options)


def _same(lanes: Lanes, a: str) -> str:
    return a


def _inverted(lanes: Lanes, a: str) -> str:
    return lanes.plain("xor", a, lanes.number(-1))


_TESTS = {
    np.less: "lt",
    np.less_equal: "le",
    np.greater: "gt",
    np.greater_equal: "ge",
    np.equal: "eq",
    np.not_equal: "ne",
}
_ROUNDINGS = {np.floor: "floor", np.ceil: "ceil", np.trunc: "trunc", np.rint: "roundeven"}
# For each function, by the kinds of dtype. NumPy's complex product and quotient depend on the processor.
_WRITERS: dict[Any, dict[str, _Writer]] = {
    np.add: {"iufc": _method(Lanes.arithmetic, "add"), "b": _plain("or")},
    np.subtract: {"iufc": _method(Lanes.arithmetic, "sub")},
    np.multiply: {"iuf": _method(Lanes.arithmetic, "mul"), "b": _plain("and")},
    np.square: {"iuf": lambda lanes, a: lanes.arithmetic("mul", a, a)},
    np.divide: {"f": _method(Lanes.strict, "fdiv")},
    np.reciprocal: {"f": lambda lanes, a: lanes.strict("fdiv", lanes.number(1), a)},
    np.sqrt: {"f": _method(Lanes.strict, "sqrt")},
    np.negative: {"iufc": Lanes.negative},
    np.positive: {"iufc": _same},
    np.conjugate: {"iuf": _same, "c": lambda lanes, a: lanes.with_sign_bits("xor", a, range(1, lanes.width, 2))},
    np.absolute: {"if": Lanes.absolute, "bu": _same},
    np.fabs: {"f": Lanes.absolute},
    np.sign: {"iuf": Lanes.sign},
    np.maximum: {"biuf": _method(Lanes.extreme, "gt")},
    np.minimum: {"biuf": _method(Lanes.extreme, "lt")},
    np.isnan: {"f": lambda lanes, a: lanes.compare("uno", a, a)},
    np.isinf: {"f": _method(Lanes.against_infinity, "eq")},
    np.isfinite: {"f": _method(Lanes.against_infinity, "lt")},
    np.bitwise_and: {"biu": _plain("and")},
    np.bitwise_or: {"biu": _plain("or")},
    np.bitwise_xor: {"biu": _plain("xor")},
    np.invert: {"biu": _inverted},
    np.logical_and: {"b": _plain("and")},
    np.logical_or: {"b": _plain("or")},
    np.logical_xor: {"b": _plain("xor")},
    np.logical_not: {"b": _inverted},
    np.left_shift: {"iu": _method(Lanes.shift, "shl")},
    np.right_shift: {"i": _method(Lanes.shift, "ashr"), "u": _method(Lanes.shift, "lshr")},
    np.where: {"biufc": Lanes.select},
    **{ufunc: {"biuf": _method(Lanes.compare, test)} for ufunc, test in _TESTS.items()},
    **{ufunc: {"f": _method(Lanes.strict, name, rounds=False)} for ufunc, name in _ROUNDINGS.items()},
}


@cache
def writer_for(operation: Operation) -> _Writer | None:
    """None for an operation that is left to NumPy."""
    func, loop, dtype = operation.func, operation.loop, operation.dtype
    if any(each.char not in _COMPILED_DTYPES for each in (*loop, dtype)):
        return None
    if func is convert:
        # Which integer a large float becomes depends on the instruction.
        targets = {"c": "c", "f": "bfc"}.get(loop[0].kind, "biufc")
        return (lambda lanes, a: lanes.converted(a, dtype)) if dtype.kind in targets else None
    if len({*loop[func is np.where :]}) > 1 or (func in (np.maximum, np.minimum) and not _gives_second_zero(operation)):
        return None
    return next((writer for kinds, writer in _WRITERS.get(func, {}).items() if loop[-1].kind in kinds), None)


def _gives_second_zero(operation: Operation) -> bool:
    """Whether NumPy settles a tie between 0.0 and -0.0 as `Lanes.extreme` does. That depends on the processor."""
    zeros = np.resize([0.0, -0.0], 68).astype(operation.dtype)
    return bool(operation.func(zeros[1:], zeros[:-1]).tobytes() == zeros[:-1].tobytes())
