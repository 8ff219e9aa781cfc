"""A program as a loop nest in LLVM's assembly language: a vector loop along each row, and a scalar one for the rest.

The function takes a tuple of NumPy arrays, loads first, and reads their addresses, shape and strides from the objects
themselves: asking for those in Python would take longer than a strip does. It returns the floating-point flags.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from mpishard._fusion.llvm_text import Lanes, Text, writer_for
from mpishard._fusion.programs import Load, Program

ENTRY = "fused"
# Offsets that the binary interfaces of Python and NumPy fix.
_ITEMS = tuple.__basicsize__
_DATA, _SHAPE, _STRIDES = (object.__basicsize__ + 8 * field for field in (0, 2, 3))
_VECTOR_BYTES = 64


def module_for(program: Program, ndim: int, flags: int) -> str:
    """`flags` is the mask of those that count."""
    text = Text()
    text.lines += [f"%sign{bits} = load volatile <2 x i{bits}>, ptr @sign{bits}" for bits in (32, 64)]
    text.call("i32", "feclearexcept", f"i32 {flags}")
    _Nest(text, program, ndim).write()
    text.lines.append(f"ret i32 {text.call('i32', 'fetestexcept', f'i32 {flags}')}")
    signs = [f"@sign{bits} = global <2 x i{bits}> <i{bits} {-(1 << bits - 1)}, i{bits} 0>" for bits in (32, 64)]
    opening = f"define i32 @{ENTRY}(ptr %arrays) strictfp nounwind {{"
    return "\n".join([*signs, *sorted(text.declarations), opening, *text.lines, "}"])


class _Nest:
    def __init__(self, text: Text, program: Program, ndim: int) -> None:
        self._text, self._program = text, program
        self._operands = [*program.loads, *(Load(program.dtypes[value], "by element") for value in program.stores)]
        arrays = [self._field("ptr", "%arrays", _ITEMS + 8 * number) for number in range(len(self._operands))]
        self._starts = [self._field("ptr", array, _DATA) for array in arrays]
        self._shape = self._integers(arrays[-1], _SHAPE, ndim)
        self._strides = [
            ["0"] * ndim if operand.varies == "never" else self._integers(array, _STRIDES, ndim)
            for array, operand in zip(arrays, self._operands, strict=True)
        ]
        self._count = _VECTOR_BYTES // max(dtype.itemsize for dtype in program.dtypes)

    def write(self) -> None:
        text, rows, length = self._text, self._starts, self._shape[-1]
        is_dense = "true"
        for operand, strides in zip(self._operands, self._strides, strict=True):
            step = operand.dtype.itemsize if operand.varies == "by element" else 0
            is_dense = text.let(f"and i1 {is_dense}, {text.let(f'icmp eq i64 {strides[-1]}, {step}')}")
        vectors_end = text.let(f"select i1 {is_dense}, i64 {text.let(f'and i64 {length}, {-self._count}')}, i64 0")
        with ExitStack() as loops:
            for axis, extent in enumerate(self._shape[:-1]):
                index = loops.enter_context(self._loop("0", extent, 1))
                rows = [self._at(row, index, strides[axis]) for row, strides in zip(rows, self._strides, strict=True)]
            repeated = {
                number: self._repeated(rows[number], Lanes(text, load.dtype, 1))
                for number, load in enumerate(self._program.loads)
                if load.varies != "by element"
            }
            with self._loop("0", vectors_end, self._count) as index:
                steps = [str(operand.dtype.itemsize) for operand in self._operands]
                self._body(
                    [self._at(row, index, step) for row, step in zip(rows, steps, strict=True)], self._count, repeated
                )
            with self._loop(vectors_end, length, 1) as index:
                self._body([self._at(row, index, s[-1]) for row, s in zip(rows, self._strides, strict=True)], 1, {})

    def _body(self, addresses: list[str], count: int, repeated: dict[int, str]) -> None:
        text, program = self._text, self._program
        values = [
            repeated.get(number) or self._load(addresses[number], Lanes(text, load.dtype, count))
            for number, load in enumerate(program.loads)
        ]
        for operation, operands in program.instructions:
            writer = writer_for(operation)
            assert writer is not None
            values.append(writer(Lanes(text, operation.loop[-1], count), *[values[operand] for operand in operands]))
        for address, number in zip(addresses[len(program.loads) :], program.stores, strict=True):
            value, kind = values[number], Lanes(text, program.dtypes[number], count).type
            if program.dtypes[number].kind == "b":
                value, kind = text.let(f"zext {kind} {value} to <{count} x i8>"), f"<{count} x i8>"
            text.lines.append(f"store {kind} {value}, ptr {address}, align 1")

    def _load(self, address: str, lanes: Lanes) -> str:
        if lanes.dtype.kind != "b":
            return self._text.let(f"load {lanes.type}, ptr {address}, align 1")
        kind = f"<{lanes.count} x i8>"
        return self._text.let(
            f"icmp ne {kind} {self._text.let(f'load {kind}, ptr {address}, align 1')}, zeroinitializer"
        )

    def _repeated(self, address: str, one: Lanes) -> str:
        return one.shuffle(one.type, self._load(address, one), "poison", [*range(one.width)] * self._count)

    @contextmanager
    def _loop(self, start: str, stop: str, step: int) -> Iterator[str]:
        lines, name = self._text.lines, f"loop{len(self._text.lines)}"
        lines += [f"br label %{name}.before", f"{name}.before:"]
        is_entered = self._text.let(f"icmp slt i64 {start}, {stop}")
        lines += [f"br i1 {is_entered}, label %{name}.body, label %{name}.after", f"{name}.body:"]
        index = self._text.let(f"phi i64 [{start}, %{name}.before], [%{name}.next, %{name}.end]")
        yield index
        lines += [f"br label %{name}.end", f"{name}.end:", f"%{name}.next = add nsw i64 {index}, {step}"]
        goes_on = self._text.let(f"icmp slt i64 %{name}.next, {stop}")
        lines += [f"br i1 {goes_on}, label %{name}.body, label %{name}.after", f"{name}.after:"]

    def _at(self, start: str, index: str, stride: str) -> str:
        return self._text.let(f"getelementptr i8, ptr {start}, i64 {self._text.let(f'mul i64 {index}, {stride}')}")

    def _field(self, kind: str, address: str, offset: int) -> str:
        return self._text.let(f"load {kind}, ptr {self._text.let(f'getelementptr i8, ptr {address}, i64 {offset}')}")

    def _integers(self, array: str, offset: int, count: int) -> list[str]:
        first = self._field("ptr", array, offset)
        return [self._field("i64", first, 8 * index) for index in range(count)]
