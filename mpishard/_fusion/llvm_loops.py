"""A program's loops in LLVM's assembly language: one on vectors, and a scalar one for the rest.

The function takes a tuple of NumPy arrays, loads first, and reads their addresses, shape and strides from the objects
themselves: asking for those in Python would take longer than a strip does. It returns the floating-point flags.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from mpishard._fusion.llvm_text import Lanes, Text, writer_for
from mpishard._fusion.programs import Load, Program

ENTRY = "fused"
# Offsets that the binary interfaces of Python and NumPy fix.
_ITEMS = tuple.__basicsize__
_DATA, _SHAPE, _STRIDES = (object.__basicsize__ + 8 * field for field in (0, 2, 3))
_VECTOR_BYTES = 64
# NumPy halves a sum down to runs of at most this length, and adds each up in this many lanes.
_LONGEST_RUN, _LANES = 128, 8


def elementwise_module(program: Program, ndim: int, flags: int) -> str:
    """The arrays have `ndim` axes, or none. `flags` is the mask of those that count."""
    text = Text()
    with _entry(text, flags):
        _Loops(text, program).nest(ndim)
    return _module(text)


def summing_module(program: Program, flags: int) -> str:
    """For contiguous vectors. The last result is added up, in NumPy's order, into the one element of the last array."""
    text = Text()
    one = Lanes(text, program.dtypes[program.stores[-1]], 1)

    def sum_of(start: str, length: str) -> str:
        return text.let(f"call {one.type} @sum(ptr %arrays, i64 {start}, i64 {length}) strictfp")

    with _function(text, f"internal {one.type} @sum(ptr %arrays, i64 %start, i64 %length)"):
        is_long = text.let(f"icmp sgt i64 %length, {_LONGEST_RUN}")
        text.lines += [f"br i1 {is_long}, label %halves, label %run", "halves:"]
        half = text.let(f"and i64 {text.let('lshr i64 %length, 1')}, {-_LANES}")
        first = sum_of("%start", half)
        second = sum_of(text.let(f"add i64 %start, {half}"), text.let(f"sub i64 %length, {half}"))
        text.lines += [f"ret {one.type} {one.arithmetic('add', first, second)}", "run:"]
        text.lines.append(f"ret {one.type} {_Loops(text, program).sum_of_run('%start', '%length')}")
    with _entry(text, flags):
        loops = _Loops(text, program)
        vector = next(number for number, load in enumerate(program.loads) if load.varies != "never")
        total = sum_of("0", *loops.integers(vector, _SHAPE, 1))
        text.lines.append(f"store {one.type} {total}, ptr {loops.starts[-1]}, align 1")
    return _module(text)


def _module(text: Text) -> str:
    signs = [f"@sign{bits} = global <2 x i{bits}> <i{bits} {-(1 << bits - 1)}, i{bits} 0>" for bits in (32, 64)]
    return "\n".join([*signs, *sorted(text.declarations), *text.lines])


@contextmanager
def _function(text: Text, signature: str) -> Iterator[None]:
    text.lines.append(f"define {signature} strictfp nounwind {{")
    text.lines += [f"%sign{bits} = load <2 x i{bits}>, ptr @sign{bits}" for bits in (32, 64)]
    yield
    text.lines.append("}")


@contextmanager
def _entry(text: Text, flags: int) -> Iterator[None]:
    with _function(text, f"i32 @{ENTRY}(ptr %arrays)"):
        text.call("i32", "feclearexcept", f"i32 {flags}")
        yield
        text.lines.append(f"ret i32 {text.call('i32', 'fetestexcept', f'i32 {flags}')}")


class _Loops:
    def __init__(self, text: Text, program: Program) -> None:
        self._text, self._program = text, program
        self._operands = [*program.loads, *(Load(program.dtypes[value], "by element") for value in program.stores)]
        self._sizes = [str(0 if each.varies == "never" else each.dtype.itemsize) for each in self._operands]
        self._arrays = [self._field("ptr", "%arrays", _ITEMS + 8 * number) for number in range(len(self._operands))]
        self.starts = [self._field("ptr", array, _DATA) for array in self._arrays]

    def integers(self, operand: int, offset: int, count: int) -> list[str]:
        first = self._field("ptr", self._arrays[operand], offset)
        return [self._field("i64", first, 8 * index) for index in range(count)]

    def nest(self, ndim: int) -> None:
        text, rows, count = self._text, self.starts, _VECTOR_BYTES // max(d.itemsize for d in self._program.dtypes)
        *extents, length = self.integers(-1, _SHAPE, ndim)
        by_operand = [
            ["0"] * ndim if operand.varies == "never" else self.integers(number, _STRIDES, ndim)
            for number, operand in enumerate(self._operands)
        ]
        *outer, inner = map(list, zip(*by_operand, strict=True))
        is_dense = "true"
        for operand, stride, size in zip(self._operands, inner, self._sizes, strict=True):
            fits = text.let(f"icmp eq i64 {stride}, {size if operand.varies == 'by element' else 0}")
            is_dense = text.let(f"and i1 {is_dense}, {fits}")
        vectors_end = text.let(f"select i1 {is_dense}, i64 {text.let(f'and i64 {length}, {-count}')}, i64 0")
        with ExitStack() as loops:
            for extent, strides in zip(extents, outer, strict=True):
                rows = self._at(rows, loops.enter_context(self._loop("0", extent, 1)), strides)
            repeated = self._repeated(rows, count, ("never", "by row"))
            with self._loop("0", vectors_end, count) as index:
                self._body(self._at(rows, index, self._sizes), count, repeated)
            with self._loop(vectors_end, length, 1) as index:
                self._body(self._at(rows, index, inner), 1, {})

    def sum_of_run(self, start: str, length: str) -> str:
        text, dtype = self._text, self._operands[-1].dtype
        vectors_end = text.let(f"add i64 {start}, {text.let(f'and i64 {length}, {-_LANES}')}")
        repeated, lanes = self._repeated(self.starts, _LANES, ("never",)), Lanes(text, dtype, _LANES)

        def term(index: str, count: int) -> str:
            return self._body(self._at(self.starts, index, self._sizes)[:-1], count, repeated if count > 1 else {})

        total = self._added_up(lanes, lanes.number(-0.0), start, vectors_end, term)
        while lanes.count > 1:
            pairs = [lanes.shuffle(lanes.type, total, "poison", [*range(first, lanes.count, 2)]) for first in (0, 1)]
            lanes = Lanes(text, dtype, lanes.count // 2)
            total = lanes.arithmetic("add", *pairs)
        return self._added_up(lanes, total, vectors_end, text.let(f"add i64 {start}, {length}"), term)

    def _added_up(self, lanes: Lanes, initial: str, start: str, stop: str, term: Callable[[str, int], str]) -> str:
        text, name = self._text, f"loop{len(self._text.lines)}"
        either = f"phi {lanes.type} [{initial}, %{name}.before], [%{name}.total, %{name}.end]"
        with self._loop(start, stop, lanes.count) as index:
            total = lanes.arithmetic("add", text.let(either), term(index, lanes.count))
            text.lines.append(f"%{name}.total = bitcast {lanes.type} {total} to {lanes.type}")
        return text.let(either)

    def _body(self, addresses: list[str], count: int, repeated: dict[int, str]) -> str:
        """Stores the results that have an address, and gives the last."""
        text, program = self._text, self._program
        values = [
            repeated.get(number) or self._load(addresses[number], Lanes(text, load.dtype, count))
            for number, load in enumerate(program.loads)
        ]
        for operation, operands in program.instructions:
            writer = writer_for(operation)
            assert writer is not None
            values.append(writer(Lanes(text, operation.loop[-1], count), *[values[operand] for operand in operands]))
        for address, number in zip(addresses[len(program.loads) :], program.stores, strict=False):
            value, kind = values[number], Lanes(text, program.dtypes[number], count).type
            if program.dtypes[number].kind == "b":
                value, kind = text.let(f"zext {kind} {value} to <{count} x i8>"), f"<{count} x i8>"
            text.lines.append(f"store {kind} {value}, ptr {address}, align 1")
        return values[program.stores[-1]]

    def _load(self, address: str, lanes: Lanes) -> str:
        if lanes.dtype.kind != "b":
            return self._text.let(f"load {lanes.type}, ptr {address}, align 1")
        values = self._text.let(f"load <{lanes.count} x i8>, ptr {address}, align 1")
        return self._text.let(f"icmp ne <{lanes.count} x i8> {values}, zeroinitializer")

    def _repeated(self, addresses: list[str], count: int, kinds: tuple[str, ...]) -> dict[int, str]:
        """Vectors for the loads of these kinds."""
        ones = {
            n: Lanes(self._text, load.dtype, 1) for n, load in enumerate(self._program.loads) if load.varies in kinds
        }
        return {
            number: one.shuffle(one.type, self._load(addresses[number], one), "poison", [*range(one.width)] * count)
            for number, one in ones.items()
        }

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

    def _at(self, starts: list[str], index: str, strides: list[str]) -> list[str]:
        offsets = [self._text.let(f"mul i64 {index}, {stride}") for stride in strides]
        return [self._text.let(f"getelementptr i8, ptr {a}, i64 {b}") for a, b in zip(starts, offsets, strict=True)]

    def _field(self, kind: str, address: str, offset: int) -> str:
        return self._text.let(f"load {kind}, ptr {self._text.let(f'getelementptr i8, ptr {address}, i64 {offset}')}")
