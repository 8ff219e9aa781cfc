"""einsum: its subscripts are the labels of a contraction."""

from __future__ import annotations

import string
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from mpishard._array.distarray import DistArray
from mpishard._array.methods import Out
from mpishard._array.registry import implements
from mpishard._primitives.arguments import as_distarray, mesh_of
from mpishard._primitives.contraction import contract, unstretched
from mpishard._primitives.results import to_result


@implements(np.einsum)
def einsum(*arguments: Any, out: Out = None, optimize: bool | str | Sequence[object] = False, **options: Any) -> Any:
    if isinstance(arguments[0], str):
        subscripts, values = arguments[0], arguments[1:]
    else:
        letters = string.ascii_uppercase + string.ascii_lowercase
        lists = [*arguments[1::2], *arguments[-1:][: len(arguments) % 2]]
        words = ["".join("..." if item is ... else letters[item] for item in items) for items in lists]
        values = arguments[: len(arguments) // 2 * 2 : 2]
        subscripts = "->".join([",".join(words[: len(values)]), *words[len(values) :]])
    operands = [as_distarray(value, mesh_of(*values, out)) for value in values]
    # For NumPy's own checks, on arrays of one element.
    np.einsum(subscripts, *(np.ones((1,) * x.ndim, x.dtype) for x in operands), **options)
    words, result = _spelled_out(subscripts.replace(" ", ""), [x.ndim for x in operands])
    for number, word in enumerate(words):
        operands[number], words[number] = _diagonals(operands[number], word)
    if len(operands) == 1 and len(result) == len(words[0]) and out is None and not options:
        return operands[0].transpose([words[0].index(letter) for letter in result])[()]
    if options.get("dtype") is not None:
        operands = [x.astype(options["dtype"], copy=False) for x in operands]
    if optimize is False:
        return to_result(_contracted(operands, words, result), out)
    stand_ins = [np.broadcast_to(0.0, x.shape) for x in operands]
    path = np.einsum_path(f"{','.join(words)}->{result}", *stand_ins, optimize=optimize)[0][1:]
    for places in path:
        taken = sorted(places, reverse=True)
        factors, spelled = [operands.pop(place) for place in taken], [words.pop(place) for place in taken]
        needed = "".join([result, *words])
        word = "".join(dict.fromkeys(filter(needed.__contains__, "".join(spelled[::-1])))) if words else result
        operands.append(_contracted(factors[::-1], spelled[::-1], word, optimize=len(factors) == 2))
        words.append(word)
    return to_result(operands[0], out)


def _contracted(operands: Sequence[DistArray], words: Sequence[str], result: str, optimize: bool = False) -> DistArray:
    lengths = _lengths(operands, words)
    labels = [
        tuple(
            [
                letter if n == lengths[letter] else ("stretched", number, letter)
                for letter, n in zip(word, x.shape, strict=True)
            ]
        )
        for number, (x, word) in enumerate(zip(operands, words, strict=True))
    ]
    product = partial(np.einsum, f"{','.join(words)}->{result}", optimize=optimize)
    return contract(product, list(map(unstretched, operands, labels)), labels, tuple(result))


def _lengths(operands: Sequence[DistArray], words: Sequence[str]) -> dict[str, int]:
    lengths: dict[str, int] = {}
    for x, word in zip(operands, words, strict=True):
        for letter, length in zip(word, x.shape, strict=True):
            (lengths[letter],) = np.broadcast_shapes(lengths.get(letter, 1), length)
    return lengths


def _spelled_out(subscripts: str, ndims: Sequence[int]) -> tuple[list[str], str]:
    """Subscripts with a letter for every axis, and an explicit result."""
    inputs, arrow, result = subscripts.partition("->")
    words = inputs.split(",")
    counts = [ndim - len(word.replace("...", "")) for word, ndim in zip(words, ndims, strict=True)]
    spare = "".join(letter for letter in string.ascii_letters if letter not in subscripts)[: max(counts)]
    if not arrow:
        result = "..." + "".join(
            sorted(letter for letter in set(inputs) if letter.isalpha() and inputs.count(letter) == 1)
        )
    words = [word.replace("...", spare[len(spare) - count :]) for word, count in zip(words, counts, strict=True)]
    return words, result.replace("...", spare)


def _diagonals(x: DistArray, word: str) -> tuple[DistArray, str]:
    """A letter that an operand repeats stands for a diagonal."""
    while letter := next((letter for letter in word if word.count(letter) > 1), None):
        first, second = word.index(letter), word.rindex(letter)
        if x.shape[first] != x.shape[second]:
            raise ValueError(f"dimensions in an operand for collapsing index '{letter}' don't match")
        x, word = x.diagonal(0, first, second), word[:first] + word[first + 1 : second] + word[second + 1 :] + letter
    return x, word
