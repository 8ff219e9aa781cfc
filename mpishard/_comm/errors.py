"""Errors that concern more than one rank."""

import pickle
import traceback
from typing import Any, NamedTuple

from mpishard._user_frames import PACKAGE, package_of


class CollectiveMismatchError(RuntimeError):
    """The ranks of a mesh did not make the same collective call with the same arguments."""

    __module__ = "mpishard"


class Failure(NamedTuple):
    """An error in a form that can travel to other ranks."""

    recipes: list[bytes]  # pickled ways to make it, the most faithful first
    summary: str
    note: str

    @staticmethod
    def of(error: Exception, rank: int) -> "Failure":
        recipes = []
        # An exception whose constructor does not take its own `args` pickles, but does not unpickle.
        for recipe in (
            (_itself, error),
            (_bare, type(error), error.args, vars(error)),
            (_bare, type(error), (str(error),), {}),
        ):
            try:
                recipes.append(pickle.dumps(recipe))
            except Exception:
                continue
        note = f"(found on mesh rank {rank})"
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        if any(package_of(frame) != PACKAGE for frame in frames):
            note = f"(raised on mesh rank {rank}, at:\n{''.join(traceback.format_tb(error.__traceback__)[1:])})"
        return Failure(recipes, f"{type(error).__name__}: {error}", note)

    def as_exception(self) -> Exception:
        error: Exception = RuntimeError(self.summary)
        for recipe in self.recipes:
            try:
                make, *arguments = pickle.loads(recipe)
                error = make(*arguments)
                break
            except Exception:
                continue
        error.add_note(self.note)
        return error


def _itself(error: Exception) -> Exception:
    return error


def _bare(kind: type[Exception], args: tuple[Any, ...], attributes: dict[str, Any]) -> Exception:
    error = kind.__new__(kind)
    error.args = args
    vars(error).update(attributes)
    return error
