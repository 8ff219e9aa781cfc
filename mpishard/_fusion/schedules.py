"""A program as stages that run one after another on a strip: NumPy's calls, and compiled loops once they repay."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mpishard._device.interface import Array, DType
from mpishard._fusion import machine_code
from mpishard._fusion.late_warnings import LateWarnings
from mpishard._fusion.llvm_text import writer_for
from mpishard._fusion.operations import Operation, convert
from mpishard._fusion.programs import Instruction, Load, Program, program_of

COMPILING_SECONDS = 0.02  # about what a loop takes. A program is compiled when its strips would have cost as much.
_SECONDS_A_CALL, _SECONDS_AN_ELEMENT = 5e-6, 0.7e-9

Call: TypeAlias = Callable[[tuple[Array, ...], LateWarnings], None]  # of the operands and then the outputs


class Schedule(NamedTuple):
    """Its registers are the program's operands, then its outputs, then scratch."""

    stages: list[tuple[Call, Callable[[list[Array]], tuple[Array, ...]]]]
    scratch: list[DType]
    is_compiled: bool


def schedule_for(program: Program, elements: int) -> Schedule:
    """For a run over this many elements."""
    # Reading and writing memory cost about as much as two instructions.
    program.seconds_in_strips += (len(program.instructions) + 2) * (_SECONDS_A_CALL + elements * _SECONDS_AN_ELEMENT)
    compiles = program.seconds_in_strips >= COMPILING_SECONDS and machine_code.why_no_compiler() is None
    if compiles not in program.schedules:
        program.schedules[compiles] = _allocated(program, _stages(program, compiles))
    return program.schedules[compiles]  # type: ignore[no-any-return]


class _Stage(NamedTuple):
    call: Call
    reads: Sequence[int]  # values
    writes: Sequence[int]
    is_compiled: bool
    may_overwrite: bool  # its output may be an operand's scratch; some of NumPy's loops would then be others


def _stages(program: Program, compiles: bool) -> list[_Stage]:
    """Each compiled loop takes all that it can."""
    stages, ahead, known = [], program.numbered(), {*range(len(program.loads))}
    while ahead:
        loop: list[tuple[int, Instruction]] = []
        for value, (operation, operands) in ahead if compiles else ():
            is_alike = not loop or operation.warns_of == loop[0][1].operation.warns_of
            if is_alike and known.issuperset(operands) and writer_for(operation):
                loop.append((value, Instruction(operation, operands)))
                known.add(value)
        ahead = [each for each in ahead if each[0] not in known]
        if loop:
            stages.append(_compiled_stage(program, loop, {value for _, each in ahead for value in each.operands}))
        for value, (operation, operands) in ahead:
            if known.issuperset(operands) and not (compiles and writer_for(operation)):
                stages.append(_Stage(_numpy_call(operation), operands, [value], False, operation.is_cheap))
                known.add(value)
        ahead = [each for each in ahead if each[0] not in known]
    return stages


def _compiled_stage(program: Program, loop: list[tuple[int, Instruction]], needed_later: set[int]) -> _Stage:
    made = [value for value, _ in loop]
    reads = list(dict.fromkeys(value for _, each in loop for value in each.operands if value not in made))
    writes = [value for value in made if value in needed_later or value in program.stores]
    number = {value: place for place, value in enumerate(reads + made)}.__getitem__
    part = program_of(
        tuple([program.loads[v] if v < len(program.loads) else Load(program.dtypes[v], "by element") for v in reads]),
        tuple([Instruction(operation, tuple(map(number, operands))) for _, (operation, operands) in loop]),
        tuple(map(number, writes)),
    )
    names = dict.fromkeys(
        "cast" if each.operation.func is convert else each.operation.func.__name__ for _, each in loop
    )
    warns_of, functions = loop[0][1].operation.warns_of, " or ".join(names)

    def call(arrays: tuple[Array, ...], late: LateWarnings) -> None:
        if flags := machine_code.compiled(part, arrays[-1].ndim)(arrays):
            late.note_flags(flags, warns_of, functions)

    return _Stage(call, reads, writes, True, False)


def _where(condition: Array, first: Array, second: Array, out: Array) -> None:
    out[...] = np.where(condition, first, second)


def _negative(source: Array, out: Array) -> None:
    # NumPy 2.4 misreads some strided inputs when the output is strided too.
    np.negative(source if out.flags.c_contiguous else source.copy(), out)


def _by_keyword(func: Callable[..., Any], *arrays: Array) -> None:
    func(*arrays[:-1], out=arrays[-1])


def _one_output(operation: Operation, *arrays: Array) -> None:
    arrays[-1][...] = operation.func(*arrays[:-1])[operation.output]


# The rest take their output as the last argument.
_ADAPTED: dict[Any, Callable[..., Any]] = {
    np.where: _where,
    np.negative: _negative,
    np.maximum: partial(_by_keyword, np.maximum),
    np.minimum: partial(_by_keyword, np.minimum),
}


def _numpy_call(operation: Operation) -> Call:
    func, warns_of = _ADAPTED.get(operation.func, operation.func), operation.warns_of
    if getattr(func, "nout", 1) > 1:
        func = partial(_one_output, operation)

    def call(arrays: tuple[Array, ...], late: LateWarnings) -> None:
        late.warns_of = warns_of
        func(*arrays)

    return call


def _allocated(program: Program, stages: list[_Stage]) -> Schedule:
    """Scratch is reused as soon as its value is dead, so that little of it has to stay in cache."""
    first_scratch = len(program.loads) + len(program.stores)
    register = dict(zip([*range(len(program.loads)), *program.stores], range(first_scratch), strict=True))
    last_read = {value: number for number, stage in enumerate(stages) for value in stage.reads}
    scratch: list[DType] = []
    free: list[int] = []
    calls: list[Any] = []
    for number, stage in enumerate(stages):
        dying = [register[v] for v in {*stage.reads} if last_read[v] == number and register[v] >= first_scratch]
        if stage.may_overwrite:
            free, dying = dying + free, []
        for value in (value for value in stage.writes if value not in register):
            fitting = (each for each in free if scratch[each - first_scratch] == program.dtypes[value])
            register[value] = next(fitting, first_scratch + len(scratch))
            if register[value] in free:
                free.remove(register[value])
            else:
                scratch.append(program.dtypes[value])
        free = dying + free
        calls.append((stage.call, itemgetter(*[register[value] for value in (*stage.reads, *stage.writes)])))
    return Schedule(calls, scratch, any(stage.is_compiled for stage in stages))
